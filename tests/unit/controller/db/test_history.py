"""Ledgers: order, sealing, bounds, and what a reader has to read."""

import asyncio
import dataclasses

import pytest
from tests.support.etcd import eventually, keys_under
from tests.support.stores import MemoryStore

from charmwire.v1.backups_pb2 import BackupManifest, BackupPart
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Counter, Model
from charmwire.v1.reports_pb2 import HistoryRequest
from charmwire_controller.backup import dump, load, restore
from charmwire_controller.db import ledgers, sealing
from charmwire_controller.db.keys import FORMAT, Layout
from charmwire_controller.store.base import MIB, STOCK_LIMITS, Limits
from charmwire_controller.views import timeline


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(sealing, "OPEN_BLOCKS", 4)
    monkeypatch.setattr(ledgers, "SEGMENT_RECORDS", 10)


@pytest.fixture
def begin(start):
    async def begin(store):
        database = await start(store)
        await database.transact("m", lambda txn: txn.put(Model(uuid="m")))
        return database

    return begin


async def append(database, *numbers, unit="a/0"):
    event = Event(unit=unit, hook="start", hook_finished={"duration": 0.5})
    entries = [JournalEntry(id=str(number), time=number, events=[event]) for number in numbers]
    await database.change(lambda change: [change.partition("m").append(each) for each in entries], "m")


async def read(database, **asked):
    reader = await database.history.open("m", JournalEntry)
    return [int(each.id) async for page in reader.pages(**asked) for each in page]


async def sealed(store, prefix):
    async def check():
        keys = await keys_under(store, Layout(prefix).history)
        assert sum(map(ledgers.is_open_block, keys)) < sealing.OPEN_BLOCKS

    await eventually(check, AssertionError)


async def test_two_controllers_append_and_seal_at_once_and_everyone_sees_one_order(stock, connect, begin):
    store = await connect(stock.store())
    first, second = await begin(store), await begin(store)

    async def write(database, numbers):
        for number in numbers:
            await append(database, number)

    async def follow(database):
        heard = []
        pages = database.history.follow("m", JournalEntry, 0)
        while len(heard) < 80:
            heard += [int(each.id) for each in await anext(pages)]
        await pages.aclose()
        return heard

    *heard, _, _ = await asyncio.gather(
        follow(first), follow(second), write(first, range(40)), write(second, range(40, 80))
    )
    assert heard == [await read(first), await read(second)]
    assert sorted(heard[0], key=lambda number: number >= 40) == list(range(80))
    assert await read(first, newest_first=True) == heard[0][::-1]


async def test_the_oldest_go_and_the_rest_go_with_the_model(begin, prefix, monkeypatch):
    monkeypatch.setitem(ledgers.LEDGERS, JournalEntry, dataclasses.replace(ledgers.LEDGERS[JournalEntry], count=20))
    database = await begin(store := MemoryStore(STOCK_LIMITS))
    for number in range(100):
        await append(database, number)

    async def is_trimmed():
        assert 20 <= len(kept := await read(database)) < 40 and kept == list(range(100 - len(kept), 100))

    await eventually(is_trimmed, AssertionError)
    await database.transact("m", lambda txn: txn.delete(Model, "model"))
    await append(database, 100)
    assert [key for key in await keys_under(store, prefix) if "/m/" in key] == []


async def test_a_reader_reads_only_the_segments_that_it_needs(begin, prefix, monkeypatch):
    monkeypatch.setattr(timeline, "_FIRST_ENTRIES", 1)
    database = await begin(store := MemoryStore())
    await append(database, 0, unit="b/0")
    await append(database, *range(1, 300))
    await sealed(store, prefix)
    segments, page = [], store.page

    async def counting(start, *rest):
        segments.extend([start] * ("/segments/" in start))
        return await page(start, *rest)

    monkeypatch.setattr(store, "page", counting)
    reader = await database.history.open("m", JournalEntry)
    assert await read(database, about=["b"]) == [0]
    assert list(await reader.find(["150", "missing"])) == ["150"]
    assert await read(database, since=298) == [298, 299]
    found = await timeline.hook_history(reader, "a/0", HistoryRequest(last=2))
    assert [run.started for run in found.runs] == [297.5, 298.5]
    assert len(segments) <= 5


async def test_a_staged_change_appends_once(begin):
    database = await begin(MemoryStore(Limits(16, MIB)))

    def work(txn):
        txn.emit(Event(unit="a/0"))
        return [txn.put(Counter(name=str(number))) for number in range(40)]

    await database.transact("m", work)
    assert (await database.history.open("m", JournalEntry)).end == 1


async def test_a_restored_history_keeps_its_order(begin, start, prefix):
    database = await begin(store := MemoryStore())
    for number in range(23):
        await append(database, number)
    parts = [BackupPart(manifest=BackupManifest(store_format=FORMAT, operator="admin"))]
    parts += [part async for part in dump.parts(store, Layout(prefix))]
    await load.load(fresh := MemoryStore(), prefix, iter(parts), lambda _: restore.HomeContents(), 0)
    await append(restored := await start(fresh), 23)
    assert await read(restored) == list(range(24))


async def test_a_backlog_is_read_once_to_be_sealed(begin, prefix, monkeypatch):
    database = await begin(store := MemoryStore())
    blocks, page = [], store.page

    async def counting(*arguments):
        found = await page(*arguments)
        blocks.extend(each.key for each in found.entries if ledgers.is_open_block(each.key))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(store, "page", counting)
        await append(database, *range(300))

        async def is_sealed():
            left = (await page(Layout(prefix).history, Layout(prefix).receipts, 500)).entries
            assert sum(ledgers.is_open_block(each.key) for each in left) <= 1

        await eventually(is_sealed, AssertionError)
    assert len(blocks) <= 2 * len(set(blocks))
    assert await read(database) == list(range(300))
