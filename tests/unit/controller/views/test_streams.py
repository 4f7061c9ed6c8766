import asyncio
import contextlib

import pytest
from tests.support.stores import MemoryStore

from charmwire.errors import CursorExpired, InvalidInput
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import LogBatch, LogLine, Model
from charmwire.v1.reports_pb2 import EventsRequest, LogsRequest
from charmwire_controller.db.database import Database
from charmwire_controller.views import streams
from charmwire_controller.workers import retention
from charmwire_controller.workers.retention import Bound, RetentionQueue

MODEL = "m"


@pytest.fixture
async def spawn():
    tasks = []
    yield lambda work: tasks.append(asyncio.create_task(work))
    for task in reversed(tasks):
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@pytest.fixture
async def start(spawn):
    store = MemoryStore()

    async def start():
        database = Database(store, "/test")
        spawn(database.run())
        await database.sync()
        await put(database, Model(uuid=MODEL))
        return database

    return start


async def put(database, *records):
    await database.change(lambda change: [change.partition(MODEL).put(record) for record in records])


async def delete(database, table, *keys):
    await database.change(lambda change: [change.partition(MODEL).delete(table, key) for key in keys])


def entry(key, *hooks, **fields):
    return JournalEntry(id=key, events=[Event(hook=hook) for hook in hooks], **fields)


async def read(database, **request):
    return [
        event async for page in streams.read_events(database, MODEL, EventsRequest(**request)) for event in page.events
    ]


def hooks(found):
    return "".join(event.hook for event in found)


async def test_every_cursor_resumes_in_commit_order_on_any_controller(start, monkeypatch):
    monkeypatch.setattr(streams, "PAGE_BYTES", 1)
    database = await start()
    await put(database, entry("z", "a", "b", time=9))
    await put(database, entry("m", "e", sequence=2), entry("n", "c", "d", sequence=1), entry("o", sequence=3))
    await put(database, entry("a", "f", time=1))
    found, other = await read(database), await start()
    assert hooks(found) == "abcdef"
    for index, event in enumerate(found, 1):
        assert await read(other, cursor=event.cursor) == found[index:]

    await delete(database, JournalEntry, "z")
    with pytest.raises(CursorExpired):
        await read(database, cursor=found[0].cursor)
    with pytest.raises(InvalidInput):
        await read(database, cursor="nonsense")


async def test_a_follower_misses_nothing_until_it_falls_behind_what_is_kept(start):
    database = await start()
    await put(database, entry("1", "a"))
    async with contextlib.aclosing(
        streams.read_events(database, MODEL, EventsRequest(follow=True, from_now=True))
    ) as pages:
        first = await anext(pages)
        await put(database, entry("2", "c", sequence=2), entry("3", "b", sequence=1))
        await put(database, entry("4", "d"))
        assert hooks(first.events) == ""
        assert hooks((await anext(pages)).events) == hooks(await read(database, cursor=first.cursor)) == "bcd"

        await put(database, entry("5", "e"), entry("6", "f", sequence=1))
        await delete(database, JournalEntry, *"12345")
        with pytest.raises(CursorExpired):
            await anext(pages)


async def test_following_ends_with_the_model(start):
    database = await start()
    await put(database, entry("1", "a"))
    pages = streams.read_events(database, MODEL, EventsRequest(follow=True))
    await anext(pages)
    await delete(database, JournalEntry, "1")
    await delete(database, Model, "model")
    assert [page async for page in pages] == []


LINES = [
    LogLine(message="a", entity="unit-my-db-0", level="DEBUG", module="unit.my-db/0.install"),
    LogLine(message="b", entity="unit-my-db-10", level="ERROR", module="unit.my-db/10.juju-log"),
    LogLine(message="c", entity="machine-0", level="INFO", module="units"),
    LogLine(message="d", entity="unit-web-0", level="WARNING", module="unit.web/0.start"),
]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, "abcd"),
        ({"last": 3}, "bcd"),
        ({"last": 0}, ""),
        ({"level": "warn"}, "bd"),
        ({"last": 1, "include": ["my-db"]}, "b"),
        ({"include": ["my-db/0", "0"]}, "ac"),
        ({"include": ["unit-*"], "exclude": ["my-db/1*"]}, "ad"),
        ({"include_modules": ["unit"], "exclude_modules": ["unit.web/0"]}, "ab"),
        ({"cursor": "z", "last": 1}, "cd"),
    ],
)
async def test_log_filters(start, asked, expected):
    database = await start()
    await put(database, LogBatch(id="z", lines=LINES[:2]))
    await put(database, LogBatch(id="a", lines=LINES[2:]))
    pages = [page async for page in streams.read_logs(database, MODEL, LogsRequest(**asked))]
    assert "".join(line.message for page in pages for line in page.lines) == expected
    assert pages[-1].cursor == "a"


@pytest.mark.parametrize(
    ("bound", "count", "now", "trimmed"),
    [
        pytest.param(Bound(10, 10**6), 10, 0, 0, id="within the bound"),
        pytest.param(Bound(10, 10**6), 11, 0, 2, id="to a little below it"),
        pytest.param(Bound(10, 10**6), 500, 0, retention.BATCH, id="a batch at a time"),
        pytest.param(Bound(10, 1), 5, 0, 4, id="by size, but never the newest"),
        pytest.param(Bound(10, 10**6, min_age=120), 50, 119, 0, id="young entries stay"),
        pytest.param(Bound(10, 10**6, min_age=120), 50, 120, 41, id="until they are old"),
        pytest.param(Bound(10, 10**6, min_age=120), 51, 0, 6, id="or past the hard bound"),
    ],
)
def test_what_is_trimmed(bound, count, now, trimmed):
    pile = RetentionQueue(bound)
    for number in range(count):
        pile.add(entry(str(number)))
    assert pile.excess(now) == [str(number) for number in range(trimmed)]


async def test_trimming_takes_the_oldest_whether_written_before_or_after_it_starts(start, spawn):
    database = await start()
    for number in range(30, 0, -1):
        await put(database, entry(str(number), f"{number} "))
        if number == 15:
            spawn(retention.trim(database, {JournalEntry: Bound(10, 10**6)}, pause=0))
    while database.partition(MODEL).count(JournalEntry) > 10:
        await asyncio.sleep(0.01)
    assert hooks(await read(database)).removeprefix("10 ") == "9 8 7 6 5 4 3 2 1 "
