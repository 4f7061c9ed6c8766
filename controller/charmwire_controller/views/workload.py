"""The workload status that people see, which is the charm's own unless the agent's state overrides it."""

from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter import retries
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.records_pb2 import Application, Gate, Presence, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Progress, Step

# The most severe first.
STATES = ("error", "blocked", "maintenance", "waiting", "active", "terminated", "unknown")


def is_in_error(state: State, unit: Unit) -> bool:
    """Whether a hook has failed and nothing that could cure it has happened since."""
    progress = state.get(Progress, unit.name)
    if progress is None or not progress.HasField("failure") or unit.removal.forced:
        return False
    step: Step | None
    if progress.HasField("pause"):
        step = None if progress.pause.when == Gate.ON_ERROR else progress.pause.step
    elif progress.running.step.retry == Step.INPUTS_CHANGED:
        step = progress.running.step
    else:
        # The time only decides whether a back-off is over, and that is an error either way. A back-off's retry may be
        # running, but it began before any new code or data that has come since, and those get a try of their own.
        step = retries.retry(UnitView(state, unit), now=0)
    return step is None or step.retry == Step.BACK_OFF


def unit_status(state: State, unit: Unit) -> WorkloadStatus:
    if is_in_error(state, unit):
        progress = queries.progress(state, unit)
        return _derived(unit, "error", failure_message(progress.unfinished.hook), progress.failure.time)
    presence = state.get(Presence, unit.machine)
    stored = state.get(WorkloadStatus, unit.id)
    if stored and stored.state and (presence is None or presence.connected):
        return stored
    if queries.application_of(state, unit).waiting:
        return _derived(unit, "waiting", "waiting for the old application to go", unit.created)
    if presence is None:
        return _derived(unit, "waiting", "waiting for machine", unit.created)
    if not presence.connected:
        return _derived(unit, "unknown", f"agent lost, see 'ctl why {unit.name}'", presence.since)
    if not queries.progress(state, unit).installed:
        return _derived(unit, "waiting", "agent initialising", unit.created)
    return _derived(unit, "unknown", "", unit.created)


def application_status(state: State, application: Application) -> WorkloadStatus:
    """What the leader set, else the status of the unit that is worst off."""
    stored = state.get(WorkloadStatus, application.id)
    if stored and stored.set_by_charm:
        return stored
    units = sorted(state.find(tables.UNITS_OF_APPLICATION, application.id), key=lambda unit: unit.id)
    statuses = (unit_status(state, unit) for unit in units)
    worst = min(statuses, key=lambda status: STATES.index(status.state), default=WorkloadStatus(state="unknown"))
    return WorkloadStatus(owner_id=application.id, state=worst.state, message=worst.message, since=worst.since)


def describe(status: WorkloadStatus) -> str:
    """Such as "blocked: needs a database"."""
    return f"{status.state}: {status.message}" if status.message else status.state


def failure_message(hook: str) -> str:
    return f'hook failed: "{hook}"'


def _derived(unit: Unit, state: str, message: str, since: float) -> WorkloadStatus:
    return WorkloadStatus(owner_id=unit.id, state=state, message=message, since=since)
