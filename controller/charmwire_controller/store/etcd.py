"""The store on etcd, through its v3 gRPC API."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import Any

import grpc
from aetcd import rpc  # type: ignore[import-untyped]

from charmwire.errors import CharmwireError, NotFound, Reason, Refused, TooLarge, Unavailable
from charmwire_controller.store.base import (
    MIB,
    STOCK_LIMITS,
    Commit,
    Compacted,
    Delete,
    Entry,
    Guard,
    Limits,
    Page,
    Put,
    Size,
    Store,
    StoreFull,
    Unchanged,
    Write,
    end_of,
    weigh,
)
from charmwire_controller.store.etcd_members import NO_LEADER, EtcdTls, Member, Members, is_stale_token
from charmwire_host import etcd_versions
from charmwire_host.home import EtcdLogin

__all__ = ["EtcdStore", "EtcdTls"]

logger = logging.getLogger(__name__)

_CALL_TIMEOUT = 3.5
# A large request gets a second more for each of these.
_BYTES_A_SECOND = 2 * MIB
_PAGE_TIMEOUT = 15.0
_MAINTENANCE_TIMEOUT = 120.0
# How long a member may be without a leader before a call to it fails. It has just started, or is in an election.
_ELECTION_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
# Each change of the cluster's users or roles outdates a token, and those often come in a row.
_TOKEN_ATTEMPTS = 3

_MOD, _EQUAL, _LESS, _DELETE = rpc.Compare.MOD, rpc.Compare.EQUAL, rpc.Compare.LESS, rpc.Event.DELETE

_Metadata = Sequence[tuple[str, str]]


class Denied(Unavailable):
    """etcd does not let our user do that. A running controller waits for this to be put right, as for any outage."""


class EtcdStore(Store):
    """A client of an etcd cluster, which fails over between its members.

    `limits` are what the cluster is known to take. A larger transaction is still sent, and etcd decides.
    Of its own accord it names no key outside `prefix`, so its user needs no rights elsewhere.
    """

    def __init__(
        self,
        endpoints: Sequence[str],
        tls: EtcdTls | None = None,
        *,
        login: EtcdLogin | None = None,
        prefix: str = "",
        limits: Limits = STOCK_LIMITS,
        may_maintain: bool = True,
    ) -> None:
        self.limits = limits
        self.may_maintain = may_maintain
        self._prefix = f"{prefix.rstrip('/')}/"
        # It is never written. We name it where a request needs some key that we may use.
        self._own_key = f"{self._prefix}probe"
        self._members = Members(endpoints, tls, login, self._own_key.encode())

    @property
    def members(self) -> Sequence[Member]:
        return self._members.all

    async def call_cluster(self, method: str, request: object) -> Any:
        """Call a method of etcd's Cluster service, once."""
        return await self._call(lambda member: getattr(member.cluster, method), request, repeatable=False)

    def healthy_endpoints(self) -> list[str]:
        return sorted(each.endpoint for each in self.members if each.is_connected() and not each.problem)

    async def use(self, endpoints: Sequence[str]) -> None:
        await self._members.replace(endpoints)

    async def check(self) -> None:
        """Raises Refused if the cluster answers but will not do."""
        try:
            await self.get(self._own_key)
            await self.delete_prefix(self._own_key)  # There is nothing to delete, but it takes the right to write.
        except Denied as error:
            raise Refused(str(error)) from None
        with contextlib.suppress(Denied):  # The releases that keep Status for root are new enough.
            status = await self._call(lambda member: member.maintenance.Status, rpc.StatusRequest())
            if (version := etcd_versions.parse(status.version)) and version < etcd_versions.OLDEST:
                raise Refused(
                    f"cannot use etcd at {self.members[0].endpoint}: it is etcd {version}; "
                    f"upgrade it to {etcd_versions.OLDEST} or later"
                )

    async def get(self, key: str) -> tuple[Entry | None, int]:
        reply = await self._call(lambda member: member.kv.Range, rpc.RangeRequest(key=key.encode()))
        return _entry(reply.kvs[0]) if reply.kvs else None, reply.header.revision

    async def page(self, start: str, end: str, limit: int, revision: int = 0) -> Page:
        request = rpc.RangeRequest(key=start.encode(), range_end=end.encode(), limit=limit, revision=revision)
        reply = await self._call(lambda member: member.kv.Range, request, timeout=_PAGE_TIMEOUT)
        return Page([_entry(pair) for pair in reply.kvs], revision or reply.header.revision)

    async def transact(self, guards: Sequence[Guard], writes: Sequence[Write]) -> int | None:
        request = _transaction(guards, writes)
        if not writes:
            # etcd answers a transaction with no operations from the member's own copy, which may be stale.
            request.success.add(request_range=rpc.RangeRequest(key=self._own_key.encode(), count_only=True))
        timeout = _CALL_TIMEOUT + request.ByteSize() / _BYTES_A_SECOND
        reply = await self._call(lambda member: member.kv.Txn, request, timeout=timeout, repeatable=not writes)
        if reply.succeeded and self.on_write:
            self.on_write(weigh(writes))
        return reply.header.revision if reply.succeeded else None

    async def delete_prefix(self, prefix: str) -> None:
        """Not as a transaction: an etcd that is over its quota refuses every one of those, but takes this."""
        request = rpc.DeleteRangeRequest(key=prefix.encode(), range_end=end_of(prefix).encode())
        await self._call(lambda member: member.kv.DeleteRange, request, timeout=_PAGE_TIMEOUT)

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[Commit, None]:
        for may_log_in in (True, False):
            try:
                async with contextlib.aclosing(self._watch(prefix, after)) as commits:
                    async for commit in commits:
                        after = commit.revision
                        yield commit
            except _StaleToken:
                if not may_log_in:
                    raise

    async def _watch(self, prefix: str, after: int) -> AsyncGenerator[Commit, None]:
        member = await self._members.choose()
        metadata = await self._metadata(member)
        create = rpc.WatchCreateRequest(
            key=prefix.encode(), range_end=end_of(prefix).encode(), start_revision=after + 1
        )
        stream = member.watch.Watch(iter([rpc.WatchRequest(create_request=create)]), metadata=metadata)
        try:
            with self._translated(member, stream, metadata):
                async for reply in stream:
                    if reply.compact_revision:
                        raise Compacted(f"etcd no longer keeps revision {after}")
                    if reply.canceled:
                        # Older etcds say "permission denied" of a watch whose token has expired.
                        if "permission denied" in reply.cancel_reason or is_stale_token(reply.cancel_reason):
                            kind = _StaleToken if member.forget_token(metadata) else Denied
                            raise kind(self._denial(member, "it refuses our watch"))
                        raise Unavailable(f"etcd at {member.endpoint} ended a watch: {reply.cancel_reason}")
                    if reply.created and reply.header.revision > after > 0:
                        # A watch may start at the very revision that was compacted to, but older etcds then leave
                        # out that revision's deletions. This read fails in that case.
                        await self.page(prefix, prefix + "\0", 1, after)
                    for revision, events in itertools.groupby(reply.events, lambda event: event.kv.mod_revision):
                        yield Commit(revision, {event.kv.key.decode(): _value(event) for event in events})
            raise Unavailable(f"etcd at {member.endpoint} ended a watch")
        finally:
            stream.cancel()

    async def grant_lease(self, seconds: int) -> int:
        reply = await self._call(lambda member: member.lease.LeaseGrant, rpc.LeaseGrantRequest(TTL=seconds))
        return int(reply.ID)

    async def renew_lease(self, lease: int) -> bool:
        try:
            return await self._renew_lease(lease)
        except _StaleToken:
            return await self._renew_lease(lease)

    async def _renew_lease(self, lease: int) -> bool:
        member = await self._members.choose()
        metadata = await self._metadata(member)
        requests = iter([rpc.LeaseKeepAliveRequest(ID=lease)])
        stream = member.lease.LeaseKeepAlive(requests, timeout=_CALL_TIMEOUT, metadata=metadata)
        with self._translated(member, stream, metadata):
            return any([reply.TTL > 0 async for reply in stream])

    async def compact(self, revision: int) -> None:
        request = rpc.CompactionRequest(revision=revision, physical=True)
        with contextlib.suppress(Compacted):
            await self._call(lambda member: member.kv.Compact, request, timeout=_MAINTENANCE_TIMEOUT)

    async def size(self) -> Size:
        reply = await self._call(lambda member: member.maintenance.Status, rpc.StatusRequest())
        return Size(total=reply.dbSize, in_use=reply.dbSizeInUse)

    async def defragment(self) -> None:
        # One at a time, since a member serves nothing meanwhile. One that is down must not keep the rest full.
        for member in self._members.all:
            try:
                await self._send(member, member.maintenance.Defragment, rpc.DefragmentRequest(), _MAINTENANCE_TIMEOUT)
            except Unavailable as error:
                logger.warning("cannot defragment a member of etcd: %s", error)
        raised = await self._call(lambda member: member.maintenance.Alarm, rpc.AlarmRequest(action="GET"))
        for alarm in raised.alarms:
            if alarm.alarm == rpc.NOSPACE:  # etcd raises it again at the next write if there is still no room.
                request = rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.memberID, alarm=alarm.alarm)
                await self._call(lambda member: member.maintenance.Alarm, request)

    async def close(self) -> None:
        await self._members.close()

    async def _call(
        self,
        method: Callable[[Member], Callable[..., Awaitable[Any]]],
        request: object,
        *,
        timeout: float = _CALL_TIMEOUT,
        repeatable: bool = True,
    ) -> Any:
        """Send the request. It goes to another member only if that cannot make it take effect twice."""
        pauses = iter(_ELECTION_PAUSES)
        others = len(self._members.all) - 1 if repeatable else 0
        while True:
            member = await self._members.choose()
            was_connected = member.is_connected()
            try:
                return await self._send(member, method(member), request, timeout)
            except _NoLeader:
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause)
            except (Compacted, Denied):
                raise
            except Unavailable:
                if not others or not was_connected:
                    raise
                others -= 1

    async def _send(
        self, member: Member, method: Callable[..., Awaitable[Any]], request: object, timeout: float
    ) -> Any:
        """etcd does nothing for a stale token, so even a write may be sent again with a new one."""
        attempts_left = _TOKEN_ATTEMPTS
        while True:
            attempts_left -= 1
            metadata = await self._metadata(member)
            call = method(request, timeout=timeout, metadata=metadata)
            try:
                with self._translated(member, call, metadata):
                    return await call
            except _StaleToken:
                if not attempts_left:
                    raise

    async def _metadata(self, member: Member) -> _Metadata:
        with self._translated(member):
            return await member.metadata()

    def _denial(self, member: Member, reason: str) -> str:
        return (
            f"cannot use etcd at {member.endpoint}: {reason}; "
            f"it takes the certificate, or the name and password, of a user who may read and write {self._prefix}"
        )

    def _explain(self, failure: grpc.aio.AioRpcError, member: Member, metadata: _Metadata) -> CharmwireError:
        details = failure.details() or ""
        reason = details.removeprefix("etcdserver: ")
        if is_stale_token(details):
            if member.forget_token(metadata):
                return _StaleToken(self._denial(member, reason))
            return Denied(self._denial(member, "it has users, and we have none"))
        if any(phrase in details for phrase in ("permission denied", "authentication failed", "user name not found")):
            return Denied(self._denial(member, reason))
        if "database space exceeded" in details and not self.may_maintain:
            return StoreFull(
                "cannot write to etcd: it is full; have its operator compact and defragment it and disarm its alarm, "
                "or raise its --quota-backend-bytes",
                Reason.STORE_FULL_UNMAINTAINED,
            )
        return _explain(failure.code(), details, member.endpoint)

    @contextlib.contextmanager
    def _translated(self, member: Member, call: Any = None, metadata: _Metadata = ()) -> Iterator[None]:
        """A call that is given is ended early if the member is found unable to answer it."""
        if call is not None:
            member.calls.add(call)
        try:
            yield
        except grpc.aio.AioRpcError as failure:
            error = self._explain(failure, member, metadata)
            if isinstance(error, Unavailable) and not isinstance(error, Compacted | Denied):
                self._members.demote(member)
            raise error from None
        except asyncio.CancelledError:
            # This is also how gRPC ends a call that was cancelled, or whose channel is closed.
            if (task := asyncio.current_task()) and not task.cancelling():
                self._members.require_open()
                raise Unavailable(f"etcd at {member.endpoint} {member.problem or 'has a new leader'}") from None
            raise
        finally:
            member.calls.discard(call)


class _StaleToken(Denied):
    """Our token has expired. The member did not act on the request, and the next request logs in again."""


class _NoLeader(Unavailable):
    """The member has no leader, and did not act on the request."""


def _explain(code: grpc.StatusCode, details: str, endpoint: str) -> CharmwireError:
    if "has been compacted" in details or "is a future revision" in details:
        return Compacted("etcd does not have the revision asked for")
    if "database space exceeded" in details:
        return StoreFull(
            "cannot write to etcd: it is full; try again once its history has been dropped, "
            "and if it stays full raise etcd's --quota-backend-bytes",
            Reason.STORE_FULL,
        )
    if "too many operations" in details:
        return TooLarge("cannot store this many records at once: etcd refuses them; raise etcd's --max-txn-ops")
    if "request is too large" in details or "larger than max" in details:
        return TooLarge(
            "cannot store a value this large: etcd refuses it (at 1.5 MiB by default); "
            "use a smaller value or raise etcd's --max-request-bytes"
        )
    if "lease not found" in details:
        return NotFound("cannot write to the store: the key's lease has ended")
    if details == NO_LEADER:
        return _NoLeader(f"etcd at {endpoint} has no leader; check that most of its members are running")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Unavailable(f"etcd at {endpoint} did not answer in time")
    if "Connection refused" in details:
        return Unavailable(f"cannot reach etcd at {endpoint}: nothing listens there; check that it is running")
    reason = details.rpartition("last error: ")[2] or code.name
    return Unavailable(f"cannot reach etcd at {endpoint}: {reason}; check its URL and the TLS options")


def _entry(pair: Any) -> Entry:
    return Entry(pair.key.decode(), pair.value, pair.mod_revision)


def _value(event: Any) -> bytes | None:
    return None if event.type == _DELETE else bytes(event.kv.value)


def _transaction(guards: Sequence[Guard], writes: Sequence[Write]) -> Any:
    """Its parts are made in place, which is several times quicker than making each and copying it in."""
    request = rpc.TxnRequest()
    add_guard, add_write = request.compare.add, request.success.add
    for guard in guards:
        if isinstance(guard, Unchanged):
            add_guard(key=guard.key.encode(), target=_MOD, result=_EQUAL, mod_revision=guard.revision)
        else:
            end = end_of(guard.key).encode()
            add_guard(key=guard.key.encode(), range_end=end, target=_MOD, result=_LESS, mod_revision=guard.revision + 1)
    for write in writes:
        if isinstance(write, Put):
            put = add_write().request_put
            put.key, put.value, put.lease = write.key.encode(), write.value, write.lease
        else:
            deletion = add_write().request_delete_range
            deletion.key = write.key.encode()
            deletion.range_end = b"" if isinstance(write, Delete) else end_of(write.key).encode()
    return request
