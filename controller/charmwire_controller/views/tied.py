"""What is shown of a unit's ties: which keys depend on which condition, and since when and why they are withdrawn.

The values are never shown. `private` adds what read-only users may not see: an exec: command, and a URL's query.
"""

from collections.abc import Iterable, Iterator, Sequence

from charmwire import conditions
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Relation, Unit
from charmwire.v1.reports_pb2 import TieStatus
from charmwire.v1.ties_pb2 import Tie

# As in an event: this many keys, of this many characters.
_MOST = 200


def of_unit(state: State, unit: Unit, *, private: bool = False) -> list[TieStatus]:
    return [_status(state, unit, tie, tie.entries, private) for tie in _ties(state, unit)]


def in_relation(
    state: State, unit: Unit, relation: int | None, endpoint: str, *, private: bool = False
) -> Iterator[TieStatus]:
    """The ties of the unit's bag in one relation of the endpoint, or with None of its future relations."""
    for tie in _ties(state, unit):
        if entries := [entry for entry in tie.entries if _covers(entry, relation, endpoint)]:
            yield _status(state, unit, tie, entries, private)


def _ties(state: State, unit: Unit) -> Iterable[Tie]:
    return sorted(state.find(tables.TIES_OF_UNIT, unit.name), key=lambda tie: tie.id)


def _covers(entry: Tie.Entry, relation: int | None, endpoint: str) -> bool:
    if entry.endpoint:
        return entry.endpoint == endpoint and relation not in entry.except_relations
    return entry.relation == relation


def _status(state: State, unit: Unit, tie: Tie, entries: Sequence[Tie.Entry], private: bool) -> TieStatus:
    places = {conditions.place_of(entry) for entry in entries}
    return TieStatus(
        unit=unit.name,
        condition=conditions.describe(tie.condition, private=private),
        keys=sorted({entry.key[:_MOST] for entry in entries})[:_MOST],
        relations=sorted(_place_name(state, unit, place) for place in places),
        state=tie.state,
        since=tie.since,
        reason=tie.reason,
    )


def _place_name(state: State, unit: Unit, place: int | str) -> str:
    if isinstance(place, int) and (relation := state.get(Relation, place)):
        return f"{queries.side(relation, unit.application_id).endpoint}:{place}"
    return str(place)
