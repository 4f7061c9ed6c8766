"""The two transactions of a step, which is one hook, action or command of a unit, or a change to its records alone.

`begin` checks that the step still applies and that no gate stops it, and records the attempt. `finish` publishes its
writes together with the unit's progress, or records that it has failed.

A hook can also be reserved, by `begin` or by the `finish` before it: see `charmwire.uniter.reservations`. Its start is
then recorded by `confirm`, or by its own `finish` if that comes first.
"""

import itertools
from collections.abc import Sequence

from charmwire import names, uniter
from charmwire.errors import CharmwireError, Refused
from charmwire.state import format_1, queries
from charmwire.state.snapshot import State, copy
from charmwire.uniter import relations, reservations, retries
from charmwire.uniter.progress import mark_done, runs, scope_changes, take_turn
from charmwire.uniter.unit_view import TEARDOWN, UnitView
from charmwire.v1.agent_pb2 import BeginStepRequest, ConfirmStepRequest, FinishStepRequest, ReservedStart, StepReply
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import HookFailed, HookFinished, HookStarted
from charmwire.v1.records_pb2 import Gate, LeaderSettings, Relation, Unit
from charmwire.v1.steps_pb2 import (
    Failure,
    Outcome,
    OutOfBandWrites,
    Progress,
    Run,
    Scope,
    SeenRemoteUnit,
    Step,
    Wake,
    Writes,
)
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags, fencing, gates, leadership, tasks, workload
from charmwire_controller.model.hooks import writes
from charmwire_controller.model.secrets import hooks as secret_hooks


def begin(txn: Txn, request: BeginStepRequest, request_id: str = "") -> StepReply:
    unit, step = fencing.working_unit(txn, request.unit, request.unit_id), copy(request.step)
    format_1.upgrade_step(step)
    view = UnitView(txn, unit)
    if view.progress.version != request.progress_version or not _applies(view, step):
        raise Refused(f"{step.hook} no longer applies to {unit.name}")
    fencing.act_as(txn, unit, step)
    if request.reserve:
        if not reservations.is_allowed(view, step):
            raise Refused(f"{step.hook} of {unit.name} cannot be reserved now")
        with fencing.advancing(txn, unit) as progress:
            progress.last_request = request_id
            _reserve(txn, view, progress, [step])
        return StepReply(progress_version=progress.version, attempt=progress.running.attempt)
    with fencing.advancing(txn, unit) as progress:
        progress.last_request, progress.since = request_id, txn.now
        take_turn(progress, step)
        run = Run(step=step, attempt=progress.version, started=txn.now, cause=_trigger(view, step))
        if step.kind == Step.TASK:
            tasks.start(txn, tasks.find(txn, step.task))
            progress.running.CopyFrom(run)
            if not progress.HasField("charm"):
                progress.charm.CopyFrom(step.charm)
        elif step.retry == Step.ABANDONED:
            _abandon(txn, unit, progress, run)
        elif step.silent:
            _record_done(txn, unit, progress, step)
        elif not gates.stop_before(txn, unit, progress, step):
            _start(txn, unit, progress, run, request.absent)
    return StepReply(progress_version=progress.version, attempt=progress.running.attempt)


def _start(txn: Txn, unit: Unit, progress: Progress, run: Run, absent: bool) -> None:
    step = run.step
    progress.charm.CopyFrom(step.charm)
    progress.unfinished.CopyFrom(step)
    if step.retry != Step.BACK_OFF:
        progress.ClearField("failure")
    progress.prompt_retries = progress.prompt_retries + 1 if step.retry == Step.INPUTS_CHANGED else 0
    if step.kind == Step.UPDATE_STATUS:
        _spend_timers(txn, unit)
    workload.before_hook(txn, unit, step)
    if absent:
        if not gates.stop_after(txn, unit, progress, run, Writes(), Gate.AFTER):
            succeed(txn, unit, progress, run, Writes(), txn.now, skipped=True)
        return
    progress.running.CopyFrom(run)
    _emit_started(txn, unit, run)


def _reserve(txn: Txn, view: UnitView, progress: Progress, series: Sequence[Step]) -> None:
    """Do only what the first hook needs to find, and what does no harm if it is given back."""
    first, *later = (
        Run(step=step, attempt=attempt, started=txn.now, cause=_trigger(view, step), reserved=True)
        for attempt, step in enumerate(series, progress.version)
    )
    progress.running.CopyFrom(first)
    progress.running.later.extend(later)
    progress.version += len(later)
    progress.charm.CopyFrom(first.step.charm)
    workload.before_hook(txn, view.unit, first.step)


def confirm(txn: Txn, request: ConfirmStepRequest) -> StepReply:
    """Record that a reserved hook has started, unless that is known."""
    unit, run = fencing.act_in(txn, request.attempt)
    if run.reserved:
        with fencing.advancing(txn, unit) as progress:
            _reach(txn, unit, progress, run.attempt, request.start)
            _start_reserved(txn, unit, progress, progress.running, request.start.time)
            progress.running.reserved = False
    return StepReply(progress_version=queries.progress(txn, unit).version, attempt=run.attempt)


def _reach(txn: Txn, unit: Unit, progress: Progress, attempt: int, start: ReservedStart) -> None:
    """Make one hook of a series the running one: count those before it as done, and drop those after it.

    No gate stops the earlier ones. They ended under the lease, so before any breakpoint was acknowledged.
    """
    if not progress.running.later:
        return
    series = runs(copy(progress))
    spans = itertools.chain(start.earlier, itertools.repeat(ReservedStart.Span()))
    place = attempt - series[0].attempt
    for run, span in zip(series[:place], spans, strict=False):
        _start_reserved(txn, unit, progress, run, span.time)
        _record_done(txn, unit, progress, run.step, turn=run.attempt)
        ended = _ended(txn, run, span.duration)
        _emit_finished(txn, unit, run, ended, skipped=False, time=ended)
    progress.running.CopyFrom(series[place])
    progress.running.ClearField("later")
    progress.running.cancel = series[0].cancel


def _start_reserved(txn: Txn, unit: Unit, progress: Progress, run: Run, started: float) -> None:
    if started > run.started:
        run.started = min(started, txn.now)
    take_turn(progress, run.step)
    progress.unfinished.CopyFrom(run.step)
    progress.since, progress.prompt_retries = run.started, 0
    _emit_started(txn, unit, run)


def _ended(txn: Txn, run: Run, duration: float) -> float:
    return min(run.started + duration, txn.now) if duration > 0 else txn.now


def _emit_started(txn: Txn, unit: Unit, run: Run) -> None:
    event = fencing.event(unit, run.step)
    event.hook_started.CopyFrom(HookStarted(attempt=run.attempt, trigger=run.cause, remote_unit=run.step.remote_unit))
    if run.reserved:
        event.time = run.started
    txn.emit(event)


def _applies(view: UnitView, step: Step) -> bool:
    """The agent chose from a view that may lag. Old data only costs another hook later; these would do harm."""
    state, unit, progress = view.state, view.unit, view.progress
    if progress.HasField("running") or progress.removed or view.application.waiting:
        return False
    if step.charm not in (progress.charm, view.wanted_charm):
        return False
    if step.kind == Step.TASK:
        return tasks.find(state, step.task).unit == unit.name
    if progress.HasField("pause") or not _is_own_business(view, step):
        return False
    if step.retry == Step.ABANDONED or step.kind in TEARDOWN:
        return True
    if view.dying:
        return step.kind == Step.RELATION_CHANGED and any(scope.owed for _, scope in view.entered)
    return step.kind == Step.RELATION_CHANGED or retries.is_still_true(view, step)


def _is_own_business(view: UnitView, step: Step) -> bool:
    """What a unit has been told decides what its machine is sent, so an agent's word for it is not enough."""
    state, unit, unfinished = view.state, view.unit, view.progress.unfinished
    if step.secret and not secret_hooks.concerns(state, unit, step):
        return False
    if not (step.remote_unit or step.kind == Step.RELATION_JOINED):
        return True
    if (step.kind, step.relation, step.remote_unit) == (unfinished.kind, unfinished.relation, unfinished.remote_unit):
        return True
    if step.kind != Step.RELATION_JOINED:
        return state.get(SeenRemoteUnit, f"{unit.name}/{step.relation}/{step.remote_unit}") is not None
    relation = state.get(Relation, step.relation)
    if relation is None or not names.is_valid("unit", step.remote_unit):
        return False
    if databags.has_left(state, relation.id, step.remote_unit):
        return False
    return queries.may_read(state, unit, queries.side(relation, unit.application_id), step.remote_unit)


def _trigger(view: UnitView, step: Step) -> Cause | None:
    """The write or command that made the step due."""
    state, unit = view.state, view.unit
    if view.dying and step.kind != Step.TASK:
        return unit.removal.cause
    if step.secret:
        return secret_hooks.trigger(state, unit, step)
    match step.kind:
        case Step.RELATION_CHANGED | Step.RELATION_JOINED:
            return queries.bag(state, step.relation, step.remote_unit or step.remote_application).cause
        case Step.RELATION_CREATED | Step.RELATION_DEPARTED | Step.RELATION_BROKEN:
            return _relation_trigger(state, step)
        case Step.CONFIG_CHANGED:
            upgraded = view.progress.upgraded_since_config
            return view.application.charm_cause if upgraded else view.application.config_cause
        case Step.UPGRADE_CHARM:
            return view.application.charm_cause
        case Step.LEADER_SETTINGS_CHANGED if stored := state.get(LeaderSettings, unit.application_id):
            return stored.cause
        case Step.UPDATE_STATUS if wake := state.get(Wake, unit.name):
            return min(wake.timers, key=lambda timer: timer.due).cause
    return None if view.progress.started else unit.cause


def _relation_trigger(state: State, step: Step) -> Cause | None:
    relation = state.get(Relation, step.relation)
    if relation is None:
        return None
    if queries.is_dying(relation):
        return relation.removal.cause
    if relation.HasField("suspension"):
        return relation.suspension.cause
    if step.kind == Step.RELATION_CREATED:
        return relation.cause
    if (bag := queries.bag(state, relation.id, step.remote_unit)).remote:
        return bag.cause
    leaving = state.get(Unit, step.remote_unit) if step.remote_unit else None
    return leaving.removal.cause if leaving else None


def _spend_timers(txn: Txn, unit: Unit) -> None:
    """At the start of the hook, so that a wake-up that comes during it runs it again."""
    wake = txn.get(Wake, unit.name)
    # The agent's idea of our clock may be a little ahead.
    if wake and (later := [timer for timer in wake.timers if timer.due > txn.now + 0.05]):
        txn.put(Wake(unit=unit.name, timers=later))
    else:
        txn.delete(Wake, unit.name)


STDERR_KEPT = 8000


def finish(txn: Txn, request: FinishStepRequest, request_id: str = "") -> StepReply:
    unit, run = fencing.act_in(txn, request.attempt)
    outcome = request.outcome
    with fencing.advancing(txn, unit) as progress:
        progress.last_request = request_id
        _reach(txn, unit, progress, run.attempt, request.start)
        if run.reserved and outcome.kind == Outcome.NOT_STARTED and not progress.running.cancel:
            progress.ClearField("running")
        else:
            if run.reserved:
                _start_reserved(txn, unit, progress, progress.running, request.start.time)
            _end(txn, unit, progress, request)
    if not progress.pause.HasField("writes"):
        txn.delete(OutOfBandWrites, unit.name)
    leadership.end_hold(txn, unit)
    if request.next:
        progress = _reserve_next(txn, unit, request)
    return StepReply(progress_version=progress.version, attempt=progress.running.attempt)


def _end(txn: Txn, unit: Unit, progress: Progress, request: FinishStepRequest) -> None:
    run, outcome = copy(progress.running), request.outcome
    ended = _ended(txn, run, request.duration)
    progress.ClearField("running")
    progress.since = txn.now
    if run.step.kind == Step.TASK:
        _finish_task(txn, unit, progress, run, outcome)
    elif outcome.kind != Outcome.SUCCEEDED:
        _fail(txn, unit, progress, run, outcome, ended)
    elif not gates.stop_after(txn, unit, progress, run, outcome.writes, Gate.AFTER):
        succeed(txn, unit, progress, run, outcome.writes, ended)


def _reserve_next(txn: Txn, unit: Unit, request: FinishStepRequest) -> Progress:
    """Only if the progress is what the agent foresaw: moved on by this hook's success alone."""
    view = UnitView(txn, unit)
    if view.progress.version != request.progress_version + 1:
        return view.progress
    series: list[Step] = []
    joined = set()
    for step in request.next:
        follows_join = step.kind == Step.RELATION_CHANGED and step.remote_unit in joined
        if series and not (reservations.continues(series[0], step) and step.charm == series[0].charm):
            break
        if not (reservations.is_allowed(view, step) and (follows_join or _applies(view, step))):
            break
        series.append(step)
        if step.kind == Step.RELATION_JOINED:
            joined.add(step.remote_unit)
    if not series:
        return view.progress
    with txn.edit(view.progress) as progress:
        _reserve(txn, view, progress, series)
    return progress


def succeed(
    txn: Txn, unit: Unit, progress: Progress, run: Run, buffered: Writes, ended: float, *, skipped: bool = False
) -> None:
    """Publish the hook's writes and count it as done. If they are refused, it has failed."""
    if refusal := _try_publish(txn, unit, buffered):
        _fail(txn, unit, progress, run, Outcome(kind=Outcome.FAILED, reason=refusal), ended)
        return
    _record_done(txn, unit, progress, run.step)
    _emit_finished(txn, unit, run, ended, skipped)


def skip(txn: Txn, unit: Unit, progress: Progress, step: Step) -> None:
    """Count a hook as done although it has not succeeded."""
    _record_done(txn, unit, progress, step)
    _emit_finished(txn, unit, Run(step=step, started=txn.now, cause=txn.cause), txn.now, skipped=True)


def _abandon(txn: Txn, unit: Unit, progress: Progress, run: Run) -> None:
    """Drop an unfinished hook that no longer matters, so that it cannot hold up a removal."""
    # These two would otherwise come straight back as the next step.
    if run.step.kind in TEARDOWN or (run.step.kind == Step.RELATION_CHANGED and progress.HasField("failure")):
        _record_done(txn, unit, progress, run.step)
    progress.ClearField("unfinished")
    progress.ClearField("failure")
    _emit_finished(txn, unit, run, txn.now, skipped=True)


def _fail(txn: Txn, unit: Unit, progress: Progress, run: Run, outcome: Outcome, ended: float) -> None:
    step, interrupted = run.step, outcome.kind == Outcome.INTERRUPTED
    event = fencing.event(unit, step)
    event.hook_failed.CopyFrom(
        HookFailed(
            attempt=run.attempt,
            duration=ended - run.started,
            trigger=run.cause,
            remote_unit=step.remote_unit,
            reason=outcome.reason,
            interrupted=interrupted,
        )
    )
    txn.emit(event)
    if run.skip_on_failure:
        skip(txn, unit, progress, step)
    elif interrupted and not run.cancel:
        progress.ClearField("failure")
        if not run.reserved:  # It has passed its gate once. A reserved one may never have started.
            progress.released = step.hook
    else:
        failure = Failure(
            reason=outcome.reason or "cancelled",
            stderr=outcome.stderr[-STDERR_KEPT:],
            count=progress.failure.count + 1,
            time=txn.now,
            inputs=outcome.inputs or _inputs_of_refusal(txn, unit, run),
        )
        progress.failure.CopyFrom(failure)
        gates.stop_after(txn, unit, progress, run, None, Gate.ON_ERROR)


def _inputs_of_refusal(txn: Txn, unit: Unit, run: Run) -> str:
    """What a hook saw is not known when its commit is refused, so it gets one more try at once, and no more."""
    return uniter.inputs_digest(txn, unit) if run.step.retry or run.cancel else ""


def _finish_task(txn: Txn, unit: Unit, progress: Progress, run: Run, outcome: Outcome) -> None:
    result = copy(outcome.task)
    if outcome.kind == Outcome.SUCCEEDED:
        if refusal := _try_publish(txn, unit, outcome.writes):
            result.failed, result.message = True, refusal
        elif progress.pause.HasField("writes") and outcome.writes.bags:
            databags.record_out_of_band(txn, unit, outcome.writes.bags)
    elif outcome.kind == Outcome.INTERRUPTED or not result.HasField("return_code"):
        result.failed = True
        result.message = result.message or outcome.reason or "interrupted by a restart of the agent"
    tasks.finish(txn, tasks.find(txn, run.step.task), result)


def _try_publish(txn: Txn, unit: Unit, buffered: Writes) -> str:
    """Publish all of the writes, or none and say why."""
    restore = txn.savepoint()
    try:
        writes.publish(txn, unit, buffered)
    except CharmwireError as error:
        restore()
        return f"its writes were refused: {error}"
    return ""


def _emit_finished(txn: Txn, unit: Unit, run: Run, ended: float, skipped: bool, time: float = 0) -> None:
    event = fencing.event(unit, run.step)
    event.time = time
    event.hook_finished.CopyFrom(
        HookFinished(
            attempt=run.attempt,
            duration=ended - run.started,
            trigger=run.cause,
            remote_unit=run.step.remote_unit,
            skipped=skipped,
        )
    )
    txn.emit(event)


def _record_done(txn: Txn, unit: Unit, progress: Progress, step: Step, turn: int = 0) -> None:
    if step.kind == Step.CONFIG_CHANGED and progress.address not in ("", step.config.address):
        for side, _ in UnitView(txn, unit).entered:
            databags.write_addresses(txn, side, unit)
    elif step.kind == Step.ENTER_RELATIONS:
        _enter(txn, unit)
        if not (progress.address or progress.HasField("config")):
            # The bags hold this address now, and the first config-changed must notice if it moves.
            progress.address = queries.facts(txn, unit.machine).address
    mark_done(progress, step, txn.now)
    if step.secret:
        secret_hooks.hook_done(txn, unit, step)
    if step.HasField("relation") and (scope := txn.get(Scope, f"{unit.name}/{step.relation}")):
        _record_told(txn, scope, step, turn or progress.version)
    workload.after_hook(txn, unit, step)


def _enter(txn: Txn, unit: Unit) -> None:
    for side in relations.to_enter(UnitView(txn, unit)):
        txn.put(Scope(relation=side.id, unit=unit.name, created=side.is_implicit))
        databags.write_addresses(txn, side, unit, keep_own=True)
        with txn.edit(queries.bag(txn, side.id, unit.name)) as bag:
            bag.present = True


def _record_told(txn: Txn, scope: Scope, step: Step, turn: int) -> None:
    for (table, key), record in scope_changes(scope, step, turn).items():
        if record is None:
            txn.delete(table, key)
        else:
            txn.put(record)
    if step.kind == Step.RELATION_BROKEN:
        with txn.edit(queries.bag(txn, scope.relation, scope.unit)) as bag:
            bag.present = False
