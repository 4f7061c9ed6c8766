"""Numbers that are never used twice, the memory of what has gone, and the log."""

from charmwire.errors import InvalidInput
from charmwire.state.snapshot import State
from charmwire.v1.events_pb2 import Event, LifeChanged
from charmwire.v1.records_pb2 import Counter, Gone, LogBatch
from charmwire_controller.database.txn import Txn

GONE_NAMES_KEPT = 200


def next_number(txn: Txn, counter: str, first: int = 0) -> int:
    number = peek_number(txn, counter, first)
    txn.put(Counter(name=counter, next=number + 1))
    return number


def peek_number(state: State, counter: str, first: int = 0) -> int:
    stored = state.get(Counter, counter)
    return stored.next if stored else first


def next_id(txn: Txn) -> int:
    """Applications and units share one sequence, so an id alone says whose a record is."""
    return next_number(txn, "id", first=1)


def gone(state: State, kind: str) -> dict[str, Gone.Name]:
    stored = state.get(Gone, kind)
    return {entry.name: entry for entry in stored.names} if stored else {}


def remember_gone(txn: Txn, kind: str, name: str, next_unit: int = 0) -> None:
    entries = gone(txn, kind)
    earlier = entries.pop(name, Gone.Name())
    entries[name] = Gone.Name(name=name, next_unit=max(next_unit, earlier.next_unit))
    txn.put(Gone(kind=kind, names=list(entries.values())[-GONE_NAMES_KEPT:]))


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


def keep_log(txn: Txn, batch: LogBatch) -> None:
    if not batch.lines:
        return
    if not (len(batch.id) <= 64 and batch.id.isascii() and batch.id.isalnum()):
        raise InvalidInput("invalid id for a batch of log lines: use up to 64 letters and digits")
    if txn.get(LogBatch, batch.id) is None:  # What is in the log is never rewritten.
        txn.put(batch)
