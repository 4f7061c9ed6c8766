"""Whether a model is settled, and if not, why not. The answer is exact for the one revision that it is given."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from charmwire import names
from charmwire.conditions import describe
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.records_pb2 import Application, Archive, Gate, Machine, Presence, Relation, Storage, Unit
from charmwire.v1.reports_pb2 import Activity
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.model import links, reconcile, rollouts
from charmwire_controller.views import conditions, crossing

_GLANCE = 8


def unsettled(
    state: State,
    shared: State,
    now: float,
    applications: Collection[str] = (),
    models: links.Models | None = None,
    surveyed: Mapping[int, Activity | None] | None = None,
) -> Iterator[Activity]:
    """Every reason why the model is not settled, at most one for a unit. The cheapest to find come first.

    With `applications`, only they, their relations, machines and storage count. A related application does not, even
    if it is about to write to them: a consumer can be settled while its provider is paused or in a long hook.

    With `models`, so does a change that is on its way from another model or to one. For the whole model, so do the
    hooks that are due in the applications that `crossing.upstream` finds.

    `surveyed` holds earlier answers of `of_unit`, by unit id. With it the result is quick, but no longer exact.
    """

    def activity(unit: Unit) -> Activity | None:
        return surveyed[unit.id] if surveyed and unit.id in surveyed else of_unit(state, unit, now)

    holders = [each for each in state.all(Application) if not applications or each.name in applications]
    holders.sort(key=lambda each: each.id)
    ids = {holder.id for holder in holders}
    busy = {unit.name: unit for unit in conditions.units_with(state, "running") if unit.application_id in ids}
    yield from filter(None, map(activity, busy.values()))

    units = [unit for holder in holders for unit in state.find(tables.UNITS_OF_APPLICATION, holder.id)]
    hosts = {unit.machine for unit in units}
    for machine in state.all(Machine):
        if not applications or machine.name in hosts:
            yield from _of_machine(state, shared, machine)
    for holder in holders:
        yield from _held_up(holder, holder.name, conditions.application_blocker(state, holder))
    for relation in state.all(Relation):
        if any(end.application_id in ids for end in relation.ends):
            yield from _held_up(relation, f"relation {relation.id}", conditions.relation_blocker(state, relation))
    yield from _rollouts(state, holders)
    yield from _of_storage(state, applications)
    yield from filter(None, (activity(unit) for unit in units if unit.name not in busy))

    if not applications:
        yield from _of_model(state)
    if reconcile.has_work(state, shared, now):
        yield Activity(kind=Activity.DUE, subject="controller", text="carrying out a change")
    if models:
        yield from crossing.in_flight(state, models)
        if not applications:
            yield from _of_other_models(state, shared, now, models)


def is_plainly_busy(state: State, now: float, applications: Collection[str] = ()) -> bool:
    """True only if `unsettled` would list a running hook. It looks at a few, where that would list thousands first."""
    for unit in conditions.some_units_with(state, "running", _GLANCE):
        if not applications or names.application_of(unit.name) in applications:
            activity = of_unit(state, unit, now)
            if activity and activity.kind != Activity.ERROR:
                return True
    return False


def _of_other_models(state: State, shared: State, now: float, models: links.Models) -> Iterator[Activity]:
    """One activity for each stand-in behind which there is work. It names nothing of the other model."""
    own = queries.model(state).uuid
    seen = {(own, each.id, either) for each in state.all(Application) for either in (False, True)}
    checked, routes = {own}, set[frozenset[str]]()
    for relation in sorted((each for each in state.all(Relation) if each.HasField("link")), key=lambda each: each.id):
        for near, far, applications in crossing.upstream(models, own, relation, seen):
            there, route = models(far), frozenset((near, far))
            is_new, is_new_route = far not in checked, route not in routes and own not in route
            checked.add(far)
            routes.add(route)
            units = (unit for each in applications for unit in there.find(tables.UNITS_OF_APPLICATION, each))
            if (
                any(_will_move(there, unit, now) for unit in units)
                or (is_new and reconcile.has_work(there, shared, now))
                or (is_new_route and crossing.is_exchanging(models, near, far))
            ):
                subject = links.side(relation).remote.application
                yield Activity(kind=Activity.DUE, subject=subject, text="hooks are due in the other model")
                break


def _will_move(state: State, unit: Unit, now: float) -> bool:
    """Whether the unit has work that needs no person. One team's failure or breakpoint holds up no other's wait."""
    presence, machine = state.get(Presence, unit.machine), state.get(Machine, unit.machine)
    if (presence and not presence.connected) or (not presence and machine and machine.problem):
        return False
    activity = of_unit(state, unit, now)
    if activity and activity.kind == Activity.HELD:  # For its volumes.
        return not any(each.problem for each in state.find(tables.STORAGE_OF_UNIT, unit.name))
    return activity is not None and activity.kind in (Activity.RUNNING, Activity.DUE)


def of_unit(state: State, unit: Unit, now: float) -> Activity | None:
    """Why the unit is not settled. None if it is."""
    if activity := conditions.unit_activity(state, unit, now):
        return activity
    if queries.is_dying(unit):
        return next(_held_up(unit, unit.name, *conditions.unit_blocker(state, unit, now)))
    unchecked = (tie for tie in state.find(tables.TIES_OF_UNIT, unit.name) if tie.state in (Tie.UNCHECKED, Tie.LOST))
    if (tie := next(unchecked, None)) and (state.get(Presence, unit.machine) or Presence()).connected:
        return Activity(kind=Activity.DUE, subject=unit.name, text=f"checking {describe(tie.condition)}")
    return None


def _of_machine(state: State, shared: State, machine: Machine) -> Iterator[Activity]:
    subject = f"machine {machine.name}"
    yield from _held_up(machine, subject, conditions.machine_blocker(state, machine))
    # A dying machine's agent matters for as long as it has units to tear down.
    needs_agent = not queries.is_dying(machine) or state.has(tables.UNITS_ON_MACHINE, machine.name)
    if needs_agent and (activity := conditions.disconnection(state, shared, machine)):
        yield activity
    for task in state.find(tables.OPEN_TASKS_OF, machine.name):
        yield Activity(kind=Activity.RUNNING, subject=subject, text=f"running task {task.id}", since=task.started)


def _rollouts(state: State, holders: list[Application]) -> Iterator[Activity]:
    by_id = {holder.id: holder for holder in holders}
    for gate in state.all(Gate):
        if gate.HasField("rollout") and (holder := by_id.get(gate.rollout.application_id)):
            text = f"{rollouts.describe(gate)}, now at {names.listing(gate.rollout.admitted, 4) or 'its start'}"
            yield Activity(kind=Activity.HELD, subject=holder.name, text=text)


def _of_storage(state: State, applications: Collection[str]) -> Iterator[Activity]:
    for storage in state.all(Storage):
        going = queries.is_dying(storage) or storage.detaching
        if going and (not applications or names.application_of(storage.unit) in applications):
            text = f"detaching from {storage.unit}" if storage.unit else "being removed"
            yield Activity(kind=Activity.DYING, subject=f"storage {storage.name}", text=text)


def _of_model(state: State) -> Iterator[Activity]:
    yield from _held_up(queries.model(state), "model", conditions.model_blocker(state))
    if any(archive.state == Archive.COLLECTING for archive in state.all(Archive)):
        yield Activity(kind=Activity.DUE, subject="controller", text="deleting unused archives")


def _held_up(thing: queries.Mortal, subject: str, blocker: str, hints: Iterable[Hint] = ()) -> Iterator[Activity]:
    if queries.is_dying(thing):
        text = f"dying, waiting for {blocker}"
        yield Activity(kind=Activity.DYING, subject=subject, text=text, since=thing.removal.since, hints=hints)
    elif blocker:
        yield Activity(kind=Activity.HELD, subject=subject, text=f"waiting for {blocker}")
