"""Whom a changed record can concern, so that the other units of a machine sleep on."""

from collections.abc import Iterable

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import secrets_pb2 as secrets
from charmwire.v1 import steps_pb2 as steps
from charmwire.v1.terminals_pb2 import Terminal

# Whatever looks after the machine as a whole: which units it has, its archives and its own tasks.
MACHINE = "machine"


def of_changes(state: State, changes: Iterable[tuple[Message | None, Message | None]]) -> list[str] | None:
    """The units' names and MACHINE, or None for everyone, for some old and new records. `state` holds the new ones."""
    subjects: dict[str, None] = {}
    applications: dict[int, None] = {}
    for old, new in changes:
        if _only_the_hold_moved(old, new):
            continue
        for record in filter(None, (old, new)):
            concerned = _of_record(state, record)
            if concerned is None:
                return None
            subjects.update(dict.fromkeys(concerned[0]))
            applications.update(dict.fromkeys(concerned[1]))
    units = (unit.name for each in applications for unit in state.find(tables.UNITS_OF_APPLICATION, each))
    return [*subjects, *units]


def _of_record(state: State, record: Message) -> tuple[list[str], list[int]] | None:
    """Subjects by name, and the ids of applications whose units are all concerned. None for everyone."""
    match record:
        case steps.Progress() | steps.Scope() | steps.Told() | steps.Wake() | secrets.SecretReader():
            return [record.unit], []
        case records.UnitState() | records.Ports() | records.WorkloadStatus() | records.EndpointDefaults():
            return [], []  # Hooks read them, but they cause none.
        case secrets.SecretGrant() | secrets.SecretContent():
            return [], []
        case secrets.Secret() | secrets.SecretRevision():
            return [record.owner.name], [record.owner.id]  # A reader hears of it through its SecretReader.
        case Terminal():
            return [record.unit], []
        case records.Task() | records.Storage():
            return [record.unit or MACHINE], []
        case records.Archive():
            return [MACHINE], []
        case records.Unit():
            principal = record.principal or record.name
            family = (unit.name for unit in state.find(tables.SUBORDINATES_OF, principal))
            return [MACHINE, record.name, principal, *family], []
        case records.Application():
            return [], [record.id]
        case records.Leadership() | records.LeaderSettings():
            return [], [record.application_id]
        case records.Relation():
            return [], [end.application_id for end in record.ends]
        case records.Bag():
            return [record.owner], _readers(state, record)
    return None


def _readers(state: State, bag: records.Bag) -> list[int]:
    relation = state.get(records.Relation, bag.relation)
    ends = list(relation.ends) if relation else []
    if len(ends) > 1 and names.is_unit(bag.owner):
        ends = [end for end in ends if end.application != names.application_of(bag.owner)]
    return [end.application_id for end in ends]


def _only_the_hold_moved(old: Message | None, new: Message | None) -> bool:
    """That happens in every hook of a leader that asks `is-leader`."""
    if isinstance(old, records.Leadership) and isinstance(new, records.Leadership):
        return (old.unit, old.epoch) == (new.unit, new.epoch)
    return False
