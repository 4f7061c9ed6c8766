"""Channels to the members of an etcd cluster, and which of them to use."""

import asyncio
import dataclasses
import functools
import urllib.parse
from collections.abc import Sequence
from typing import NoReturn

import grpc
from aetcd import rpc  # type: ignore[import-untyped]

from charmwire import names
from charmwire.errors import InvalidInput, Unavailable
from charmwire_host.home import EtcdLogin

_CONNECT_TIMEOUT = 2.0
# With several members, each is asked how it is this often, and has this long to say.
_PROBE_PAUSE = 0.4
_PROBE_TIMEOUT = 1.2
_SILENCE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# Checking a password is slow by design. After a refusal we wait this long, so as not to keep the cluster busy with it.
_LOGIN_PAUSE = 2.0
_LOGIN_TIMEOUT = 10.0
# A member that is cut off from its cluster then fails calls and ends watches, rather than falling silent.
_REQUIRE_LEADER = ("hasleader", "true")
NO_LEADER = "etcdserver: no leader"
# What etcd says of a token that has expired, that predates a change of users or roles, or that is missing.
_STALE_TOKEN = (
    "invalid auth token",
    "revision of auth store is old",
    "revision in header is old",
    "user name is empty",
)
_OPTIONS = [
    # One catch-up response holds 1,000 revisions, whatever their size.
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    # In spite of its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 3000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Notices a silent member under an idle watch. etcd hangs up on a client that pings more often than every 5 s.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclasses.dataclass(frozen=True)
class EtcdTls:
    """PEM data. Without a CA, the usual public ones are trusted."""

    ca: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = dataclasses.field(default=None, repr=False)


def is_stale_token(details: str) -> bool:
    return any(phrase in details for phrase in _STALE_TOKEN)


def parse_endpoint(endpoint: str, tls: EtcdTls | None) -> tuple[str, bool]:
    """The host and port, and whether to use TLS."""
    has_tls = tls is not None and tls != EtcdTls()
    if "@" in endpoint:  # Not quoted, since it may hold a password.
        raise InvalidInput("cannot use an etcd endpoint with a user name in it; give that with --etcd-user")
    problem = f"cannot use the etcd endpoint {names.quote(endpoint)}"
    try:
        url = urllib.parse.urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        host, port = url.hostname, url.port or 2379
        if not host or url.scheme not in ("", "http", "https") or url.path.strip("/") or url.query:
            raise ValueError(endpoint)
    except ValueError:
        raise InvalidInput(f"{problem}: write it like https://HOST:2379") from None
    if url.scheme == "http" and has_tls:
        raise InvalidInput(f"{problem} with TLS options: it is plain http; write https://")
    if tls and bool(tls.certificate) != bool(tls.key):
        raise InvalidInput(f"{problem}: a client certificate and its key go together; give both")
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}", has_tls or url.scheme == "https"


class Member:
    def __init__(self, endpoint: str, tls: EtcdTls | None, login: EtcdLogin | None, own_key: bytes) -> None:
        """`own_key` is one that we may read. It need not exist."""
        self.endpoint = endpoint
        self._login = login
        self._own_key = own_key
        # Each member times a token by itself, so each has its own. Empty if the cluster has no users.
        self._token: str | None = None
        self._logging_in = asyncio.Lock()
        self._refusal: tuple[float, grpc.aio.AioRpcError] | None = None
        self._may_ask_status = True
        address, secure = parse_endpoint(endpoint, tls)
        if secure:
            tls = tls or EtcdTls()
            credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.certificate)
            self.channel = grpc.aio.secure_channel(f"dns:///{address}", credentials, _OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(f"dns:///{address}", _OPTIONS)
        self.kv = rpc.KVStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)
        self.cluster = rpc.ClusterStub(self.channel)
        # Those in progress.
        self.calls: set[grpc.aio.Call] = set()
        # As of the latest probe: why it cannot serve, if so, and whether it leads.
        self.problem = ""
        self.leads = False
        self._term = 0

    def is_connected(self) -> bool:
        return self.channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY

    async def metadata(self) -> tuple[tuple[str, str], ...]:
        """What every call carries. It logs in first if need be, and raises gRPC's error if that fails."""
        if self._login and self._token is None:
            async with self._logging_in:
                if self._token is None:
                    self._token = await self._log_in(self._login)
        return (_REQUIRE_LEADER, ("token", self._token)) if self._token else (_REQUIRE_LEADER,)

    def forget_token(self, metadata: Sequence[tuple[str, str]]) -> bool:
        """After a call with that metadata was refused. Returns whether there is a login to get another token with."""
        if dict(metadata).get("token", "") == self._token:
            self._token = None
        return self._login is not None

    async def _log_in(self, login: EtcdLogin) -> str:
        now = asyncio.get_running_loop().time
        if self._refusal and now() < self._refusal[0] + _LOGIN_PAUSE:
            raise self._refusal[1].with_traceback(None)
        request = rpc.AuthenticateRequest(name=login.user, password=login.password)
        call = rpc.AuthStub(self.channel).Authenticate(request, timeout=_LOGIN_TIMEOUT, metadata=(_REQUIRE_LEADER,))
        self.calls.add(call)
        try:
            return str((await call).token)
        except grpc.aio.AioRpcError as failure:
            if "authentication is not enabled" in (failure.details() or ""):
                return ""
            if failure.code() not in _SILENCE:
                self._refusal = now(), failure
            raise
        finally:
            self.calls.discard(call)

    async def monitor(self) -> NoReturn:
        """End the calls that would otherwise wait out their time: a frozen member answers none, and etcd drops without
        a word what it had passed on to a leader that is gone.
        """
        while True:
            before = self.problem, self._term
            self.problem = await self._probe()
            if (self.problem and not before[0]) or 0 < before[1] < self._term:
                for call in list(self.calls):
                    call.cancel()
            await asyncio.sleep(_PROBE_PAUSE)

    async def _probe(self) -> str:
        # It never logs in, which takes longer than a probe may. A refusal shows that the member serves, all the same.
        token = (("token", self._token),) if self._token else ()
        options = {"timeout": _PROBE_TIMEOUT, "wait_for_ready": True, "metadata": (_REQUIRE_LEADER, *token)}
        try:
            if not self._may_ask_status:
                request = rpc.RangeRequest(key=self._own_key, serializable=True, count_only=True)
                self._term = (await self.kv.Range(request, **options)).header.raft_term
                return ""
            status = await self.maintenance.Status(rpc.StatusRequest(), **options)
        except grpc.aio.AioRpcError as failure:
            self.leads = False
            if failure.details() == NO_LEADER:
                return "has no leader"
            if "permission denied" in (failure.details() or ""):  # Some releases keep Status for root.
                self._may_ask_status = False
            return "does not answer" if failure.code() in _SILENCE else ""
        self._term, self.leads = status.raftTerm, status.leader == status.header.member_id
        return "is still joining" if status.isLearner else "" if status.leader else "has no leader"


class Members:
    """Stays with one member for as long as it answers."""

    def __init__(self, endpoints: Sequence[str], tls: EtcdTls | None, login: EtcdLogin | None, own_key: bytes) -> None:
        if not endpoints:
            raise InvalidInput("cannot use etcd: no endpoint is given; name one like https://HOST:2379")
        self._connect = functools.partial(Member, tls=tls, login=login, own_key=own_key)
        # The one to try first comes first.
        self.all = [self._connect(endpoint) for endpoint in endpoints]
        self._monitors: dict[Member, asyncio.Task[NoReturn]] = {}
        self._closed = False

    async def replace(self, endpoints: Sequence[str]) -> None:
        """Use these from now on. The members that stay keep their connections."""
        leaving = [member for member in self.all if member.endpoint not in endpoints]
        known = {member.endpoint for member in self.all}
        self.all = [member for member in self.all if member not in leaving]
        self.all += [self._connect(endpoint) for endpoint in endpoints if endpoint not in known]
        for member in leaving:
            await self._drop(member)

    async def choose(self) -> Member:
        """A connected member, so that a write, which is sent only once, is not spent on a dead one.

        If none connects in time, the call goes to the first, and gRPC's error says what is wrong.
        """
        for member in self.all if len(self.all) > 1 and not self._closed else ():
            if member not in self._monitors:
                self._monitors[member] = asyncio.create_task(member.monitor(), name=f"etcd at {member.endpoint}")
        if not self._connected():
            waits = [asyncio.create_task(member.channel.channel_ready()) for member in self.all]
            try:
                await asyncio.wait(waits, timeout=_CONNECT_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
                await asyncio.gather(*waits, return_exceptions=True)
        chosen = self._connected() or self.all[0]
        while self.all[0] is not chosen:
            self.demote(self.all[0])
        return chosen

    def demote(self, member: Member) -> None:
        self.all = sorted(self.all, key=lambda other: other is member)

    def require_open(self) -> None:
        if self._closed:
            raise Unavailable("the store is closed")

    async def close(self) -> None:
        self._closed = True
        for member in self.all:
            await self._drop(member)

    async def _drop(self, member: Member) -> None:
        if monitor := self._monitors.pop(member, None):
            monitor.cancel()
        await member.channel.close()

    def _connected(self) -> Member | None:
        self.require_open()
        connected = (member for member in self.all if member.is_connected())
        return min(connected, key=lambda member: bool(member.problem), default=None)
