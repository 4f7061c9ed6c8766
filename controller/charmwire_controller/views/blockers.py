"""What a thing that is dying, or has yet to start, waits for. Each text can follow "waiting for"."""

from collections.abc import Iterable

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Application, Machine, Presence, Relation, Unit
from charmwire.v1.reports_pb2 import Activity
from charmwire_controller.views import doing

_CONTROLLER = "the controller to remove it"


def of_unit(state: State, unit: Unit, now: float) -> str:
    """For a dying unit."""
    presence = state.get(Presence, unit.machine)
    if unit.removal.forced:
        return _CONTROLLER
    if presence and not presence.connected:
        return f"the lost agent of machine {unit.machine}; --force removes it without"
    activity = doing.of_unit(state, unit, now)
    progress = queries.progress(state, unit)
    if activity is None:
        subordinates = state.find(tables.SUBORDINATES_OF, unit.name)
        return _to_go(subordinates) if subordinates else _CONTROLLER
    if activity.kind == Activity.PAUSED:
        return f"`ctl continue {unit.name}`: it is {activity.text}"
    if activity.kind == Activity.ERROR:
        return f"its failed {progress.unfinished.hook} hook; `ctl resolved --no-retry {unit.name}` skips it"
    if activity.kind == Activity.RUNNING:
        return f"its {doing.step_name(progress.running.step)} to end"
    return "its teardown hooks"


def of_application(state: State, application: Application) -> str:
    if queries.is_dying(application):
        if units := state.find(tables.UNITS_OF_APPLICATION, application.id):
            return _to_go(units)
        relations = state.find(tables.RELATIONS_OF_APPLICATION, application.id)
        return _relations_to_go(relations) if relations else _CONTROLLER
    return f"the old {application.name} to go" if application.waiting else ""


def of_relation(state: State, relation: Relation) -> str:
    if queries.is_dying(relation):
        units = [scope.unit for scope in state.find(tables.SCOPES_OF_RELATION, relation.id)]
        return f"{names.listing(units, 4)} to leave it" if units else _CONTROLLER
    if not relation.waiting:
        return ""
    for end in relation.ends:
        holder = state.get(Application, f"{end.application}/{end.application_id}")
        if holder and holder.waiting:
            return of_application(state, holder)
    return "the old relation to go"


def of_machine(state: State, machine: Machine) -> str:
    if not queries.is_dying(machine):
        return ""
    if units := state.find(tables.UNITS_ON_MACHINE, machine.name):
        return _to_go(units)
    return f"its provider: {machine.problem}" if machine.problem else "its provider to stop it"


def of_model(state: State) -> str:
    if not queries.is_dying(queries.model(state)):
        return ""
    if applications := state.all(Application):
        return _to_go(applications)
    machines = [f"machine {machine.name}" for machine in state.all(Machine)]
    return f"{names.listing(machines, 4)} to go" if machines else _CONTROLLER


def _to_go(things: Iterable[Unit | Application]) -> str:
    return f"{names.listing({thing.name for thing in things}, 4)} to go"


def _relations_to_go(relations: Iterable[Relation]) -> str:
    return f"{names.listing((f'relation {relation.id}' for relation in relations), 4)} to go"
