"""Storing one batch: in one transaction if it fits, and staged if not."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from charmwire.errors import TooLarge, Unavailable
from charmwire_controller.db import staging
from charmwire_controller.db.batch import Batch
from charmwire_controller.db.follower import Follower
from charmwire_controller.db.freshness import Freshness
from charmwire_controller.db.layout import Layout
from charmwire_controller.db.mirror import Mirror
from charmwire_controller.db.upkeep import Upkeep
from charmwire_controller.store.base import Compacted, Delete, Entry, Guard, Limits, Put, Store, StoreFull

logger = logging.getLogger(__name__)

# Kept free in each transaction for the fences, the head key and a staged change's marker.
_RESERVED_OPERATIONS = 3
# How long the controller that staged a change has it to itself.
_GRACE = 0.5


class Writer:
    def __init__(
        self,
        store: Store,
        layout: Layout,
        mirror: Mirror,
        follower: Follower,
        freshness: Freshness,
        upkeep: Upkeep,
        rng: random.Random,
    ) -> None:
        self._store = store
        self._layout = layout
        self._mirror = mirror
        self._follower = follower
        self._freshness = freshness
        self._upkeep = upkeep
        self._random = rng
        self._limits = store.limits
        self._rolling = asyncio.Lock()
        # Told how many seconds each transaction took.
        self.timer: Callable[[float], None] = lambda _: None

    async def ready(self) -> None:
        await self._follower.ready()

    async def catch_up(self) -> None:
        await self._freshness.sync()

    def new_batch(self) -> Batch:
        return Batch(self._layout, self._mirror, self._room(size=self._limits.size * 3 // 4), self._limits)

    async def write(self, batch: Batch) -> bool:
        """True once the mirror shows the batch. False if nothing was written, and its changes must run again."""
        revision = self._mirror.revision
        try:
            return await self._write(batch)
        except StoreFull as error:
            # It is a refusal only if nothing was written.
            head, _ = await self._store.get(self._layout.head)
            if head and head.revision > revision:
                raise Unavailable(str(error)) from error
            raise

    async def transact(self, guards: Sequence[Guard], writes: Sequence[Put | Delete]) -> int | None:
        clock = asyncio.get_running_loop().time
        began = clock()
        with self.noting_trouble():
            revision = await self._store.transact(guards, writes)
        self.timer(clock() - began)
        return revision

    async def finish_abandoned(self) -> NoReturn:
        """Roll forward any staged change whose controller does not."""
        while True:
            while (pointer := self._mirror.pointer) is None:
                await self._follower.news()
            heard = self._mirror.heard
            await asyncio.sleep(_GRACE * self._random.uniform(1, 2))
            if self._mirror.heard == heard and not self._rolling.locked():
                try:
                    await self._roll_forward(pointer)
                except Unavailable as error:
                    logger.warning("a staged change is not finished yet: %s", error)

    @contextlib.contextmanager
    def noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except StoreFull:
            self._upkeep.make_room()
            raise
        except Unavailable as error:
            if not isinstance(error, Compacted):
                self._follower.report(error)
            raise

    async def _write(self, batch: Batch) -> bool:
        reads = batch.reads.guards(self._layout, self._mirror, self._room(size=self._limits.size // 8))
        guards, writes = [*self._follower.fences, *reads], batch.writes()
        direct = [*writes, Put(self._layout.head)] if writes else []
        if not self._limits.allow(guards, direct):
            return await self._write_staged(guards, writes)
        try:
            revision = await self.transact(guards, direct)
        except TooLarge as error:
            if isinstance(error, StoreFull) or not self._expect_less():
                raise
            return False
        if revision and writes:
            await self._follower.reach(revision)
        return revision is not None

    async def _write_staged(self, guards: Sequence[Guard], writes: Sequence[Put | Delete]) -> bool:
        with self.noting_trouble():
            token = f"{self._random.getrandbits(128):032x}"
            pointer = await staging.stage(self._store, self._layout, token, guards, writes)
        if pointer:
            await self._roll_forward(pointer)
            await self._follower.reach(pointer.revision)
        return pointer is not None

    async def _roll_forward(self, pointer: Entry) -> None:
        try:
            async with self._rolling:
                with self.noting_trouble():
                    await staging.roll_forward(self._store, self._layout, pointer)
        except TooLarge as error:
            # Not a refusal: the change is committed, and appears once there is room.
            raise Unavailable(str(error)) from error

    def _room(self, size: int) -> Limits:
        return Limits(self._limits.operations - _RESERVED_OPERATIONS, size)

    def _expect_less(self) -> bool:
        """Someone set this etcd's limits below the stock ones. False if halving them again would make no sense."""
        if self._limits.operations < 16:
            return False
        self._limits = Limits(self._limits.operations // 2, self._limits.size // 2)
        return True
