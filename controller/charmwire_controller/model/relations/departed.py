"""The databags of units that have gone. Each stays until every unit that knew of it has run its departed hook."""

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Bag, Relation, Unit
from charmwire.v1.steps_pb2 import Progress, SeenRemoteUnit
from charmwire_controller.db.txn import Txn

# Keeps a transaction small. What is left over is the next pass's.
BAGS_A_PASS = 100


def _bags_needed_by(record: Message | None) -> set[str]:
    """Their keys. A joined hook needs its remote unit's bag before there is any SeenRemoteUnit."""
    if isinstance(record, SeenRemoteUnit):
        return {f"{record.relation}/{record.remote_unit}"}
    if isinstance(record, Progress):
        steps = (record.running.step, record.unfinished, record.pause.step)
        return {f"{step.relation}/{step.remote_unit}" for step in steps if step.remote_unit}
    return set()


_TOLD_OF = tables.Index(SeenRemoteUnit, _bags_needed_by)
_HOOKS_ABOUT = tables.Index(Progress, _bags_needed_by)
_ABSENT_FROM = tables.Index(Bag, lambda bag: [bag.relation] if names.is_unit(bag.owner) and not bag.present else [])


def has_left(state: State, relation: int, unit: str) -> bool:
    """Whether the unit has gone for good. Nobody may then begin a joined hook for it."""
    return state.get(Unit, unit) is None and not queries.bag(state, relation, unit).present


def drop_bags(txn: Txn) -> None:
    # No guard on other units' progress: once a unit has left, nobody who does not need its bag can come to.
    state = txn.base
    living = (relation for relation in state.all(Relation) if not queries.is_dying(relation))
    absent = (key for relation in living for key, _ in state.bucket(_ABSENT_FROM, relation.id))
    unneeded = sorted(key for key in absent if _is_unneeded(state, key))
    for key in unneeded[:BAGS_A_PASS]:
        bag = queries.need(txn, Bag, key)
        txn.delete(Bag, key)
        with txn.edit(queries.need(txn, Relation, bag.relation)) as relation:
            for end in relation.ends:
                if end.application == names.application_of(bag.owner):
                    end.dropped_below = max(end.dropped_below, names.unit_number(bag.owner) + 1)


def frees_a_bag(state: State, old: Message | None, new: Message | None) -> bool:
    """Whether one record's change leaves a bag for `drop_bags`."""
    return any(_is_unneeded(state, key) for key in _bags_needed_by(old) - _bags_needed_by(new))


def _is_unneeded(state: State, key: str) -> bool:
    bag = state.get(Bag, key)
    if bag is None or not has_left(state, bag.relation, bag.owner):
        return False
    # A dying relation takes its bags with it, and until then its broken hooks may read them.
    relation = state.get(Relation, bag.relation)
    if relation is None or queries.is_dying(relation):
        return False
    return not (state.has(_TOLD_OF, key) or state.has(_HOOKS_ABOUT, key))
