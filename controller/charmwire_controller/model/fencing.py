"""Fencing: refuse calls whose unit id, attempt or version of the unit's progress is stale."""

import contextlib
from collections.abc import Iterator

from charmwire import names
from charmwire.errors import NotFound, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.uniter.progress import find_run
from charmwire.v1.agent_pb2 import Attempt
from charmwire.v1.events_pb2 import Event
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.steps_pb2 import Progress, Run, Step
from charmwire_controller.db.txn import Txn


def working_unit(state: State, name: str, unit_id: int) -> Unit:
    unit = state.get(Unit, name)
    if unit is None or unit.id != unit_id:
        raise NotFound(f"unit {names.quote(name)} not found: it has been removed")
    if unit.removal.forced:
        raise Refused(f"unit {name} is being removed by force")
    return unit


def current(state: State, attempt: Attempt) -> tuple[Unit, Run]:
    unit = working_unit(state, attempt.unit, attempt.unit_id)
    if (run := find_run(queries.progress(state, unit), attempt.attempt)) is None:
        raise Refused(f"attempt {attempt.attempt} of {unit.name} is over")
    return unit, run


def act_in(txn: Txn, attempt: Attempt) -> tuple[Unit, Run]:
    """Check the attempt, and record its hook as the change's cause."""
    unit, run = current(txn, attempt)
    act_as(txn, unit, run.step)
    return unit, run


def act_as(txn: Txn, unit: Unit, step: Step) -> None:
    txn.cause.actor, txn.cause.action = unit.name, step.hook


@contextlib.contextmanager
def advancing(txn: Txn, unit: Unit) -> Iterator[Progress]:
    """Edit the unit's progress. Its version moves on, so a step chosen before this is refused."""
    with txn.edit(Progress(unit=unit.name)) as progress:
        progress.version += 1
        yield progress


def event(unit: Unit, step: Step | None = None) -> Event:
    found = Event(application=names.application_of(unit.name), unit=unit.name, machine=unit.machine)
    if step is not None:
        found.hook = step.hook
        if step.HasField("relation"):
            found.relation = step.relation
    return found
