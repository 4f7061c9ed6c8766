"""Sequences of ids and numbers, none of which is used twice in a model."""

from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Counter
from charmwire_controller.db.txn import Txn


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
