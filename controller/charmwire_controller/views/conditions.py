"""What a unit or a machine is doing, and what blocks a thing that is dying or has yet to start.

A blocker is a text that can follow "waiting for".
"""

import itertools
from collections.abc import Iterable
from typing import Literal, get_args

from charmwire import names
from charmwire.errors import Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.uniter import next_step
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.records_pb2 import (
    Application,
    ControllerRun,
    Gate,
    Machine,
    Presence,
    Relation,
    RemoteApplication,
    Storage,
    Unit,
)
from charmwire.v1.reports_pb2 import Activity
from charmwire.v1.steps_pb2 import Pause, Progress, Step
from charmwire_controller.views import workload

Field = Literal["running", "pause", "failure"]
_FIELDS = get_args(Field)
_PROGRESS_WITH = Index(Progress, lambda progress: filter(progress.HasField, _FIELDS))


def units_with(state: State, field: Field) -> list[Unit]:
    """The units whose progress has that field, at no cost for the others."""
    units = (state.get(Unit, name) for name, _ in state.bucket(_PROGRESS_WITH, field))
    return sorted(filter(None, units), key=lambda unit: unit.id)


def some_units_with(state: State, field: Field, most: int) -> list[Unit]:
    """Any few of the units whose progress has that field, at no cost for the rest."""
    rows = itertools.islice(state.bucket(_PROGRESS_WITH, field), most)
    return [unit for name, _ in rows if (unit := state.get(Unit, name))]


def has_unit_with(state: State, field: Field) -> bool:
    return state.has(_PROGRESS_WITH, field)


def unit_activity(state: State, unit: Unit, now: float) -> Activity | None:
    """The step that the unit is at or is about to take. None if there is none."""
    progress = queries.progress(state, unit)
    if progress.HasField("pause"):
        kind, text, since = Activity.PAUSED, f"paused {pause_position(progress.pause)}", progress.pause.since
    elif workload.is_in_error(state, unit):
        failed = workload.failure_message(progress.unfinished.hook)
        kind, text, since = Activity.ERROR, f"{failed} ({progress.failure.reason})", progress.failure.time
    elif progress.HasField("running"):
        kind, text, since = Activity.RUNNING, f"running {step_name(progress.running.step)}", progress.running.started
    elif step := next_step(state, unit, now):
        kind, text, since = Activity.DUE, about_to(step), 0.0
    elif state.has(tables.OPEN_TASKS_OF, unit.name):
        kind, text, since = Activity.DUE, "has a task waiting", 0.0
    elif volume := next((each for each in state.find(tables.STORAGE_OF_UNIT, unit.name) if each.attaching), None):
        text = f"waiting for storage {volume.name}: {volume.problem or 'attaching its volume'}"
        kind, since = Activity.HELD, volume.since
    else:
        return None
    return Activity(kind=kind, subject=unit.name, text=text, since=since)


def disconnection(state: State, shared: State, machine: Machine) -> Activity | None:
    """Why the machine's agent is not connected. None if it is."""
    presence = state.get(Presence, machine.name)
    if presence and presence.connected:
        controller = shared.get(ControllerRun, presence.controller)
        if controller and controller.run == presence.run and not controller.lost:
            return None
        text, since = "its agent has yet to reconnect", max(controller.started, controller.lost) if controller else 0.0
    elif machine.problem:
        text, since = f"cannot start: {machine.problem}", machine.created
    elif presence:
        text, since = "its agent is lost", presence.since
    else:
        text, since = machine.progress or "starting", machine.created
    return Activity(kind=Activity.DISCONNECTED, subject=f"machine {machine.name}", text=text, since=since)


def stranded(state: State, shared: State, unit: Unit) -> Activity | None:
    """Why the unit can take no step for now: its agent is away, or its application has yet to start."""
    application = queries.application_of(state, unit)
    if application.waiting:
        return Activity(kind=Activity.HELD, subject=unit.name, text=f"waiting for the old {application.name} to go")
    machine = state.get(Machine, unit.machine) or Machine(name=unit.machine)
    if current := disconnection(state, shared, machine):
        current.subject, current.text = unit.name, f"waiting for machine {unit.machine}: {current.text}"
    return current


def step_name(step: Step) -> str:
    """Such as "install hook" or "action backup"."""
    return f"action {step.hook}" if step.kind == Step.TASK else f"{step.hook} hook"


def about_to(step: Step) -> str:
    if step.kind == Step.ENTER_RELATIONS:
        return "about to enter a relation"
    return f"about to {'skip' if step.silent else 'run'} {step_name(step)}"


def pause_position(pause: Pause) -> str:
    return gate_position(pause.when, pause.step.hook)


def gate_position(when: Gate.When.ValueType, hook: str) -> str:
    """Such as "before install hook"."""
    preposition = {Gate.BEFORE: "before", Gate.AFTER: "after", Gate.ON_ERROR: "after failed"}[when]
    return f"{preposition} {hook} hook"


_CONTROLLER = "the controller to remove it"


def unit_blocker(state: State, unit: Unit, now: float) -> tuple[str, list[Hint]]:
    """What a dying unit waits for, with a hint if an operator can end the wait."""

    def hint(text: str, reason: Reason) -> list[Hint]:
        return [Hint(text=text, reason=reason, facts={"unit": unit.name})]

    presence = state.get(Presence, unit.machine)
    if unit.removal.forced:
        return _CONTROLLER, []
    if presence and not presence.connected:
        text = f"the lost agent of machine {unit.machine}"
        return text, hint(text, Reason.TEARDOWN_AGENT_LOST)
    current = unit_activity(state, unit, now)
    progress = queries.progress(state, unit)
    if current is None:
        subordinates = state.find(tables.SUBORDINATES_OF, unit.name)
        return _to_go(subordinates) if subordinates else _CONTROLLER, []
    if current.kind == Activity.PAUSED:
        text = "an operator to continue it"
        return f"{text}: it is {current.text}", hint(text, Reason.TEARDOWN_PAUSED)
    if current.kind == Activity.ERROR:
        text = f"its failed {progress.unfinished.hook} hook"
        return text, hint(text, Reason.TEARDOWN_FAILED)
    if current.kind == Activity.RUNNING:
        return f"its {step_name(progress.running.step)} to end", []
    return "its teardown hooks", []


def application_blocker(state: State, application: Application) -> str:
    if queries.is_dying(application):
        if units := state.find(tables.UNITS_OF_APPLICATION, application.id):
            return _to_go(units)
        relations = state.find(tables.RELATIONS_OF_APPLICATION, application.id)
        return _relations_to_go(relations) if relations else _CONTROLLER
    return f"the old {application.name} to go" if application.waiting else ""


def saas_blocker(state: State, saas: RemoteApplication) -> str:
    return _relations_to_go(state.find(tables.RELATIONS_OF_APPLICATION, saas.id)) if queries.is_dying(saas) else ""


def relation_blocker(state: State, relation: Relation) -> str:
    if queries.is_dying(relation):
        units = [scope.unit for scope in state.find(tables.SCOPES_OF_RELATION, relation.id)]
        return f"{names.listing(units, 4)} to leave it" if units else _CONTROLLER
    if not relation.waiting:
        return ""
    for end in relation.ends:
        holder = state.get(Application, f"{end.application}/{end.application_id}")
        if holder and holder.waiting:
            return application_blocker(state, holder)
    return "the old relation to go"


def machine_blocker(state: State, machine: Machine) -> str:
    if not queries.is_dying(machine):
        return ""
    if units := state.find(tables.UNITS_ON_MACHINE, machine.name):
        return _to_go(units)
    return f"its provider: {machine.problem}" if machine.problem else "its provider to stop it"


def model_blocker(state: State) -> str:
    if not queries.is_dying(queries.model(state)):
        return ""
    if applications := state.all(Application):
        return _to_go(applications)
    left = [f"machine {machine.name}" for machine in state.all(Machine)]
    left += [f"storage {each.name}" for each in state.all(Storage) if each.problem]
    return f"{names.listing(left, 4)} to go" if left else _CONTROLLER


def _to_go(things: Iterable[Unit | Application]) -> str:
    return f"{names.listing({thing.name for thing in things}, 4)} to go"


def _relations_to_go(relations: Iterable[Relation]) -> str:
    return f"{names.listing((f'relation {relation.id}' for relation in relations), 4)} to go"
