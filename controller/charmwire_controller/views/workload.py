"""The workload status that people see, which is the charm's own unless the agent's state overrides it."""

from collections.abc import Sequence
from typing import NamedTuple

from charmwire.errors import Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter import retries
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.common_pb2 import Hint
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
        step = retries.retry_step(UnitView(state, unit), now=0)
    return step is None or step.retry == Step.BACK_OFF


class ShownStatus(NamedTuple):
    """A workload status as people see it."""

    state: str
    message: str
    since: float
    hints: Sequence[Hint] = ()


def unit_status(state: State, unit: Unit) -> ShownStatus:
    if is_in_error(state, unit):
        progress = queries.progress(state, unit)
        return ShownStatus("error", failure_message(progress.unfinished.hook), progress.failure.time)
    presence = state.get(Presence, unit.machine)
    stored = state.get(WorkloadStatus, unit.id)
    if stored and stored.state and (presence is None or presence.connected):
        return ShownStatus(stored.state, stored.message, stored.since)
    if queries.application_of(state, unit).waiting:
        return ShownStatus("waiting", "waiting for the old application to go", unit.created)
    if presence is None:
        return ShownStatus("waiting", "waiting for machine", unit.created)
    if not presence.connected:
        lost = Hint(text="agent lost", reason=Reason.AGENT_LOST, facts={"unit": unit.name})
        return ShownStatus("unknown", lost.text, presence.since, [lost])
    if not queries.progress(state, unit).installed:
        return ShownStatus("waiting", "agent initialising", unit.created)
    return ShownStatus("unknown", "", unit.created)


def application_status(state: State, application: Application, among: Sequence[Unit] | None = None) -> ShownStatus:
    """What the leader set, else the status of the unit that is worst off. If given, that unit is `among` these."""
    stored = state.get(WorkloadStatus, application.id)
    if stored and stored.set_by_charm:
        return ShownStatus(stored.state, stored.message, stored.since)
    units = state.find(tables.UNITS_OF_APPLICATION, application.id) if among is None else among
    statuses = (unit_status(state, unit) for unit in sorted(units, key=lambda unit: unit.id))
    return min(statuses, key=lambda status: STATES.index(status.state), default=ShownStatus("unknown", "", 0))


def describe(status: ShownStatus) -> str:
    """Such as "blocked: needs a database"."""
    return f"{status.state}: {status.message}" if status.message else status.state


def failure_message(hook: str) -> str:
    return f'hook failed: "{hook}"'
