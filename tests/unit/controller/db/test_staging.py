"""Changes larger than one transaction."""

import asyncio
import itertools

import pytest
from tests.support.etcd import Stock, eventually, keys_under, running
from tests.support.stores import Link, MemoryStore

from charmwire.errors import TooLarge, Unavailable
from charmwire.v1.records_pb2 import Counter, UnitState
from charmwire_controller.db import commit, staging
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import MIB, Limits, StoreFull
from charmwire_controller.store.sqlite import SqliteStore


def advance(size):
    """Replace every counter by `size` new ones, of the next generation."""

    def work(change):
        txn = change.partition("m")
        old = txn.all(Counter)
        (generation,) = {counter.next for counter in old} or {0}
        txn.delete_all(old)
        for number in range(size):
            txn.put(Counter(name=f"{generation % 2}-{number}", next=generation + 1))
        return generation + 1

    return work


def contents(database):
    counters = database.partition("m").all(Counter)
    return len(counters), {counter.next for counter in counters}


def write_states(*sizes):
    states = [UnitState(unit=f"a/{n}", values={"k": "x" * size}) for n, size in enumerate(sizes)]
    return lambda change: [change.partition("m").put(state) for state in states]


async def test_thousands_of_records_change_at_once_on_a_stock_etcd(stock, connect, start, prefix):
    store = await connect(stock.store())
    first, second = await start(store), await start(store)
    seen = []
    with second.subscribed(lambda changes: seen.append(contents(second))):
        generations = await asyncio.gather(*(database.change(advance(1000)) for database in (first, second, first)))
        await second.sync()
    assert sorted(generations) == [1, 2, 3]
    assert seen == [(1000, {1}), (1000, {2}), (1000, {3})]
    assert await keys_under(store, Layout(prefix).staging) == []


async def test_a_crash_at_any_step_leaves_all_or_nothing(connect, start, prefix, monkeypatch):
    monkeypatch.setattr(commit, "_GRACE", 0.005)
    outcomes = set()
    for steps in itertools.count(1):
        store = await connect(MemoryStore(Limits(operations=16, size=MIB)))
        link = Link(store)
        doomed = await start(link)
        await doomed.change(advance(20))

        async def die(writes, link=link, steps=steps):
            if len(link.transactions) == steps:
                link.down = True
                raise Unavailable("crashed")

        link.transactions.clear()
        link.after_transaction = die
        try:
            await doomed.change(advance(20))
            break
        except Unavailable:
            await doomed.crash()
        committed = any(write.key == Layout(prefix).pointer("m") for _, writes in link.transactions for write in writes)
        successor = await start(store)
        assert contents(successor) == (20, {2 if committed else 1})
        assert await keys_under(store, Layout(prefix).staging) == []
        assert await successor.change(advance(1)) == (3 if committed else 2)
        outcomes.add(committed)
    assert outcomes == {True, False}


async def test_a_running_controller_finishes_what_another_began(stock, connect, start, prefix):
    store = await connect(stock.store())
    link = Link(store)
    frozen, other = await start(link), await start(store)
    thaw, halfway = asyncio.Event(), asyncio.Event()

    async def freeze(writes):
        if writes[0].key.startswith(Layout(prefix).records):
            halfway.set()
            await thaw.wait()

    link.after_transaction = freeze
    call = asyncio.create_task(frozen.change(advance(300)))
    await halfway.wait()
    assert await eventually(lambda: other.change(advance(5))) == 2
    thaw.set()
    assert await call == 1
    await frozen.sync()
    assert contents(frozen) == (5, {2})


async def test_a_staged_change_holds_up_only_its_own_model(connect, start, prefix, monkeypatch):
    monkeypatch.setattr(commit, "_GRACE", 600)
    store = await connect(MemoryStore(Limits(operations=16, size=MIB)))
    link = Link(store)
    databases = first, second = await start(link), await start(store)
    await first.change(advance(1), "m")
    thaw, halfway = asyncio.Event(), asyncio.Event()

    async def freeze(writes):
        if writes and writes[0].key.startswith(Layout(prefix).partition("m")):
            halfway.set()
            await thaw.wait()

    def count(txn):
        return txn.put(Counter(name=str(len(txn.all(Counter)))))

    link.after_transaction = freeze
    large = asyncio.create_task(first.change(advance(40), "m"))
    await halfway.wait()
    behind = asyncio.create_task(second.change(advance(2), "elsewhere"))
    for number, database in enumerate(databases):
        assert await database.transact("small", count) == Counter(name=str(number))
    for database in databases:
        await database.sync(["small"])
        assert (database.partition("small").count(Counter), contents(database)) == (2, (1, {1}))
    thaw.set()
    assert (await large, await behind) == (2, 3)


async def test_a_change_that_reads_a_busy_model_is_not_starved(connect, start):
    database = await start(await connect(MemoryStore()))

    async def chatter():
        while not copying.done():
            await database.change(advance(1), "m")

    def copy_counters(change):
        return [change.partition("other").put(each) for each in change.partition("m").all(Counter)]

    await database.change(advance(1), "m")
    async with asyncio.TaskGroup() as tasks:
        for _ in range(3):
            tasks.create_task(chatter())
        copying = tasks.create_task(database.change(copy_counters, "other"))
    assert database.partition("other").all(Counter) == copying.result() != []


async def test_a_sweep_in_mid_staging_only_makes_it_start_again(connect, start, prefix):
    link = Link(await connect(MemoryStore(Limits(operations=16, size=MIB))))
    database = await start(link)

    async def sweep(writes):
        if len(link.transactions) == 3:
            await staging.sweep(link.store, Layout(prefix))

    link.transactions.clear()
    link.after_transaction = sweep
    await database.change(advance(40))
    assert contents(database) == (40, {1})
    assert await keys_under(link.store, Layout(prefix).staging) == []


@pytest.mark.parametrize("size", [1, 40])
async def test_a_commit_that_fills_the_store_is_not_reported_as_refused(connect, start, prefix, size):
    link = Link(await connect(MemoryStore(Limits(operations=16, size=MIB))))
    database = await start(link)

    async def fill(writes):
        if writes[-1].key == Layout(prefix).head:
            link.after_transaction = None
            raise StoreFull("full")

    link.after_transaction = fill
    with pytest.raises(Unavailable, match="full"):
        await database.change(advance(size))
    await database.sync()
    assert contents(database) == (size, {1})


async def test_a_record_too_large_is_refused_whole_and_alone(stock, connect, start, prefix):
    store = await connect(stock.store())
    database = await start(store)
    works = [advance(1), write_states(10, 2 * MIB), advance(1)]
    first, refused, last = await asyncio.gather(*map(database.change, works), return_exceptions=True)
    assert (first, type(refused), last) == (1, TooLarge, 2)
    assert "--max-request-bytes" in str(refused)
    assert database.partition("m").count(UnitState) == 0
    assert await keys_under(store, Layout(prefix).staging) == []
    await database.change(write_states(MIB, MIB, MIB))
    assert database.partition("m").count(UnitState) == 3


async def test_no_size_near_the_limit_wedges_a_roll_forward(stock, connect, start):
    database = await start(await connect(stock.store()))
    taken, refused = 3 * MIB // 2 - 4096, 3 * MIB // 2
    while refused - taken > 1:
        size = (taken + refused) // 2
        try:
            await database.change(write_states(size))
            taken = size
        except TooLarge:
            refused = size
    assert len(database.partition("m").get(UnitState, "a/0").values["k"]) == taken


async def test_an_etcd_with_other_limits_than_the_stock_ones(tmp_path, connect, start):
    with running(Stock(tmp_path, flags=["--max-txn-ops=20", f"--max-request-bytes={4 * MIB}"])) as server:
        database = await start(await connect(server.store()))
        for size in (50, 300):
            await database.change(advance(size))
        await database.change(write_states(2 * MIB))
        assert (contents(database), database.partition("m").count(UnitState)) == ((300, {2}), 1)


async def test_the_default_stores_take_the_largest_bag(private, tmp_path, connect, start):
    for store in (private.store(), SqliteStore(tmp_path / "store.db")):
        database = await start(await connect(store))
        await database.change(write_states(2 * MIB, 16 * MIB))
        assert len(database.partition("m").get(UnitState, "a/1").values["k"]) == 16 * MIB
