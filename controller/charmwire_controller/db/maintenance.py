"""Store maintenance: compaction, defragmentation and sweeping. It writes no key while the models are idle."""

import asyncio
import logging
from typing import NoReturn

from charmwire.errors import Refused, Unavailable
from charmwire_controller.db import staging
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import MIB, Store, StoreFull
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

# History is kept for this long, for watches that reconnect, unless it outgrows the store's budget first.
INTERVAL = 300.0
# Between two attempts to make room in a full store.
ROOM_PAUSE = 2.0
# The store reuses free space, so giving back less than this is not worth stalling it for.
_WORTH_DEFRAGMENTING = 256 * MIB


class Maintenance:
    def __init__(self, store: Store, layout: Layout) -> None:
        self._store = store
        self._layout = layout
        self._may_maintain = store.may_maintain
        self._full = False
        self._wanted = asyncio.Event()
        self._last_seen = 0
        self._compacted = 0
        # In bytes, since the history last outgrew its budget.
        self._written = 0
        self._outgrown = asyncio.Event()

    def make_room(self) -> None:
        """Note that the store has refused a write for lack of space."""
        if self._may_maintain:
            self._full = True
            self._wanted.set()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._maintain_periodically(), name="store maintenance by time")
            if self._may_maintain:
                self._store.on_write = self._count
                tasks.create_task(self._compact_by_volume(), name="store maintenance by volume")
        raise AssertionError("maintenance runs until it is cancelled")

    def _count(self, size: int) -> None:
        self._written += size
        if self._written >= self._store.history_budget:
            self._written = 0
            self._outgrown.set()

    async def _compact_by_volume(self) -> NoReturn:
        """Compact after each history budget of writes, up to the previous one, so that one to two budgets remain."""
        old = 0
        while True:
            await self._outgrown.wait()
            self._outgrown.clear()
            try:
                _, revision = await self._store.get(self._layout.head)
                if 0 < old <= revision:
                    await self._store.compact(min([old, *self._store.being_read]))
                old = revision
            except (Unavailable, StoreFull, Refused) as error:
                logger.warning("cannot compact the store: %s", error)

    async def _maintain_periodically(self) -> NoReturn:
        while True:
            full, self._full = self._full, False
            try:
                await (self._reclaim() if full else self._maintain())
            except (Unavailable, StoreFull, Refused) as error:
                logger.warning("cannot tidy the store: %s", error)
            if full:
                await asyncio.sleep(ROOM_PAUSE)
            await wait_for_event(self._wanted, INTERVAL)

    async def _maintain(self) -> None:
        await staging.sweep(self._store, self._layout)
        if not self._may_maintain:
            return
        _, revision = await self._store.get(self._layout.head)
        old, self._last_seen = self._last_seen, revision
        if self._compacted < old <= revision:
            await self._compact(old)
            size = await self._store.size()
            if size.total - size.in_use > max(size.in_use, _WORTH_DEFRAGMENTING):
                await self._store.defragment()

    async def _reclaim(self) -> None:
        logger.warning("the store is full; dropping its history to make room")
        _, revision = await self._store.get(self._layout.head)
        await self._compact(revision)
        await self._store.defragment()
        # Last, since a full etcd may refuse even a deletion.
        await staging.sweep(self._store, self._layout)

    async def _compact(self, revision: int) -> None:
        await self._store.compact(revision)
        self._compacted = revision
