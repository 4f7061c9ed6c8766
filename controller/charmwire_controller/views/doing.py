"""What one unit or machine is doing, in words."""

from typing import Literal, get_args

from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.uniter import next_step
from charmwire.v1.records_pb2 import ControllerRun, Gate, Machine, Presence, Unit
from charmwire.v1.reports_pb2 import Activity
from charmwire.v1.steps_pb2 import Pause, Progress, Step
from charmwire_controller.views import workload

Field = Literal["running", "pause", "failure"]
_PROGRESS_WITH = Index(Progress, lambda progress: filter(progress.HasField, get_args(Field)))


def units_with(state: State, field: Field) -> list[Unit]:
    """The units whose progress has that field, at no cost for the others."""
    units = (state.get(Unit, name) for name, _ in state.bucket(_PROGRESS_WITH, field))
    return sorted(filter(None, units), key=lambda unit: unit.id)


def of_unit(state: State, unit: Unit, now: float) -> Activity | None:
    """The step that the unit is at or is about to take. None if there is none."""
    progress = queries.progress(state, unit)
    if progress.HasField("pause"):
        kind, text, since = Activity.PAUSED, f"paused {pause_place(progress.pause)}", progress.pause.since
    elif workload.is_in_error(state, unit):
        failed = workload.failure_message(progress.unfinished.hook)
        kind, text, since = Activity.ERROR, f"{failed} ({progress.failure.reason})", progress.failure.time
    elif progress.HasField("running"):
        kind, text, since = Activity.RUNNING, f"running {step_name(progress.running.step)}", progress.running.started
    elif step := next_step(state, unit, now):
        kind, text, since = Activity.DUE, about_to(step), 0.0
    elif state.has(tables.OPEN_TASKS_OF, unit.name):
        kind, text, since = Activity.DUE, "has a task waiting", 0.0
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
    if activity := disconnection(state, shared, machine):
        activity.subject, activity.text = unit.name, f"waiting for machine {unit.machine}: {activity.text}"
    return activity


def step_name(step: Step) -> str:
    """Such as "install hook" or "action backup"."""
    return f"action {step.hook}" if step.kind == Step.TASK else f"{step.hook} hook"


def about_to(step: Step) -> str:
    if step.kind == Step.ENTER_RELATIONS:
        return "about to enter a relation"
    return f"about to {'skip' if step.silent else 'run'} {step_name(step)}"


def pause_place(pause: Pause) -> str:
    return place(pause.when, pause.step.hook)


def place(when: Gate.When.ValueType, hook: str) -> str:
    """Such as "before install hook"."""
    preposition = {Gate.BEFORE: "before", Gate.AFTER: "after", Gate.ON_ERROR: "after failed"}[when]
    return f"{preposition} {hook} hook"
