"""Tombstones, which tell a removed entity from one that never existed, and the events of an entity's life cycle."""

from charmwire import names
from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.v1.events_pb2 import Event, LifeChanged
from charmwire.v1.records_pb2 import Machine, Storage, Tombstone, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters

_GONE_OF_KIND = tables.Index(Tombstone, lambda gone: [gone.kind], is_prefix=True)
_STORAGE_NUMBERED = tables.Index(Storage, lambda storage: [names.unit_number(storage.name)])
# No name that we store is longer, and a longer one would make too long a key.
_LONGEST_NAME = 1000


def has_gone(state: State, kind: str, name: str) -> bool:
    """Whether something of that name has gone. A unit, machine or storage is known by its number, which was its own."""
    if kind == "machine":
        was_made = names.is_valid("machine", name) and int(name) < counters.peek_number(state, "machine")
        return was_made and state.get(Machine, name) is None
    if kind not in ("unit", "storage"):
        return len(name) <= _LONGEST_NAME and state.get(Tombstone, f"{kind}/{name}") is not None
    if not names.is_valid("unit", name):
        return False
    prefix, number = names.application_of(name), names.unit_number(name)
    if kind == "unit":
        return number < next_unit(state, prefix) and state.get(Unit, name) is None
    was_made = state.get(Tombstone, f"storage/{prefix}") is not None and number < counters.peek_number(state, "storage")
    return was_made and not state.has(_STORAGE_NUMBERED, number)


def gone(state: State, kind: str) -> list[Tombstone]:
    return state.find(_GONE_OF_KIND, kind)


def next_unit(state: State, application: str) -> int:
    """The first unit number that no holder of the application's name has used."""
    gone = state.get(Tombstone, f"application/{application}") or Tombstone()
    return max([gone.next_unit, *(each.next_unit for each in state.find(tables.APPLICATIONS_NAMED, application))])


def remember_gone(txn: Txn, kind: str, name: str, next_unit: int = 0) -> None:
    if kind not in ("unit", "machine"):
        with txn.edit(Tombstone(kind=kind, name=names.application_of(name) if kind == "storage" else name)) as draft:
            draft.next_unit = max(draft.next_unit, next_unit)


def emit_life(txn: Txn, entity: str, name: str, life: str, relation: int | None = None) -> None:
    event = Event(life_changed=LifeChanged(entity=entity, name=name, life=life), relation=relation)
    if entity in ("application", "unit"):
        event.application = name.partition("/")[0]
    if entity in ("unit", "machine"):
        setattr(event, entity, name)
    txn.emit(event)


def note_gone(txn: Txn, entity: str, name: str, *, next_unit: int = 0, relation: int | None = None) -> None:
    remember_gone(txn, entity, name, next_unit)
    emit_life(txn, entity, name, "gone", relation)
