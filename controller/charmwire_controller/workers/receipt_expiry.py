"""Keeps each partition's request receipts and large replies within bounds. Only new receipts make it write."""

import asyncio
import collections
import functools
import itertools
from collections.abc import Sequence
from typing import NoReturn

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import LargeReply, Receipt
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Change

# A receipt is kept for this many seconds at least, counted from the end of the controller's latest outage.
LIFETIME = 600.0
# So many of the newest are kept whatever their age.
ALWAYS_KEPT = 1000
# Past this, one caller's calls of one method push out their own oldest receipts, and nobody else's.
MOST_OF_ONE_SOURCE = 50_000
LARGE_REPLY_BYTES = 8 * 2**20
# Up to two deletions for each, and a stock etcd takes 128 operations a transaction.
_BATCH = 60
_PAUSE = 10.0


def excess(state: State, now: float, listening_since: float) -> tuple[list[str], list[str]]:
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
            await asyncio.sleep(_PAUSE)  # So that one pass serves many requests.
            changed.clear()
            for partition in sorted(grown):
                grown.discard(partition)
                receipts, replies = excess(database.partition(partition), database.now(), connections.listening_since)
                doomed = itertools.chain(((Receipt, key) for key in receipts), ((LargeReply, key) for key in replies))
                while batch := list(itertools.islice(doomed, _BATCH)):
                    await database.change(functools.partial(_delete_receipts, partition, batch))


def _delete_receipts(partition: str, batch: Sequence[tuple[type[Receipt | LargeReply], str]], change: Change) -> None:
    for table, key in batch:
        change.partition(partition).delete(table, key)
        change.partition(partition).delete(LargeReply, key)
