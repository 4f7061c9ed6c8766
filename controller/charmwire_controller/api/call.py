"""What a service is made of: routes from method names to handlers, and the call that a handler is given."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar, TypeVarTuple, cast

from google.protobuf.message import Message

from charmwire.errors import CharmwireError, PermissionDenied, Unauthenticated
from charmwire.state.snapshot import Snapshot, State
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Identity, Model
from charmwire_controller.api import access
from charmwire_controller.api.auditing import AuditedCall
from charmwire_controller.db import journal, receipts
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import host_access, lookup, rights, users

M = TypeVar("M", bound=Message)
Args = TypeVarTuple("Args")


@dataclasses.dataclass(frozen=True)
class Write:
    """A method that is one transaction in the request's model. `rule` is pure, and may be run more than once."""

    rule: Callable[[Txn, Any], Message]
    # The command that the journal names as the change's cause.
    action: str = ""
    # Whether to keep a receipt, so that a retry gets the first reply.
    once: bool = True


@dataclasses.dataclass(frozen=True)
class Read:
    """A method that is a pure function of the request's model, as of now."""

    view: Callable[[Snapshot, Any], Message]


@dataclasses.dataclass(frozen=True)
class Handler:
    """A method that reads and writes through its call: a coroutine, or an async generator if the server streams."""

    # Takes the request, or an iterator of them if the client streams.
    handle: Callable[["ApiCall", Any], Any]
    # The command that the journal names as the cause of its changes.
    action: str = ""


# By method, named like "Applications.Deploy". `access.RULES` says who may call each.
Routes = dict[str, Write | Read | Handler]


@dataclasses.dataclass
class ApiCall:
    """One call in progress: who makes it and about which model. Each read and change checks the caller again."""

    database: Database
    receipt_keys: receipts.Keys
    # Admits and answers a further unary call: method, identity id, request id and request.
    dispatch: Callable[[str, str, str, Message], Awaitable[Message]]
    identity: Identity
    method: str
    request_id: str
    # A message, or an iterator of them where the client streams.
    message: object
    action: str
    target: access.Target
    audit: AuditedCall
    # The model as the request spells it, and after the first read or change its UUID. None if it is about no model.
    model: str | None = dataclasses.field(init=False)
    # The most that a user has been found to hold during the call: on its model, or SUPERUSER.
    highest_level: rights.Level = dataclasses.field(init=False, default=Access.NONE)

    def __post_init__(self) -> None:
        self.model = self.target.model

    @property
    def is_machine(self) -> bool:
        return self.identity.kind == Identity.MACHINE

    @property
    def is_superuser(self) -> bool:
        return rights.on_controller(self.identity) == Access.SUPERUSER

    @property
    def may_write(self) -> bool:
        """Whether the caller could have any unit run their code, so that its output need not be kept from them."""
        return self.level_on(self.model or "") >= Access.WRITE

    def level_on(self, model: str) -> rights.Level:
        """The caller's access to the model with that UUID, as the mirror has it."""
        return rights.on_model(self.database.partition(SHARED), self.identity, model)

    def readable_models(self) -> list[Snapshot]:
        """The records of each model that the caller may read, from the mirror."""
        states = (self.database.partition(model) for model in self.database.models() if self.level_on(model))
        return [state for state in states if state.get(Model, "model")]

    @functools.cached_property
    def request(self) -> receipts.Request:
        """What a retry of this call is recognised by."""
        assert isinstance(self.message, Message), "a stream of requests is never retried as a whole"
        return receipts.Request(self.receipt_keys, self.identity.id, self.method, self.request_id, self.message)

    async def read(self) -> Snapshot:
        """The model's live records (else the shared ones), no older than any acknowledged write."""
        await self.database.sync(())
        await self.database.ready(self._partition())
        return self.current()

    def current(self) -> Snapshot:
        """The model's records from the mirror, which may be stale. Raises if the caller, its unit or model has gone."""
        self.model = self._authorize(self.database.partition)
        return self.database.partition(self.model or SHARED)

    async def change(self, work: Callable[[Txn, *Args], M], *args: *Args, once: bool = True) -> M:
        """Commit what `work(txn, *args)` writes, with its journal entry. With `once`, a retry gets the first reply."""
        request = self.request if once else None

        def attempt(change: Change) -> tuple[str | None, M, bool]:
            model = self._authorize(change.partition)
            txn = change.partition(model or SHARED)
            if request and (reply := request.earlier_reply(txn)) is not None:
                return model, cast(M, reply), True
            actor = f"machine-{self.identity.name}" if self.is_machine else self.identity.name
            change.cause = Cause(actor=actor, action=self.action, entry=change.new_token())
            change.user = None if self.is_machine else self.identity
            result = work(txn, *args)
            if not (self.is_machine or self.is_superuser):
                host_access.check(change)
            is_audited = self.audit.record_change(change, result)
            journal.record(txn, change.cause.entry)
            if request:
                request.record(txn, result)
            return model, result, is_audited

        self.model, result, is_audited = await self.database.change(attempt, self._partition())
        self.audit.is_recorded |= is_audited
        return result

    @contextlib.contextmanager
    def watch(
        self, tables: Collection[type[Message]] | None = None, matters: Callable[[RecordChange], bool] | None = None
    ) -> Iterator[asyncio.Event]:
        """An event that is set by each change that matters to the model's records of those tables. Read it first."""
        changed = asyncio.Event()

        def notice(changes: Sequence[RecordChange]) -> None:
            if not changed.is_set() and (matters is None or any(map(matters, changes))):
                changed.set()

        with self.database.subscribed(notice, tables, self.model or SHARED):
            yield changed

    async def follow(
        self, tables: Collection[type[Message]] | None = None, matters: Callable[[RecordChange], bool] | None = None
    ) -> AsyncIterator[Snapshot]:
        """The model now and after changes to those tables. Changes that come while the reader is busy coalesce."""
        await self.read()
        with self.watch(tables, matters) as changed:
            while True:
                changed.clear()
                yield self.current()
                await changed.wait()

    def lost_access(self) -> CharmwireError | None:
        """Why an open stream must end, if its caller now holds less than it was served under."""
        shared = self.database.partition(SHARED)
        if (identity := users.identity(shared, self.identity.id)) is None:
            return revoked()
        # A model's grants go with it, and each stream has its own way to say that its model has gone.
        if self.model and not self.database.partition(self.model).get(Model, "model"):
            return None
        if _level(shared, identity, self.model) < self.highest_level:
            return PermissionDenied(f"permission denied: some of {identity.name}'s access has just been revoked")
        return None

    def resolve(self, partition: Callable[[str], State], model: str, at_least: rights.Level = Access.READ) -> str:
        """The UUID of a model that a user has named, if they hold on it that and what the method's rule asks."""
        uuid = lookup.model_uuid(partition, model, self.identity)
        held = rights.on_model(partition(SHARED), self.identity, uuid)
        needed = max(at_least, access.level_needed(self.method, self.target))
        access.require_level(self.identity, held, needed, partition(uuid))
        return uuid

    def _partition(self) -> str:
        """The partition that the call is about, as far as the mirror knows. It checks nothing."""
        if self.is_machine:
            return self.identity.model
        return lookup.find_model(self.database.partition, self.model or "") or SHARED

    def _authorize(self, partition: Callable[[str], State]) -> str | None:
        """Check the caller against the records that the call will use, and return the model's UUID."""
        if (identity := users.identity(partition(SHARED), self.identity.id)) is None:
            raise revoked()
        self.identity = identity
        if self.is_machine:
            access.confine(identity, partition(identity.model), self.target)
            return identity.model
        access.admit(identity, self.method)
        model = None if self.model is None else self.resolve(partition, self.model)
        self.highest_level = max(self.highest_level, _level(partition(SHARED), identity, model))
        return model


def _level(shared: State, user: Identity, model: str | None) -> rights.Level:
    on_controller = rights.on_controller(user)
    return on_controller if model is None or on_controller == Access.SUPERUSER else rights.on_model(shared, user, model)


def revoked() -> Unauthenticated:
    return Unauthenticated("the controller does not know this certificate, or no longer does")
