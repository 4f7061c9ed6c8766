"""Deleting old receipts. They are not mirrored, so a sweep reads them, each time that they have grown by half."""

import array
import asyncio
import collections
import dataclasses
import heapq
import itertools
import math
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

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


class Census:
    """What the choice needs to know of a partition's receipts: eight bytes for each, and which have large replies."""

    def __init__(self) -> None:
        self._times = collections.defaultdict[int, "array.array[float]"](lambda: array.array("d"))
        self._large: list[tuple[float, str, int]] = []

    def add(self, receipt: Receipt) -> None:
        self._times[receipt.source].append(receipt.time)
        if len(receipt.reply) > SMALL_REPLY:
            self._large.append((receipt.time, receipt.id, len(receipt.reply)))

    def __len__(self) -> int:
        return sum(map(len, self._times.values()))

    def cutoffs(self, now: float, listening_since: float) -> dict[int, float]:
        """For each source that has receipts to delete, the time of the oldest that may stay."""
        by_age = -math.inf
        if now > listening_since + LIFETIME and len(self) > ALWAYS_KEPT:
            by_age = min(now - LIFETIME, heapq.nlargest(ALWAYS_KEPT, itertools.chain(*self._times.values()))[-1])
        found = {}
        for source, times in self._times.items():
            by_count = sorted(times)[-MOST_OF_ONE_SOURCE] if len(times) > MOST_OF_ONE_SOURCE else -math.inf
            if min(times) < (cutoff := max(by_age, by_count)):
                found[source] = cutoff
        return found

    def dropped_replies(self) -> list[str]:
        """The ids of the receipts whose large replies there is no room for."""
        newest_first = sorted(self._large, reverse=True)
        totals = itertools.accumulate(size for _, _, size in newest_first)
        return [key for (_, key, _), total in zip(newest_first, totals, strict=True) if total > LARGE_REPLY_BYTES]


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
        prefix, census = self._layout.receipt(partition, ""), Census()
        async for page in self._pages(prefix):
            for receipt in page:
                census.add(receipt)
        left = len(census)
        if cutoffs := census.cutoffs(now, listening_since):
            async for page in self._pages(prefix):
                doomed = [Delete(prefix + each.id) for each in page if each.time < cutoffs.get(each.source, -math.inf)]
                with self._writer.reporting_failures():
                    await staging.write_in_pieces(self._store, [self._reflector.format], doomed)
                left -= len(doomed)
        for key in census.dropped_replies():
            if stored := (await self._store.get(prefix + key))[0]:
                receipt = Receipt.FromString(stored.value)
                receipt.ClearField("reply")
                guards = [self._reflector.format, Unchanged(stored.key, stored.revision)]
                await self._writer.transact(guards, [Put(stored.key, receipt.SerializeToString())])
        return left

    async def _pages(self, prefix: str) -> AsyncIterator[list[Receipt]]:
        async for page in self._store.range(prefix, _PAGE):
            yield [Receipt.FromString(entry.value) for entry in page.entries]
