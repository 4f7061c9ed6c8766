"""Writing a change's journal entry, and copying the journal and the log in their order."""

import itertools
from collections.abc import Iterable

from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import LogBatch, Model
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.txn import Txn
from charmwire_controller.store.base import Entry, Put

# Compared only within one store transaction, which one process makes.
_sequence = itertools.count(1)


def record(txn: Txn, entry_id: str) -> None:
    """Journal the change in its own partition, and in any other that it has events for."""
    partitions = list(txn.change.partitions.values())
    if all(table is LogBatch for each in partitions for table, _ in each.changes):
        return
    for each in partitions:
        outlives_model = each.name != SHARED and each.base.get(Model, "model") and not each.get(Model, "model")
        if (each is txn or each.events) and not outlives_model:
            entry = JournalEntry(
                id=entry_id, time=txn.now, sequence=next(_sequence), cause=txn.cause, events=each.events
            )
            each.put(entry)


def place_in_commit(record: JournalEntry | LogBatch) -> tuple[float, str]:
    within = record.sequence if isinstance(record, JournalEntry) else record.lines[0].time if record.lines else 0
    return within, record.id


def split_history(layout: Layout, entries: Iterable[Entry]) -> tuple[list[list[Put]], list[Entry]]:
    """Prepare to copy records, whose keys are relative to the root: the journal and the log, and then the others.

    Readers order history by the store's revisions, so it comes as groups that must be written one after another.
    """
    history, others = [], []
    for entry in entries:
        place = layout.parse(layout.root + entry.key)
        record = place[1].FromString(entry.value) if place and place[1] in (JournalEntry, LogBatch) else None
        if place and isinstance(record, JournalEntry | LogBatch):
            history.append((entry.revision, place[0], record))
        else:
            others.append(entry)
    history.sort(key=lambda each: (each[0], place_in_commit(each[2])))
    groups: list[list[Put]] = [[]]
    last: dict[tuple[str, type], tuple[float, str]] = {}
    for number, (_, partition, record) in enumerate(history):
        if isinstance(record, JournalEntry):
            record.sequence = number
        within = place_in_commit(record)
        if within < last.get((partition, type(record)), within):
            groups.append([])
            last = {}
        last[partition, type(record)] = within
        key = layout.record(partition, type(record), record.id)
        groups[-1].append(Put(key, record.SerializeToString(deterministic=True)))
    return groups, others
