"""Which of the reconciler's steps have something to do, found at a cost that follows what has changed.

Each step is about one record. It is tried without committing, and tracking.py notes what it reads. One that would write
is due. One that would not is tried again only when something that it read changes, or when a time that it asked about
comes. So no step declares what it depends on, and none can get that wrong.
"""

import collections
import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

from google.protobuf.message import Message

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED, R
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model.timing import Timing
from charmwire_controller.model.tracking import Tracker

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


class Agenda:
    """One model's steps: due, to be tried, or waiting. `notice` must be told of every change to the state."""

    def __init__(self, steps: Sequence[Step[Any]], state: State) -> None:
        self._steps = steps
        self._state = state
        self._steps_of = collections.defaultdict(list)
        for number, step in enumerate(steps):
            self._steps_of[step.table].append(number)
        self._tracker = Tracker[Item]()
        self._untried = collections.OrderedDict.fromkeys(every_item(steps, state))
        # Due, or dependent on another partition, whose changes we are not told of. They are tried at every look.
        self._restless: dict[Item, None] = {}
        self._listening_since = 0.0
        # Set whenever a step has to be tried. It is for the worker to clear, and to say how it counts silences.
        self.is_stirred = True
        self.worker_listening_since = 0.0

    def notice(self, table: type[Message], key: str, old: Message | None, new: Message | None) -> None:
        for number in self._steps_of.get(table, ()) if new is not None else ():
            if self._steps[number].applies(self._state, new):
                self._tracker.stale.add(item(number, key))
        self._tracker.notice(table, key, old, new)
        self.is_stirred |= bool(self._tracker.stale)

    def due(self, shared: State, timing: Timing, most: int, tries: int | None = None) -> list[Item]:
        """Up to `most` of the steps that would write now. `timing.next_look` is set to when there may be more.

        With `tries` it gives up after so many, and an empty answer then does not mean that none is due.
        """
        tracker = self._tracker
        if timing.listening_since < self._listening_since:  # What waited for a silence to last may be due sooner.
            tracker.invalidate_timed()
        self._listening_since = timing.listening_since
        tracker.expire(timing.now)
        self._untried.update(dict.fromkeys(sorted(tracker.stale)))
        tracker.stale.clear()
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
        next_look = timing.now if self._untried else tracker.next_expiry()
        timing.next_look = None if next_look == math.inf else next_look
        return sorted(found)

    def _try(self, which: Item, shared: State, timing: Timing) -> bool:
        def dry_run(state: State, now: float) -> tuple[bool, Change]:
            change = Change(lambda name: shared if name == SHARED else state, timing.now, _UNUSED_RANDOM)
            return run(self._steps, change.partition(_PARTITION), which, Timing(now, timing.listening_since)), change

        applies, change = self._tracker.evaluate(which, self._state, timing.now, dry_run)
        if not applies:
            self._tracker.forget(which)
        is_due = change.has_writes
        if is_due or len(change.partitions) > 1:
            self._restless[which] = None
        else:
            self._restless.pop(which, None)
        change.partitions.clear()  # They refer back to it, and would wait for the garbage collector.
        return is_due
