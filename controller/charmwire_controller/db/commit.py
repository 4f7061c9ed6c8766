"""The write path: from a change, which is a function of the mirror, to a guarded store transaction.

`Committer` queues changes and runs those that arrive together as one `_Batch` (group commit). What they read becomes
the transaction's guards (`Reads`), so a conflict with another controller makes them run again. `Writer` stores the
batch in one transaction if it fits, and through staging.py if not.
"""

import asyncio
import collections
import contextlib
import dataclasses
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from google.protobuf.message import Message

from charmwire.errors import TooLarge, Unavailable
from charmwire.state.snapshot import Overlay, State
from charmwire_controller.db import large_records, staging
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.maintenance import Maintenance
from charmwire_controller.db.mirror import Mirror, Reflector
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import (
    Compacted,
    Delete,
    Entry,
    Guard,
    Limits,
    NoneNewer,
    Put,
    Store,
    StoreFull,
    Unchanged,
    weigh,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Bounds how long a batch keeps the event loop.
_MAX_CHANGES = 200
_MAX_CONFLICTS = 100
_FIRST_BACKOFF = 0.002
_MAX_BACKOFF = 0.1
# Kept free in each transaction for the fences, the head key and a staged change's marker.
_RESERVED_OPERATIONS = 3
# How long the controller that staged a change has it to itself.
_GRACE = 0.5


@dataclasses.dataclass
class _Request(Generic[T]):
    """A queued change, and the caller who waits for it."""

    work: Callable[[Change], T]
    # Cancelled if the caller is.
    answered: asyncio.Future[None]
    # Of the latest run.
    result: T = dataclasses.field(init=False)
    error: Exception | None = None
    conflicts: int = 0
    # The store refused a batch that it was in, and it may or may not be the reason.
    alone: bool = False

    def run(self, change: Change) -> None:
        try:
            self.result, self.error = self.work(change), None
        except Exception as error:
            self.error = error

    def answer(self, error: Exception | None = None) -> None:
        self.error = error or self.error
        if not self.answered.done():
            self.answered.set_result(None)


class Committer:
    """Group commit: the changes that queue up while one transaction is in flight share the next."""

    def __init__(self, reflector: Reflector, writer: "Writer", clock: Callable[[], float], rng: random.Random) -> None:
        self._reflector = reflector
        self._writer = writer
        self._clock = clock
        self._random = rng
        self._queue: collections.deque[_Request[Any]] = collections.deque()
        self._in_flight: list[_Request[Any]] = []
        self._wanted = asyncio.Event()

    async def change(self, work: Callable[[Change], T]) -> T:
        await self._reflector.ready()
        request = _Request(work, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        self._wanted.set()
        await request.answered
        if request.error is not None:
            raise request.error
        return request.result

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                try:
                    while self._queue:
                        await self._commit_next()
                except Unavailable as error:
                    # Those in the queue too, or each batch of them would wait out a time-out of its own.
                    self._fail_all(str(error))
        finally:
            self._fail_all("the controller is stopping")

    async def _commit_next(self) -> None:
        await self._reflector.ready()
        batch = self._next_batch()
        if not self._in_flight:
            return
        try:
            stored = await self._writer.write(batch)
        except TooLarge as error:
            self._isolate(error)
            return
        if stored:
            for request in self._take_in_flight():
                request.answer()
        else:
            await self._retry()

    def _next_batch(self) -> "_Batch":
        batch = self._writer.new_batch()
        while self._queue and len(self._in_flight) < _MAX_CHANGES:
            request = self._queue[0]
            if not request.answered.cancelled():
                if self._in_flight and (request.alone or self._in_flight[0].alone):
                    break
                change = Change(batch.base, self._clock(), self._random)
                request.run(change)
                if not batch.add(change, failed=request.error is not None):
                    break
                self._in_flight.append(request)
            self._queue.popleft()
        return batch

    def _take_in_flight(self) -> list[_Request[Any]]:
        requests, self._in_flight = self._in_flight, []
        return requests

    def _isolate(self, error: TooLarge) -> None:
        """Retry the changes of a refused batch one by one, so that only the one at fault fails."""
        requests = self._take_in_flight()
        if len(requests) == 1:
            requests[0].answer(error)
            return
        for request in reversed(requests):
            request.alone = True
            self._queue.appendleft(request)

    async def _retry(self) -> None:
        """Queue the batch's changes again, since another controller changed something that they read."""
        conflicts = self._in_flight[0].conflicts
        for request in reversed(self._take_in_flight()):
            request.conflicts += 1
            if request.conflicts < _MAX_CONFLICTS:
                self._queue.appendleft(request)
            else:
                request.answer(Unavailable("other controllers keep changing the same records; try again"))
        if conflicts:
            await asyncio.sleep(self._random.uniform(0, min(_FIRST_BACKOFF * 2**conflicts, _MAX_BACKOFF)))
        await self._reflector.sync()

    def _fail_all(self, reason: str) -> None:
        for request in (*self._take_in_flight(), *self._queue):
            request.answer(Unavailable(reason))
        self._queue.clear()


class Writer:
    """Sends transactions to the store, and reports a full or unreachable one to those who deal with it."""

    def __init__(
        self, store: Store, mirror: Mirror, reflector: Reflector, maintenance: Maintenance, rng: random.Random
    ) -> None:
        self._store = store
        self._layout = mirror.layout
        self._mirror = mirror
        self._reflector = reflector
        self._maintenance = maintenance
        self._random = rng
        self._limits = store.limits
        self._rolling = asyncio.Lock()
        # Told how many seconds each transaction took.
        self.timer: Callable[[float], None] = lambda _: None

    def new_batch(self) -> "_Batch":
        return _Batch(self._mirror, self._room(size=self._limits.size * 3 // 4), self._limits)

    async def write(self, batch: "_Batch") -> bool:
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
        with self.reporting_failures():
            revision = await self._store.transact(guards, writes)
        self.timer(clock() - began)
        return revision

    async def finish_abandoned(self) -> NoReturn:
        """Roll forward any staged change whose controller does not."""
        while True:
            while (pointer := self._mirror.pointer) is None:
                await self._reflector.next_update()
            received = self._mirror.received_revision
            await asyncio.sleep(_GRACE * self._random.uniform(1, 2))
            if self._mirror.received_revision == received and not self._rolling.locked():
                try:
                    await self._roll_forward(pointer)
                except Unavailable as error:
                    logger.warning("a staged change is not finished yet: %s", error)

    @contextlib.contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Around a write: start making room if the store is full, and restart the watch if it is unreachable."""
        try:
            yield
        except StoreFull:
            self._maintenance.make_room()
            raise
        except Unavailable as error:
            if not isinstance(error, Compacted):
                self._reflector.report(error)
            raise

    async def _write(self, batch: "_Batch") -> bool:
        reads = batch.reads.guards(self._layout, self._mirror, self._room(size=self._limits.size // 8))
        guards, writes = [*self._reflector.fences, *reads], batch.writes()
        direct = [*writes, Put(self._layout.head)] if writes else []
        if not self._limits.allow(guards, direct):
            return await self._write_staged(guards, writes)
        try:
            revision = await self.transact(guards, direct)
        except TooLarge as error:
            if isinstance(error, StoreFull) or not self._halve_limits():
                raise
            return False
        if revision and writes:
            await self._reflector.reach(revision)
        return revision is not None

    async def _write_staged(self, guards: Sequence[Guard], writes: Sequence[Put | Delete]) -> bool:
        with self.reporting_failures():
            token = f"{self._random.getrandbits(128):032x}"
            pointer = await staging.stage(self._store, self._layout, token, guards, writes)
        if pointer:
            await self._roll_forward(pointer)
            await self._reflector.reach(pointer.revision)
        return pointer is not None

    async def _roll_forward(self, pointer: Entry) -> None:
        try:
            async with self._rolling:
                with self.reporting_failures():
                    await staging.roll_forward(self._store, self._layout, pointer)
        except TooLarge as error:
            # Not a refusal: the change is committed, and appears once there is room.
            raise Unavailable(str(error)) from error

    def _room(self, size: int) -> Limits:
        return Limits(self._limits.operations - _RESERVED_OPERATIONS, size)

    def _halve_limits(self) -> bool:
        """Adapt to an etcd whose limits are below the stock ones. False if they are too low to halve again."""
        if self._limits.operations < 16:
            return False
        self._limits = Limits(self._limits.operations // 2, self._limits.size // 2)
        return True


class _Batch:
    """Changes that have run one after another, each seeing the writes of those before, to be stored as one.

    The mirror must not move between a batch's first change and the making of its guards.
    """

    def __init__(self, mirror: Mirror, limits: Limits, store_limits: Limits) -> None:
        self._layout = mirror.layout
        self._mirror = mirror
        self._limits = limits
        self._store_limits = store_limits
        self._overlays: dict[str, Overlay] = {}
        # By record. Each list starts from what the mirror shows, so a later change's replaces an earlier one's.
        self._writes: dict[str, list[Put | Delete]] = {}
        self._write_count = 0
        self._weight = 0
        self._is_empty = True
        self.reads = Reads()

    def base(self, partition: str) -> State:
        return self._overlays.get(partition) or self._mirror.partition(partition)

    def add(self, change: Change, *, failed: bool) -> bool:
        """Take the change, or only its reads if it failed. False if there is no room; there is for any first one."""
        keys = {(name, *key) for name, txn in change.partitions.items() for key in (*txn.reads, *txn.changes)}
        scans = {(name, *scan) for name, txn in change.partitions.items() for scan in txn.scans}
        writes = {} if failed else self._writes_of(change)
        weight = self._weight + sum(map(weigh, writes.values()))
        guard_count = len(self.reads.keys) + len(keys - self.reads.keys) + 2 * len(self.reads.scans | scans)
        write_count = self._write_count + sum(len(new) - len(self._writes.get(key, ())) for key, new in writes.items())
        if not self._is_empty and (
            max(guard_count, write_count) > self._limits.operations or weight > self._limits.size
        ):
            return False
        self._is_empty = False
        self.reads.keys |= keys
        self.reads.scans |= scans
        self._writes |= writes
        self._write_count, self._weight = write_count, weight
        if not failed:
            self._overlay(change)
        return True

    def writes(self) -> list[Put | Delete]:
        # A record that came and went within the batch was never stored.
        writes = (write for each in self._writes.values() for write in each)
        return [write for write in writes if isinstance(write, Put) or self._mirror.revision_of(write.key)]

    def _writes_of(self, change: Change) -> dict[str, list[Put | Delete]]:
        writes: dict[str, list[Put | Delete]] = {}
        for partition, txn in change.partitions.items():
            for (table, name), record in txn.changes.items():
                key = self._layout.record(partition, table, name)
                writes[key] = large_records.writes(
                    self._layout, key, self._mirror.layers_of(key), record, self._store_limits
                )
                if record is None:
                    marker = Put(self._layout.deletion(table))
                    writes[marker.key] = [marker]
        return writes

    def _overlay(self, change: Change) -> None:
        for partition, txn in change.partitions.items():
            if txn.changes and partition not in self._overlays:
                self._overlays[partition] = Overlay(self._mirror.partition(partition))
            for (table, name), record in txn.changes.items():
                self._overlays[partition].set(table, name, record)


# A partition, a table, and a key or the start of some keys.
_Place = tuple[str, type[Message], str]


@dataclasses.dataclass
class Reads:
    """The keys and key ranges that a batch read, from which its guards are derived."""

    keys: set[_Place] = dataclasses.field(default_factory=set)
    scans: set[_Place] = dataclasses.field(default_factory=set)

    def guards(self, layout: Layout, mirror: Mirror, limits: Limits) -> list[Guard]:
        """The narrowest guards that fit the limits. A wider one is as safe, but slower and likelier to conflict."""
        for guards in self._candidates(layout, mirror, limits.operations):
            if limits.allow(guards, []):
                return sorted(guards, key=lambda guard: guard.key)
        return [NoneNewer(layout.records, mirror.revision), NoneNewer(layout.deletions, mirror.revision)]

    def _candidates(self, layout: Layout, mirror: Mirror, most: int) -> Iterator[list[Guard]]:
        whole = {(partition, table) for partition, table, start in self.scans if not start}
        counts = collections.Counter(place[:2] for place in self.keys | self.scans if place[:2] not in whole)
        remaining = counts.total()
        if remaining <= most:
            yield self._exact_but_for(whole, layout, mirror)
        for table in sorted(counts, key=lambda table: (-counts[table], table[0], table[1].__name__)):
            whole.add(table)
            remaining -= counts[table]
            if remaining + len(whole) <= most:
                yield self._exact_but_for(whole, layout, mirror)
        prefixes = {layout.partition(partition) for partition, _ in whole} | {layout.deletions}
        yield [NoneNewer(prefix, mirror.revision) for prefix in prefixes]

    def _exact_but_for(self, whole: set[tuple[str, type[Message]]], layout: Layout, mirror: Mirror) -> list[Guard]:
        scans = {place for place in self.scans if place[:2] not in whole} | {(*table, "") for table in whole}
        keys = {layout.record(*place) for place in self.keys if place[:2] not in whole}
        keys |= {layout.deletion(table) for _, table, _ in scans}
        return [
            *(Unchanged(key, mirror.revision_of(key)) for key in keys),
            *(NoneNewer(layout.record(*place), mirror.revision) for place in scans),
        ]
