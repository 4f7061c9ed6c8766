"""The list of applies and rollbacks, each with what was wanted before it."""

from collections.abc import Sequence

from charmwire.errors import NotFound
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.bundles_pb2 import Bundle, Change, Difference
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import bookkeeping

CHANGES_KEPT = 20
DIFFERENCES_KEPT = 200

_IN_STATE = Index(Change, lambda change: [change.state])


def listing(state: State) -> list[Change]:
    return sorted(state.all(Change), key=lambda change: change.number)


def running(state: State) -> Change | None:
    return next(iter(state.find(_IN_STATE, Change.RUNNING)), None)


def record(txn: Txn, before: Bundle, differences: Sequence[Difference], source: str, rollback_of: int) -> int:
    if earlier := running(txn):
        with txn.edit(earlier) as draft:
            draft.state = Change.SUPERSEDED
    change = Change(
        number=bookkeeping.next_number(txn, "change", first=1),
        time=txn.now,
        source=source[:200],
        rollback_of=rollback_of,
        before=before,
        differences=differences[:DIFFERENCES_KEPT],
        cause=txn.cause,
    )
    txn.put(change)
    txn.delete_all(listing(txn)[:-CHANGES_KEPT])
    return change.number


def mark_done(txn: Txn, number: int) -> None:
    if (change := txn.get(Change, number)) and change.state == Change.RUNNING:
        with txn.edit(change) as draft:
            draft.state = Change.DONE


def to_undo(state: State, number: int) -> Change:
    """That change, or the last apply. Repeating a rollback thus changes nothing more."""
    kept = listing(state)
    found = [change for change in kept if (change.number == number if number else not change.rollback_of)]
    if found:
        return found[-1]
    if number and kept:
        raise NotFound(f"change {number} not found; those from {kept[0].number} to {kept[-1].number} are kept")
    raise NotFound("cannot roll back: no apply is on record in this model")
