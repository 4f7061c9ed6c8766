"""Setting and removing breakpoints, and continuing the units that are paused at a gate."""

import re

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State, copy
from charmwire.state.tables import Index
from charmwire.uniter import reservations
from charmwire.uniter.progress import runs
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.backups_pb2 import Drift
from charmwire.v1.common_pb2 import Hint, Notes
from charmwire.v1.events_pb2 import Resumed
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest, GateList, UnbreakRequest
from charmwire.v1.records_pb2 import DebuggerSession, Gate, Unit
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, fencing, gates, lookup, restores
from charmwire_controller.model.hooks import steps, terminals, writes
from charmwire_controller.model.notes import Note, note_fields

MAX_BREAKPOINTS = 100

_PAUSED = Index(Progress, lambda progress: [True] if progress.HasField("pause") else [])
_RESERVED = Index(Progress, lambda progress: [True] if progress.running.reserved else [])
_HELD_BY = Index(
    Progress, lambda progress: [number for number in (progress.pause.gate, progress.stepping_from) if number]
)


def add(txn: Txn, request: BreakRequest) -> Gate:
    for what, pattern in (("target", request.target), ("hook", request.hook)):
        if not re.fullmatch(r"[a-z0-9_/*?\[\]!-]{1,200}", pattern):
            raise InvalidInput(
                f"invalid {what} {names.quote(pattern)}: give a name, or a glob such as db* or *-changed"
            )
    if request.when not in Gate.When.values():
        raise InvalidInput(f"invalid moment {request.when} for a breakpoint; use BEFORE, AFTER or ON_ERROR")
    if request.attachment and not txn.get(DebuggerSession, request.attachment):
        raise NotFound("cannot set the breakpoint: its debugger is no longer attached; attach again")
    if len(txn.all(Gate)) >= MAX_BREAKPOINTS:
        raise Refused(f"cannot set more than {MAX_BREAKPOINTS} breakpoints; remove some, or use globs")
    gate = Gate(
        id=counters.next_number(txn, "gate", first=1),
        target=request.target,
        hook=request.hook,
        when=request.when,
        once=request.once,
        attachment=request.attachment,
        cause=txn.cause,
    )
    return txn.put(gate)


def reserved_past(state: State, gate: Gate, now: float) -> set[tuple[str, int]]:
    """The units and attempts of the reserved hooks that the gate matches, and that their agents may still start."""
    oldest = now - 2 * reservations.LEASE  # With room for another controller's clock.
    return {
        (each.unit, run.attempt)
        for each in state.find(_RESERVED, True)
        for run in runs(each)
        if run.started > oldest and gates.matches(gate, each.unit, run.step.hook)
    }


def remove(txn: Txn, request: UnbreakRequest) -> Notes:
    breakpoints = {gate.id: gate for gate in txn.all(Gate) if gates.kind(gate) == gates.Kind.BREAKPOINT}
    notes, doomed = [], []
    for number in sorted(breakpoints) if request.all else dict.fromkeys(request.ids):
        if number in breakpoints:
            doomed.append(number)
        elif (gate := txn.get(Gate, number)) and gates.kind(gate) == gates.Kind.RESTORE_HOLD:
            raise Refused(f"cannot remove {number}: it holds a restored model", Reason.GATE_IS_RESTORE_HOLD)
        elif gate:
            raise Refused(f"cannot remove {number}: it is a rollout; make its change again without a batch size")
        elif 0 < number < counters.peek_number(txn, "gate"):
            notes.append(f"breakpoint {number} has already been removed")
        else:
            raise NotFound(f"breakpoint {number} not found", Reason.BREAKPOINT_NOT_FOUND, breakpoint=number)
    return Notes(notes=[*notes, *_remove(txn, doomed)])


def attach(txn: Txn, attachment: DebuggerSession, *, again: bool) -> DebuggerSession:
    if again and not txn.get(DebuggerSession, attachment.id):
        raise NotFound("cannot attach again: the attachment has ended, and its breakpoints have been removed")
    return txn.put(attachment)


def lose(txn: Txn, attachment: DebuggerSession) -> None:
    """Detach, unless the client has come back since the record was read."""
    if txn.get(DebuggerSession, attachment.id) == attachment:
        detach(txn, attachment.id)


def detach(txn: Txn, attachment: str) -> None:
    txn.delete(DebuggerSession, attachment)
    terminals.remove(txn, attachment)
    _remove(txn, sorted(gate.id for gate in txn.all(Gate) if gate.attachment == attachment))


def listing(state: State) -> GateList:
    found = GateList(gates=sorted(state.all(Gate), key=lambda gate: gate.id))
    found.paused.extend(writes.paused_unit(state, unit) for unit in _paused_units(state))
    return found


def resume_requested(txn: Txn, request: ContinueRequest) -> Notes:
    if request.delete_newer and (request.step or not request.all):
        raise InvalidInput("cannot delete what is newer than a backup for single units", Reason.DELETE_NEWER_NEEDS_ALL)
    units = _paused_units(txn) if request.all else [lookup.unit(txn, name) for name in dict.fromkeys(request.units)]
    for unit in units:
        progress = queries.progress(txn, unit)
        if not progress.HasField("pause") and not (progress.stepping and not request.step):
            raise Refused(f"{unit.name} is not paused", Reason.UNIT_NOT_AT_HOOK, unit=unit.name)
        if request.rerun and progress.pause.when == Gate.BEFORE and not request.all:
            raise Refused(
                f"cannot rerun a hook of {unit.name}: it is paused before the hook",
                Reason.NOTHING_TO_RERUN,
                unit=unit.name,
            )
        restores.withdraw_lost_unit(txn, unit)
        resume(txn, unit, rerun=request.rerun, step=request.step)
    notes = _continue_restored(txn, request.delete_newer) if request.all and not request.step else []
    return Notes(**note_fields(notes or ([] if units else ["no unit is paused"])))


def _continue_restored(txn: Txn, delete_newer: bool) -> list[Note]:
    if queries.restore_gate(txn) and not delete_newer:
        restores.refuse_if_agents_would_delete(txn)
    notes: list[Note] = ["the restore no longer holds this model's hooks"] if restores.lift(txn) else []
    newer = [each.subject for each in restores.newer(txn) if each.kind == Drift.Finding.UNKNOWN]
    if delete_newer:
        restores.delete_newer(txn)
        notes += [f"deleting what is newer than the backup: {names.listing(newer)}"] if newer else []
    elif newer:
        text = f"left alone, being newer than the backup: {names.listing(newer)}"
        notes.append(Hint(text=text, reason=Reason.NEWER_KEPT, facts={"model": queries.model(txn).name}))
    return notes


def end_restore(txn: Txn) -> None:
    """For a model that is destroyed: open a restore's gate, and delete what is newer than the backup too."""
    gate = queries.restore_gate(txn)
    restores.lift(txn)
    restores.delete_newer(txn)
    if gate:
        _remove(txn, [gate.id])


def resume(txn: Txn, unit: Unit, *, rerun: bool = False, step: bool = False) -> None:
    with fencing.advancing(txn, unit) as progress:
        pause = copy(progress.pause)
        was_paused = progress.HasField("pause")
        held_by = pause.gate or progress.stepping_from
        progress.ClearField("pause")
        progress.stepping, progress.stepping_from = step, pause.gate if step else 0
        if was_paused:
            event = fencing.event(unit, pause.step)
            event.resumed.CopyFrom(Resumed(rerun=rerun))
            txn.emit(event)
        if pause.HasField("writes") and not rerun:
            operator = copy(txn.cause)
            fencing.act_as(txn, unit, pause.step)  # The writes are the hook's, whoever lets them out.
            steps.succeed(txn, unit, progress, pause.run, pause.writes, pause.since)
            txn.cause.CopyFrom(operator)
        elif was_paused:
            progress.ClearField("failure")
            # An upgrade comes first anyway, and must not happen at all if the refresh has been taken back.
            if pause.step.kind != Step.UPGRADE_CHARM:
                progress.unfinished.CopyFrom(pause.step)
            if progress.unfinished.kind == pause.step.kind or UnitView(txn, unit).wanted_charm != progress.charm:
                progress.released = pause.step.hook
    if not progress.HasField("running"):
        txn.delete(OutOfBandWrites, unit.name)
    drop_if_spent(txn, txn.get(Gate, held_by))


def drop_if_spent(txn: Txn, gate: Gate | None) -> None:
    if gate and gate.spent and not txn.has(_HELD_BY, gate.id):
        txn.delete(Gate, gate.id)


def _remove(txn: Txn, numbers: list[int]) -> list[str]:
    for number in numbers:
        txn.delete(Gate, number)
    released, notes = [], []
    held = {progress.unit for number in numbers for progress in txn.find(_HELD_BY, number)}
    for name in sorted(held, key=names.natural):
        unit = queries.need(txn, Unit, name)
        if other := gates.hand_over(txn, unit):
            notes.append(f"{name} stays paused, by breakpoint {other}")
        else:
            resume(txn, unit)
            released.append(name)
    return [f"released {names.listing(released)}", *notes] if released else notes


def _paused_units(state: State) -> list[Unit]:
    paused = sorted((progress.unit for progress in state.find(_PAUSED, True)), key=names.natural)
    return [queries.need(state, Unit, name) for name in paused]
