"""Deleting what is no longer kept: old journal entries and logs, expired request receipts, and unused archives."""

import asyncio
import collections
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from google.protobuf.message import Message

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import JournalEntry, LargeReply, Receipt
from charmwire.v1.records_pb2 import Archive, LogBatch
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Change
from charmwire_controller.model import archives
from charmwire_controller.views import streams

# A stock etcd takes 128 operations a transaction.
BATCH = 100
# Young records may take this many times the room.
HARD_FACTOR = 5
# A receipt is kept for this many seconds at least, counted from the end of the controller's latest outage.
LIFETIME = 600.0
# So many of the newest are kept whatever their age.
ALWAYS_KEPT = 1000
# Past this, one caller's calls of one method push out their own oldest receipts, and nobody else's.
MOST_OF_ONE_SOURCE = 50_000
LARGE_REPLY_BYTES = 8 * 2**20
# Up to two deletions for each, and a stock etcd takes 128 operations a transaction.
_RECEIPT_BATCH = 60
_RECEIPT_PAUSE = 10.0


@dataclasses.dataclass(frozen=True)
class Bound:
    count: int
    size: int
    # Records younger than this are kept beyond the bound.
    min_age: float = 0


BOUNDS: Mapping[type[Message], Bound] = {
    # A burst must not push events out before those who follow the journal have read them.
    JournalEntry: Bound(count=10_000, size=8 * 2**20, min_age=120),
    LogBatch: Bound(count=10_000, size=16 * 2**20),
}


class RetentionQueue:
    """One partition's records of one table, oldest first."""

    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        # Key to time and size.
        self._records: collections.OrderedDict[str, tuple[float, int]] = collections.OrderedDict()
        self._size = 0

    def __len__(self) -> int:
        return len(self._records)

    def add(self, record: streams.Appended) -> None:
        size = record.ByteSize()
        self._records[record.id] = (record.time if isinstance(record, JournalEntry) else 0, size)
        self._size += size

    def remove(self, key: str) -> None:
        self._size -= self._records.pop(key, (0, 0))[1]

    @property
    def is_full(self) -> bool:
        return len(self._records) > self._bound.count or self._size > self._bound.size

    def excess(self, now: float) -> list[str]:
        """The next batch to delete. It goes a little below the bound, so that not every write brings a deletion."""
        bound, count, size = self._bound, len(self._records), self._size
        if not self.is_full:
            return []
        factor = HARD_FACTOR if count > bound.count * HARD_FACTOR or size > bound.size * HARD_FACTOR else 0
        keys: list[str] = []
        for key, (time, record_size) in self._records.items():
            fullness = max(count / bound.count, size / bound.size)
            is_young = now < time + bound.min_age
            # The newest stays whatever its size: it is every caught-up reader's place.
            if len(keys) == BATCH or count == 1 or fullness <= 0.9 or (is_young and not 0 < 0.9 * factor < fullness):
                break
            keys.append(key)
            count, size = count - 1, size - record_size
        return keys


async def trim(database: Database, bounds: Mapping[type[Message], Bound] = BOUNDS, pause: float = 1.0) -> NoReturn:
    """Keep the journals and logs within bounds, by deleting their oldest records."""
    queues: dict[tuple[str, type[Message]], RetentionQueue] = {}
    full = asyncio.Event()

    def add(partition: str, table: type[Message], records: list[Any]) -> None:
        queue = queues.setdefault((partition, table), RetentionQueue(bounds[table]))
        for record in streams.in_commit_order(database, partition, records):
            queue.add(record)
        if queue.is_full:
            full.set()

    def notice(changes: Sequence[RecordChange]) -> None:
        added = collections.defaultdict(list)
        for change in changes:
            place = (change.partition, change.table)
            if change.old is not None and place in queues:
                queues[place].remove(change.key)
                if not queues[place]:
                    del queues[place]
            if change.new is not None and change.table in bounds:
                added[place].append(change.new)
        for (partition, table), records in added.items():
            add(partition, table, records)

    await database.sync()
    for partition in (SHARED, *database.models()):
        for table in bounds:
            add(partition, table, database.partition(partition).all(table))
    with database.subscribed(notice):
        while True:
            await full.wait()
            for (partition, table), queue in list(queues.items()):
                while keys := queue.excess(database.now()):
                    await database.change(functools.partial(_delete_records, partition, table, keys))
            if not any(queue.is_full for queue in queues.values()):
                full.clear()
            # Young records come of age with no write to say so; meanwhile the next batch gathers.
            await asyncio.sleep(pause)


def _delete_records(partition: str, table: type[Message], keys: list[str], change: Change) -> None:
    for key in keys:
        change.partition(partition).delete(table, key)


def expired_receipts(state: State, now: float, listening_since: float) -> tuple[list[str], list[str]]:
    """The ids of the receipts to delete, and of the large replies."""
    newest_first = sorted(state.all(Receipt), key=lambda each: (each.time, each.id), reverse=True)
    receipts, replies, size = [], [], 0
    counts: collections.Counter[int] = collections.Counter()
    for place, receipt in enumerate(newest_first):
        counts[receipt.source] += 1
        is_old = place >= ALWAYS_KEPT and now > max(receipt.time, listening_since) + LIFETIME
        if is_old or counts[receipt.source] > MOST_OF_ONE_SOURCE:
            receipts.append(receipt.id)
        elif not receipt.reply and (large := state.get(LargeReply, receipt.id)):
            size += large.ByteSize()
            if size > LARGE_REPLY_BYTES:
                replies.append(receipt.id)
    return receipts, replies


async def expire_receipts(database: Database, connections: Connections) -> NoReturn:
    """Keep each partition's receipts and large replies within bounds. Only new receipts make it write."""
    grown = {SHARED, *database.models()}
    changed = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.table is Receipt and change.new is not None:
                grown.add(change.partition)
                changed.set()

    with database.subscribed(notice):
        while True:
            await changed.wait()
            await asyncio.sleep(_RECEIPT_PAUSE)  # So that one pass serves many requests.
            changed.clear()
            for partition in sorted(grown):
                grown.discard(partition)
                receipts, replies = expired_receipts(
                    database.partition(partition), database.now(), connections.listening_since
                )
                doomed = itertools.chain(((Receipt, key) for key in receipts), ((LargeReply, key) for key in replies))
                while batch := list(itertools.islice(doomed, _RECEIPT_BATCH)):
                    await database.change(functools.partial(_delete_receipts, partition, batch))


def _delete_receipts(partition: str, batch: Sequence[tuple[type[Receipt | LargeReply], str]], change: Change) -> None:
    for table, key in batch:
        change.partition(partition).delete(table, key)
        change.partition(partition).delete(LargeReply, key)


async def delete_archives(database: Database) -> NoReturn:
    """Delete the archives that the reconciler has marked: first the bytes, then the record that names them."""
    marked = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        if any(isinstance(change.new, Archive) and change.new.state == Archive.COLLECTING for change in changes):
            marked.set()

    with database.subscribed(notice):
        await database.sync()
        while True:
            marked.clear()
            for model in database.models():
                for _, archive in sorted(database.partition(model).rows(Archive)):
                    if archive.state == Archive.COLLECTING:
                        await database.chunks.delete(model, archive)
                        await database.transact(model, functools.partial(archives.forget, archive=archive))
            await marked.wait()
