"""The machine lock, and how far down its queue hooks may be reserved."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator

# A hook is reserved only if its turn should come within this many seconds, since status shows it as running meanwhile.
HORIZON = 0.5
MAX_RESERVED = 64
# A shorter queue gains too little.
CROWD = 4


class MachineLock:
    """Hooks run one at a time, since charms share apt, and in the order in which they asked.

    Nobody blocks on the lock, so a unit can reconsider its step without losing its place. A unit is known by its event.
    """

    def __init__(self) -> None:
        self.crowd = CROWD
        # Called whenever the holder has left.
        self.on_release: Callable[[], None] = lambda: None
        # The running hook has outlasted the horizon, so those reserved behind it are to be given back.
        self.is_stalled = False
        # The first is the holder. True for one that has been woken because it came near the front.
        self._queue: dict[asyncio.Event, bool] = {}
        # A moving average of the seconds that a hook takes.
        self._typical: float | None = None

    @property
    def holder(self) -> asyncio.Event | None:
        return next(iter(self._queue), None)

    @property
    def is_contended(self) -> bool:
        return len(self._queue) > 1

    @property
    def is_crowded(self) -> bool:
        """Whether many hooks wait, and they are quick."""
        return self._reach() > 0

    @property
    def has_room(self) -> bool:
        """Whether one who joined the queue now would hold the lock, or be near."""
        return not self._queue or len(self._queue) < self._reach()

    @property
    def hooks_in_horizon(self) -> int:
        """How many hooks the machine is likely to get through within the horizon."""
        return 0 if self._typical is None else int(HORIZON / max(self._typical, HORIZON / MAX_RESERVED))

    def take(self, wake: asyncio.Event) -> bool:
        """Join the queue, or stay in it. If the caller is not the holder, `wake` is set when it is near, or is."""
        self._queue.setdefault(wake, False)
        return self.holder is wake

    def is_near(self, wake: asyncio.Event) -> bool:
        """Whether the caller's turn should come within the horizon, in a crowd."""
        return wake in itertools.islice(self._queue, self._reach())

    def leave(self, wake: asyncio.Event) -> None:
        held = self.holder is wake
        self._queue.pop(wake, None)
        if not held:
            return
        if holder := self.holder:
            holder.set()
        for waiter in [each for each, told in itertools.islice(self._queue.items(), self._reach()) if not told]:
            self._queue[waiter] = True
            waiter.set()
        self.on_release()

    @contextlib.contextmanager
    def timing(self, wake: asyncio.Event) -> Iterator[None]:
        """Around whatever a unit runs. It counts only if the unit holds the lock."""
        if self.holder is not wake:
            yield
            return
        loop = asyncio.get_running_loop()
        began, timer = loop.time(), loop.call_later(HORIZON, self._stall)
        try:
            yield
        finally:
            timer.cancel()
            took, self.is_stalled = min(loop.time() - began, HORIZON), False
            self._typical = took if self._typical is None else 0.8 * self._typical + 0.2 * took

    def _stall(self) -> None:
        self.is_stalled = True
        for waiter in itertools.islice(self._queue, 1, MAX_RESERVED):
            self._queue[waiter] = False
            waiter.set()

    def _reach(self) -> int:
        """How many at the front of the queue are near."""
        if self.is_stalled or min(len(self._queue), reach := self.hooks_in_horizon) < self.crowd:
            return 0
        return reach
