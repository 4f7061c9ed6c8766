"""The write path: from a change, which is a function of the mirror, to a guarded store transaction.

`Committer` queues each model's changes and runs those that arrive together as one `_Batch` (group commit). What they
read becomes the transaction's guards (`Reads`), so a conflict with another controller makes them run again. `Writer`
stores the batch in one transaction if it fits, and through staging.py if not.
"""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import logging
import random
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from google.protobuf.message import Message

from charmwire.errors import TooLarge, Unavailable
from charmwire.state.snapshot import Overlay, State
from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import Receipt
from charmwire.v1.ledgers_pb2 import LedgerBlock
from charmwire.v1.records_pb2 import Model
from charmwire_controller.db import large_records, ledgers, staging
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.maintenance import Maintenance
from charmwire_controller.db.mirror import Mirror, Reflector
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import (
    Compacted,
    Delete,
    DeletePrefix,
    Entry,
    Guard,
    Limits,
    NoneNewer,
    Put,
    Store,
    StoreFull,
    Unchanged,
    Write,
    weigh,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A batch takes no more changes once it has this many, or this many writes, which bounds how long it keeps the loop.
_BATCH = 200
# The same while other models have had changes within so many seconds, and would wait for the batch and its effects.
_FAIR_SHARE = 32
_RECENTLY = 10.0
# For so long after a change reaches an idle lane, the next steps of its exchange are expected: a write's hook, say.
_EXCHANGE = 0.015
# Meanwhile a lane with a backlog follows each commit with a pause as long as the commit, up to this.
_LONGEST_PAUSE = 0.01
_MAX_CONFLICTS = 100
_FIRST_BACKOFF = 0.002
_MAX_BACKOFF = 0.1
# Kept free in each transaction for the fences, the head key and a staged change's marker.
_RESERVED_OPERATIONS = 4
# A transaction that reads more partitions than this is fenced against a staged change in any at all.
_MOST_FENCED = 3
# Its key, and the guard that it was absent.
_RECEIPT_OVERHEAD = 400
# How long the controller that staged a change has it to itself.
_GRACE = 0.5


@dataclasses.dataclass
class _Request(Generic[T]):
    """A queued change, and the caller who waits for it."""

    work: Callable[[Change], T]
    # Cancelled if the caller is.
    answered: asyncio.Future[None]
    most_conflicts: int
    # Of the latest run.
    result: T = dataclasses.field(init=False)
    error: Exception | None = None
    conflicts: int = 0
    # The store refused a batch that it was in, and it may or may not be the reason.
    alone: bool = False
    # The models that it conflicted in. Their own queues wait during its next try, so that they cannot starve it.
    models: frozenset[str] = frozenset()
    # Receipts are not mirrored, so a run takes each to be absent, under a guard. These were then found in the store.
    receipts: dict[tuple[str, str], Receipt] = dataclasses.field(default_factory=dict)
    change: Change | None = None

    def run(self, change: Change) -> None:
        self.change = change
        try:
            self.result, self.error = self.work(change), None
        except Exception as error:
            self.error = error

    def answer(self, error: Exception | None = None) -> None:
        self.error = error or self.error
        if self.change:  # Its transactions refer back to it, and would wait for the garbage collector.
            self.change.partitions.clear()
        if not self.answered.done():
            self.answered.set_result(None)


@dataclasses.dataclass
class _Lane:
    """One partition's changes. One transaction of them is in flight at a time."""

    name: str
    # When it last went from having no changes to having one.
    began: float
    # Its latest batch had no room for all that waited.
    has_backlog: bool = False
    queue: collections.deque[_Request[Any]] = dataclasses.field(default_factory=collections.deque)
    in_flight: list[_Request[Any]] = dataclasses.field(default_factory=list)

    def take_in_flight(self) -> list[_Request[Any]]:
        requests, self.in_flight = self.in_flight, []
        return requests

    def fail_all(self, reason: str) -> None:
        for request in (*self.take_in_flight(), *self.queue):
            request.answer(Unavailable(reason))
        self.queue.clear()


class Committer:
    """Group commit: a model's changes that queue up while its transaction is in flight share the next.

    Models have transactions in flight at once. Guards keep them apart, as they do those of different controllers.
    """

    def __init__(self, reflector: Reflector, writer: "Writer", clock: Callable[[], float], rng: random.Random) -> None:
        self._reflector = reflector
        self._writer = writer
        self._clock = clock
        self._random = rng
        # Those that have changes.
        self._lanes: dict[str, _Lane] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._tasks: asyncio.TaskGroup | None = None
        # A lane's task belongs to the database, not to the caller who happens to start it.
        self._context = contextvars.Context()
        # The lane that had the latest change, and until when a lane other than that one counts as active.
        self._latest_lane = SHARED
        self._contended_until = 0.0
        # When the youngest lane began.
        self._latest_beginning = 0.0

    async def change(self, work: Callable[[Change], T], lane: str, tries: int | None = None) -> T:
        await self._reflector.ready()
        if self._tasks is None:
            raise Unavailable("the controller is stopping")
        request = _Request(work, asyncio.get_running_loop().create_future(), tries or _MAX_CONFLICTS)
        if lane not in (self._latest_lane, SHARED):
            if self._latest_lane != SHARED:
                self._contended_until = self._clock() + _RECENTLY
            self._latest_lane = lane
        if lane not in self._lanes:
            self._latest_beginning = asyncio.get_running_loop().time()
            self._lanes[lane] = _Lane(lane, self._latest_beginning)
            self._tasks.create_task(self._drain(self._lanes[lane]), name="store commits", context=self._context.copy())
        self._lanes[lane].queue.append(request)
        await request.answered
        if request.error is not None:
            raise request.error
        return request.result

    async def run(self) -> NoReturn:
        self._context = contextvars.copy_context()
        try:
            async with asyncio.TaskGroup() as self._tasks:
                try:
                    await asyncio.Future()
                finally:
                    self._tasks = None
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            for lane in self._lanes.values():
                lane.fail_all("the controller is stopping")
            self._lanes.clear()
        raise AssertionError("the committer runs until it is cancelled")

    async def _drain(self, lane: _Lane) -> None:
        clock = asyncio.get_running_loop().time
        try:
            while lane.queue:
                began = clock()
                await self._commit_next(lane)
                if lane.queue:  # Whatever came while the mirror took that batch goes before the next is made.
                    gives_way = lane.has_backlog and self._latest_beginning > max(lane.began, clock() - _EXCHANGE)
                    await asyncio.sleep(min(clock() - began, _LONGEST_PAUSE) if gives_way else 0)
        except Unavailable as error:
            # Those in the queue too, or each batch of them would wait out a time-out of its own.
            lane.fail_all(str(error))
        del self._lanes[lane.name]

    async def _commit_next(self, lane: _Lane) -> None:
        # In one order, so that no two lanes wait for each other.
        turns = [self._turns.setdefault(name, asyncio.Lock()) for name in sorted({lane.name, *lane.queue[0].models})]
        async with contextlib.AsyncExitStack() as held:
            for turn in turns:
                await held.enter_async_context(turn)
            await self._reflector.ready([lane.name])
            batch = self._next_batch(lane)
            if not lane.in_flight:
                return
            try:
                stored = await self._writer.write(batch)
            except TooLarge as error:
                await self._isolate(lane, error)
                return
        if stored:
            for request in lane.take_in_flight():
                request.answer()
        else:
            await self._retry(lane, batch)

    def _next_batch(self, lane: _Lane) -> "_Batch":
        batch, queue, in_flight = self._writer.new_batch(), lane.queue, lane.in_flight
        most = _FAIR_SHARE if self._clock() < self._contended_until else _BATCH
        while queue and max(len(in_flight), batch.write_count) < most:
            request = queue[0]
            if not request.answered.cancelled():
                if in_flight and (request.alone or in_flight[0].alone):
                    break
                known = collections.ChainMap(batch.receipts, request.receipts) if request.receipts else batch.receipts
                change = Change(batch.base, self._clock(), self._random, known_receipts=known)
                request.run(change)
                if not batch.add(change, failed=request.error is not None):
                    break
                in_flight.append(request)
            queue.popleft()
        lane.has_backlog = bool(queue)
        return batch

    async def _isolate(self, lane: _Lane, error: TooLarge) -> None:
        """Retry the changes of a refused batch one by one, so that only the one at fault fails."""
        # A store that refuses a transaction does not look at its guards, so it may be a retry of one that was made.
        if len(lane.in_flight) == 1 and not await self._find_receipts(lane.in_flight[0]):
            lane.take_in_flight()[0].answer(error)
        for request in reversed(lane.take_in_flight()):
            request.alone = True
            lane.queue.appendleft(request)

    async def _retry(self, lane: _Lane, batch: "_Batch") -> None:
        """Queue the batch's changes again, since something that they read has changed, or one has a receipt."""
        if batch.absent_receipts and not await self._writer.are_absent(batch.absent_receipts):
            for outcome in await asyncio.gather(*map(self._find_receipts, lane.in_flight), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
        conflicts, models = lane.in_flight[0].conflicts, frozenset(batch.reads.partitions - {SHARED})
        for request in reversed(lane.take_in_flight()):
            request.conflicts += 1
            request.models = models
            if request.conflicts < request.most_conflicts:
                lane.queue.appendleft(request)
            else:
                request.answer(Unavailable("other controllers keep changing the same records; try again"))
        if conflicts:
            await asyncio.sleep(self._random.uniform(0, min(_FIRST_BACKOFF * 2**conflicts, _MAX_BACKOFF)))
        await self._reflector.sync(batch.fenced)

    async def _find_receipts(self, request: _Request[Any]) -> bool:
        """Look in the store for the receipts that the request's last run took to be absent. True if it has any."""
        before = len(request.receipts)
        for place in sorted(request.change.absent_receipts) if request.change else ():
            if receipt := await self._writer.receipt(*place):
                request.receipts[place] = receipt
        return len(request.receipts) > before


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
        self.limits = store.limits
        # The pointers of the staged changes that this controller is rolling forward.
        self._rolling: set[Entry] = set()
        # Told how many seconds each transaction took.
        self.timer: Callable[[float], None] = lambda _: None
        # Told of each block that has been stored, with its ledger's prefix, and of each receipt, with its partition.
        self.on_block: Callable[[str, LedgerBlock], None] = lambda *_: None
        self.on_receipt: Callable[[str, Receipt], None] = lambda *_: None

    def new_batch(self) -> "_Batch":
        room = Limits(self.limits.operations - _RESERVED_OPERATIONS, self.limits.size * 3 // 4)
        return _Batch(self._mirror, room, self.limits)

    async def receipt(self, partition: str, key: str) -> Receipt | None:
        with self.reporting_failures():
            entry, _ = await self._store.get(self._layout.receipt(partition, key))
        return Receipt.FromString(entry.value) if entry else None

    async def are_absent(self, receipts: Collection[tuple[str, str]]) -> bool:
        """True if one call to the store shows that it has none of these receipts."""
        with contextlib.suppress(TooLarge):
            return len(receipts) > 1 and bool(await self.transact(self._absence_of(receipts), []))
        return False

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

    async def transact(self, guards: Sequence[Guard], writes: Sequence[Write]) -> int | None:
        clock = asyncio.get_running_loop().time
        began = clock()
        with self.reporting_failures():
            revision = await self._store.transact(guards, writes)
        self.timer(clock() - began)
        return revision

    async def finish_abandoned(self) -> NoReturn:
        """Roll forward any staged change whose controller does not."""
        while True:
            await self._reflector.until_staged()
            seen = {name: (pointer, self._mirror.held_back(name)) for name, pointer in self._mirror.pointers.items()}
            await asyncio.sleep(_GRACE * self._random.uniform(1, 2))
            for name, (pointer, arrived) in seen.items():
                is_still = self._mirror.pointers.get(name) == pointer and self._mirror.held_back(name) == arrived
                if is_still and pointer not in self._rolling:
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
        if self._mirror.is_held(batch.reads.partitions):
            return False
        fixed = [*self._reflector.fences(batch.fenced), *self._absence_of(batch.absent_receipts)]
        room = Limits(self.limits.operations - len(fixed) - 1, self.limits.size // 8)
        reads, records = batch.reads.guards(self._layout, self._mirror, room), batch.writes()
        blocks = batch.blocks(self._random)
        others = self._other_writes(batch, blocks)
        if records or others:
            ledger_names = {prefix.removeprefix(self._layout.history) for prefix, _ in blocks.values()}
            others.append(Put(self._layout.head, " ".join(sorted(ledger_names)).encode()))
        guards, writes = [*fixed, *reads], [*records, *others]
        if self.limits.allow(guards, writes):
            stored = await self._write_directly(guards, writes)
        else:
            if (partition := batch.sole_partition) == SHARED:
                batch.is_fenced_widely = True
                guards = [*self._reflector.fences(None), *self._absence_of(batch.absent_receipts), *reads]
            stored = await self._write_staged(partition, guards, records, others or [Put(self._layout.head)])
        if stored:
            for prefix, block in blocks.values():
                self.on_block(prefix, block)
            for (partition, _), receipt in batch.receipts.items():
                self.on_receipt(partition, receipt)
        return stored

    def _other_writes(self, batch: "_Batch", blocks: dict[str, tuple[str, LedgerBlock]]) -> list[Write]:
        """The batch's writes that are not to records, and must be made exactly once."""
        layout = self._layout
        writes: list[Write] = [Put(key, block.SerializeToString()) for key, (_, block) in blocks.items()]
        writes += (Put(layout.receipt(*place), each.SerializeToString()) for place, each in batch.receipts.items())
        for model in batch.deleted_models:
            writes += map(
                DeletePrefix, (layout.history_of(model), layout.receipt(model, ""), layout.deletions_of(model))
            )
        return writes

    def _absence_of(self, receipts: Collection[tuple[str, str]]) -> list[Guard]:
        return [Unchanged(self._layout.receipt(*place), 0) for place in sorted(receipts)]

    async def _write_directly(self, guards: Sequence[Guard], writes: Sequence[Write]) -> bool:
        try:
            revision = await self.transact(guards, writes)
        except TooLarge as error:
            if isinstance(error, StoreFull) or not self._halve_limits():
                raise
            return False
        if revision and writes:
            if revision > self._mirror.received_revision and not any(type(each) is DeletePrefix for each in writes):
                watched = (each for each in writes if each.key.startswith(self._layout.watched))
                self._reflector.take_own(revision, {w.key: w.value if isinstance(w, Put) else None for w in watched})
            await self._reflector.reach(revision)
        return revision is not None

    async def _write_staged(
        self, partition: str, guards: Sequence[Guard], records: Sequence[Put | Delete], at_commit: Sequence[Write]
    ) -> bool:
        wanted = Put(self._layout.pointer(partition), f"{self._random.getrandbits(128):032x}".encode())
        with self.reporting_failures():
            pointer = await staging.stage(self._store, self._layout, wanted, guards, records, at_commit)
        if pointer:
            await self._roll_forward(pointer)
            await self._reflector.pass_staged(pointer)
        return pointer is not None

    async def _roll_forward(self, pointer: Entry) -> None:
        self._rolling.add(pointer)
        try:
            with self.reporting_failures():
                await staging.roll_forward(self._store, self._layout, pointer)
        except TooLarge as error:
            # Not a refusal: the change is committed, and appears once there is room.
            raise Unavailable(str(error)) from error
        finally:
            self._rolling.discard(pointer)

    def _halve_limits(self) -> bool:
        """Adapt to an etcd whose limits are below the stock ones. False if they are too low to halve again."""
        if self.limits.operations < 16:
            return False
        self.limits = Limits(self.limits.operations // 2, self.limits.size // 2)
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
        self.write_count = 0
        self._weight = 0
        self._is_empty = True
        # Serialized records, by partition and then by their ledger's prefix.
        self._appended: dict[str, dict[str, list[bytes]]] = {}
        self.reads = Reads()
        # These two are by partition and id.
        self.receipts: dict[tuple[str, str], Receipt] = {}
        self.absent_receipts: set[tuple[str, str]] = set()
        # Their history, receipts and deletion markers go with them.
        self.deleted_models: list[str] = []
        self.is_fenced_widely = False

    @property
    def fenced(self) -> set[str] | None:
        """The partitions in which a staged change would be in the batch's way. None for all."""
        return None if self.is_fenced_widely or len(self.reads.partitions) > _MOST_FENCED else self.reads.partitions

    @property
    def sole_partition(self) -> str:
        """The one partition whose records the batch writes. SHARED also stands for several."""
        return next(iter(self._overlays)) if len(self._overlays) == 1 else SHARED

    def base(self, partition: str) -> State:
        return self._overlays.get(partition) or self._mirror.partition(partition)

    def add(self, change: Change, *, failed: bool) -> bool:
        """Take the change, or only its reads if it failed. False if there is no room; there is for any first one."""
        txns = () if failed else change.partitions.values()
        # This reads whether the model exists, so it comes before the reads are gathered.
        appended = [(txn.name, each) for txn in txns if txn.appended and txn.exists for each in txn.appended]
        receipts = {(txn.name, each.id): each for txn in txns if txn.receipts and txn.exists for each in txn.receipts}
        keys = {
            (name, table, key) for name, txn in change.partitions.items() for table, key in (*txn.reads, *txn.changes)
        }
        scans = {(name, *scan) for name, txn in change.partitions.items() for scan in txn.scans}
        keys, scans = keys - self.reads.keys, scans - self.reads.scans
        writes = {} if failed else self._writes_of(change)
        values = [(name, self._ledger_of(name, each), each.SerializeToString()) for name, each in appended]
        weight = self._weight + sum(map(weigh, writes.values())) + sum(len(value) for _, _, value in values)
        weight += sum(each.ByteSize() + _RECEIPT_OVERHEAD for each in receipts.values())
        guard_count = len(self.reads.keys) + len(keys) + 2 * (len(self.reads.scans) + len(scans))
        guard_count += len(self.absent_receipts) + len(change.absent_receipts)
        write_count = self.write_count + sum(len(new) - len(self._writes.get(key, ())) for key, new in writes.items())
        write_count += len(receipts) + len({at for name, at, _ in values if at not in self._appended.get(name, ())})
        if not self._is_empty and (
            max(guard_count, write_count) > self._limits.operations or weight > self._limits.size
        ):
            return False
        self._is_empty = False
        self.reads.keys |= keys
        self.reads.scans |= scans
        self.reads.partitions.update(name for name, txn in change.partitions.items() if txn.reads or txn.scans)
        self.absent_receipts |= change.absent_receipts
        self.receipts |= receipts
        self._writes |= writes
        self.write_count, self._weight = write_count, weight
        for name, prefix, value in values:
            self._appended.setdefault(name, {}).setdefault(prefix, []).append(value)
        if not failed:
            self._overlay(change)
        return True

    def writes(self) -> list[Put | Delete]:
        """The writes to records, and the markers of their deletions."""
        # A record that came and went within the batch was never stored.
        every = (write for each in self._writes.values() for write in each)
        writes = [write for write in every if isinstance(write, Put) or self._mirror.revision_of(write.key)]
        if self.deleted_models:
            markers = tuple(map(self._layout.deletions_of, self.deleted_models))
            return [*(write for write in writes if not write.key.startswith(markers)), Put(self._layout.model_deletion)]
        return writes

    def blocks(self, rng: random.Random) -> dict[str, tuple[str, LedgerBlock]]:
        """The blocks to put, by key, each with its ledger's prefix."""
        token = f"{rng.getrandbits(96):024x}" if self._appended else ""
        return {
            f"{ledgers.Keys(prefix).open}{token}-{number:04d}": (prefix, ledgers.pack(run))
            for by_prefix in self._appended.values()
            for prefix, values in by_prefix.items()
            for number, run in enumerate(ledgers.split(values))
        }

    def _ledger_of(self, partition: str, record: Message) -> str:
        return self._layout.ledger(partition, type(record), ledgers.LEDGERS[type(record)].lane(record))

    def _writes_of(self, change: Change) -> dict[str, list[Put | Delete]]:
        writes: dict[str, list[Put | Delete]] = {}
        for partition, txn in change.partitions.items():
            for (table, name), record in txn.changes.items():
                key = self._layout.record(partition, table, name)
                writes[key] = large_records.writes(
                    self._layout, key, self._mirror.layers_of(key), record, self._store_limits
                )
                if record is None and (marker := self._layout.deletion(partition, table)) not in writes:
                    writes[marker] = [Put(marker)]
        return writes

    def _overlay(self, change: Change) -> None:
        for partition, txn in change.partitions.items():
            if not txn.changes:
                continue
            self.reads.partitions.add(partition)
            if partition not in self._overlays:
                self._overlays[partition] = Overlay(self._mirror.partition(partition))
            for (table, name), record in txn.changes.items():
                self._overlays[partition].set(table, name, record)
            if txn.covers(Model, "model") and txn.changes[Model, "model"] is None:
                self.deleted_models.append(partition)
                self._appended.pop(partition, None)
                self.receipts = {place: each for place, each in self.receipts.items() if place[0] != partition}


# A partition, a table, and a key or the start of some keys.
_Place = tuple[str, type[Message], str]


@dataclasses.dataclass
class Reads:
    """The keys and key ranges that a batch read, from which its guards are derived."""

    keys: set[_Place] = dataclasses.field(default_factory=set)
    scans: set[_Place] = dataclasses.field(default_factory=set)
    partitions: set[str] = dataclasses.field(default_factory=set)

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
        prefixes = {prefix(name) for name, _ in whole for prefix in (layout.partition, layout.deletions_of)}
        yield [NoneNewer(prefix, mirror.revision) for prefix in (*prefixes, layout.model_deletion)]

    def _exact_but_for(self, whole: set[tuple[str, type[Message]]], layout: Layout, mirror: Mirror) -> list[Guard]:
        scans = {place for place in self.scans if place[:2] not in whole} | {(*table, "") for table in whole}
        keys = {layout.record(*place) for place in self.keys if place[:2] not in whole}
        keys |= {layout.deletion(partition, table) for partition, table, _ in scans}
        if scans:
            keys.add(layout.model_deletion)
        return [
            *(Unchanged(key, mirror.revision_of(key)) for key in keys),
            *(NoneNewer(layout.record(*place), mirror.revision) for place in scans),
        ]
