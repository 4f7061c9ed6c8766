"""Reads, group commit and conflicts, with two controllers on one store."""

import asyncio

import pytest
from tests.support.etcd import eventually, keys_under, until
from tests.support.stores import Link, MemoryStore

from charmwire.errors import NotFound, Refused, Unavailable
from charmwire.state.tables import BAGS_OF_RELATION, SHARED
from charmwire.v1.records_pb2 import Bag, Counter
from charmwire_controller.db import maintenance, mirror
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.versions import erase
from charmwire_controller.store.base import STOCK_LIMITS, Compacted, Put


@pytest.fixture(params=["memory", "etcd"])
async def store(request, stock, connect):
    return await connect(MemoryStore(STOCK_LIMITS) if request.param == "memory" else stock.store())


@pytest.fixture
def link(store):
    return Link(store)


def count(change, name="n"):
    with change.partition("m").edit(Counter(name=name)) as counter:
        counter.next += 1
    return counter.next


def counters(database):
    return {counter.name: counter.next for counter in database.partition("m").all(Counter)}


def put(*records):
    return lambda change: [change.partition("m").put(record) for record in records]


def delete(table, key):
    return lambda change: change.partition("m").delete(table, key)


async def test_a_change_takes_one_round_trip_and_shows_on_return(link, start):
    database, heard = await start(link), []
    with database.subscribed(heard.append):
        link.transactions.clear()
        gets = link.gets
        assert await database.change(count) == 1
        assert (len(link.transactions), link.gets) == (1, gets)
        assert database.models() == ["m"]
        assert database.revision_of("m", Counter, "n") > 0
        await database.change(delete(Counter, "n"))
    one = Counter(name="n", next=1)
    assert heard == [[RecordChange("m", Counter, "n", None, one)], [RecordChange("m", Counter, "n", one, None)]]
    assert (database.models(), database.revision_of("m", Counter, "n")) == ([], 0)


async def test_queued_changes_share_a_transaction_and_not_their_failures(link, start):
    def fail(change):
        count(change)
        count(change, "never")
        raise Refused("no")

    database = await start(link)
    link.transactions.clear()
    calls = [asyncio.create_task(database.change(work)) for work in (count, fail, count, count)]

    async def cancel_one(writes):
        calls[2].cancel()

    link.after_transaction = cancel_one
    first, failed, cancelled, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, type(failed), type(cancelled), last) == (1, Refused, asyncio.CancelledError, 3)
    assert (counters(database), len(link.transactions)) == ({"n": 3}, 1)


async def test_two_controllers_lose_no_update(store, start):
    databases = [await start(store), await start(store)]

    async def client(database, name):
        return [await database.change(lambda change: count(change, name) and count(change)) for _ in range(4)]

    results = await asyncio.gather(*(client(databases[n % 2], f"own-{n}") for n in range(300)))
    assert sorted(number for numbers in results for number in numbers) == list(range(1, 1201))


def read_many(txn):
    return [txn.get(Bag, f"1/a/{n}") for n in range(300)]


def read_widely(txn):
    return [txn.change.partition(f"other-{n}").get(Bag, "x") for n in range(300)] and read_many(txn)


READS = {
    "keys": lambda txn: [txn.get(Bag, "1/a/0"), txn.get(Bag, "1/a/1")],
    "a table": lambda txn: sorted(txn.rows(Bag)),
    "a prefix": lambda txn: sorted(txn.bucket(BAGS_OF_RELATION, 1)),
    "too many keys": read_many,
    "too many partitions": read_widely,
    "too long a key": lambda txn: [txn.get(Bag, "1/a/0"), txn.get(Bag, "1/a/1"), txn.get(Bag, "x" * 2_000_000)],
}


@pytest.mark.parametrize("read", READS.values(), ids=READS.keys())
async def test_a_stale_read_is_noticed(store, link, start, read):
    def work(change):
        runs.append(read(change.partition("m")))
        count(change)

    async def release(writes):
        link.watching.set()

    behind, other = await start(link), await start(store)
    await other.change(put(Bag(relation=1, owner="a/0")))
    link.after_transaction = release
    for write in put(Bag(relation=1, owner="a/1")), put(Bag(relation=1, owner="a/0", version=1)), delete(Bag, "1/a/1"):
        await behind.sync()
        link.watching.clear()
        await other.change(write)
        runs = []
        await behind.change(work)
        assert len(runs) == 2
        assert runs[0] != runs[1]
    assert counters(behind) == {"n": 3}


async def test_writes_to_other_keys_are_no_conflict(store, link, start):
    async def release(writes):
        link.watching.set()

    behind, other = await start(link), await start(store)
    link.watching.clear()
    await other.change(put(Bag(relation=10, owner="a/0"), Counter(name="other")))
    link.transactions.clear()
    link.after_transaction = release
    await behind.change(lambda change: (change.partition("m").find(BAGS_OF_RELATION, 1), count(change)))
    assert len(link.transactions) == 1


async def test_an_error_from_a_stale_mirror_is_not_raised(store, link, start, prefix):
    def find(change):
        link.watching.set()
        if counter := change.partition("m").get(Counter, "n"):
            return counter.next
        raise NotFound("no counter")

    behind, other = await start(link), await start(store)
    link.watching.clear()
    await other.change(count)
    before = await store.get(Layout(prefix).head)
    assert await behind.change(find) == 1
    assert await store.get(Layout(prefix).head) == before


async def test_syncs_coalesce_but_never_share_an_older_question(store, link, start):
    behind, other = await start(link), await start(store)
    gets = link.gets
    link.answering.clear()
    link.watching.clear()
    early = asyncio.create_task(behind.sync())
    await until(lambda: link.gets > gets)
    await other.change(count)

    async def read():
        await behind.sync()
        return counters(behind)

    late = asyncio.gather(*(read() for _ in range(50)))
    await asyncio.sleep(0)
    link.answering.set()
    await until(lambda: link.gets == gets + 2)
    link.watching.set()
    assert await late == [{"n": 1}] * 50
    await early
    assert link.gets == gets + 2


async def test_an_outage_fails_calls_and_a_relist_reports_the_difference(store, link, start, monkeypatch):
    async def lose_the_reply(writes):
        link.down = True
        raise Unavailable("the link is down")

    database, other = await start(link), await start(store)
    await database.change(put(Counter(name="kept"), Counter(name="gone")))
    snapshot, since = database.partition("m"), database.available_since
    link.watching.clear()
    link.after_transaction = lose_the_reply
    with pytest.raises(Unavailable):
        await database.change(count)
    assert database.available_since is None
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "PATIENCE", 0.05)
        for call in (database.sync(), database.change(count)):
            with pytest.raises(Unavailable, match="the link is down"):
                await call
    await other.change(delete(Counter, "gone"))
    await store.compact((await store.get("/"))[1])
    heard = []
    with database.subscribed(heard.append):
        link.down = False
        link.watching.set()
        await eventually(database.sync)
    assert [[(change.key, change.new) for change in changes] for changes in heard] == [
        [("gone", None), ("n", Counter(name="n", next=1))]
    ]
    assert database.partition("m") is snapshot
    assert database.available_since > since


async def test_history_is_compacted_without_a_write(link, start, monkeypatch):
    monkeypatch.setattr(maintenance, "INTERVAL", 0.01)
    database = await start(link)
    await database.change(count)
    _, revision = await link.get("/")

    async def is_compacted():
        with pytest.raises(Compacted):
            await link.page("/", "0", 1, revision - 1)

    await eventually(is_compacted, pytest.fail.Exception)
    assert (await link.get("/"))[1] == revision


async def test_erasing_leaves_the_neighbours(store, start, prefix):
    neighbours = [f"{prefix}-2/format", f"{prefix}/nested/format", f"{prefix}/v10/format"]
    await store.transact([], [Put(key) for key in neighbours])
    database = await start(store)
    await database.change(lambda change: (count(change), change.partition(SHARED).put(Counter(name="shared"))))
    await database.crash()
    await erase(store, prefix)
    await erase(store, prefix)
    assert await keys_under(store, prefix) == neighbours
