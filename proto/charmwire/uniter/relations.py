"""The order of hooks within relations."""

from collections.abc import Iterator

from charmwire.charm.hooks import hook_name
from charmwire.state import queries
from charmwire.state.queries import Side
from charmwire.uniter.fairness import Due, Priority
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.steps_pb2 import Scope, Step


def to_enter(view: UnitView) -> list[Side]:
    entered = {side.id for side, _ in view.entered}
    new = [side for side in view.sides if side.id not in entered and not queries.is_closed(side.relation)]
    return [side for side in new if _charm_knows(view, side) and not _is_still_in_predecessor(view, side)]


def enter(view: UnitView) -> Step | None:
    if to_enter(view):
        return Step(kind=Step.ENTER_RELATIONS, hook=hook_name(Step.ENTER_RELATIONS), silent=True)
    return None


def created(view: UnitView) -> Step | None:
    """relation-created for the oldest relation that the unit has entered and the charm has yet to hear of."""
    for side, scope in view.entered:
        if not scope.created and not queries.is_closed(side.relation):
            return _step(view, side, Step.RELATION_CREATED)
    return None


def changes(view: UnitView) -> Iterator[Due]:
    """The later hooks that are due in the relations of a unit that is alive."""
    for side, scope in view.entered:
        if scope.owed:
            yield Due(f"{side.id} owed", _step(view, side, Step.RELATION_CHANGED, scope.owed), Priority.FOLLOW_UP)
        yield from _changes_in(view, side, scope)


def teardown(view: UnitView) -> Step | None:
    """The next relation hook of a dying unit.

    Peers come last, and as in Juju the unit stays in their relation, so that stop and remove can use its data.
    """
    for side, scope in sorted(view.entered, key=lambda pair: pair[0].is_peer):
        if scope.owed:
            return _step(view, side, Step.RELATION_CHANGED, scope.owed)
        if not side.is_peer or view.backlog(side).known:
            return _leave(view, side, scope)
    return None


def _changes_in(view: UnitView, side: Side, scope: Scope) -> Iterator[Due]:
    if queries.is_closed(side.relation):
        yield Due(f"{side.id} departures", _leave(view, side, scope))
        return
    if not scope.created or side.is_implicit:
        return
    backlog = view.backlog(side)
    if backlog.departed:
        yield Due(f"{side.id} departures", _step(view, side, Step.RELATION_DEPARTED, backlog.departed.first()))
    # The charm should not act on a member that has left. Only a join adds one that can, so this wait is bounded.
    priority = Priority.BLOCKED if backlog.departed else Priority.NORMAL
    if queries.bag(view.state, side.id, side.remote.application).version != scope.application_version:
        yield Due(f"{side.id} application", _step(view, side, Step.RELATION_CHANGED), priority)
    if backlog.joined:
        yield Due(f"{side.id} joins", _step(view, side, Step.RELATION_JOINED, backlog.joined.first()), priority)
    # A member that has just joined counts as changed too, but its hook is part of the turn of the joins.
    if len(backlog.changed) > (scope.owed in backlog.changed):
        yield Due(f"{side.id} units", _step(view, side, Step.RELATION_CHANGED, backlog.changed.first()), priority)


def _leave(view: UnitView, side: Side, scope: Scope) -> Step:
    if known := view.backlog(side).known:
        return _step(view, side, Step.RELATION_DEPARTED, known.first())
    step = _step(view, side, Step.RELATION_BROKEN)
    step.silent |= side.is_peer or not scope.created
    return step


def _step(view: UnitView, side: Side, kind: Step.Kind.ValueType, remote_unit: str = "") -> Step:
    return Step(
        kind=kind,
        hook=hook_name(kind, side.endpoint),
        relation=side.id,
        endpoint=side.endpoint,
        remote_application=side.remote.application,
        remote_unit=remote_unit,
        silent=side.is_implicit or not _charm_knows(view, side),
    )


def _charm_knows(view: UnitView, side: Side) -> bool:
    """During a refresh, a unit's code may be older or newer than the relation."""
    endpoints = queries.charm(view.state, view.progress.charm).endpoints
    return side.is_implicit or any(endpoint.name == side.endpoint for endpoint in endpoints)


def _is_still_in_predecessor(view: UnitView, side: Side) -> bool:
    """A forced removal frees a relation's name before every unit has run its broken hook."""
    name = queries.relation_name(side.relation)
    return any(other.id != side.id and queries.relation_name(other.relation) == name for other, _ in view.entered)
