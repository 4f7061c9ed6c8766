"""Dependency tracking, as in a spreadsheet: which values derived from a model's records are out of date.

A cell is any hashable name for a derived value. Its function is run on a state that notes what it reads, so nothing is
declared and a new table needs no care.
"""

import contextlib
import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from charmwire.state.snapshot import Backlog, State
from charmwire.state.tables import SEEN_IN_SCOPE, UNIT_BAGS_OF_SIDE, Index, R

C = TypeVar("C", bound=Hashable)
T = TypeVar("T")

# In place of a key: all of a table.
_EVERY = None


class Reading(State):
    """A state that notes what is read from it, as pairs of a table and a key, or of an index and a bucket."""

    def __init__(self, base: State) -> None:
        self._base = base
        self.reads: dict[tuple[object, object], None] = {}

    def get(self, table: type[R], key: str | int) -> R | None:
        self.reads[table, str(key)] = None
        return self._base.get(table, key)

    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        return self._noting(table, self._base.rows(table), (table, _EVERY))

    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        return self._noting(index.table, self._base.bucket(index, bucket), (index, bucket))

    def backlog(self, unit: str, relation: int, remote_application: str) -> Backlog:
        self.reads[UNIT_BAGS_OF_SIDE, f"{relation}/{remote_application}"] = None
        self.reads[SEEN_IN_SCOPE, f"{unit}/{relation}"] = None
        return self._base.backlog(unit, relation, remote_application)

    def depend_on(self, source: str, key: object) -> None:
        """Note the use of something that is no record. `Tracker.invalidate` is how it changes."""
        self.reads[source, key] = None

    def _noting(
        self, table: type[R], rows: Iterable[tuple[str, R]], whole: tuple[object, object]
    ) -> Iterator[tuple[str, R]]:
        """Whoever stops at the first row has only asked whether there is one, and depends on that row alone."""
        remaining = iter(rows)
        if first := next(remaining, None):
            self.reads[table, first[0]] = None
            yield first
            self.reads.pop((table, first[0]), None)  # The whole covers it.
        self.reads[whole] = None
        yield from remaining


class _Now(float):
    """The time, which notes when the first of the comparisons made with it would come out otherwise."""

    valid_until = math.inf

    def _flips_at(self, time: float) -> None:
        if float(self) < time < self.valid_until:
            self.valid_until = time

    def __lt__(self, time: float) -> bool:
        self._flips_at(time)
        return float(self) < time

    def __le__(self, time: float) -> bool:
        self._flips_at(math.nextafter(time, math.inf))
        return float(self) <= time

    def __ge__(self, time: float) -> bool:
        return not self < time

    def __gt__(self, time: float) -> bool:
        return not self <= time


class Tracker(Generic[C]):
    """What each cell last read. A cell's function may compare the time with others, but not calculate with it."""

    def __init__(self) -> None:
        # The cells to evaluate again. The owner adds new ones.
        self.stale: set[C] = set()
        # By table or index, then key or bucket. Most have one reader, and a set for each would triple the memory.
        self._readers: dict[object, dict[object, C | set[C]]] = {}
        self._indexes: dict[type[Message], list[Index[Any]]] = {}
        # Each cell's pairs, flattened.
        self._reads: dict[C, tuple[object, ...]] = {}
        self._expiries: dict[C, float] = {}
        # An entry that no longer matches `_expiries` is dropped when it comes to the top.
        self._heap: list[tuple[float, Any]] = []
        self._latest = -math.inf

    def evaluate(self, cell: C, state: State, now: float, function: Callable[[Reading, float], T]) -> T:
        reading, time = Reading(state), _Now(now)
        value = function(reading, time)
        reads = tuple(itertools.chain.from_iterable(reading.reads))
        if reads != self._reads.get(cell):
            self.forget(cell)
            self._reads[cell] = reads
            for source, key in reading.reads:
                self._add_reader(cell, source, key)
        self._set_expiry(cell, time.valid_until)
        self.stale.discard(cell)
        if not self.stale:
            self.stale.clear()  # Or going through it would for ever cost what it did at its largest.
        return value

    def forget(self, cell: C) -> None:
        reads = self._reads.pop(cell, ())
        for source, key in zip(reads[::2], reads[1::2], strict=True):
            found = self._readers[source][key]
            if isinstance(found, set) and len(found) > 1:
                found.remove(cell)
            else:
                del self._readers[source][key]
        self._expiries.pop(cell, None)

    def notice(self, table: type[Message], key: str, old: Message | None, new: Message | None) -> None:
        """Mark the cells that read a record which has changed, or would have if it had been there."""
        self.invalidate(table, key)
        self.invalidate(table, _EVERY)
        for index in self._indexes.get(table, ()):
            for record in (old, new):
                for bucket in () if record is None else index.buckets(record):
                    self.invalidate(index, bucket)

    def invalidate(self, source: object, key: object) -> None:
        readers = self._readers.get(source)
        found = readers.get(key) if readers else None
        if isinstance(found, set):
            self.stale |= found
        elif found is not None:
            self.stale.add(found)

    def invalidate_timed(self) -> None:
        """Mark the cells that time alone may change."""
        self.stale.update(self._expiries)

    def advance(self, now: float) -> None:
        """Mark the cells whose time has come, or all of them if the clock was set back."""
        if now < self._latest:
            self.stale.update(self._reads)
        self._latest = now
        self.expire(now)

    def expire(self, now: float) -> None:
        """Mark the cells whose time has come."""
        while self.next_expiry() <= now:
            _, cell = heapq.heappop(self._heap)
            del self._expiries[cell]
            self.stale.add(cell)

    def next_expiry(self) -> float:
        """When time alone may next change a cell; infinity for never."""
        with contextlib.suppress(IndexError):
            while self._expiries.get(self._heap[0][1]) != self._heap[0][0]:
                heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def _add_reader(self, cell: C, source: object, key: object) -> None:
        if source not in self._readers:
            self._readers[source] = {}
            if isinstance(source, Index):
                self._indexes.setdefault(source.table, []).append(source)
        found = self._readers[source].setdefault(key, cell)
        if isinstance(found, set):
            found.add(cell)
        elif found is not cell:
            self._readers[source][key] = {found, cell}

    def _set_expiry(self, cell: C, time: float) -> None:
        if time == math.inf:
            self._expiries.pop(cell, None)
        elif self._expiries.get(cell) != time:
            self._expiries[cell] = time
            heapq.heappush(self._heap, (time, cell))
            if len(self._heap) > 2 * len(self._expiries) + 16:
                self._heap = [(time, cell) for cell, time in self._expiries.items()]
                heapq.heapify(self._heap)
