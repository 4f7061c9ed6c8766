"""Which of the reconciler's steps have something to do, found at a cost that follows what has changed.

Each step is about one record. It is tried without committing, and what it reads is noted, as a build system notes a
target's inputs. One that would write is due. One that would not is tried again only when something that it read
changes, or when a time that it asked about comes. So no step declares what it depends on, and none can get that wrong.
"""

import collections
import dataclasses
import heapq
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple

from google.protobuf.message import Message

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED, Index, R
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model.timing import Timing

_UNUSED_RANDOM = random.Random(0)
_PARTITION = "model"


@dataclasses.dataclass(frozen=True)
class Step(Generic[R]):
    """What the reconciler does about a record of one table. It asks `Timing` about any time that it waits for."""

    table: type[R]
    run: Callable[[Txn, R, Timing], None]
    # Whether the record needs the step at all. Once false, it must stay so until the record itself changes.
    applies: Callable[[State, R], bool] = lambda *_: True


class Item(NamedTuple):
    """One step for one record. Items sort in the order in which a pass takes them."""

    step: int
    # Makes "9" come before "10".
    length: int
    key: str


def item(step: int, key: str) -> Item:
    return Item(step, len(key), key)


def every_item(steps: Sequence[Step[Any]], state: State) -> list[Item]:
    return sorted(
        item(number, key)
        for number, step in enumerate(steps)
        for key, record in state.rows(step.table)
        if step.applies(state, record)
    )


def run(steps: Sequence[Step[Any]], txn: Txn, which: Item, timing: Timing) -> bool:
    """False if the record has gone, or no longer needs the step."""
    step = steps[which.step]
    record = txn.get(step.table, which.key)
    if record is None or not step.applies(txn, record):
        return False
    step.run(txn, record, timing)
    return True


# A table and a key; a table and None, for all of it; or an index and a bucket.
_Input = tuple[type[Message] | Index[Any], object]


class _Recorder(State):
    """A state that notes what is read from it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.inputs: dict[_Input, None] = {}

    def get(self, table: type[R], key: str | int) -> R | None:
        self.inputs[table, str(key)] = None
        return self._state.get(table, key)

    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        return self._noting(table, self._state.rows(table), (table, None))

    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        return self._noting(index.table, self._state.bucket(index, bucket), (index, bucket))

    def _noting(self, table: type[R], rows: Iterable[tuple[str, R]], whole: _Input) -> Iterator[tuple[str, R]]:
        """Whoever stops at the first row has only asked whether there is one, and depends on that row alone."""
        remaining = iter(rows)
        if first := next(remaining, None):
            self.inputs[table, first[0]] = None
            yield first
        self.inputs[whole] = None
        yield from remaining


class Agenda:
    """One model's steps: due, to be tried, or waiting. `notice` must be told of every change to the state."""

    def __init__(self, steps: Sequence[Step[Any]], state: State) -> None:
        self._steps = steps
        self._state = state
        self._steps_of = collections.defaultdict(list)
        for number, step in enumerate(steps):
            self._steps_of[step.table].append(number)
        self._untried = collections.OrderedDict.fromkeys(every_item(steps, state))
        # Due, or dependent on another partition, whose changes we are not told of. They are tried at every look.
        self._restless: dict[Item, None] = {}
        self._inputs: dict[Item, tuple[_Input, ...]] = {}
        self._readers: dict[_Input, dict[Item, None]] = {}
        # How many of each index's buckets have readers, by table.
        self._watched: dict[type[Message], collections.Counter[Index[Any]]] = {}
        # An entry of the heap that does not match `_times` is dropped when it comes to the top.
        self._times: dict[Item, float] = {}
        self._heap: list[tuple[float, Item]] = []
        self._listening_since = 0.0
        # Set whenever a step has to be tried. It is for the worker to clear, and to say how it counts silences.
        self.is_stirred = True
        self.worker_listening_since = 0.0

    def notice(self, table: type[Message], key: str, old: Message | None, new: Message | None) -> None:
        for number in self._steps_of.get(table, ()) if new is not None else ():
            if self._steps[number].applies(self._state, new):
                self._stir([item(number, key)])
        for changed in (table, key), (table, None):
            if readers := self._readers.get(changed):
                self._stir(readers)
        for index in self._watched.get(table, ()):
            for record in old, new:
                for bucket in index.buckets(record) if record is not None else ():
                    if readers := self._readers.get((index, bucket)):
                        self._stir(readers)

    def due(self, shared: State, timing: Timing, most: int, tries: int | None = None) -> list[Item]:
        """Up to `most` of the steps that would write now. `timing.next_look` is set to when there may be more.

        With `tries` it gives up after so many, and an empty answer then does not mean that none is due.
        """
        if timing.listening_since < self._listening_since:  # What waited for a silence to last may be due sooner.
            self._untried.update(dict.fromkeys(self._times))
        self._listening_since = timing.listening_since
        while self._heap and (self._heap[0][0] <= timing.now or self._times.get(self._heap[0][1]) != self._heap[0][0]):
            time, which = heapq.heappop(self._heap)
            if self._times.get(which) == time:
                self._stir([which])
        for which in reversed(self._restless):
            self._untried[which] = None
            self._untried.move_to_end(which, last=False)
        found: list[Item] = []
        left = len(self._untried) if tries is None else tries + len(self._restless)
        while self._untried and left and len(found) < most:
            which, left = next(iter(self._untried)), left - 1
            if self._try(which, shared, timing):
                found.append(which)
            del self._untried[which]
        timing.next_look = timing.now if self._untried else self._heap[0][0] if self._heap else None
        return sorted(found)

    def _stir(self, items: Iterable[Item]) -> None:
        for which in items:
            self._untried[which] = None
        self.is_stirred = True

    def _try(self, which: Item, shared: State, timing: Timing) -> bool:
        recorder, own = _Recorder(self._state), Timing(timing.now, timing.listening_since)
        change = Change(lambda name: shared if name == SHARED else recorder, timing.now, _UNUSED_RANDOM)
        applies = run(self._steps, change.partition(_PARTITION), which, own)
        is_due = change.has_writes
        if is_due or len(change.partitions) > 1:
            self._restless[which] = None
        else:
            self._restless.pop(which, None)
        change.partitions.clear()  # They refer back to it, and would wait for the garbage collector.
        self._depend(which, tuple(recorder.inputs) if applies else ())
        if own.next_look is None:
            self._times.pop(which, None)
        elif self._times.get(which) != own.next_look:
            self._times[which] = own.next_look
            heapq.heappush(self._heap, (own.next_look, which))
            if len(self._heap) > 2 * len(self._times):
                self._heap = sorted((time, each) for each, time in self._times.items())
        return is_due

    def _depend(self, which: Item, inputs: tuple[_Input, ...]) -> None:
        if (before := self._inputs.get(which, ())) == inputs:
            return
        for each in before:
            del self._readers[each][which]
            if not self._readers[each]:
                del self._readers[each]
                self._count_watched(each[0], -1)
        for each in inputs:
            if each not in self._readers:
                self._readers[each] = {}
                self._count_watched(each[0], 1)
            self._readers[each][which] = None
        if inputs:
            self._inputs[which] = inputs
        else:
            del self._inputs[which]

    def _count_watched(self, source: type[Message] | Index[Any], by: int) -> None:
        if isinstance(source, Index):
            counts = self._watched.setdefault(source.table, collections.Counter())
            counts[source] += by
            if not counts[source]:
                del counts[source]
