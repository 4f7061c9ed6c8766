"""The controller's in-memory copy of the store, like a Kubernetes informer's cache.

`Mirror` holds the records and does no I/O. `Reflector` keeps it current by listing and then watching the store, knows
whether the store is answering, and makes a read linearizable by waiting for the mirror to catch up.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from google.protobuf.message import Message

from charmwire.errors import Refused, Unavailable
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire_controller.db import large_records, versions
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import Commit, Compacted, Entry, Guard, NoneNewer, Store, StoreFull, Unchanged

logger = logging.getLogger(__name__)

# How long a caller waits for a store from which nothing is heard.
PATIENCE = 4.0
_RETRY_PAUSE = 0.1


class RecordChange(NamedTuple):
    """One record before and after a commit."""

    partition: str
    table: type[Message]
    key: str
    # None where the record was not there before, or is not there now.
    old: Message | None
    new: Message | None


Listener = Callable[[Sequence[RecordChange]], None]


# Values and revisions by key. None stands for a deletion.
_Values = dict[str, tuple[bytes | None, int]]


class Mirror:
    """The watched keys as indexed records. It shows whole changes only, never part of a staged one.

    While a staged change is rolled forward, its model is held as it was before, and the others go on.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # The revision that the records show, but for those of the models that are held.
        self.revision = 0
        # The latest revision received. It is ahead while all partitions are held.
        self.received_revision = 0
        # Of the staged changes that are being rolled forward, by partition.
        self.pointers: dict[str, Entry] = {}
        # Told the prefixes of the ledgers that a commit appended to, and its revision. None and 0 after a listing.
        self.on_append: Callable[[Sequence[str] | None, int], None] = lambda *_: None
        self._partitions: dict[str, Snapshot] = {}
        self._revisions: dict[str, int] = {}
        self._layers: dict[str, bytes] = {}
        # Received but not shown yet: of all partitions, and of each model that is held alone.
        self._pending: _Values = {}
        self._held: dict[str, _Values] = {}
        # A listing is shown whole or not at all, since what was there before may be much older, or nothing.
        self._is_listing = False
        # Each with the tables that it listens to, by the partition that it listens to. None stands for all.
        self._listeners: dict[str | None, dict[object, tuple[Listener, frozenset[type[Message]] | None]]] = {}

    def is_held(self, partitions: Collection[str] | None = None) -> bool:
        """Whether a staged change keeps one of the partitions from being current. None stands for all of them."""
        if not self.pointers:
            return False
        if partitions is None or self._is_listing or SHARED in self.pointers:
            return True
        return any(name in self.pointers for name in partitions)

    def held_back(self, partition: str) -> int:
        """How many keys of the partition's staged change have arrived, at most."""
        return len(self._pending) + len(self._held.get(partition, ()))

    def partition(self, name: str) -> Snapshot:
        return self._partitions.get(name) or Snapshot()

    def models(self) -> list[str]:
        return sorted(name for name in self._partitions if name != SHARED)

    def revision_of(self, key: str) -> int:
        """When a watched key was last written, or 0 if it is absent."""
        return self._revisions.get(key, 0)

    def layers_of(self, key: str) -> list[bytes]:
        """What is stored beneath a record's key, from the bottom up. A small record has nothing there."""
        if not self._layers:
            return []
        present = itertools.takewhile(self._layers.__contains__, large_records.keys(self.layout, key))
        return [self._layers[each] for each in present]

    @contextlib.contextmanager
    def subscribed(
        self, listener: Listener, tables: Iterable[type[Message]] | None = None, partition: str | None = None
    ) -> Iterator[None]:
        subscription, listeners = object(), self._listeners.setdefault(partition, {})
        listeners[subscription] = listener, None if tables is None else frozenset(tables)
        try:
            yield
        finally:
            del listeners[subscription]
            if not listeners:
                del self._listeners[partition]

    def apply(self, commit: Commit) -> None:
        for key, value in commit.values.items():
            self._receive(key, value, commit.revision)
        if appended := commit.values.get(self.layout.head):
            self.on_append([self.layout.history + name for name in appended.decode().split()], commit.revision)
        self._advance(commit.revision)

    def replace(self, entries: Iterable[Entry], revision: int) -> None:
        """Take a full listing. Listeners are told how it differs from what was there."""
        self._pending = dict.fromkeys(self._revisions, (None, revision))
        self.pointers, self._held, self._is_listing = {}, {}, True
        for entry in entries:
            self._receive(*entry)
        self._advance(revision)
        self.on_append(None, 0)

    def _receive(self, key: str, value: bytes | None, revision: int) -> None:
        if not key.startswith(self.layout.pointers):
            self._pending[key] = (value, revision)
        elif value is None:
            self.pointers.pop(key.removeprefix(self.layout.pointers), None)
        else:
            self.pointers[key.removeprefix(self.layout.pointers)] = Entry(key, value, revision)

    def _advance(self, revision: int) -> None:
        self.received_revision = revision
        if not self.is_held(()):
            pending, self._pending, self._is_listing = self._pending, {}, False
            self._publish(self._without_held(pending) if self.pointers or self._held else pending)

    def _without_held(self, pending: _Values) -> _Values:
        """Put aside what belongs to a held model, and add what was put aside for those that no longer are."""
        shown: _Values = {}
        for name in [name for name in self._held if name not in self.pointers]:
            shown |= self._held.pop(name)
        for key, value in pending.items():
            name = self.layout.partition_of(key)
            (self._held.setdefault(name, {}) if name in self.pointers else shown)[key] = value
        return shown

    def _publish(self, pending: _Values) -> None:
        # Layers first, since the records of the same commit are made of them.
        for key, (value, _) in pending.items():
            if value is None:
                self._layers.pop(key, None)
            elif key.startswith(self.layout.layers):
                self._layers[key] = value
        changes = [change for key, (value, revision) in pending.items() if (change := self._set(key, value, revision))]
        for name in {change.partition for change in changes if change.new is None}:
            if self._partitions[name].is_empty():
                del self._partitions[name]
        self.revision = self.received_revision
        if changes:
            self._tell(None, changes)
        for name in (partitions := {change.partition: None for change in changes}):
            if name in self._listeners:
                self._tell(name, changes if len(partitions) == 1 else [c for c in changes if c.partition == name])

    def _tell(self, partition: str | None, changes: Sequence[RecordChange]) -> None:
        changed = {change.table for change in changes}
        for listener, tables in list(self._listeners.get(partition, {}).values()):
            if tables is None or changed <= tables:
                listener(changes)
            elif not tables.isdisjoint(changed):
                listener([change for change in changes if change.table in tables])

    def _set(self, key: str, value: bytes | None, revision: int) -> RecordChange | None:
        if value is None:
            self._revisions.pop(key, None)
        else:
            self._revisions[key] = revision
        if (place := self.layout.parse(key)) is None:
            return None
        partition, table, name = place
        if value is not None and large_records.is_patched(value):
            value = large_records.assemble(self.layers_of(key), value)
        snapshot = self.partition(partition)
        old, new = snapshot.get(table, name), None if value is None else table.FromString(value)
        if old == new:
            return None
        self._partitions[partition] = snapshot
        snapshot.set(table, name, new)
        return RecordChange(partition, table, name, old, new)


class Reflector:
    """Feeds a Mirror from the store. Both `run` and `serve_syncs` must be running."""

    def __init__(
        self, store: Store, prefix: str, mirror: Mirror, clock: Callable[[], float], convert: versions.Converter | None
    ) -> None:
        self._store = store
        self._prefix = prefix
        self._layout = mirror.layout
        self._mirror = mirror
        self._clock = clock
        self._convert = convert
        self.available_since: float | None = None
        self._format: Unchanged | None = None
        self._problem = "the controller has not read its store yet"
        # Set and cleared whenever something arrives from the store.
        self._updated = asyncio.Event()
        self._staged = asyncio.Event()
        # Callers of `sync` who wait to learn the head key's revision.
        self._syncs: list[asyncio.Future[int]] = []
        self._sync_wanted = asyncio.Event()
        # Counts pages and commits.
        self._received = 0
        # Ends the watch in progress.
        self._watch: asyncio.Timeout | None = None

    @property
    def format(self) -> Unchanged:
        """A guard of every transaction: the format is still ours."""
        assert self._format, "nothing is written before the store has been read"
        return self._format

    def fences(self, partitions: Collection[str] | None) -> list[Guard]:
        """Guards that the format is ours, and that no change to the partitions, or with None to any, is staged."""
        if partitions is None:
            return [self.format, NoneNewer(self._layout.pointers, 0)]
        return [self.format, *(Unchanged(self._layout.pointer(name), 0) for name in sorted({SHARED, *partitions}))]

    async def run(self) -> NoReturn:
        """List the store and watch it, and list it again whenever the watch cannot be resumed."""
        must_list = True
        try:
            while True:
                try:
                    if must_list:
                        await self._list()
                        must_list = False
                    await self._watch_store()
                except Compacted:
                    must_list = True
                except (Unavailable, StoreFull) as error:
                    self.report(error)
                    await asyncio.sleep(_RETRY_PAUSE)
        finally:
            self.available_since = None
            self._problem = "the controller is stopping"

    def report(self, error: Exception) -> None:
        """Note that the store failed. The watch starts again, since it may be on the member that did."""
        if self.available_since is not None or str(error) != self._problem:
            logger.warning("the store is unavailable: %s", error)
        self.available_since = None
        self._problem = str(error)
        if self._watch and not self._watch.expired():
            self._watch.reschedule(0)

    async def ready(self, partitions: Collection[str] | None = ()) -> None:
        """Wait until the store answers and the partitions, or with None all, are not held by a staged change."""
        await self._wait(lambda: self.available_since is not None and not self._mirror.is_held(partitions))

    async def reach(self, revision: int) -> None:
        """Wait until the mirror shows a revision at which the head key was written."""
        await self._wait(lambda: self._mirror.revision >= revision)

    async def pass_staged(self, pointer: Entry) -> None:
        """Wait until the mirror shows the staged change."""
        await self.reach(pointer.revision)
        await self._wait(lambda: pointer not in self._mirror.pointers.values())

    async def sync(self, partitions: Collection[str] | None = None) -> None:
        """Wait until the mirror holds every write that was acknowledged before this call.

        A staged change is acknowledged only once it shows. This also waits for those that have been committed to the
        partitions, or with None to any.
        """
        await self.ready()
        head: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._syncs.append(head)
        self._sync_wanted.set()
        await self.reach(await head)
        for name, pointer in list(self._mirror.pointers.items()):
            if partitions is None or name in partitions:
                await self.pass_staged(pointer)

    def take_own(self, revision: int, values: dict[str, bytes | None]) -> None:
        """Show a commit of ours without waiting for the watch to report it, if nothing can have come in between."""
        if self._watch and revision == self._mirror.received_revision + 1:
            self._mirror.apply(Commit(revision, values))
            self._wake_waiters()

    async def serve_syncs(self) -> NoReturn:
        """Read the head key's revision once for all the waiting callers of `sync`, as etcd's ReadIndex does."""
        try:
            while True:
                await self._sync_wanted.wait()
                self._sync_wanted.clear()
                await self._read_head()
        finally:
            self._fail_syncs("the controller is stopping")

    async def _read_head(self) -> None:
        # Whoever comes once the read is on its way waits for the next, whose answer cannot predate their call.
        count = len(self._syncs)
        if not count:
            return
        try:
            head, _ = await self._store.get(self._layout.head)
            if head is None:
                raise Unavailable("the store no longer holds this controller's data")
        except Unavailable as error:
            self.report(error)
            self._fail_syncs(str(error))
            return
        answered, self._syncs = self._syncs[:count], self._syncs[count:]
        for waiter in answered:
            if not waiter.done():
                waiter.set_result(head.revision)

    def _fail_syncs(self, reason: str) -> None:
        waiting, self._syncs = self._syncs, []
        for waiter in waiting:
            if not waiter.done():
                waiter.set_exception(Unavailable(reason))

    async def until_staged(self) -> None:
        """Wait until some staged change is being rolled forward."""
        while not self._mirror.pointers:
            self._staged.clear()
            await self._staged.wait()

    async def _wait(self, condition: Callable[[], bool]) -> None:
        """Wait for the condition. Each page or commit restarts the time-out; a watch that only reconnects does not."""
        while not condition():
            received = self._received
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE) as timeout:
                    while not condition() and self._received == received:
                        await self._updated.wait()
            if self._received == received and timeout.expired() and not condition():
                self._give_up()

    def _give_up(self) -> NoReturn:
        if self._mirror.pointers and self._watch:
            raise Unavailable("the store has not finished writing a large change; try again")
        if self.available_since is not None:
            self.report(Unavailable("the store has stopped sending changes"))
        raise Unavailable(self._problem)

    async def _list(self) -> None:
        if self._format is None:
            self._format = await versions.prepare(self._store, self._prefix, self._convert)
        entries: list[Entry] = []
        async for page in self._store.range(self._layout.watched):
            entries += page.entries
            self._received += 1
            self._wake_waiters()
        await self.check_format()
        if not any(entry.key == self._layout.head for entry in entries):
            raise Refused(f"cannot use the store: {self._layout.head} has been deleted from it; restore a backup")
        self._mirror.replace(entries, page.revision)
        self._wake_waiters()

    async def check_format(self) -> None:
        """Raise Refused if the format marker has changed since this controller started."""
        marker, _ = await self._store.get(self._layout.format)
        if marker is None or Unchanged(marker.key, marker.revision) != self._format:
            raise Refused("cannot go on: this controller's data was erased, or migrated by a newer charmwire")

    async def _watch_store(self) -> None:
        """Watch until that fails or `report` ends it."""
        head, revision = await self._store.get(self._layout.head)
        if head is None or revision < self._mirror.received_revision:
            raise Compacted("the store was erased, or restored from a snapshot")
        # A watch from the past takes etcd up to 100 ms to start, so skip revisions that are known not to matter.
        after = revision if head.revision <= self._mirror.received_revision else self._mirror.received_revision
        try:
            async with (
                asyncio.timeout(None) as self._watch,
                contextlib.aclosing(self._store.watch(self._layout.watched, after)) as commits,
            ):
                self._note_progress(head)
                async for commit in commits:
                    if commit.values.get(self._layout.head, b"") is None:
                        raise Compacted("the store was erased or migrated")
                    if commit.revision > self._mirror.received_revision:
                        self._mirror.apply(commit)
                    self._received += 1
                    self._note_progress(head)
        except TimeoutError:
            return
        finally:
            self._watch = None

    def _note_progress(self, head: Entry) -> None:
        if self.available_since is None and self._mirror.revision >= head.revision:
            logger.info("the store is available, at revision %d", self._mirror.revision)
            self.available_since = self._clock()
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._updated.set()
        self._updated.clear()
        if self._mirror.pointers:
            self._staged.set()
