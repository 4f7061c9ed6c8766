"""Deleting old receipts. They are not mirrored, so a sweep reads them, each time that they have grown by half."""

import asyncio
import collections
import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn

from charmwire.v1.events_pb2 import Receipt
from charmwire_controller.db import staging
from charmwire_controller.db.commit import Writer
from charmwire_controller.db.mirror import Mirror, Reflector
from charmwire_controller.store.base import MIB, Delete, Put, Store, Unchanged

# A receipt is kept for this many seconds at least, counted from the end of the controller's latest outage.
LIFETIME = 600.0
# So many of the newest are kept whatever their age.
ALWAYS_KEPT = 1000
# Past this, one caller's calls of one method push out their own oldest receipts, and nobody else's.
MOST_OF_ONE_SOURCE = 50_000
# Replies longer than the first share the second. The oldest are dropped, while their requests are still remembered.
SMALL_REPLY = 512
LARGE_REPLY_BYTES = 8 * MIB
_PAGE = 500


class Stored(NamedTuple):
    """What the choice needs of a receipt."""

    time: float
    id: str
    source: int = 0
    reply_size: int = 0


def expired(receipts: Iterable[Stored], now: float, listening_since: float) -> tuple[list[str], list[str]]:
    """The ids of the receipts to delete, and of those whose replies are to be dropped."""
    doomed, replies, size = [], [], 0
    counts: collections.Counter[int] = collections.Counter()
    for place, receipt in enumerate(sorted(receipts, reverse=True)):
        counts[receipt.source] += 1
        is_old = place >= ALWAYS_KEPT and now > max(receipt.time, listening_since) + LIFETIME
        if is_old or counts[receipt.source] > MOST_OF_ONE_SOURCE:
            doomed.append(receipt.id)
        elif receipt.reply_size > SMALL_REPLY:
            size += receipt.reply_size
            if size > LARGE_REPLY_BYTES:
                replies.append(receipt.id)
    return doomed, replies


@dataclasses.dataclass
class _Allowance:
    """What this controller may add to a partition's receipts before it sweeps them again."""

    count: int = 0
    large_bytes: int = 0


class ReceiptExpiry:
    def __init__(self, store: Store, mirror: Mirror, reflector: Reflector, writer: Writer) -> None:
        self._store = store
        self._mirror = mirror
        self._layout = mirror.layout
        self._reflector = reflector
        self._writer = writer
        self._allowances: dict[str, _Allowance] = {}
        self._wanted = asyncio.Event()
        writer.on_receipt = self._count

    async def run(self, now: Callable[[], float], listening_since: Callable[[], float]) -> NoReturn:
        """Keep each partition's receipts within bounds. Only new receipts make it read or write."""
        while True:
            self._wanted.clear()
            for partition, allowance in list(self._allowances.items()):
                if self._mirror.partition(partition).is_empty():
                    del self._allowances[partition]
                elif allowance.count < 0 or allowance.large_bytes < 0:
                    allowance.count, allowance.large_bytes = 0, LARGE_REPLY_BYTES // 2
                    kept = await self._sweep(partition, now(), listening_since())
                    allowance.count += max(kept, ALWAYS_KEPT) // 2
            await self._wanted.wait()

    def _count(self, partition: str, receipt: Receipt) -> None:
        allowance = self._allowances.setdefault(partition, _Allowance())
        allowance.count -= 1
        if len(receipt.reply) > SMALL_REPLY:
            allowance.large_bytes -= len(receipt.reply)
        if allowance.count < 0 or allowance.large_bytes < 0:
            self._wanted.set()

    async def _sweep(self, partition: str, now: float, listening_since: float) -> int:
        """Returns how many receipts are left."""
        prefix, found = self._layout.receipt(partition, ""), []
        async for page in self._store.range(prefix, _PAGE):
            for entry in page.entries:
                receipt = Receipt.FromString(entry.value)
                found.append(Stored(receipt.time, entry.key.removeprefix(prefix), receipt.source, len(receipt.reply)))
        doomed, replies = expired(found, now, listening_since)
        with self._writer.reporting_failures():
            await staging.write_in_pieces(
                self._store, [self._reflector.format], [Delete(prefix + id_) for id_ in doomed]
            )
        for key in replies:
            if stored := (await self._store.get(prefix + key))[0]:
                receipt = Receipt.FromString(stored.value)
                receipt.ClearField("reply")
                guards = [self._reflector.format, Unchanged(stored.key, stored.revision)]
                await self._writer.transact(guards, [Put(stored.key, receipt.SerializeToString())])
        return len(found) - len(doomed)
