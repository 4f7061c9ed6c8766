"""Sealing and trimming the ledgers that this controller appends to. Any number of controllers may do so at once."""

import asyncio
import collections
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from charmwire.errors import TooLarge, Unavailable
from charmwire.state.snapshot import copy
from charmwire.v1.ledgers_pb2 import LedgerBlock
from charmwire.v1.records_pb2 import Model
from charmwire_controller.db import ledgers
from charmwire_controller.db.commit import Writer
from charmwire_controller.db.history import History, Reader
from charmwire_controller.db.mirror import Mirror, RecordChange, Reflector
from charmwire_controller.store.base import Delete, Put, StoreFull, Unchanged

logger = logging.getLogger(__name__)

# A controller seals a ledger when it has added this many blocks to it, or more than it seals at once.
OPEN_BLOCKS = 50
# So many take a few milliseconds to index, which is as long as the event loop should be kept.
_RECORDS_AT_ONCE = 250
_RETRY_PAUSE = 1.0
# A seal also writes a segment, its index and the manifest, and drops up to two segments.
_OTHER_WRITES = 8


def _is_one_seal(count: int, size: int) -> bool:
    return count <= _RECORDS_AT_ONCE and ledgers.fits(count, size)


class _Backlog:
    """What one reading of a ledger found to seal. It follows its own seals, so each costs one call to the store."""

    def __init__(self, reader: Reader[Any]) -> None:
        self._reader = reader
        self._manifest = copy(reader.manifest)
        self._blocks = collections.deque(zip(reader.open_entries, reader.open_blocks, strict=True))
        # The values of the newest segment and of its index, once we have written them.
        self._newest: tuple[bytes, bytes] | None = None
        self.manifest_guard = reader.manifest_guard

    @property
    def has_work(self) -> bool:
        if len(self._blocks) >= OPEN_BLOCKS or ledgers.is_over_bound(self._reader.ledger, self._manifest):
            return True
        return not _is_one_seal(sum(b.count for _, b in self._blocks), sum(b.size for _, b in self._blocks))

    async def take(self, most_blocks: int) -> tuple[list[Unchanged], list[Put | Delete]]:
        """The guards and writes that seal the oldest blocks and drop old segments. It counts them as made."""
        reader, manifest = self._reader, self._manifest
        ledger, keys = reader.ledger, reader.keys
        # The block shows that the model has not been deleted, where there is no manifest yet to show it.
        guards = [self.manifest_guard, *(Unchanged(e.key, e.revision) for e, _ in itertools.islice(self._blocks, 1))]
        writes: list[Put | Delete] = []
        taken: list[LedgerBlock] = []
        count = size = 0
        while self._blocks and len(taken) < most_blocks:
            entry, block = self._blocks[0]
            if taken and not _is_one_seal(count + block.count, size + block.size):
                break
            self._blocks.popleft()
            writes.append(Delete(entry.key))
            taken.append(block)
            count, size = count + block.count, size + block.size
        if taken:
            last, newest = None, manifest.extents[-1] if manifest.extents else None
            if newest and ledgers.fits(newest.count + count, newest.size + size):
                last = self._newest or await reader.stored_segment(newest.start)
            segment, index = ledgers.seal(ledger, keys, manifest, ledgers.unpack(taken), last)
            self._newest = segment.value, index.value
            writes += (segment, index)
        writes += ledgers.trim(ledger, keys, manifest)
        return guards, [*writes, Put(keys.manifest, manifest.SerializeToString())]


class Sealer:
    def __init__(self, history: History, mirror: Mirror, reflector: Reflector, writer: Writer) -> None:
        self._history = history
        self._mirror = mirror
        self._reflector = reflector
        self._writer = writer
        # By a ledger's prefix: the blocks, records and bytes that this controller has added since it last sealed.
        self._added: dict[str, tuple[int, int, int]] = {}
        # The ledgers take turns, a seal at a time. None for one that has to be read first.
        self._due: dict[str, _Backlog | None] = {}
        self._wanted = asyncio.Event()
        self._most_blocks = max(writer.limits.operations - _OTHER_WRITES, 1)
        writer.on_block = self._count

    async def run(self) -> NoReturn:
        with self._mirror.subscribed(self._forget_gone, [Model]):
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                while self._due:
                    prefix = next(iter(self._due))
                    try:
                        await self._seal(prefix, self._due.pop(prefix))
                    except (Unavailable, TooLarge) as error:
                        logger.debug("cannot seal %s: %s", prefix, error)
                        self._added.pop(prefix, None)  # So that the next append tries again.
                        await asyncio.sleep(_RETRY_PAUSE)

    async def _seal(self, prefix: str, begun: _Backlog | None) -> None:
        backlog = begun or _Backlog(await self._history.open_at(prefix))
        if not backlog.has_work:
            return
        guards, writes = await backlog.take(self._most_blocks)
        try:
            revision = await self._writer.transact([self._reflector.format, *guards], writes)
        except TooLarge as error:
            if isinstance(error, StoreFull) or self._most_blocks == 1:
                raise
            # This etcd takes less than a stock one.
            self._most_blocks, self._due[prefix] = max(min(self._most_blocks, len(writes)) // 2, 1), None
            return
        if revision and backlog.has_work:
            backlog.manifest_guard = Unchanged(backlog.manifest_guard.key, revision)
            self._due[prefix] = backlog
        elif begun:
            # For what was appended meanwhile. Where a first seal's guard fails, another controller is doing it.
            self._due[prefix] = None

    def _count(self, prefix: str, block: LedgerBlock) -> None:
        # The first time, there is no telling what earlier runs have left unsealed.
        blocks, count, size = self._added.get(prefix, (OPEN_BLOCKS, 0, 0))
        blocks, count, size = self._added[prefix] = blocks + 1, count + block.count, size + block.size
        if blocks >= OPEN_BLOCKS or not _is_one_seal(count, size):
            self._added[prefix] = 0, 0, 0
            self._due.setdefault(prefix)
            self._wanted.set()

    def _forget_gone(self, changes: Sequence[RecordChange]) -> None:
        if gone := tuple(self._mirror.layout.history_of(each.partition) for each in changes if each.new is None):
            self._added = {prefix: added for prefix, added in self._added.items() if not prefix.startswith(gone)}
