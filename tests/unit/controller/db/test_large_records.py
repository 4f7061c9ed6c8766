"""A write to a large record stores what it changes, and every reader still sees the record whole."""

import asyncio
import random

import pytest
from tests.support.etcd import keys_under
from tests.support.stores import Link, MemoryStore

from charmwire.errors import TooLarge
from charmwire.state.tables import key_of
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import Application, Bag, EndpointDefaults, LeaderSettings, Task, UnitState
from charmwire.v1.steps_pb2 import BagWrite, Pause, Progress, Writes
from charmwire_controller.backup import dump
from charmwire_controller.db.keys import Layout
from charmwire_controller.model import tasks
from charmwire_controller.store.base import MIB, STOCK_LIMITS, Put, weigh


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


ONE = {"dashboards": noise(MIB)}
MANY = {f"key-{n}": noise(200, n) for n in range(5000)}


@pytest.fixture
async def link(connect):
    return Link(await connect(MemoryStore(STOCK_LIMITS)))


@pytest.fixture(params=["memory", "etcd"])
async def store(request, stock, connect):
    return await connect(MemoryStore(STOCK_LIMITS) if request.param == "memory" else stock.store())


def put(*records):
    return lambda change: [change.partition("m").put(record) for record in records]


def merge(values, owner="db/0"):
    def work(change):
        with change.partition("m").edit(Bag(owner=owner)) as bag:
            for key, value in values.items():
                bag.values[key] = value
            bag.version += 1

    return work


def bag(database, owner="db/0"):
    return database.partition("m").get(Bag, f"0/{owner}")


def stored(link):
    """The bytes written since the last call."""
    total = sum(weigh(writes) for _, writes in link.transactions)
    link.transactions.clear()
    return total


# Each makes the nth version of a record.
RECORDS = {
    "a bag with one large key": lambda n: Bag(values=ONE | {"beat": str(n)}, version=n),
    "a bag with many keys": lambda n: Bag(values=MANY | {"key-2500": str(n)}, version=n),
    "standing values": lambda n: EndpointDefaults(values=ONE | {"beat": str(n)}),
    "leader settings": lambda n: LeaderSettings(values=ONE | {"beat": str(n)}, version=n),
    "a unit's state": lambda n: UnitState(values=MANY | {"beat": str(n)}),
    "an application's options": lambda n: Application(config={"ca": Value(text=ONE["dashboards"])}, next_unit=n),
    "a paused hook's writes": lambda n: Progress(version=n, pause=Pause(writes=Writes(bags=[BagWrite(values=MANY)]))),
    "a task's parameters": lambda n: Task(parameters=Value(text=ONE["dashboards"]), started=n),
}


@pytest.mark.parametrize("version", RECORDS.values(), ids=RECORDS)
async def test_a_small_write_to_a_large_record_stores_little(link, start, version):
    database = await start(link)
    await database.change(put(version(0)))
    stored(link)
    for n in range(1, 6):
        await database.change(put(record := version(n)))
        assert stored(link) < 500
    assert (await start(link)).partition("m").get(type(record), key_of(record)) == record


async def test_a_small_record_is_one_key(link, start, prefix):
    database = await start(link)
    await database.change(merge({"a": "1"}))
    layout = Layout(prefix)
    assert [write.key for write in link.transactions[-1][1]] == [layout.record("m", Bag, "0/db/0"), layout.head]


async def test_new_keys_do_not_cost_those_before_them(link, start, prefix):
    database = await start(link)
    await database.change(merge(ONE))
    stored(link)
    for n in range(300):
        await database.change(merge({f"unit-{n}": noise(100, n)}))
    assert stored(link) < 300 * 1500
    assert len(await keys_under(link.store, Layout(prefix).layers)) < 10


async def test_an_action_log_costs_its_lines_even_once_old_ones_are_dropped(link, start, monkeypatch):
    monkeypatch.setattr(tasks, "LOG_LINES_KEPT", 100)
    database = await start(link)
    for n in range(300):
        await database.change(lambda change, n=n: tasks.log(change.partition("m"), Task(id=1), noise(2000, n)))
    assert stored(link) < 300 * 2000 * 6
    log = (await start(link)).partition("m").get(Task, 1).log
    assert [line.text for line in log] == [noise(2000, n) for n in range(200, 300)]


@pytest.mark.parametrize("after", [None, Bag(owner="db/0", values={"a": "1"})], ids=["deleted", "emptied"])
async def test_a_record_that_is_large_no_more_leaves_no_layers(link, start, prefix, after):
    database = await start(link)
    await database.change(merge(ONE))
    await database.change(merge({"more": noise(5000, 1)}))
    await database.change(put(after) if after else lambda change: change.partition("m").delete(Bag, "0/db/0"))
    assert await keys_under(link.store, Layout(prefix).layers) == []
    assert bag(database) == after


async def test_two_controllers_writing_one_large_record_lose_nothing(store, start):
    first, second = await start(store), await start(store)
    await first.change(merge({"base": noise(50_000)}))
    values = {f"key-{n}": noise(random.Random(n).choice([10, 600, 9000]), n + 1) for n in range(40)}

    async def write(database, keys):
        for key in keys:
            await database.change(merge({key: values[key]}))

    keys = list(values)
    await asyncio.gather(*(write(database, keys[n::4]) for n, database in enumerate([first, second] * 2)))
    for database in (first, second, await start(store)):
        await database.sync()
        assert bag(database).values == values | {"base": noise(50_000)}


async def test_a_staged_change_of_large_records_shows_whole(store, start):
    writer, reader, heard = await start(store), await start(store), []
    with reader.subscribed(heard.append):
        for version in (1, 2):
            records = [Bag(owner=f"db/{n}", values={"a": noise(5000, n)}, version=version) for n in range(150)]
            await writer.change(put(*records))
            await reader.sync()
            assert {key_of(change.new): change.new for change in heard.pop()} == {key_of(r): r for r in records}


async def test_a_record_cannot_outgrow_the_store_by_small_steps(store, start):
    database = await start(store)
    await database.change(merge({"a": noise(1400 * 1024)}))
    with pytest.raises(TooLarge):
        await database.change(merge({"b": noise(200 * 1024, 1)}))
    assert list(bag(database).values) == ["a"]


async def test_a_backup_holds_whole_records(store, start, prefix):
    database = await start(store)
    for values in (ONE, {"more": noise(5000, 1)}, {"beat": "1"}):
        await database.change(merge(values))
    (entry,) = [entry async for part in dump.parts(store, Layout(prefix)) for entry in part.entries.entries]
    assert Bag.FromString(entry.value) == bag(database)


async def test_the_first_write_after_a_migration_is_small_too(link, start, prefix):
    old, value = Layout(prefix, 1), Bag(owner="db/0", values=ONE).SerializeToString()
    await link.transact([], [Put(old.format, b"1"), Put(old.head), Put(old.record("m", Bag, "0/db/0"), value)])
    database = await start(link)
    stored(link)
    await database.change(merge({"beat": "1"}))
    assert stored(link) < 500
    assert bag(database).values == ONE | {"beat": "1"}
