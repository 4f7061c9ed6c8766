"""After a step has run: its writes and the unit's progress go in one transaction, or the hook has failed."""

from charmwire import uniter
from charmwire.errors import CharmwireError
from charmwire.state.snapshot import copy
from charmwire.uniter.unit_view import TEARDOWN
from charmwire.v1.agent_pb2 import FinishStepRequest, StepReply
from charmwire.v1.events_pb2 import HookFailed, HookFinished
from charmwire.v1.records_pb2 import Gate, Unit
from charmwire.v1.steps_pb2 import Failure, Outcome, OutOfBandWrites, Progress, Run, Step, Writes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import bookkeeping, databags, leadership, tasks
from charmwire_controller.model.hooks import attempts, effects, gates, writes

STDERR_KEPT = 8000


def finish(txn: Txn, request: FinishStepRequest) -> StepReply:
    unit, run = attempts.act_in(txn, request.attempt)
    outcome = request.outcome
    with attempts.advancing(txn, unit) as progress:
        progress.ClearField("running")
        progress.since = txn.now
        if run.step.kind == Step.TASK:
            _finish_task(txn, unit, progress, run, outcome)
        elif outcome.kind != Outcome.SUCCEEDED:
            fail(txn, unit, progress, run, outcome, txn.now)
        elif not gates.stop_after(txn, unit, progress, run, outcome.writes, Gate.AFTER):
            succeed(txn, unit, progress, run, outcome.writes, txn.now)
    if not progress.pause.HasField("writes"):
        txn.delete(OutOfBandWrites, unit.name)
    leadership.end_hold(txn, unit)
    bookkeeping.keep_log(txn, request.log)
    return StepReply(progress_version=progress.version)


def succeed(
    txn: Txn, unit: Unit, progress: Progress, run: Run, buffered: Writes, ended: float, *, skipped: bool = False
) -> None:
    """Publish the hook's writes and count it as done. If they are refused, it has failed."""
    if refusal := _try_publish(txn, unit, buffered):
        fail(txn, unit, progress, run, Outcome(kind=Outcome.FAILED, reason=refusal), ended)
        return
    effects.record_done(txn, unit, progress, run.step)
    _emit_finished(txn, unit, run, ended, skipped)


def skip(txn: Txn, unit: Unit, progress: Progress, step: Step) -> None:
    """Count a hook as done although it has not succeeded."""
    effects.record_done(txn, unit, progress, step)
    _emit_finished(txn, unit, Run(step=step, started=txn.now, cause=txn.cause), txn.now, skipped=True)


def abandon(txn: Txn, unit: Unit, progress: Progress, run: Run) -> None:
    """Drop an unfinished hook that no longer matters, so that it cannot hold up a removal."""
    # These two would otherwise come straight back as the next step.
    if run.step.kind in TEARDOWN or (run.step.kind == Step.RELATION_CHANGED and progress.HasField("failure")):
        effects.record_done(txn, unit, progress, run.step)
    progress.ClearField("unfinished")
    progress.ClearField("failure")
    _emit_finished(txn, unit, run, txn.now, skipped=True)


def fail(txn: Txn, unit: Unit, progress: Progress, run: Run, outcome: Outcome, ended: float) -> None:
    step, interrupted = run.step, outcome.kind == Outcome.INTERRUPTED
    event = attempts.event(unit, step)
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
        progress.released = step.hook  # It has passed its gate once.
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
            databags.overtake(txn, unit, outcome.writes.bags)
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


def _emit_finished(txn: Txn, unit: Unit, run: Run, ended: float, skipped: bool) -> None:
    event = attempts.event(unit, run.step)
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
