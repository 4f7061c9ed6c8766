"""Admitting each call and handing it to its route, however the call arrived: by gRPC, or in a simulation."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from charmwire import names, values
from charmwire.errors import (
    CharmwireError,
    InvalidInput,
    PermissionDenied,
    Reason,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import AccessGrant
from charmwire.v1.records_pb2 import ControllerRun, Identity
from charmwire_controller.api import access
from charmwire_controller.api.auditing import AuditedCall, Auditor
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write, revoked
from charmwire_controller.db import receipts
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.ha import members
from charmwire_controller.model import tickets, users
from charmwire_controller.store.base import StoreFull

T = TypeVar("T")

# The most entries in the lists and maps of one request. Handlers go through them while every model waits.
MAX_ENTRIES = 200_000


class Dispatcher:
    def __init__(self, database: Database, this: ControllerRun, receipt_keys: receipts.Keys, routes: Routes) -> None:
        self._database = database
        self._this = this
        self._receipt_keys = receipt_keys
        self._routes = routes
        # Its `run` must be running.
        self.auditor = Auditor(database)
        self._open_streams: dict[_Stream, None] = {}

    def methods(self) -> list[str]:
        return list(self._routes)

    def controller_addresses(self) -> list[str]:
        """Where callers can reach the controllers, this one included."""
        return tickets.addresses(self._database.partition(SHARED))

    async def unary(self, method: str, identity_id: str, request_id: str, request: Any, address: str = "") -> Message:
        """`address` is the caller's, for the audit trail."""
        audit = self._new_audit(method, address)
        try:
            call, request = await self._admit(audit, identity_id, request_id, request)
            reply = await self._answer(call, request)
            if audit.owes_disclosure:
                await self.auditor.disclosing(audit)
        except CharmwireError as error:
            await self.auditor.refused(audit, error)
            raise
        return reply

    async def stream(
        self, method: str, identity_id: str, request_id: str, request: Any, address: str = ""
    ) -> AsyncGenerator[Message, None]:
        audit, has_replied = self._new_audit(method, address), False
        try:
            call, request = await self._admit(audit, identity_id, request_id, request)
            route = self._routes[method]
            assert isinstance(route, Handler), "only a handler can stream"
            stream = _Stream(call, route.handle(call, request))
            self._open_streams[stream] = None
            try:
                while (reply := await stream.next()) is not None:
                    if not has_replied and audit.owes_disclosure:
                        await self.auditor.disclosing(audit)
                    has_replied = True
                    yield reply
            finally:
                del self._open_streams[stream]
                await stream.close()
        except CharmwireError as error:
            if not has_replied:
                await self.auditor.refused(audit, error)
            raise

    def end_streams(self) -> None:
        """Fail every open stream with Unavailable, so that its caller turns to another controller."""
        for stream in self._open_streams:
            stream.end(_no_quorum())

    def end_revoked_streams(self, changes: Sequence[RecordChange]) -> None:
        identities = {change.key for change in changes if change.table is Identity and change.old is not None}
        grantees = {change.old.user for change in changes if isinstance(change.old, AccessGrant)}
        for stream in self._open_streams if identities or grantees else ():
            caller = stream.call.identity
            if (caller.id in identities or caller.name in grantees) and (error := stream.call.lost_access()):
                stream.end(error)

    def _new_audit(self, method: str, address: str) -> AuditedCall:
        route = self._routes.get(method)
        return AuditedCall(method, route.action if isinstance(route, Write | Handler) else "", address)

    async def _answer(self, call: ApiCall, request: Any) -> Message:
        try:
            match self._routes[call.method]:
                case Write() as route:
                    reply = await call.change(route.rule, request, once=route.once)
                case Read(view):
                    reply = view(await call.read(), request)
                case Handler(handle):
                    reply = await handle(call, request)
        except StoreFull as error:
            if not call.is_machine:
                raise
            # It is no fault of the hook's. The agent sends the call again, under the same id, until there is room.
            raise Unavailable(str(error)) from error
        return reply

    async def _admit(self, audit: AuditedCall, identity_id: str, request_id: str, request: Any) -> tuple[ApiCall, Any]:
        """Check the caller's identity, rights and request. Returns the call, and the request to hand to its route."""
        database, method = self._database, audit.method
        if database.available_since is None and members.other_runs(database.partition(SHARED), self._this):
            raise _no_quorum()  # At once, so that the caller tries the next controller.
        rule = access.rule_for(method)
        if not isinstance(rule.on, access.FirstMessage):
            target = rule.on(request)
            audit.request, audit.model = request, target.model
        try:
            identity = self._caller(identity_id, audit)
        except (Unauthenticated, PermissionDenied):
            await database.sync([SHARED])  # Another controller may have stored or promoted it a moment ago.
            identity = self._caller(identity_id, audit)
        if request_id and not (len(request_id) <= 64 and request_id.isascii() and request_id.isalnum()):
            raise InvalidInput(f"invalid request id {names.quote(request_id)}: use up to 64 letters and digits")
        request_id = request_id or f"{database.random.getrandbits(128):032x}"
        if isinstance(rule.on, access.FirstMessage):
            audit.request, request = await _peek(request)
            target = rule.on.target(audit.request)
            audit.model = target.model
        if isinstance(audit.request, Message):
            check_size(audit.request)
        call = ApiCall(
            database, self._receipt_keys, self.unary, identity, method, request_id, request, audit.action, target, audit
        )
        return call, request

    def _caller(self, identity_id: str, audit: AuditedCall) -> Identity:
        shared = self._database.partition(SHARED)
        identity = users.identity(shared, identity_id)
        audit.caller = identity or users.former_holder(shared, identity_id)
        if identity is None or 0 < identity.expires <= self._database.now():
            raise revoked()
        access.admit(identity, audit.method)
        return identity


class _Stream:
    """A handler's replies, which can be ended from outside at any moment."""

    def __init__(self, call: ApiCall, replies: AsyncGenerator[Message, None]) -> None:
        self.call = call
        self._replies = replies
        self._error: CharmwireError | None = None
        # While the handler is at work on its next reply.
        self._interrupt: asyncio.Timeout | None = None
        self._closing: asyncio.Future[None] | None = None

    async def next(self) -> Message | None:
        if self._error is None:
            # A time-out with no deadline is asyncio's way to interrupt one await from outside.
            interrupt = asyncio.timeout(None)
            try:
                async with interrupt:
                    self._interrupt = interrupt
                    reply = await anext(self._replies, None)
            except TimeoutError:
                if not interrupt.expired():
                    raise
            finally:
                self._interrupt = None
        if self._error is not None:
            raise self._error
        return reply

    def end(self, error: CharmwireError) -> None:
        if self._error is None:
            self._error = error
            if self._interrupt:
                self._interrupt.reschedule(0)
            else:
                # A caller who has stopped reading must not keep a shell that way, and go on typing into it.
                self._closing = asyncio.ensure_future(self._replies.aclose())

    async def close(self) -> None:
        await (self._closing or self._replies.aclose())


def _no_quorum() -> Unavailable:
    return Unavailable(
        "the controllers' store has no quorum, so nothing can be read or changed, though workloads keep running",
        Reason.NO_QUORUM,
    )


async def _peek(requests: AsyncIterator[T]) -> tuple[T, AsyncIterator[T]]:
    """A stream's first message, and the whole stream again."""
    rest = aiter(requests)
    first = await anext(rest, None)
    if first is None:
        raise InvalidInput("the request is empty; its first message must name the model")

    async def whole() -> AsyncIterator[T]:
        yield first
        async for request in rest:
            yield request

    return first, whole()


def check_size(request: Message) -> None:
    """Refuse a request whose lists and maps hold more than `MAX_ENTRIES` in all."""
    if request.ByteSize() <= MAX_ENTRIES:  # An entry takes at least a byte.
        return
    pending, count = [request], 0
    while pending:
        for field, value in pending.pop().ListFields():
            if not values.is_repeated(field):
                pending += [value] if field.message_type else []
                continue
            count += len(value)
            if count > MAX_ENTRIES:
                raise TooLarge(
                    f"the request holds more than {MAX_ENTRIES:,} names, keys and values; send fewer at once"
                )
            if field.message_type and not field.message_type.GetOptions().map_entry:
                pending.extend(value)
            elif field.message_type and field.message_type.fields_by_name["value"].message_type:
                pending.extend(value.values())
