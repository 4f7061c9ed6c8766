"""Under steady churn, a store's size stays flat."""

import asyncio

import pytest
from tests.store.servers import Private, running

from charmwire.v1.records_pb2 import UnitState
from charmwire_controller.database import upkeep
from charmwire_controller.store.base import MIB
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

    monkeypatch.setattr(upkeep, "wait_for_event", interval)
    monkeypatch.setattr(upkeep, "_WORTH_DEFRAGMENTING", 6 * MIB)
    server = stack.enter_context(running(Private(tmp_path))) if kind == "etcd" else None
    store = await connect(server.store() if server else SqliteStore(tmp_path / "store.db"))
    database = await start(store)
    await rested.acquire()

    sizes = [await churn(["a/0"] * _WRITES_A_ROUND) for _ in range(_ROUNDS)]
    assert max(sizes) < _ROUNDS * _WRITES_A_ROUND * _RECORD / 3

    peak = await churn(f"b/{number}" for number in range(128))
    await database.change(lambda change: change.shared.delete_all(change.shared.all(UnitState)))
    assert min([await churn(["a/0"]) for _ in range(4)]) < peak / 4
