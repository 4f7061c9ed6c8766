"""Relations with their bags, as an operator may see them."""

from collections.abc import Sequence

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Relation, Unit
from charmwire.v1.reports_pb2 import RelationDetails, UnitDetails
from charmwire_controller.model import links, lookup
from charmwire_controller.views import status, tied


def find(state: State, specs: Sequence[str]) -> Relation:
    """The relation of an id or of two endpoints. One endpoint will do if it has only one relation."""
    if len(specs) != 1 or specs[0].isdigit():
        return lookup.relation(state, specs)
    name, _, endpoint = specs[0].partition(":")
    application = links.saas(state, name) or lookup.application(state, name)
    relations = [
        relation
        for relation in state.find(tables.RELATIONS_OF_APPLICATION, application.id)
        if endpoint in ("", queries.side(relation, application.id).endpoint) and not relation.removal.forced
    ]
    if not relations:
        raise NotFound(f"{names.quote(specs[0])} has no relation", Reason.NOT_RELATED)
    if len(relations) > 1:
        choices = names.listing(f"{relation.id} ({queries.relation_name(relation)})" for relation in relations)
        raise InvalidInput(f"{names.quote(specs[0])} has several relations; name both ends, or one of {choices}")
    return relations[0]


def of_relation(state: State, relation: Relation, now: float, *, private: bool = False) -> RelationDetails:
    """`private` shows conditions in full, as `tied` says."""
    sides = [_side(state, relation, end, members(state, relation, end), private) for end in relation.ends]
    return RelationDetails(status=status.of_relation(state, relation), sides=sides, now=now)


def of_unit(state: State, unit: Unit, now: float, *, private: bool = False) -> UnitDetails:
    details = UnitDetails(status=status.of_unit(state, unit, now))
    details.status.ClearField("ties")
    details.status.ties.extend(tied.of_unit(state, unit, private=private))
    for side in queries.sides(state, unit):
        if side.relation.removal.forced:
            continue
        shown = details.relations.add(status=status.of_relation(state, side.relation), now=now)
        others = counterparts(state, unit, side)
        own = [unit.name, *(others if side.is_peer else ())]
        shown.sides.append(_side(state, side.relation, side.local, own, private))
        if not side.is_peer:
            shown.sides.append(_side(state, side.relation, side.remote, others, private))
    return details


def members(state: State, relation: Relation, end: Relation.End) -> list[str]:
    """The units of one end that belong in the relation, whether or not they have entered it.

    Of another model's units, only those that have are known.
    """
    if end.remote:
        present = state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation.id}/{end.application}")
        return sorted((bag.owner for bag in present if bag.present), key=names.unit_number)
    units = state.find(tables.UNITS_OF_APPLICATION, end.application_id)
    if relation.container_scope:
        units = [unit for unit in units if any(side.id == relation.id for side in queries.sides(state, unit))]
    return sorted((unit.name for unit in units), key=names.unit_number)


def counterparts(state: State, unit: Unit, side: queries.Side) -> list[str]:
    """The units that this one sees, or will see, on the other side."""
    if side.relation.container_scope:
        return sorted(queries.partners(state, unit, side), key=names.unit_number)
    return [name for name in members(state, side.relation, side.remote) if name != unit.name]


def _side(
    state: State, relation: Relation, end: Relation.End, units: Sequence[str], private: bool
) -> RelationDetails.Side:
    known = () if end.remote else filter(None, (state.get(Unit, name) for name in units))
    return RelationDetails.Side(
        end=end,
        application=queries.bag(state, relation.id, end.application),
        units=[queries.bag(state, relation.id, unit) for unit in units],
        ties=[
            tie
            for unit in known
            for tie in tied.in_relation(state, unit, relation.id, end.endpoint.name, private=private)
        ],
    )
