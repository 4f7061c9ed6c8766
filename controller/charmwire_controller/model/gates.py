"""Gates: the three kinds of thing that hold a hook back, and pausing a unit at one, before a hook or after it."""

import enum
from fnmatch import fnmatchcase

from charmwire import names
from charmwire.state import queries
from charmwire.v1.events_pb2 import Paused
from charmwire.v1.records_pb2 import Gate, Unit
from charmwire.v1.steps_pb2 import Pause, Progress, Run, Step, Writes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import fencing


class Kind(enum.Enum):
    # Set by an operator. It pauses each unit that matches.
    BREAKPOINT = enum.auto()
    # A rolling refresh. It pauses nobody: a unit that it has yet to admit does not choose upgrade-charm.
    ROLLOUT = enum.auto()
    # Set by a restore. It pauses every unit before every hook.
    RESTORE_HOLD = enum.auto()


def kind(gate: Gate) -> Kind:
    if gate.HasField("rollout"):
        return Kind.ROLLOUT
    return Kind.RESTORE_HOLD if gate.HasField("restore") else Kind.BREAKPOINT


def stop_before(txn: Txn, unit: Unit, progress: Progress, step: Step) -> bool:
    released, progress.released = progress.released, ""
    if released == step.hook:
        return False
    number = progress.stepping_from if progress.stepping else _hit(txn, unit, step, Gate.BEFORE)
    if number is not None:
        _pause(txn, unit, progress, Pause(gate=number, when=Gate.BEFORE, step=step))
    return number is not None


def stop_after(
    txn: Txn, unit: Unit, progress: Progress, run: Run, writes: Writes | None, when: Gate.When.ValueType
) -> bool:
    number = _hit(txn, unit, run.step, when)
    if number is not None:
        pause = Pause(gate=number, when=when, step=run.step, run=run)
        if writes is not None:
            pause.writes.SetInParent()
            pause.writes.MergeFrom(writes)
            for call in pause.writes.bags:
                call.ClearField("observation")  # The workload may stop while they are held.
            progress.ClearField("failure")
        _pause(txn, unit, progress, pause)
    return number is not None


def hand_over(txn: Txn, unit: Unit) -> int | None:
    """Give a pause whose gate has gone to another that matches, so that one client's leaving opens no other's gate."""
    before = queries.progress(txn, unit)
    if not before.HasField("pause") or (number := _hit(txn, unit, before.pause.step, before.pause.when)) is None:
        return None
    with fencing.advancing(txn, unit) as progress:
        progress.pause.gate = number
    event = fencing.event(unit, before.pause.step)
    event.paused.CopyFrom(Paused(gate=number, when=before.pause.when))
    txn.emit(event)
    return number


def matches(gate: Gate, unit: str, hook: str) -> bool:
    targets = (unit, names.application_of(unit))
    return fnmatchcase(hook, gate.hook) and any(fnmatchcase(target, gate.target) for target in targets)


def _hit(txn: Txn, unit: Unit, step: Step, when: Gate.When.ValueType) -> int | None:
    for gate in sorted(txn.all(Gate), key=lambda each: each.id):
        if gate.when == when and not gate.spent and kind(gate) != Kind.ROLLOUT and matches(gate, unit.name, step.hook):
            with txn.edit(gate) as draft:
                draft.spent = gate.once
            return gate.id
    return None


def _pause(txn: Txn, unit: Unit, progress: Progress, pause: Pause) -> None:
    pause.since = txn.now
    progress.pause.CopyFrom(pause)
    progress.stepping, progress.stepping_from = False, 0
    event = fencing.event(unit, pause.step)
    event.paused.CopyFrom(Paused(gate=pause.gate, when=pause.when))
    txn.emit(event)
