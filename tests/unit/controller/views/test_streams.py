import asyncio
import contextlib
import dataclasses

import pytest
from tests.support.etcd import eventually
from tests.support.stores import MemoryStore

from charmwire.errors import CursorExpired, InvalidInput
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import LogBatch, LogLine, Model
from charmwire.v1.reports_pb2 import EventsRequest, LogsRequest
from charmwire_controller.db import ledgers, sealing
from charmwire_controller.db.database import Database
from charmwire_controller.views import streams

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
        await database.change(lambda change: change.partition(MODEL).put(Model(uuid=MODEL)))
        return database

    return start


async def put(database, *records):
    await database.change(lambda change: [change.partition(MODEL).append(record) for record in records])


@pytest.fixture
def tiny(monkeypatch):
    """A journal that is sealed at once, in segments of two entries, and keeps six."""
    monkeypatch.setattr(sealing, "OPEN_BLOCKS", 1)
    monkeypatch.setattr(ledgers, "SEGMENT_RECORDS", 2)
    monkeypatch.setitem(ledgers.LEDGERS, JournalEntry, dataclasses.replace(ledgers.LEDGERS[JournalEntry], count=6))


async def push_out(database, count):
    """Append until the oldest so many entries have gone."""
    await put(database, *(entry(f"filler{number}", "-") for number in range(count + 8)))

    async def have_gone():
        assert (await database.history.open(MODEL, JournalEntry)).start >= count

    await eventually(have_gone, AssertionError)


def entry(key, *hooks, **fields):
    return JournalEntry(id=key, events=[Event(hook=hook) for hook in hooks], **fields)


async def read(database, **request):
    return [
        event async for page in streams.read_events(database, MODEL, EventsRequest(**request)) for event in page.events
    ]


def hooks(found):
    return "".join(event.hook for event in found)


async def test_every_cursor_resumes_in_commit_order_on_any_controller(start, tiny):
    database = await start()
    await put(database, entry("z", "a", "b", time=9))
    await put(database, entry("n", "c", "d"), entry("m", "e"), entry("o"))
    await put(database, entry("a", "f", time=1))
    found, other = await read(database), await start()
    assert hooks(found) == "abcdef"
    for index, event in enumerate(found, 1):
        assert await read(other, cursor=event.cursor) == found[index:]

    await push_out(database, 1)
    with pytest.raises(CursorExpired):
        await read(database, cursor=found[0].cursor)
    with pytest.raises(InvalidInput):
        await read(database, cursor="nonsense")


async def test_a_follower_misses_nothing_until_it_falls_behind_what_is_kept(start, tiny):
    database, other = await start(), await start()
    await put(database, entry("1", "a"))
    async with contextlib.aclosing(
        streams.read_events(other, MODEL, EventsRequest(follow=True, from_now=True))
    ) as pages:
        first = await anext(pages)
        await put(database, entry("3", "b"), entry("2", "c"))
        await put(database, entry("4", "d"))
        assert hooks(first.events) == ""
        heard = ""
        while len(heard) < 3:
            heard += hooks((await anext(pages)).events)
        assert heard == hooks(await read(database, cursor=first.cursor)) == "bcd"

        await push_out(database, 6)
        await put(database, entry("5", "e"))
        await other.sync()
        with pytest.raises(CursorExpired):
            await anext(pages)


async def test_following_ends_with_the_model(start):
    database = await start()
    await put(database, entry("1", "a"))
    pages = streams.read_events(database, MODEL, EventsRequest(follow=True))
    await anext(pages)
    await put(database, entry("2", "b"))
    assert hooks((await anext(pages)).events) == "b"
    await put(database, entry("3", "c"))
    await database.change(lambda change: change.partition(MODEL).delete(Model, "model"))
    assert [hooks(page.events) async for page in pages] == ["c"]
    assert await read(database) == []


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
