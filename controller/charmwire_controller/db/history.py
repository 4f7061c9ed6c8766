"""Reading and following ledgers, whose format is in ledgers.py.

The mirror only says that a ledger has been appended to. Records are read from the store when somebody asks, a segment
at a time, and an index of each segment lets a reader skip those that have nothing for it.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, Generic

from charmwire.errors import CursorExpired
from charmwire.state.tables import SHARED, R
from charmwire.v1.ledgers_pb2 import LedgerBlock, LedgerIndex, LedgerManifest, LedgerSegment
from charmwire.v1.records_pb2 import Model
from charmwire_controller.db import ledgers
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.ledgers import LEDGERS, Keys, Ledger
from charmwire_controller.db.mirror import Mirror, Reflector
from charmwire_controller.store.base import Compacted, Entry, Store, Unchanged, end_of

# How many a tail passes on in one turn of the event loop.
_RECORDS_A_TURN = 25
_OPEN_PAGE = 500
_INDEXES_A_PAGE = 32
_SEGMENTS_CACHED = 4
# A follower of a busy ledger rests this long for each record that it has had, so that it reads many at a time.
_REST_A_RECORD = 0.001
_LONGEST_REST = 0.1
# A wake-up takes less than this.
_GATHER = 0.02

Extent = LedgerManifest.Extent


class Reader(Generic[R]):
    """One ledger as it was at one moment. Positions count the records ever appended to it."""

    def __init__(self, store: Store, ledger: Ledger[R], keys: Keys, entries: Sequence[Entry], revision: int) -> None:
        self._store = store
        self.ledger = ledger
        self.keys = keys
        self._revision = revision
        stored = next((each for each in entries if each.key == keys.manifest), Entry(keys.manifest, b"", 0))
        self.manifest = LedgerManifest.FromString(stored.value)
        self.manifest_guard = Unchanged(stored.key, stored.revision)
        self.open_entries = ledgers.in_commit_order(each for each in entries if each is not stored)
        self.open_blocks = [LedgerBlock.FromString(each.value) for each in self.open_entries]
        self._sealed_end = ledgers.end_of(self.manifest)
        # The position of the oldest record that is kept, and the one after the newest.
        self.start = self.manifest.extents[0].start if self.manifest.extents else 0
        self.end = self._sealed_end + sum(block.count for block in self.open_blocks)
        # By the position at which a segment starts.
        self._indexes: dict[int, bytes] = {}
        self._by_id: dict[int, dict[str, tuple[int, R]]] = {}

    @property
    def last_appended(self) -> int:
        """The revision of the newest block that is not sealed yet, or 0."""
        return self.open_entries[-1].revision if self.open_entries else 0

    async def pages(
        self,
        start: int | None = None,
        *,
        about: Collection[str] | None = None,
        since: float = 0,
        newest_first: bool = False,
    ) -> AsyncIterator[list[R]]:
        """The records from a position on that have one of the subjects and are no older than `since`. No page is empty.

        Raises CursorExpired rather than leave a gap, except that a reading from the newest just ends there.
        """
        if start is not None and start < self.start:
            raise _fell_behind()
        first, subjects = start or 0, None if about is None else set(about)
        async for position, values in self._runs(first, subjects, since, newest_first):
            records = [self.ledger.record.FromString(value) for value in values[max(first - position, 0) :]]
            if since:
                records = [each for each in records if self.ledger.time(each) >= since]
            if subjects is not None:
                records = [each for each in records if not subjects.isdisjoint(self.ledger.subjects(each))]
            if records:
                yield records[::-1] if newest_first else records

    async def newest(self) -> R | None:
        pages = [page async for page in self.pages(self.end - 1)] if self.end else []
        return pages[0][0] if pages else None

    async def find(self, ids: Iterable[str]) -> dict[str, R]:
        """Those of the records with these ids that are kept."""
        return {key: record for key, (_, record) in (await self._locate(set(ids))).items()}

    async def after(self, key: str) -> int:
        """The position that follows the record with this id."""
        if found := (await self._locate({key})).get(key):
            return found[0] + 1
        raise CursorExpired(
            "cannot resume: the cursor is older than the kept history, or is not from this model; read without it"
        )

    async def stored_segment(self, start: int) -> tuple[bytes, bytes] | None:
        """The values of a segment and of its index."""
        segment, index = [await self._get(key(start)) for key in (self.keys.segment, self.keys.index)]
        return (segment, index) if segment and index else None

    async def _runs(
        self, start: int, texts: set[str] | None, since: float, newest_first: bool
    ) -> AsyncIterator[tuple[int, list[bytes]]]:
        """Runs of consecutive records, each with the position of its first, less those known to be of no interest."""
        extents = [each for each in self.manifest.extents if each.start + each.count > start and each.latest >= since]
        unsealed, position = [], self._sealed_end
        for block in self.open_blocks:
            if position + block.count > start:
                unsealed.append((position, block))
            position += block.count
        if newest_first:
            for position, blocks in reversed(_grouped(unsealed)):
                yield position, ledgers.unpack(blocks)
        async for extent in self._candidates(extents[::-1] if newest_first else extents, texts):
            if (values := await self._segment(extent)) is not None:
                yield extent.start, values
            elif newest_first:
                return
            else:
                raise _fell_behind()
        if not newest_first:
            for position, blocks in _grouped(unsealed):
                yield position, ledgers.unpack(blocks)

    async def _candidates(self, extents: Sequence[Extent], texts: set[str] | None) -> AsyncIterator[Extent]:
        """The segments that may have one of these ids or subjects."""
        hashes = set(map(ledgers.digest, texts or ()))
        for place, extent in enumerate(extents):
            if texts is not None and extent.start not in self._indexes:
                starts = [each.start for each in extents[place : place + _INDEXES_A_PAGE]]
                found = await self._read(self.keys.index(min(starts)), self.keys.index(max(starts) + 1))
                self._indexes.update((int(each.key.rpartition("/")[2]), each.value) for each in found)
            index = self._indexes.get(extent.start)
            if texts is None or index is None or not hashes.isdisjoint(LedgerIndex.FromString(index).hashes):
                yield extent

    async def _locate(self, ids: set[str]) -> dict[str, tuple[int, R]]:
        """The positions and records, looking from the newest back. A chain of look-ups reads each segment once."""
        found: dict[str, tuple[int, R]] = {}

        def look_in(start: int, values: Sequence[bytes] | None) -> None:
            if values is not None:
                records = map(self.ledger.record.FromString, values)
                self._by_id[start] = {ledgers.id_of(each): (at, each) for at, each in enumerate(records, start)}
            known = self._by_id[start] = self._by_id.pop(start)
            found.update((key, known[key]) for key in ids & known.keys())
            if len(self._by_id) > _SEGMENTS_CACHED:
                del self._by_id[next(iter(self._by_id))]

        for start in list(self._by_id):
            look_in(start, None)
        if len(found) < len(ids) and self._sealed_end not in self._by_id:
            look_in(self._sealed_end, ledgers.unpack(self.open_blocks))
        if len(found) < len(ids):
            async for extent in self._candidates(self.manifest.extents[::-1], ids - found.keys()):
                if extent.start not in self._by_id:
                    look_in(extent.start, await self._segment(extent) or [])
                if len(found) == len(ids):
                    break
        return found

    async def _segment(self, extent: Extent) -> list[bytes] | None:
        value = await self._get(self.keys.segment(extent.start))
        return None if value is None else ledgers.unpack(LedgerSegment.FromString(value).blocks)[: extent.count]

    async def _get(self, key: str) -> bytes | None:
        found = await self._read(key, key + "\0")
        return found[0].value if found else None

    async def _read(self, start: str, end: str) -> Sequence[Entry]:
        """A segment is only extended or dropped, so the present will do once the store has forgotten our moment."""
        try:
            return (await self._store.page(start, end, _OPEN_PAGE, self._revision)).entries
        except Compacted:
            self._revision = 0
            return (await self._store.page(start, end, _OPEN_PAGE)).entries


def _grouped(blocks: Sequence[tuple[int, LedgerBlock]]) -> list[tuple[int, list[LedgerBlock]]]:
    """Consecutive blocks and their positions, in groups of about a segment's size."""
    groups: list[tuple[int, list[LedgerBlock]]] = []
    size = 0
    for position, block in blocks:
        size += block.size
        if not groups or size > ledgers.SEGMENT_BYTES:
            groups.append((position, []))
            size = block.size
        groups[-1][1].append(block)
    return groups


def _fell_behind() -> CursorExpired:
    return CursorExpired("cannot go on: the reader fell behind the kept history; read again from the start")


@dataclasses.dataclass
class _Followed:
    """What the followers of one ledger share, so that each append is read from the store once."""

    followers: set[asyncio.Event] = dataclasses.field(default_factory=set)
    # Counts the times that it may have been appended to.
    version: int = 0
    # Of the latest append, or 0 if that is not known. Reading there also shows the last of a model that has gone.
    revision: int = 0
    reader: tuple[int, Reader[Any]] | None = None
    reading: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)


class Tail(Generic[R]):
    """A place in each partition's ledger of one kind, for a reader that takes what is new when it chooses to."""

    def __init__(
        self,
        table: type[R],
        layout: Layout,
        open_ledger: Callable[[str, int], Awaitable[Reader[R]]],
        has_gone: Callable[[str], bool],
    ) -> None:
        self._table = table
        self._layout = layout
        self._open = open_ledger
        self._has_gone = has_gone
        self.positions: dict[str, int] = {}
        # Set while there may be something to take.
        self.has_news = asyncio.Event()
        # The revision of each partition's latest append.
        self._appended: dict[str, int] = {}
        self._taking = asyncio.Lock()

    def notice(self, prefixes: Iterable[str], revision: int) -> None:
        for prefix in prefixes:
            if prefix == self._layout.ledger(partition := self._layout.parse_ledger(prefix)[0], self._table):
                self._appended[partition] = revision
                self.has_news.set()

    async def take(self, consume: Callable[[list[R]], None]) -> None:
        """Pass on each new record once, as far as the mirror has come. After an error, the next call goes on."""
        async with self._taking:
            for partition, revision in list(self._appended.items()):
                reader = await self._open(self._layout.ledger(partition, self._table), revision)
                self.positions[partition] = max(self.positions.get(partition, 0), reader.start)
                async for page in reader.pages(self.positions[partition]):
                    for first in range(0, len(page), _RECORDS_A_TURN):
                        consume(part := page[first : first + _RECORDS_A_TURN])
                        self.positions[partition] += len(part)
                        await asyncio.sleep(0)
                if self._appended[partition] == revision:
                    del self._appended[partition]
            for partition in [name for name in self.positions if name not in self._appended and self._has_gone(name)]:
                del self.positions[partition]
            if not self._appended:
                self.has_news.clear()


class History:
    """One controller's access to every ledger."""

    def __init__(self, store: Store, mirror: Mirror, reflector: Reflector) -> None:
        self._store = store
        self._layout = mirror.layout
        self._mirror = mirror
        self._reflector = reflector
        self._tails: list[Tail[Any]] = []
        # By a ledger's prefix.
        self._followed: dict[str, _Followed] = {}
        mirror.on_append = self._notice_append

    async def open(self, partition: str, table: type[R], lane: str = "") -> Reader[R]:
        """The ledger with every append that has been acknowledged."""
        return await self.open_at(self._layout.ledger(partition, table, lane))

    async def lanes(self, partition: str, table: type[R]) -> list[str]:
        prefix = self._layout.lanes(partition, table)
        start, found = prefix, []
        while entries := (await self._store.page(start, end_of(prefix), 1)).entries:
            found.append(self._layout.parse_ledger(entries[0].key)[2])
            start = end_of(self._layout.ledger(partition, table, found[-1]))
        return found

    async def follow(
        self, partition: str, table: type[R], start: int, lane: str = "", interval: float = 0
    ) -> AsyncGenerator[list[R], None]:
        """Pages of the records from a position on, until the model has gone. A slow reader holds only one page.

        With an `interval`, the store is read at most that often, and not in the midst of the hook that a write wakes.
        """
        prefix, changed = self._layout.ledger(partition, table, lane), asyncio.Event()
        followed = self._followed.setdefault(prefix, _Followed())
        followed.followers.add(changed)
        try:
            with self._mirror.subscribed(lambda _: changed.set(), [Model], partition):
                while True:
                    changed.clear()
                    is_last = self._has_gone(partition)
                    reader = await self._latest(prefix, followed)
                    async for page in reader.pages(start):
                        yield page
                    if is_last:
                        return
                    if reader.end - start > 1:
                        await asyncio.sleep(min((reader.end - start) * _REST_A_RECORD, _LONGEST_REST))
                    start = max(start, reader.end)
                    if interval:
                        await asyncio.sleep(interval)
                    await changed.wait()
                    if interval:
                        await asyncio.sleep(_GATHER)
        finally:
            followed.followers.remove(changed)
            if not followed.followers:
                del self._followed[prefix]

    @contextlib.asynccontextmanager
    async def tail(self, table: type[R]) -> AsyncIterator["Tail[R]"]:
        """For reading what any controller appends from now on, in every partition."""
        tail = Tail(table, self._layout, self.open_at, self._has_gone)
        self._tails.append(tail)
        try:
            for partition in (SHARED, *self._mirror.models()):
                tail.positions[partition] = (await self.open(partition, table)).end
            yield tail
        finally:
            self._tails.remove(tail)

    async def open_at(self, prefix: str, revision: int = 0) -> Reader[Any]:
        """The ledger with that prefix, at a revision or, if that is 0 or forgotten, now."""
        partition, name, _ = self._layout.parse_ledger(prefix)
        keys, entries = Keys(prefix), list[Entry]()
        while True:
            start = entries[-1].key + "\0" if entries else keys.open
            try:
                page = await self._store.page(start, end_of(keys.open), _OPEN_PAGE, revision)
            except Compacted:
                revision, entries = 0, []
                continue
            entries += page.entries
            revision = page.revision
            if len(page.entries) < _OPEN_PAGE:
                break
        reader = Reader(self._store, LEDGERS[ledgers.TABLES[name]], keys, entries, revision)
        # A staged change appends when it commits, and nobody may hear of it before its records show.
        await self._reflector.reach(reader.last_appended)
        await self._reflector.ready([partition])
        return reader

    async def _latest(self, prefix: str, followed: _Followed) -> Reader[Any]:
        async with followed.reading:
            version = followed.version
            if followed.reader is None or followed.reader[0] != version:
                followed.reader = version, await self.open_at(prefix, followed.revision)
            return followed.reader[1]

    def _has_gone(self, partition: str) -> bool:
        return partition != SHARED and self._mirror.partition(partition).get(Model, "model") is None

    def _notice_append(self, prefixes: Sequence[str] | None, revision: int) -> None:
        """None stands for any ledger, after a gap in the watch."""
        for prefix in self._followed if prefixes is None else prefixes:
            if followed := self._followed.get(prefix):
                followed.version += 1
                followed.revision = revision
                for follower in followed.followers:
                    follower.set()
        if prefixes is None:
            prefixes = [self._layout.ledger(name, table) for name in self._mirror.models() for table in LEDGERS]
        for tail in self._tails:
            tail.notice(prefixes, revision)
