"""Checks of what a machine says, before any of it is stored or shown to others.

What steers the model is refused if it is malformed. What only informs people is cut to size, so that a long message
cannot stop a unit.
"""

import ipaddress
import math
import re
from collections.abc import Iterable

from charmwire import names
from charmwire.errors import InvalidInput, PermissionDenied, TooLarge
from charmwire.ports import Span
from charmwire.settings import LOG_LEVELS
from charmwire.state import tables
from charmwire.state.snapshot import State, copy
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.records_pb2 import AgentFacts, LogBatch, LogLine, PortRange, Relation, TaskResult, Unit
from charmwire.v1.secrets_pb2 import SecretWrites
from charmwire.v1.steps_pb2 import Outcome, Step, Writes

# Each is above what our own agent sends.
MAX_LOG_LINES = 2000
MAX_LOG_BYTES = 2**20
MAX_LOG_LINE = 33 * 1024
MAX_OUTPUT_BYTES = 2 * 2**20
MAX_STEP_BYTES = 2**20
MAX_SEALED_BYTES = 2 * 2**20
MAX_PORT_RANGES = 10_000
MAX_UNITS = 10_000
MAX_INTERFACES = 256
MAX_NAME = 255
MAX_REASON = 2000
MAX_MESSAGE = 2**16

# An address reaches other units' bags, and from there their shell commands.
_ADDRESS = re.compile(r"(?:[A-Za-z0-9:][A-Za-z0-9._:%-]{0,254})?")
_STEP_KINDS, _RETRIES = frozenset(Step.Kind.values()[1:]), frozenset(Step.Retry.values())
_OUTCOME_KINDS = frozenset(Outcome.Kind.values())
_HOOK = re.compile(r"[a-z0-9_-]{1,255}")
_DIGEST = re.compile(r"(?:[0-9a-f]{64})?")
# How far an agent's idea of our clock may run ahead.
_CLOCK_SLACK = 60.0


def one_line(text: str, limit: int = MAX_NAME) -> str:
    return names.printable(text[:limit])[:limit]


def facts(given: AgentFacts) -> AgentFacts:
    if not _ADDRESS.fullmatch(given.address):
        raise InvalidInput(f"invalid address {names.quote(given.address)}: give an IP address or a host name")
    texts = ("boot_id", "hostname", "base", "architecture", "version", "build")
    kept = AgentFacts(pid=given.pid, address=given.address)
    for field in texts:
        setattr(kept, field, one_line(getattr(given, field)))
    for interface in given.interfaces[:MAX_INTERFACES]:
        kept.interfaces.add(
            name=one_line(interface.name),
            mac_address=one_line(interface.mac_address),
            addresses=filter(_is_interface_address, interface.addresses[:32]),
        )
    return kept


def _is_interface_address(text: str) -> bool:
    try:
        ipaddress.ip_interface(text)
    except ValueError:
        return False
    return _ADDRESS.fullmatch(text.partition("/")[0]) is not None


def check_step(state: State, unit_name: str, step: Step) -> None:
    """Its form, and that its relation is the unit's. Whether it is due is for `begin` to say."""
    if step.kind not in _STEP_KINDS or step.retry not in _RETRIES:
        raise InvalidInput("invalid step: its kind is unknown")
    if not _HOOK.fullmatch(step.hook):
        raise InvalidInput(f"invalid step: {names.quote(step.hook)} is not the name of a hook")
    named = (
        ("endpoint", step.endpoint),
        ("application", step.remote_application),
        ("unit", step.remote_unit),
        ("unit", step.departing_unit),
    )
    for kind, name in named:
        if name:
            names.check(kind, name)
    if (
        step.ByteSize() > MAX_STEP_BYTES
        or max(len(step.digest), step.config.ByteSize(), len(step.storage), len(step.secret)) > 1000
    ):
        raise TooLarge("invalid step: it is too large")
    unit = state.get(Unit, unit_name)
    relation = state.get(Relation, step.relation) if step.HasField("relation") or step.remote_application else None
    if unit and relation and all(end.application != names.application_of(unit.name) for end in relation.ends):
        raise PermissionDenied(f"permission denied: {unit.name} is not in relation {relation.id}")


def outcome(given: Outcome) -> Outcome:
    """Its writes are checked when they are published, so that bad ones fail the hook."""
    if given.kind not in _OUTCOME_KINDS:
        raise InvalidInput("invalid outcome: its kind is unknown")
    kept = copy(given)
    kept.reason, kept.inputs = one_line(given.reason, MAX_REASON), given.inputs[:MAX_NAME]
    if given.HasField("task"):
        kept.task.CopyFrom(task_result(given.task))
    return kept


def task_result(given: TaskResult) -> TaskResult:
    kept = copy(given)
    kept.stdout, kept.stderr = given.stdout[:MAX_OUTPUT_BYTES], given.stderr[:MAX_OUTPUT_BYTES]
    kept.message = given.message[:MAX_MESSAGE]
    if given.values.WhichOneof("kind") not in (None, "map"):
        kept.ClearField("values")
        kept.failed, kept.message = True, "its results are not a map of names to values"
    return kept


def check_writes(writes: Writes) -> None:
    _check_ports(writes.ports.ranges)
    check_secret_writes(writes.secrets)


def _check_ports(ranges: Iterable[PortRange]) -> None:
    for count, each in enumerate(ranges):
        if count == MAX_PORT_RANGES:
            raise TooLarge(f"cannot open more than {MAX_PORT_RANGES} ranges of ports; join them, as in 8000-9000")
        if not Span.of(each).is_valid:
            raise InvalidInput("invalid port range: it must be icmp, or tcp or udp within 1-65535")
        if each.endpoint:
            names.check("endpoint", each.endpoint)


def check_secret_writes(writes: SecretWrites) -> None:
    for edit in writes.edits.values():
        if not math.isfinite(edit.expires):
            raise InvalidInput("invalid expiry of a secret: give a time or a duration")
        if edit.content.ByteSize() > MAX_SEALED_BYTES or len(edit.content.checksum) > MAX_NAME:
            raise TooLarge("cannot store a secret's content: it is too large")
        for change in edit.access:
            if change.unit:
                names.check("unit", change.unit)


def log_batch(state: State, machine: str, given: LogBatch, now: float) -> LogBatch:
    """A line in the name of anything but the machine or its units is put down to the machine."""
    if not given.lines:
        return LogBatch()
    own = {names.unit_tag(unit.name): unit.name for unit in state.find(tables.UNITS_ON_MACHINE, machine)}
    itself = f"machine-{machine}"
    kept, room = LogBatch(id=given.id), MAX_LOG_BYTES
    for line in given.lines[:MAX_LOG_LINES]:
        clean = LogLine(
            time=line.time if 0 <= line.time <= now + _CLOCK_SLACK else now,
            entity=line.entity,
            level=line.level if line.level in LOG_LEVELS else "INFO",
            module=one_line(line.module, 2 * MAX_NAME),
            message=line.message[:MAX_LOG_LINE],
        )
        if line.entity != itself and line.entity not in own:
            # Not dropped, since the last lines of a unit that has just been removed come this way.
            clean.entity, clean.message = itself, f"(as {one_line(line.entity)}) {clean.message}"
        if clean.module.startswith("unit.") and not clean.module.startswith(f"unit.{own.get(line.entity)}."):
            clean.module = "unit.unknown"
        if (room := room - clean.ByteSize()) < 0:
            break
        kept.lines.append(clean)
    if dropped := len(given.lines) - len(kept.lines):
        notice = f"dropped {dropped} log lines of a batch that was too large"
        kept.lines.add(time=now, entity=itself, level="WARNING", module="juju.apiserver.logsink", message=notice)
    return kept


def inventory(machine: str, given: Inventory) -> Inventory:
    if len(given.units) > MAX_UNITS:
        raise TooLarge(f"cannot take a report of more than {MAX_UNITS} units on one machine")
    kept = copy(given)
    kept.machine = machine
    for unit in kept.units:
        names.check("unit", unit.name)
        if not _DIGEST.fullmatch(unit.charm):
            unit.ClearField("charm")
    return kept
