"""The order of hooks within relations."""

from charmwire.state import queries
from charmwire.state.backlog import first
from charmwire.state.queries import Side
from charmwire.steps.subject import Subject, hook_name
from charmwire.v1.steps_pb2 import Scope, Step


def to_enter(subject: Subject) -> list[Side]:
    entered = {side.id for side, _ in subject.entered}
    new = [side for side in subject.sides if side.id not in entered and not queries.is_dying(side.relation)]
    return [side for side in new if _charm_knows(subject, side) and not _is_still_in_predecessor(subject, side)]


def created(subject: Subject) -> Step | None:
    """Enter new relations, then relation-created for the oldest one that the charm has yet to hear of."""
    if to_enter(subject):
        return Step(kind=Step.ENTER_RELATIONS, hook=hook_name(Step.ENTER_RELATIONS), silent=True)
    for side, scope in subject.entered:
        if not scope.created and not queries.is_dying(side.relation):
            return _step(subject, side, Step.RELATION_CREATED)
    return None


def change(subject: Subject) -> Step | None:
    """Any later hook of a relation. Peers come last, so that a dying unit can read their data to the end."""
    ordered = sorted(subject.entered, key=lambda pair: subject.dying and pair[0].is_peer)
    return next((step for side, scope in ordered if (step := _change_in(subject, side, scope))), None)


def _change_in(subject: Subject, side: Side, scope: Scope) -> Step | None:
    if scope.owed:
        return _step(subject, side, Step.RELATION_CHANGED, scope.owed)
    backlog = subject.backlog(side)
    if subject.dying or queries.is_dying(side.relation):
        if backlog.known:
            return _step(subject, side, Step.RELATION_DEPARTED, first(backlog.known))
        step = _step(subject, side, Step.RELATION_BROKEN)
        step.silent |= side.is_peer or not scope.created
        return step
    if not scope.created or side.is_implicit:
        return None
    if backlog.departed:
        return _step(subject, side, Step.RELATION_DEPARTED, first(backlog.departed))
    if queries.bag(subject.state, side.id, side.remote.application).version != scope.application_version:
        return _step(subject, side, Step.RELATION_CHANGED)
    if backlog.joined:
        return _step(subject, side, Step.RELATION_JOINED, first(backlog.joined))
    if backlog.changed:
        return _step(subject, side, Step.RELATION_CHANGED, first(backlog.changed))
    return None


def _step(subject: Subject, side: Side, kind: Step.Kind.ValueType, remote_unit: str = "") -> Step:
    return Step(
        kind=kind,
        hook=hook_name(kind, side.endpoint),
        relation=side.id,
        endpoint=side.endpoint,
        remote_application=side.remote.application,
        remote_unit=remote_unit,
        silent=side.is_implicit or not _charm_knows(subject, side),
    )


def _charm_knows(subject: Subject, side: Side) -> bool:
    """During a refresh, a unit's code may be older or newer than the relation."""
    endpoints = queries.charm(subject.state, subject.progress.charm).endpoints
    return side.is_implicit or any(endpoint.name == side.endpoint for endpoint in endpoints)


def _is_still_in_predecessor(subject: Subject, side: Side) -> bool:
    """A forced removal frees a relation's name before every unit has run its broken hook."""
    name = queries.relation_name(side.relation)
    return any(other.id != side.id and queries.relation_name(other.relation) == name for other, _ in subject.entered)
