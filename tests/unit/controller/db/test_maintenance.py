"""Under steady churn, a store's size stays flat."""

import asyncio

import pytest
from tests.support.etcd import Private, eventually, keys_under, running
from tests.support.stores import MemoryStore

from charmwire.v1.records_pb2 import UnitState
from charmwire_controller.db import maintenance
from charmwire_controller.db.versions import erase
from charmwire_controller.store.base import MIB, Compacted, Put, StoreFull
from charmwire_controller.store.sqlite import SqliteStore

_RECORD = MIB // 8
_WRITES_A_ROUND = 8
_ROUNDS = 24


@pytest.mark.parametrize("kind", ["etcd", "embedded"])
async def test_size_stays_flat_and_shrinks_after_a_peak(tmp_path, stack, connect, start, monkeypatch, kind):
    """The test says when an interval has passed, and counts bytes."""
    due, rested = asyncio.Semaphore(0), asyncio.Semaphore(0)

    async def interval(*_):
        rested.release()
        await due.acquire()

    async def churn(names):
        for name in names:
            state = UnitState(unit=name, values={"k": database.random.randbytes(_RECORD // 2).hex()})
            await database.change(lambda change, state=state: change.shared.put(state))
        due.release()
        await rested.acquire()
        return (await store.size()).total

    monkeypatch.setattr(maintenance, "wait_for_event", interval)
    monkeypatch.setattr(maintenance, "_WORTH_DEFRAGMENTING", 6 * MIB)
    server = stack.enter_context(running(Private(tmp_path))) if kind == "etcd" else None
    store = await connect(server.store() if server else SqliteStore(tmp_path / "store.db"))
    database = await start(store)
    await rested.acquire()

    sizes = [await churn(["a/0"] * _WRITES_A_ROUND) for _ in range(_ROUNDS)]
    assert max(sizes) < _ROUNDS * _WRITES_A_ROUND * _RECORD / 3

    peak = await churn(f"b/{number}" for number in range(128))
    await database.change(lambda change: change.shared.delete_all(change.shared.all(UnitState)))
    assert min([await churn(["a/0"]) for _ in range(4)]) < peak / 4


def write(database, size=_RECORD):
    state = UnitState(unit="a/0", values={"k": database.random.randbytes(size // 2).hex()})
    return database.change(lambda change: change.shared.put(state))


@pytest.mark.parametrize("kind", ["etcd", "embedded"])
async def test_a_burst_of_writes_does_not_fill_the_store(tmp_path, stack, connect, start, kind):
    quota = 32 * MIB
    server = stack.enter_context(running(Private(tmp_path, quota=quota))) if kind == "etcd" else None
    store = await connect(server.store() if server else SqliteStore(tmp_path / "store.db"))
    store.history_budget = quota // 16
    database = await start(store)
    for _ in range(2 * quota // _RECORD):
        await write(database)
    assert (await store.size()).total < quota


async def test_a_burst_spares_a_read_in_progress(connect, start):
    store = await connect(MemoryStore())
    store.history_budget = _RECORD
    database = await start(store)
    await store.transact([], [Put("/read/1"), Put("/read/2")])
    pages = store.range("/read/", page_size=1)
    first = await anext(pages)
    for _ in range(8):
        await write(database)
    assert [entry.key async for page in pages for entry in page.entries] == ["/read/2"]
    for _ in range(8):
        await write(database)
    with pytest.raises(Compacted):
        await store.page("/read/", "/read0", 1, first.revision)


async def test_anothers_etcd_keeps_its_history_and_its_alarm(tmp_path, stack, connect, start, prefix, monkeypatch):
    async def sweep(*_):
        swept.release()

    swept = asyncio.Semaphore(0)
    monkeypatch.setattr(maintenance, "INTERVAL", 0.01)
    monkeypatch.setattr(maintenance.staging, "sweep", sweep)
    store = await connect(stack.enter_context(running(Private(tmp_path, quota=4 * MIB))).store())
    store.may_maintain, store.history_budget = False, _RECORD
    theirs = await store.transact([], [Put("/theirs", b"old")])
    database = await start(store)
    with pytest.raises(StoreFull, match="have its operator compact"):
        for _ in range(500):
            await eventually(lambda: write(database))
    swept = asyncio.Semaphore(0)
    for _ in range(3):
        await swept.acquire()
    assert (await store.page("/theirs", "/theirt", 1, theirs)).entries[0].value == b"old"
    with pytest.raises(StoreFull):
        await write(database, 2)
    await database.crash()
    await erase(store, prefix)
    assert await keys_under(store, "/") == ["/theirs"]
