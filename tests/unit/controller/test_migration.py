"""From store format 1 to 2. tests/e2e/test_release.py does it to a home of the real release."""

import asyncio

import pytest
from tests.support.stores import MemoryStore

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED, key_of
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Application, Counter, Identity, LogBatch, LogLine, Machine, Model, Unit
from charmwire_controller import migration
from charmwire_controller.db import versions
from charmwire_controller.db.database import Database
from charmwire_controller.db.keys import FORMAT, Layout
from charmwire_controller.model import rights
from charmwire_controller.store.base import STOCK_LIMITS, Entry, Put, StoreFull


@pytest.fixture(params=["memory", "etcd"])
async def store(request, stock, connect):
    return await connect(MemoryStore(STOCK_LIMITS) if request.param == "memory" else stock.store())


async def keys_under(store, prefix):
    return [entry.key async for page in store.range(prefix) for entry in page.entries]


@pytest.fixture
async def old(store, prefix):
    """A store of format 1, whose history was written against the order of its keys and its clocks."""
    layout = Layout(prefix, 1)
    leftovers = [Put(f"{layout.alive}0"), Put(f"{layout.staging}token/open")]
    await store.transact([], [Put(layout.format, b"1"), Put(layout.head), Put(f"{layout.chunks}m/d/g/0"), *leftovers])
    for name in "cba":
        records = [
            JournalEntry(id=name, sequence=ord(name), events=[Event()]),
            LogBatch(id=name, lines=[LogLine(time=ord(name))]),
            Counter(name=name, next=7),
        ]
        await store.transact([], [Put(layout.record("m", type(r), name), r.SerializeToString()) for r in records])
    return layout


async def test_controllers_that_migrate_at_once_keep_the_records_and_the_order_of_history(store, prefix, old, start):
    await asyncio.gather(*(versions.prepare(store, prefix, migration.convert) for _ in range(3)))
    await versions.confirm_migration(store, prefix)
    assert await keys_under(store, old.root) == []
    outside_the_mirror = [
        key for key in await keys_under(store, Layout(prefix).root) if "/live/" not in key and "/history/" not in key
    ]
    assert outside_the_mirror == [f"{Layout(prefix).chunks}m/d/g/0"]
    database = await start(store)
    await database.sync()
    assert database.partition("m").get(Counter, "b").next == 7
    for table in JournalEntry, LogBatch:
        reader = await database.history.open("m", table)
        assert [each.id async for page in reader.pages() for each in page] == list("cba")


async def test_local_machines_become_host_machines_and_applications_keep_their_kind(store, prefix, old, start):
    records = {"0": Machine(name="0"), "1": Machine(name="1", kind=Machine.CONTAINER)}
    records |= {f"{name}/{id_}": Application(name=name, id=id_) for id_, name in ((1, "plain"), (2, "mixed"))}
    for name, application, machine in (("plain/0", 1, "0"), ("mixed/0", 2, "0"), ("mixed/1", 2, "1")):
        records[name] = Unit(name=name, application_id=application, machine=machine)
    await store.transact([], [Put(old.record("m", type(r), key), r.SerializeToString()) for key, r in records.items()])
    await versions.prepare(store, prefix, migration.convert)
    database = await start(store)
    await database.sync()
    state = database.partition("m")
    assert [state.get(Machine, name).provider for name in "01"] == ["host", "container"]
    assert {each.name: each.machine_kind for each in state.all(Application)} == {"plain": "host", "mixed": "container"}


async def test_a_migration_that_was_cut_short_is_begun_again(store, prefix, old, monkeypatch):
    monkeypatch.setattr(versions, "PATIENCE", 0.2)
    new = Layout(prefix)
    await store.transact([], [Put(f"{new.root}migrating"), Put(stale := new.record("m", Counter, "since-deleted"))])
    await versions.prepare(store, prefix, migration.convert)
    keys = await keys_under(store, new.records)
    assert stale not in keys and new.record("m", Counter, "a") in keys


async def test_a_store_with_no_room_for_the_copy_stays_as_it_was(store, prefix, old, monkeypatch):
    before, transact = await keys_under(store, f"{prefix}/"), store.transact

    async def fill_up(guards, writes):
        if any("/LogBatch/" in each.key for each in writes):
            raise StoreFull("it is full")
        return await transact(guards, writes)

    monkeypatch.setattr(store, "transact", fill_up)
    with pytest.raises(Refused, match="room for a second copy"):
        await versions.prepare(store, prefix, migration.convert)
    assert await keys_under(store, f"{prefix}/") == before


async def test_a_migration_can_be_undone_until_it_is_confirmed(store, prefix, old):
    before = await keys_under(store, f"{prefix}/")
    await versions.prepare(store, prefix, migration.convert)
    await versions.undo_migration(store, prefix)
    assert await keys_under(store, f"{prefix}/") == before and (await store.get(old.format))[0].value == b"1"
    await versions.prepare(store, prefix, migration.convert)
    await versions.confirm_migration(store, prefix)
    migrated = await keys_under(store, f"{prefix}/")
    await versions.undo_migration(store, prefix)
    assert await keys_under(store, f"{prefix}/") == migrated and (await store.get(old.format))[0].value == b"2"


async def test_an_old_controller_that_keeps_starting_is_shut_out(store, prefix, old, monkeypatch, start):
    monkeypatch.setattr(versions, "PATIENCE", 0.1)
    transact, late = store.transact, Counter(name="late", next=1)

    async def interfere(guards, writes):
        if any("/chunks/" in each.key for each in writes) and (await store.get(old.format))[0].value == b"1":
            await transact([], [Put(old.head), Put(old.record("m", Counter, "late"), late.SerializeToString())])
        return await transact(guards, writes)

    monkeypatch.setattr(store, "transact", interfere)
    assert (await start(store)).partition("m").get(Counter, "late") == late


async def test_a_newer_format_is_refused(store, prefix):
    await store.transact([], [Put(Layout(prefix).format, b"%d" % (FORMAT + 1))])
    with pytest.raises(Refused, match=rf"format {FORMAT + 1}.*upgrade charmwire"):
        await Database(store, prefix).run()


async def test_with_no_converter_an_older_format_is_refused_and_left_alone(store, prefix, old):
    before = await keys_under(store, f"{prefix}/")
    with pytest.raises(Refused, match="format 1 is too old"):
        await Database(store, prefix).run()
    assert await keys_under(store, f"{prefix}/") == before


def test_users_keep_what_they_had():
    users = [Identity(id="a", kind=Identity.OPERATOR, name="ann"), Identity(id="b", kind=Identity.READER, name="bob")]
    stored = [*((SHARED, each) for each in users), ("m", Model(uuid="m", owner="ann")), ("n", Model(owner="gone"))]
    shared = Snapshot()
    for key, value, _ in migration.convert(
        Entry(f"{migration.RECORDS}{name}/{type(each).__name__}/{key_of(each)}", each.SerializeToString(), 1)
        for name, each in stored
    ):
        if (place := Layout("/p").parse(Layout("/p").root + key)) and place[0] == SHARED:
            shared.put(place[1].FromString(value))
    assert rights.on_model_by_user(shared, "a later model") == {"ann": Access.ADMIN, "bob": Access.READ}
    assert shared.all(AccessGrant) == [AccessGrant(user="ann", model="m", level=Access.ADMIN)]
