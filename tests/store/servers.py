"""Real etcd processes on loopback, and stores that can be restarted."""

import asyncio
import contextlib
import socket
import time

from charmwire.errors import Unavailable
from charmwire.system import processes
from charmwire.trust import tls
from charmwire_controller.store.base import LARGE_LIMITS
from charmwire_controller.store.etcd import EtcdStore, EtcdTls
from charmwire_controller.store.private_etcd import PrivateEtcd


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


async def until(condition, timeout=30):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.005)


async def eventually(call, errors=Unavailable, timeout=30):
    """The call's result, once it stops raising those errors."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return await call()
        except errors:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.05)


async def keys_under(store, prefix):
    return [entry.key async for page in store.range(prefix) for entry in page.entries]


class Private:
    """The etcd that bootstrap starts."""

    def __init__(self, directory, **options):
        self.authority = tls.new_authority("test")
        self.credentials = tls.issue(self.authority, "store", [tls.STORE_NAME, "127.0.0.1"])
        self.credentials.save(directory / "tls")
        files = (directory / "data", directory / "etcd.log", directory / "etcd.lock")
        self.etcd = PrivateEtcd(*files, *free_ports(2), *tls.Credentials.paths(directory / "tls"), **options)
        self.start, self.stop = self.etcd.start, self.etcd.stop

    def store(self):
        own = self.credentials
        return EtcdStore([self.etcd.endpoint], EtcdTls(own.ca, own.certificate, own.key), limits=LARGE_LIMITS)


class Stock:
    """Members with etcd's own limits, as an operator might run them."""

    def __init__(self, directory, size=1, flags=()):
        self.directory = directory
        self.flags = flags
        urls = [f"http://127.0.0.1:{port}" for port in free_ports(2 * size)]
        self.endpoints, self.peers = urls[:size], urls[size:]
        self.locks = [directory / f"{index}.lock" for index in range(size)]

    def start(self):
        cluster = ",".join(f"m{index}={peer}" for index, peer in enumerate(self.peers))
        for index, (client, peer) in enumerate(zip(self.endpoints, self.peers, strict=True)):
            command = [
                "etcd",
                f"--name=m{index}",
                f"--data-dir={self.directory}/m{index}",
                f"--listen-client-urls={client}",
                f"--advertise-client-urls={client}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster={cluster}",
                "--heartbeat-interval=20",
                f"--election-timeout={100 if len(self.peers) == 1 else 400}",
                *self.flags,
            ]
            processes.start(command, self.locks[index], self.directory / f"{index}.log")

    def stop(self):
        processes.stop(self.locks, grace=0)

    def store(self):
        return EtcdStore(self.endpoints)


@contextlib.contextmanager
def running(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()
