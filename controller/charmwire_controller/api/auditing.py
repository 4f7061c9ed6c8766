"""Writing the audit trail. `access.RULES` says which calls it is for, and audit.py reads it.

A change's entry is in the change's transaction, a disclosure's is stored before anything is served, and a refusal's
before the caller hears of it.
"""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterable
from typing import NoReturn

from google.protobuf.message import Message

from charmwire.errors import CharmwireError, InvalidInput, NotFound, PermissionDenied, Unauthenticated, Unavailable
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.audit_pb2 import AuditEntry
from charmwire.v1.offers_pb2 import SuspendRequest
from charmwire.v1.operator_pb2 import EnqueueRequest
from charmwire.v1.records_pb2 import Identity, Model
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, TerminalInput
from charmwire_controller.api import access
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Change
from charmwire_controller.model import audit_details, lookup, rights
from charmwire_controller.store.base import StoreFull

logger = logging.getLogger(__name__)

# Past this many in one period, a caller's refusals are only counted, and the last is stored with the count.
REFUSALS_A_PERIOD = 50
PERIOD = 10.0
# A refusal must reach its caller even if the store does not answer.
_REFUSAL_TIMEOUT = 2.0
_TERMINAL_COMMANDS = {OpenTerminalRequest.HOOKS: "debug-hooks", OpenTerminalRequest.CODE: "debug-code"}


@dataclasses.dataclass
class AuditedCall:
    """What is known of one call, from before it is admitted. It leaves at most one entry."""

    method: str
    # The command that its route names, if any.
    action: str
    address: str
    caller: Identity | None = None
    # Its first message, and the model as that spells it.
    request: Message | None = None
    model: str | None = None
    is_recorded: bool = False

    @property
    def kind(self) -> "AuditEntry.Kind.ValueType":
        rule = access.RULES.get(self.method)
        if rule is None or (self.caller and self.caller.kind == Identity.MACHINE and not rule.audits_machines):
            return AuditEntry.OTHER
        is_forward = isinstance(self.request, TerminalInput) and self.request.open.port
        return AuditEntry.PORT_FORWARD if is_forward else rule.audit

    @property
    def owes_disclosure(self) -> bool:
        return not self.is_recorded and self.kind == AuditEntry.DISCLOSURE

    def record_change(self, change: Change, reply: Message) -> bool:
        """Add the entry to the change, if that writes anything. Returns whether it did."""
        if self.is_recorded or self.kind == AuditEntry.OTHER or not change.has_writes:
            return False
        touched = {name for name, txn in change.partitions.items() if txn.changes and name != SHARED}
        for (table, key), new in change.shared.changes.items():
            if table is AccessGrant and isinstance(grant := new or change.shared.base.get(table, key), AccessGrant):
                touched.add(grant.model)
        entry = self.entry(change.base, change.cause.entry, change.now, AuditEntry.DONE)
        for uuid in sorted(touched - {each.uuid for each in entry.models}):
            if model := change.base(uuid).get(Model, "model") or change.partition(uuid).get(Model, "model"):
                entry.models.add(uuid=uuid, name=model.name)
        entry.details.update(audit_details.of_reply(reply))
        change.shared.append(entry)
        return True

    def entry(
        self, partition: Callable[[str], State], token: str, now: float, result: "AuditEntry.Result.ValueType"
    ) -> AuditEntry:
        assert self.caller, "nothing is recorded of a certificate that was never a user's or a machine's"
        return AuditEntry(
            id=token,
            time=now,
            user=f"machine-{self.caller.name}" if self.caller.model else self.caller.name,
            address=self.address,
            kind=self.kind,
            method=self.method,
            command=self._command(),
            models=_model_called(partition, self.model or self.caller.model, named=True),
            details=audit_details.of_request(self.request) if isinstance(self.request, Message) else None,
            result=result,
        )

    def _command(self) -> str:
        match self.request:
            case SuspendRequest(suspended=suspended):
                return "suspend-relation" if suspended else "resume-relation"
            case EnqueueRequest(action=""):
                return "exec"
            case TerminalInput(open=OpenTerminalRequest(mode=OpenTerminalRequest.MACHINE) as shell):
                return "port-forward" if shell.port else "scp" if shell.copy else "ssh"
            case TerminalInput(open=terminal):
                return _TERMINAL_COMMANDS.get(terminal.mode, self.action)
        return self.action or self.method


def _model_called(partition: Callable[[str], State], name: str, *, named: bool) -> Iterable[AuditEntry.Model]:
    uuid = lookup.find_model(partition, name)
    model = partition(uuid).get(Model, "model") if uuid else None
    return [AuditEntry.Model(uuid=uuid, name=model.name, named=named)] if model else []


@dataclasses.dataclass
class _Refusals:
    """One caller's, in the present period."""

    count: int = 0
    latest: AuditEntry | None = None


class Auditor:
    """Stores the entries that have no transaction of their own."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._refusals: dict[str, _Refusals] = {}
        self._period_begun = asyncio.Event()

    async def disclosing(self, call: AuditedCall) -> None:
        """Raises if the entry cannot be stored, so that nothing is served unrecorded."""
        entry = self._entry(call, AuditEntry.DONE)
        try:
            await self._store(entry)
        except StoreFull:
            # A backup is the way out of a full store.
            if rights.on_controller(call.caller) != Access.SUPERUSER:
                raise
            logger.warning("the store is too full to audit %s by %s from %s", entry.command, entry.user, entry.address)
        call.is_recorded = True

    async def refused(self, call: AuditedCall, error: CharmwireError) -> None:
        # Unavailable is no refusal: the change may have been committed, with its entry, and will be sent again.
        if call.is_recorded or call.caller is None or isinstance(error, Unavailable):
            return
        result = self._result_of(call, call.caller, error)
        if result is None:
            return
        entry = self._entry(call, result)
        # A refused grant has changed no model, but the admins of those that it names are to see it.
        for item in ",".join(entry.details.get(key, "") for key in audit_details.ACROSS_MODELS).split(","):
            for model in _model_called(self._database.partition, audit_details.model_in(item), named=False):
                if model not in entry.models:
                    entry.models.append(model)
        entry.reason = error.reason
        if isinstance(error, InvalidInput):  # A value may be where a name should.
            entry.ClearField("details")
        refusals = self._refusals.setdefault(call.caller.id, _Refusals())
        refusals.count += 1
        self._period_begun.set()
        if refusals.count > REFUSALS_A_PERIOD:
            refusals.latest = entry
        else:
            await self._store_if_possible(entry)

    async def run(self) -> NoReturn:
        """At the end of each period that had refusals, store the count of those that were left out."""
        while True:
            await self._period_begun.wait()
            await asyncio.sleep(PERIOD)
            self._period_begun.clear()
            ended, self._refusals = self._refusals, {}
            for refusals in ended.values():
                if refusals.latest:
                    refusals.latest.omitted = refusals.count - REFUSALS_A_PERIOD - 1
                    await self._store_if_possible(refusals.latest)

    def _result_of(
        self, call: AuditedCall, caller: Identity, error: CharmwireError
    ) -> "AuditEntry.Result.ValueType | None":
        """None if it is not worth an entry."""
        if caller.kind == Identity.MACHINE:
            # A charm is told "permission denied" in the ordinary run of things, as when it is not the leader.
            return AuditEntry.DENIED if isinstance(error, access.OutOfBounds) else None
        if isinstance(error, PermissionDenied | Unauthenticated):
            return AuditEntry.DENIED
        if isinstance(error, NotFound) and call.model and rights.on_controller(caller) == Access.LOGIN:
            # A model that does not exist gets an entry too, or the time taken would tell it from a hidden one.
            if not (uuid := lookup.find_model(self._database.partition, call.model)):
                return AuditEntry.FAILED
            if not rights.on_model(self._database.partition(SHARED), caller, uuid):
                return AuditEntry.DENIED
        return None if call.kind == AuditEntry.OTHER else AuditEntry.FAILED

    def _entry(self, call: AuditedCall, result: "AuditEntry.Result.ValueType") -> AuditEntry:
        database = self._database
        return call.entry(database.partition, f"{database.random.getrandbits(128):032x}", database.now(), result)

    async def _store(self, entry: AuditEntry) -> None:
        await self._database.change(lambda change: change.shared.append(entry))

    async def _store_if_possible(self, entry: AuditEntry) -> None:
        try:
            async with asyncio.timeout(_REFUSAL_TIMEOUT):
                await self._store(entry)
        except (CharmwireError, TimeoutError):
            logger.warning("cannot audit a refusal of %s to %s from %s", entry.method, entry.user, entry.address)
