"""A request id makes one caller's one request apply once, and no other."""

import asyncio
import os
import random
import types

import pytest
from tests.support.stores import MemoryStore

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.events_pb2 import JournalEntry, LargeReply, Receipt
from charmwire.v1.records_pb2 import Counter
from charmwire_controller import migration
from charmwire_controller.db import receipts
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import STOCK_LIMITS, Entry
from charmwire_controller.workers import retention

FIRST = {"caller": "alice", "method": "Units.Add", "request_id": "ab" * 16, "message": Notes(notes=["one"])}


def request(**changes):
    return receipts.Request(receipts.Keys(bytes(32)), **FIRST | changes)


@pytest.fixture
def txn():
    txn = Change(lambda _: Snapshot(), 0, random.Random(0)).partition(SHARED)
    txn.put(Counter(name="written"))
    return txn


@pytest.mark.parametrize("padding", [0, 5000])
def test_a_retry_gets_the_first_reply_which_is_not_stored_in_plain(txn, padding):
    reply = Notes(notes=["hunter2", os.urandom(padding).hex()])
    request().record(txn, reply)
    assert request().earlier_reply(txn) == reply
    assert not any(b"hunter2" in record.SerializeToString() for record in txn.changes.values())
    assert txn.all(Receipt)[0].ByteSize() < 200


@pytest.mark.parametrize(
    "other", [{"caller": "bob"}, {"method": "Units.Remove"}, {"message": Notes(notes=["two"])}, {"request_id": "c"}]
)
def test_another_request_does_not_get_that_reply(txn, other):
    request().record(txn, Notes(notes=["secret"]))
    assert request(**other).earlier_reply(txn) is None


def test_a_request_whose_reply_was_dropped_is_not_carried_out_again(txn):
    request().record(txn, Notes(notes=[os.urandom(5000).hex()]))
    txn.delete_all(txn.all(LargeReply))
    with pytest.raises(Refused, match="carried out already"):
        request().earlier_reply(txn)


def test_a_request_from_before_the_migration_is_not_carried_out_again_and_its_reply_is_dropped(txn):
    entry = JournalEntry(id=FIRST["request_id"])
    entry.reply.Pack(Notes(notes=["hunter2"]))
    key = f"{migration.RECORDS}{SHARED}/JournalEntry/{entry.id}"
    converted = list(migration.convert([Entry(key, entry.SerializeToString(), 1)]))
    assert not any(b"hunter2" in each.value for each in converted)
    txn.base.put(*(Receipt.FromString(each.value) for each in converted if "/Receipt/" in each.key))
    with pytest.raises(Refused, match="carried out already"):
        request().earlier_reply(txn)


def test_a_busy_caller_pushes_out_only_its_own_receipts(monkeypatch):
    monkeypatch.setattr(retention, "MOST_OF_ONE_SOURCE", 2)
    state = Snapshot()
    state.put(Receipt(id="quiet", source=1), *(Receipt(id=f"busy{n}", time=n, source=2) for n in (1, 2, 3)))
    assert retention.expired_receipts(state, 10, 0) == (["busy1"], [])


def test_large_replies_push_out_no_receipt():
    state = Snapshot()
    for n in range(9):
        state.put(Receipt(id=str(n), time=n), LargeReply(id=str(n), reply=bytes(10**6)))
    assert retention.expired_receipts(state, 10, 0) == ([], ["0"])


def test_old_receipts_go_but_not_right_after_an_outage():
    state = Snapshot()
    state.put(*(Receipt(id=str(n), time=n / 1000) for n in range(retention.ALWAYS_KEPT + 1)))
    assert retention.expired_receipts(state, 3600, listening_since=3590) == ([], [])
    assert retention.expired_receipts(state, 3600, listening_since=0) == (["0"], [])


async def test_the_worker_deletes_what_is_in_excess(monkeypatch):
    monkeypatch.setattr(retention, "MOST_OF_ONE_SOURCE", 1)
    monkeypatch.setattr(retention, "_RECEIPT_PAUSE", 0)
    database = Database(MemoryStore(STOCK_LIMITS), "/test")
    connections = types.SimpleNamespace(listening_since=0)
    records = [each for n in range(200) for each in (Receipt(id=str(n), time=n), LargeReply(id=str(n), reply=b"x"))]
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(database.run()),
            group.create_task(retention.expire_receipts(database, connections)),
        ]
        await database.change(lambda change: [change.shared.put(each) for each in records])
        while database.partition(SHARED).count(Receipt) > 1:
            await asyncio.sleep(0.01)
        for task in tasks:
            task.cancel()
    assert [each.id for table in (Receipt, LargeReply) for each in database.partition(SHARED).all(table)] == ["199"] * 2
