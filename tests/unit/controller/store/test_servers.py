"""What is particular to etcd, the private etcd and the embedded store."""

import asyncio
import dataclasses
import os
import signal
import socket

import pytest
from tests.support.etcd import Private, Stock, eventually, running, until

from charmwire.errors import InvalidInput, Refused, Unavailable
from charmwire.v1.records_pb2 import Counter, UnitState
from charmwire_controller.store.base import MIB, Put, StoreFull
from charmwire_controller.store.etcd import EtcdStore, EtcdTls
from charmwire_controller.store.etcd_members import parse_endpoint
from charmwire_controller.store.sqlite import SqliteStore
from charmwire_host import ca, processes

CA = EtcdTls(ca=b"pem")
ENDPOINTS = {
    "http://etcd:1234/": (None, ("etcd:1234", False)),
    "https://etcd": (None, ("etcd:2379", True)),
    "etcd:1": (EtcdTls(), ("etcd:1", False)),
    "[::1]:1": (CA, ("[::1]:1", True)),
    "http://etcd": (CA, "plain http"),
    "https://etcd:1": (EtcdTls(certificate=b"pem"), "give both"),
    "": (None, "write it like"),
    "ftp://etcd": (None, "write it like"),
    "http://etcd:port": (None, "write it like"),
    "http://etcd/v3": (None, "write it like"),
}


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_endpoints(endpoint):
    options, expected = ENDPOINTS[endpoint]
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            parse_endpoint(endpoint, options)
    else:
        assert parse_endpoint(endpoint, options) == expected


async def test_the_private_etcd_lets_in_only_the_store_certificate(private, stack):
    machine = ca.issue(private.authority, "machine")
    strangers = [EtcdTls(machine.ca), EtcdTls(machine.ca, machine.certificate, machine.key)]
    stores = [EtcdStore([private.etcd.endpoint], options) for options in strangers]
    for store in stores:
        stack.push_async_callback(store.close)
    outcomes = await asyncio.gather(*(store.get("/") for store in stores), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [Unavailable, Unavailable]


def test_starting_the_private_etcd(tmp_path, monkeypatch):
    monkeypatch.setenv("ETCD_NAME", "another")
    etcd = Private(tmp_path).etcd
    etcd.pid_file.write_text(f"{os.getpid()}\n")  # As after a reboot: the pid is now another process's.
    assert etcd.pid() is None
    with pytest.raises(Refused, match="install etcd"):
        dataclasses.replace(etcd, binary="no-such-etcd").start()
    with socket.create_server(("127.0.0.1", etcd.client_port)), pytest.raises(Unavailable, match="already in use"):
        etcd.start()
    with running(etcd):
        assert etcd.start() == etcd.pid() != os.getpid()
    assert etcd.pid() is None


async def test_a_database_rides_out_the_loss_of_members(tmp_path, connect, start):
    def count(change):
        with change.shared.edit(Counter(name="n")) as counter:
            counter.next += 1
        return counter.next

    with running(Stock(tmp_path, size=3)) as cluster:
        database = await start(await connect(cluster.store()))
        members = database._reflector._store._members
        for fault in (signal.SIGKILL, signal.SIGSTOP):
            before = await eventually(lambda: database.change(count))
            in_use = cluster.locks[cluster.endpoints.index(members.all[0].endpoint)]
            pid = processes.holder(in_use)
            os.kill(pid, fault)
            assert await eventually(lambda: database.change(count)) > before
            os.kill(pid, signal.SIGKILL) if fault == signal.SIGSTOP else await processes.exited(in_use)
            cluster.start()
        await asyncio.to_thread(cluster.stop)
        await until(lambda: database.available_since is None)
        outcomes = await asyncio.gather(database.sync(), database.change(count), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [Unavailable, Unavailable]
        assert "etcd at http://127.0.0.1" in str(outcomes[1])


async def test_a_full_etcd_says_so_and_recovers(tmp_path, connect, start):
    def write(number):
        state = UnitState(unit="a/0", values={"k": str(number) + os.urandom(MIB // 2).hex()})
        return database.change(lambda change: change.shared.put(state))

    with running(Private(tmp_path, quota=8 * MIB)) as server:
        database = await start(await connect(server.store()))
        with pytest.raises((StoreFull, Unavailable), match="--quota-backend-bytes"):
            for number in range(500):
                await write(number)
        await database.sync()
        await eventually(lambda: write("last"), (StoreFull, Unavailable))
        assert database.partition("-").get(UnitState, "a/0").values["k"].startswith("last")


async def test_a_full_disk_says_so_and_recovers(tmp_path, connect):
    store = await connect(SqliteStore(tmp_path / "store.db"))
    await store._run(lambda history: history._execute("PRAGMA max_page_count = 50").fetchall())
    with pytest.raises(StoreFull, match="disk is full"):
        await store.transact([], [Put("small"), Put("large", bytes(MIB))])
    assert await store.get("small") == (None, 1)
    await store._run(lambda history: history._execute("PRAGMA max_page_count = 5000").fetchall())
    assert await store.transact([], [Put("large", bytes(MIB))]) == 2


async def test_the_embedded_store_is_private_and_has_one_user(tmp_path, connect, stack):
    await connect(SqliteStore(tmp_path / "store.db"))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    (tmp_path / "junk.db").write_text("junk" * 100)
    for name, reason in {"store.db": "another controller", "junk.db": "not a database"}.items():
        store = SqliteStore(tmp_path / name)
        stack.push_async_callback(store.close)
        with pytest.raises(Unavailable, match=reason):
            await store.get("key")
