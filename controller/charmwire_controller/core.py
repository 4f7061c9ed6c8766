"""A controller apart from its process and its sockets: the records, the calls that it answers and its duties."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, NoReturn, TypeVar

from google.protobuf.message import Message

from charmwire import names
from charmwire.errors import InvalidInput, TooLarge, Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, Identity
from charmwire_controller.api import (
    access,
    agent,
    archives,
    bundles,
    gates,
    limits,
    operator,
    relation_data,
    reports,
    secrets,
    tasks,
    terminals,
)
from charmwire_controller.api.call import Call, revoked
from charmwire_controller.api.receiving import Receiver
from charmwire_controller.db import journal, receipts
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.feed.hub import Feed
from charmwire_controller.feed.relay import Relay
from charmwire_controller.ha import liveness
from charmwire_controller.model import models
from charmwire_controller.store.base import StoreFull
from charmwire_controller.workers import changes, chunks, presence, receipt_expiry, reconciler, trimming
from charmwire_host.supervision import supervise

T = TypeVar("T")

_APIS = (agent, archives, bundles, gates, operator, relation_data, reports, secrets, tasks, terminals)
_DUTIES = (changes, chunks, liveness, presence, receipt_expiry, reconciler, trimming)


class Core:
    def __init__(self, database: Database, this: ControllerRun, secrets_key: bytes) -> None:
        self.database = database
        self.this = this
        self.secrets_key = secrets_key
        self.receipt_keys = receipts.Keys(secrets_key)
        self.routes = {method: route for api in _APIS for method, route in api.router.routes.items()}
        self.feed = Feed(database)
        self.receiver = Receiver()
        # The DebuggerSession of each stream that is open here. A client may come back before its old stream has ended.
        self.attachments: list[str] = []
        # The Terminals whose clients are connected here.
        self.relays: dict[str, Relay] = {}
        # Set when a stream that the store knows of has ended.
        self.stream_ended = asyncio.Event()
        self.ready = asyncio.Event()
        # Set before the server closes, so that handlers can tell our leaving from their callers'.
        self.stopping = False
        # When this process last started or woke from a stall.
        self.awake_since = database.now()
        self._open_streams: dict[asyncio.Timeout, str] = {}

    @property
    def listening_since(self) -> float:
        """Since when an agent could have been heard. Its silence before that is not held against it."""
        available = self.database.available_since
        return self.database.now() if available is None else max(available, self.awake_since)

    def other_controllers(self) -> list[ControllerRun]:
        runs = self.database.partition(SHARED).all(ControllerRun)
        return sorted((run for run in runs if run.controller != self.this.controller), key=lambda run: run.controller)

    def end_streams(self) -> None:
        """Each fails with Unavailable, and its caller turns to another controller."""
        for interrupt in self._open_streams:
            if not interrupt.expired():
                interrupt.reschedule(0)

    async def run(self) -> NoReturn:
        with self.database.subscribed(self.feed.notice), self.database.subscribed(self._end_revoked_streams):
            async with asyncio.TaskGroup() as group:
                group.create_task(self.database.run(), name="database")
                await self._register()
                self.ready.set()
                for duty in _DUTIES:
                    group.create_task(supervise(duty.__name__, functools.partial(duty.run, self)), name=duty.__name__)
        raise RuntimeError("the controller's tasks ended, but they should run until cancelled")

    async def initialize(self, operator: Identity) -> None:
        """Store the first operator and the model `default`, unless this store has been set up before."""

        def work(txn: Txn) -> None:
            if not txn.all(Identity):
                txn.put(operator)
                models.create(txn, "default", operator.name, {})

        await self.change(SHARED, work)

    async def change(self, partition: str, work: Callable[[Txn], T]) -> T:
        """Commit a change of the controller's own."""

        def attempt(change: Change) -> T:
            txn = change.partition(partition)
            change.cause.entry = change.new_token()
            result = work(txn)
            journal.record(txn, change.cause.entry)
            return result

        return await self.database.change(attempt)

    async def unary(self, method: str, identity_id: str, request_id: str, request: Any) -> Message:
        call, request = await self._admit(method, identity_id, request_id, request)
        try:
            reply: Message = await self.routes[method].handler(call, request)
        except StoreFull as error:
            if not call.is_machine:
                raise
            # It is no fault of the hook's. The agent sends the call again, under the same id, until there is room.
            raise Unavailable(str(error)) from error
        return reply

    async def stream(
        self, method: str, identity_id: str, request_id: str, request: Any
    ) -> AsyncGenerator[Message, None]:
        call, request = await self._admit(method, identity_id, request_id, request)
        async with contextlib.aclosing(self.routes[method].handler(call, request)) as replies:
            while self.database.partition(SHARED).get(Identity, identity_id):
                # A time-out with no deadline is asyncio's way to interrupt one await from outside.
                interrupt = asyncio.timeout(None)
                try:
                    async with interrupt:
                        self._open_streams[interrupt] = identity_id
                        reply = await anext(replies)
                except StopAsyncIteration:
                    return
                except TimeoutError:
                    if interrupt.expired():
                        break
                    raise
                finally:
                    self._open_streams.pop(interrupt, None)
                yield reply
        raise cut_off() if self.database.partition(SHARED).get(Identity, identity_id) else revoked()

    async def _admit(self, method: str, identity_id: str, request_id: str, request: Any) -> tuple[Call, Any]:
        """The call, and the request to hand to its handler."""
        if self.database.available_since is None and self.other_controllers():
            raise cut_off()  # At once, so that the caller tries the next controller.
        identity = self.database.partition(SHARED).get(Identity, identity_id)
        if identity is None:
            await self.database.sync()  # Another controller may have stored it a moment ago.
            identity = self.database.partition(SHARED).get(Identity, identity_id)
        if identity is None or 0 < identity.expires <= self.database.now():
            raise revoked()
        rule = access.rule_for(identity, method)
        if request_id and not (len(request_id) <= 64 and request_id.isascii() and request_id.isalnum()):
            raise InvalidInput(f"invalid request id {names.quote(request_id)}: use up to 64 letters and digits")
        request_id = request_id or f"{self.database.random.getrandbits(128):032x}"
        if isinstance(rule.on, access.FirstMessage):
            first, request = await _peek(request)
            target = rule.on.target(first)
        else:
            first, target = request, rule.on(request)
        if isinstance(first, Message):
            limits.check(first)
        return Call(self, identity, method, request_id, request, self.routes[method].action, target), request

    async def _register(self) -> None:
        while True:
            try:
                await self.database.sync()
                with contextlib.suppress(TooLarge):
                    await self.database.lease.hold(self.this.controller, self.this.run)
                await self.database.change(lambda change: change.shared.put(self.this))
            except (Unavailable, TooLarge):
                await asyncio.sleep(0.05)
            else:
                return

    def _end_revoked_streams(self, changes: Sequence[RecordChange]) -> None:
        if gone := {change.key for change in changes if change.table is Identity and change.new is None}:
            for interrupt, identity in self._open_streams.items():
                if identity in gone and not interrupt.expired():
                    interrupt.reschedule(0)


def cut_off() -> Unavailable:
    return Unavailable(
        "the controllers' store has no quorum, so nothing can be read or changed, though workloads keep running "
        "(`ctl doctor` says what to do)"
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
