"""Real etcd processes on loopback, and stores that can be restarted."""

import asyncio
import contextlib
import socket
import time

import grpc
from aetcd import rpc

from charmwire.client import tls
from charmwire.errors import Unavailable
from charmwire_controller.ha.private_etcd import PrivateEtcd
from charmwire_controller.store.base import LARGE_LIMITS, end_of
from charmwire_controller.store.etcd import EtcdStore, EtcdTls
from charmwire_host import ca, processes
from charmwire_host.home import EtcdLogin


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
        self.authority = ca.new_authority("test")
        self.credentials = ca.issue(self.authority, "store", [tls.STORE_NAME, "127.0.0.1"])
        self.credentials.save(directory / "tls")
        files = (directory / "data", directory / "etcd.log", directory / "etcd.lock")
        self.etcd = PrivateEtcd(*files, *free_ports(2), *tls.Credentials.paths(directory / "tls"), **options)
        self.start, self.stop = self.etcd.start, self.etcd.stop

    def store(self):
        own = self.credentials
        return EtcdStore([self.etcd.endpoint], EtcdTls(own.ca, own.certificate, own.key), limits=LARGE_LIMITS)


class Stock:
    """Members with etcd's own limits, as an operator might run them."""

    def __init__(self, directory, size=1, flags=(), binary="etcd"):
        self.binary = str(binary)
        self.directory = directory
        self.flags = flags
        urls = [f"http://127.0.0.1:{port}" for port in free_ports(2 * size)]
        self.endpoints, self.peers = urls[:size], urls[size:]
        self.locks = [directory / f"{index}.lock" for index in range(size)]

    def start(self):
        cluster = ",".join(f"m{index}={peer}" for index, peer in enumerate(self.peers))
        for index, (client, peer) in enumerate(zip(self.endpoints, self.peers, strict=True)):
            command = [
                self.binary,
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


class Shared(Stock):
    """A cluster with users, in which ours has only the keys under one prefix."""

    LOGIN = EtcdLogin("tenant", "pässword of the tenant")
    ROOT = EtcdLogin("root", "root")

    def __init__(self, directory, prefix, size=1, flags=(), binary="etcd"):
        super().__init__(directory, size, ["--bcrypt-cost=4", *flags], binary)
        self.prefix = prefix
        self._has_users = False

    def start(self):
        super().start()
        if not self._has_users:
            with self.channel() as channel:
                add_users(channel, self.prefix, self.LOGIN)
            self._has_users = True

    def channel(self):
        return grpc.insecure_channel(self.endpoints[0].removeprefix("http://"), _QUICK)

    def store(self, login=LOGIN, **options):
        return EtcdStore(self.endpoints, login=login, prefix=self.prefix, **options)

    def set_password(self, password):
        """Which also ends the user's tokens, as their expiry would."""
        self._as_root("UserChangePassword", rpc.AuthUserChangePasswordRequest(name=self.LOGIN.user, password=password))

    def permit(self, access):
        """Give our user READ or READWRITE under its prefix."""
        keys = {"permType": access, "key": self.prefix.encode(), "range_end": end_of(self.prefix).encode()}
        self._as_root("RoleGrantPermission", rpc.AuthRoleGrantPermissionRequest(name=self.LOGIN.user, perm=keys))

    def _as_root(self, method, request):
        with self.channel() as channel:
            auth = rpc.AuthStub(channel)
            token = auth.Authenticate(rpc.AuthenticateRequest(name="root", password="root"), timeout=30).token
            getattr(auth, method)(request, metadata=[("token", token)], timeout=30)


_QUICK = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]


def add_users(channel, prefix, login):
    """Root and one user who may read and write under the prefix, and then turn authentication on."""
    auth, options = rpc.AuthStub(channel), {"wait_for_ready": True, "timeout": 30}
    for each in (Shared.ROOT, login):
        auth.UserAdd(rpc.AuthUserAddRequest(name=each.user, password=each.password), **options)
        auth.RoleAdd(rpc.AuthRoleAddRequest(name=each.user), **options)
        auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=each.user, role=each.user), **options)
    keys = {"permType": "READWRITE", "key": prefix.encode(), "range_end": end_of(prefix).encode()}
    auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name=login.user, perm=keys), **options)
    auth.AuthEnable(rpc.AuthEnableRequest(), **options)


@contextlib.contextmanager
def running(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()
