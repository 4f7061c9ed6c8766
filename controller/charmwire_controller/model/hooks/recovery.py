"""`ctl resolved` and cancelling a hook. Automatic retries are decided in `charmwire.uniter.retries`."""

from charmwire import names
from charmwire.errors import Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import copy
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.operator_pb2 import ResolveRequest, UnitRequest
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.steps_pb2 import Progress, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import fencing, lookup, tasks
from charmwire_controller.model.hooks import breakpoints, steps


def resolve(txn: Txn, request: ResolveRequest) -> Notes:
    if request.all:
        failed = sorted((each.unit for each in txn.all(Progress) if _has_failed(each)), key=names.natural)
        units = [queries.need(txn, Unit, name) for name in failed]
    else:
        units = [lookup.unit(txn, name) for name in dict.fromkeys(request.units)]
    notes = [] if units else ["no unit is in an error state"]
    for unit in units:
        before = queries.progress(txn, unit)
        if not _has_failed(before):
            raise Refused(f"unit {names.quote(unit.name)} is not in an error state")
        if before.HasField("pause"):
            breakpoints.resume(txn, unit)
        with fencing.advancing(txn, unit) as progress:
            progress.ClearField("failure")
            if _is_retrying(progress):
                progress.running.skip_on_failure = request.no_retry
                then = "; if that fails, it counts as done" if request.no_retry else ""
                notes.append(f"{unit.name} is running {progress.running.step.hook} again just now{then}")
            elif request.no_retry:
                progress.released = ""
                steps.skip(txn, unit, progress, copy(progress.unfinished))
    return Notes(notes=notes)


def cancel_hook(txn: Txn, request: UnitRequest) -> Notes:
    unit = lookup.unit(txn, request.unit)
    before = queries.progress(txn, unit)
    if not before.HasField("running"):
        raise Refused(f"{unit.name} is not running a hook", Reason.UNIT_NOT_AT_HOOK, unit=unit.name)
    step = before.running.step
    if step.kind == Step.TASK:
        tasks.cancel(txn, tasks.find(txn, step.task))
    else:
        with fencing.advancing(txn, unit) as progress:
            progress.running.cancel = True
    return Notes(notes=[f"cancelling {step.hook} on {unit.name}"])


def _has_failed(progress: Progress) -> bool:
    return progress.HasField("failure") or _is_retrying(progress)


def _is_retrying(progress: Progress) -> bool:
    return progress.running.step.retry in (Step.BACK_OFF, Step.INPUTS_CHANGED)
