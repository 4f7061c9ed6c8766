"""Which of a machine's units to wake when records change, as `charmwire.state.tables` declares."""

from collections.abc import Iterable, Iterator

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.v1 import records_pb2 as records
from charmwire.v1.steps_pb2 import Progress, Scope, SeenRemoteUnit

# Whatever looks after the machine as a whole: which units it has, its archives and its own tasks.
MACHINE = "machine"
# Whatever checks the conditions of its ties.
TIES = "ties"
# The records that only say how far their own unit has come.
PROGRESS_TABLES = (Progress, Scope, SeenRemoteUnit)


def of_changes(state: State, changes: Iterable[tuple[Message | None, Message | None]]) -> list[str] | None:
    """The units' names, MACHINE and TIES, or None for everyone, for old and new records. `state` holds the new ones."""
    subjects: dict[str, None] = {}
    applications: dict[int, None] = {}
    for old, new in changes:
        for record in filter(None, (old, new)):
            wakes = tables.DECLARATIONS[type(record)].wakes(record)
            if wakes.everyone:
                return None
            subjects.update(dict.fromkeys(_by_name(state, wakes)))
            applications.update(dict.fromkeys(wakes.applications))
            if wakes.readers_of:
                applications.update(dict.fromkeys(_readers(state, wakes.readers_of)))
    units = (unit.name for each in applications for unit in state.find(tables.UNITS_OF_APPLICATION, each))
    return [*subjects, *units]


def _by_name(state: State, wakes: tables.Wakes) -> Iterator[str]:
    if wakes.machine:
        yield MACHINE
    if wakes.ties:
        yield TIES
    yield from wakes.units
    if wakes.principal:
        yield wakes.principal
        yield from (unit.name for unit in state.find(tables.SUBORDINATES_OF, wakes.principal))


def _readers(state: State, bag: records.Bag) -> list[int]:
    relation = state.get(records.Relation, bag.relation)
    ends = list(relation.ends) if relation else []
    if len(ends) > 1 and names.is_unit(bag.owner):
        ends = [end for end in ends if end.application != names.application_of(bag.owner)]
    return [end.application_id for end in ends]
