"""The list of applies, refreshes, changes of config and rollbacks, each with what undoes it."""

from collections.abc import Iterable

from charmwire.errors import NotFound, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.bundles_pb2 import Difference, ModelChange
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.records_pb2 import Application, Archive
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import archives, bookkeeping
from charmwire_controller.model.bundles import edits

CHANGES_KEPT = 20
DIFFERENCES_KEPT = 200
# Of the charms and resources that the changes keep in the store. The last change is kept whatever it holds.
ARCHIVE_BYTES_KEPT = 512 * 2**20

_IN_STATE = Index(ModelChange, lambda change: [change.state])
_OF_WHOLE_MODEL = (ModelChange.APPLY, ModelChange.ROLLBACK)


def listing(state: State) -> list[ModelChange]:
    return sorted(state.all(ModelChange), key=lambda change: change.number)


def running(state: State) -> list[int]:
    return sorted(change.number for change in state.find(_IN_STATE, ModelChange.RUNNING))


def record(txn: Txn, kind: ModelChange.Kind.ValueType, source: str = "", rollback_of: int = 0) -> int:
    """List what the transaction has done as a change. Returns its number, or 0 if there is nothing to list."""
    differences = edits.differences(txn)
    # The charms that a change remembers would keep a dying model from ending.
    if not differences or queries.is_dying(queries.model(txn)):
        return 0
    change = ModelChange(
        number=bookkeeping.next_number(txn, "change", first=1),
        kind=kind,
        time=txn.now,
        source=source[:200],
        rollback_of=rollback_of,
        undo=edits.undo(txn),
        differences=differences[:DIFFERENCES_KEPT],
        cause=txn.cause,
    )
    for earlier in txn.find(_IN_STATE, ModelChange.RUNNING):
        if _supersedes(change, earlier):
            with txn.edit(earlier) as draft:
                draft.state = ModelChange.SUPERSEDED
    txn.put(change)
    _trim(txn)
    return change.number


def mark_done(txn: Txn, numbers: Iterable[int]) -> None:
    for number in numbers:
        if (change := txn.get(ModelChange, number)) and change.state == ModelChange.RUNNING:
            with txn.edit(change) as draft:
                draft.state = ModelChange.DONE


def to_undo(state: State, number: int) -> list[ModelChange]:
    """That change and all after it, oldest first. For 0, the last change."""
    kept = listing(state)
    if not kept:
        raise NotFound("cannot roll back: no apply, refresh or change of config is on record in this model")
    if number and not kept[0].number <= number <= kept[-1].number:
        raise NotFound(f"change {number} not found; those from {kept[0].number} to {kept[-1].number} are kept")
    found = [change for change in kept if change.number >= (number or kept[-1].number)]
    for change in found:
        if not change.HasField("undo"):
            raise Refused(
                f"cannot roll back change {change.number}: charmwire 0.1 recorded only part of it; "
                "give the earlier bundle to `ctl apply BUNDLE --prune`"
            )
    return found


def earlier_charms(state: State, application: Application) -> list[CharmRef]:
    """What the application ran before each of the listed changes to its charm, newest first."""
    return [
        edit.before.charm
        for change in reversed(listing(state))
        for edit in change.undo.applications
        if edit.before.id == application.id and edit.before.charm.digest
    ]


def forget_application(txn: Txn, application: Application) -> None:
    """Let go of the earlier charms and options of an application that has gone, unless a rollback can revive it."""
    touching = [
        (change, index)
        for change in txn.all(ModelChange)
        for index, edit in enumerate(change.undo.applications)
        if edit.before.id == application.id
    ]
    if any(change.undo.applications[index].kind == Difference.REMOVE for change, index in touching):
        return
    for change, index in touching:
        with txn.edit(change) as draft:
            edit = draft.undo.applications[index]
            edit.before.CopyFrom(Application(id=application.id, name=application.name))
            edit.ClearField("fields")


def _trim(txn: Txn) -> None:
    held: set[str] = set()
    size = 0
    for age, change in enumerate(reversed(listing(txn))):
        for digest in set(archives.remembered(change)) - held:
            held.add(digest)
            size += (txn.get(Archive, digest) or Archive()).size
        if age >= CHANGES_KEPT or (age and size > ARCHIVE_BYTES_KEPT):
            txn.delete(ModelChange, change.number)


def _supersedes(later: ModelChange, earlier: ModelChange) -> bool:
    if later.kind in _OF_WHOLE_MODEL and earlier.kind in _OF_WHOLE_MODEL:
        return True
    return not _touched(later).isdisjoint(_touched(earlier))


def _touched(change: ModelChange) -> set[tuple[int, str]]:
    return {(edit.before.id, field) for edit in change.undo.applications for field in edit.fields}
