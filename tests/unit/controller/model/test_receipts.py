"""A request id makes one caller's one request apply once, and no other."""

import asyncio
import os
import random

import pytest
from tests.support.etcd import eventually, keys_under
from tests.support.stores import Link, MemoryStore

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.events_pb2 import JournalEntry, Receipt
from charmwire.v1.records_pb2 import Counter
from charmwire_controller import migration
from charmwire_controller.db import expiry, receipts
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import STOCK_LIMITS, Entry, StoreFull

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
    assert not any(b"hunter2" in record.SerializeToString() for record in txn.receipts)


@pytest.mark.parametrize(
    "other", [{"caller": "bob"}, {"method": "Units.Remove"}, {"message": Notes(notes=["two"])}, {"request_id": "c"}]
)
def test_another_request_does_not_get_that_reply(txn, other):
    request().record(txn, Notes(notes=["secret"]))
    assert request(**other).earlier_reply(txn) is None


def test_a_request_whose_reply_was_dropped_is_not_carried_out_again(txn):
    request().record(txn, Notes(notes=[os.urandom(5000).hex()]))
    txn.receipts[0].ClearField("reply")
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


def count_once(change):
    if reply := request().earlier_reply(change.shared):
        return reply
    with change.shared.edit(Counter(name="n")) as counter:
        counter.next += 1
    request().record(change.shared, reply := Notes(notes=[str(counter.next)]))
    return reply


async def test_a_retry_applies_once_in_one_batch_on_another_controller_and_when_the_store_is_full(start):
    link = Link(MemoryStore(STOCK_LIMITS))
    first, second = await start(link.store), await start(link)
    replies = await asyncio.gather(*(database.change(count_once) for database in (first, first, second, second)))

    async def refuse_writes(guards, writes):
        if writes:
            raise StoreFull("full")
        return await link.store.transact(guards, writes)

    link.transact = refuse_writes
    replies.append(await second.change(count_once))
    assert replies == [Notes(notes=["1"])] * 5
    assert (second.partition(SHARED).get(Counter, "n").next, second.partition(SHARED).count(Receipt)) == (1, 0)


def census(*stored):
    found = expiry.Census()
    for receipt in stored:
        found.add(receipt)
    return found


def test_a_busy_caller_pushes_out_only_its_own_receipts(monkeypatch):
    monkeypatch.setattr(expiry, "MOST_OF_ONE_SOURCE", 2)
    assert census(Receipt(source=1), *(Receipt(time=n, source=2) for n in (1, 2, 3))).cutoffs(10, 0) == {2: 2}


def test_large_replies_push_out_no_receipt():
    stored = census(*(Receipt(id=str(n), time=n, reply=bytes(10**6)) for n in range(9)))
    assert (stored.cutoffs(10, 0), stored.dropped_replies()) == ({}, ["0"])


def test_old_receipts_go_but_not_right_after_an_outage():
    stored = census(*(Receipt(time=n / 1000) for n in range(expiry.ALWAYS_KEPT + 1)))
    assert stored.cutoffs(3600, listening_since=3590) == {}
    assert stored.cutoffs(3600, listening_since=0) == {0: 0.001}


async def test_the_worker_deletes_what_is_in_excess(monkeypatch, start, stack, prefix):
    monkeypatch.setattr(expiry, "MOST_OF_ONE_SOURCE", 2)
    monkeypatch.setattr(expiry, "LARGE_REPLY_BYTES", 1000)
    store, layout = MemoryStore(STOCK_LIMITS), Layout(prefix)
    database = await start(store)
    await database.change(count_once)
    made = [Receipt(id=f"r{n}", time=n, reply=bytes(600)) for n in range(200)]
    await asyncio.gather(*(database.change(lambda c, each=each: c.shared.receipts.append(each)) for each in made))
    stack.callback(asyncio.create_task(database.receipt_expiry.run(lambda: 0, lambda: 0)).cancel)

    async def is_swept():
        values = [(await store.get(key))[0].value for key in await keys_under(store, layout.receipt(SHARED, "r"))]
        assert [(each.id, len(each.reply)) for each in map(Receipt.FromString, values)] == [("r198", 0), ("r199", 600)]

    await eventually(is_swept, (AssertionError, AttributeError))
