"""Before a step runs: check that it still applies, check the gates, and record the attempt."""

from charmwire import names
from charmwire.errors import Refused
from charmwire.state import format_1, queries
from charmwire.state.snapshot import State, copy
from charmwire.uniter import retries
from charmwire.uniter.unit_view import TEARDOWN, UnitView
from charmwire.v1.agent_pb2 import BeginStepRequest, StepReply
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import HookStarted
from charmwire.v1.records_pb2 import Gate, LeaderSettings, Relation, Unit
from charmwire.v1.steps_pb2 import Progress, Run, SeenRemoteUnit, Step, Wake, Writes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags, tasks
from charmwire_controller.model.hooks import attempts, effects, finish, gates, workload
from charmwire_controller.model.secrets import hooks as secret_hooks


def begin(txn: Txn, request: BeginStepRequest) -> StepReply:
    unit, step = attempts.working_unit(txn, request.unit, request.unit_id), copy(request.step)
    format_1.upgrade_step(step)
    view = UnitView(txn, unit)
    if view.progress.version != request.progress_version or not _applies(view, step):
        raise Refused(f"{step.hook} no longer applies to {unit.name}")
    attempts.act_as(txn, unit, step)
    with attempts.advancing(txn, unit) as progress:
        progress.since = txn.now
        progress.steps_since_upgrade += 1
        # Here and not at the commit: a step has had its turn however it ends.
        progress.waiting[:] = step.waiting
        step.ClearField("waiting")
        run = Run(step=step, attempt=progress.version, started=txn.now, cause=_trigger(view, step))
        if step.kind == Step.TASK:
            tasks.start(txn, tasks.find(txn, step.task))
            progress.running.CopyFrom(run)
            if not progress.HasField("charm"):
                progress.charm.CopyFrom(step.charm)
        elif step.retry == Step.ABANDONED:
            finish.abandon(txn, unit, progress, run)
        elif step.silent:
            effects.record_done(txn, unit, progress, step)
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
    workload.before(txn, unit, step)
    if absent:
        if not gates.stop_after(txn, unit, progress, run, Writes(), Gate.AFTER):
            finish.succeed(txn, unit, progress, run, Writes(), txn.now, skipped=True)
        return
    progress.running.CopyFrom(run)
    event = attempts.event(unit, step)
    event.hook_started.CopyFrom(HookStarted(attempt=run.attempt, trigger=run.cause, remote_unit=step.remote_unit))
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
    return step.kind == Step.RELATION_CHANGED or retries.has_occasion(view, step)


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
    if step.kind == Step.RELATION_CREATED:
        return relation.cause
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
