"""Writing a change's journal entry, and making ledgers of the journal and the log of store format 1."""

import collections
from collections.abc import Iterable

from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import LogBatch
from charmwire_controller.db import ledgers
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.txn import Txn
from charmwire_controller.store.base import Entry, Put


def record(txn: Txn, entry_id: str) -> None:
    """Journal the change in each partition that it has events for, unless it changes nothing."""
    for each in txn.change.partitions.values() if txn.change.has_writes else ():
        if each.events:
            each.append(JournalEntry(id=entry_id, time=txn.now, cause=txn.cause, events=each.events))


def from_format_1(layout: Layout, entries: Iterable[Entry]) -> tuple[list[Put], list[Entry]]:
    """Split converted records, whose keys are relative to the root, into the writes of ledgers and the others.

    Format 1 had a record for each journal entry and log batch, ordered by the store's revisions.
    """
    history = collections.defaultdict[tuple[str, str], list[tuple[int, float, str, bytes]]](list)
    others = []
    for entry in entries:
        partition, table, key = (layout.root + entry.key).removeprefix(layout.records).split("/", 2)
        if table == JournalEntry.__name__:
            within = float(JournalEntry.FromString(entry.value).sequence)
        elif table == LogBatch.__name__:
            within = next((line.time for line in LogBatch.FromString(entry.value).lines), 0.0)
        else:
            others.append(entry)
            continue
        history[partition, table].append((entry.revision, within, key, entry.value))
    puts = []
    for (partition, table), rows in history.items():
        ledger = ledgers.LEDGERS[ledgers.TABLES[table]]
        keys = ledgers.Keys(layout.ledger(partition, ledger.record))
        puts += ledgers.whole(ledger, keys, (value for *_, value in sorted(rows)))
    return puts, others
