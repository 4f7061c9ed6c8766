"""Keeps one model's work from taking more than its share of the controller."""

import asyncio
import collections
import contextlib
from collections.abc import Iterator

# A look is followed by a rest of this many times its cost.
REST_FACTOR = 10
# The seconds for which long work may hold the event loop.
SLICE = 0.004
# Long enough for a call to take several turns of the event loop.
_BREATHER = 0.001
# So many pass a turnstile at once, and so can share a transaction. The rest of a burst go one in each turn.
_BURST = 4
# One more goes for each so many that wait, so that a crowd keeps moving when turns are slow.
_CROWD = 64


class Pace:
    """When the next look may be taken."""

    def __init__(self, least: float = 0.0, rest_factor: float = REST_FACTOR) -> None:
        self._least, self._rest_factor = least, rest_factor
        self._clock = asyncio.get_running_loop().time
        self._next = self._clock()

    @contextlib.contextmanager
    def look(self) -> Iterator[None]:
        began = self._clock()
        yield
        self.spent(self._clock() - began)

    def spent(self, seconds: float) -> None:
        """A look that cost so much has just ended."""
        self._next = self._clock() + max(self._least, seconds * self._rest_factor)

    @property
    def remaining(self) -> float:
        return max(self._next - self._clock(), 0.0)

    async def rest(self) -> None:
        await asyncio.sleep(self.remaining)


class Slices:
    """Cuts long work into slices, between which other calls are served."""

    def __init__(self, seconds: float = SLICE) -> None:
        self._seconds = seconds
        self._clock = asyncio.get_running_loop().time
        self._began, self._earlier = self._clock(), 0.0

    @property
    def worked(self) -> float:
        """The time spent in slices so far."""
        return self._earlier + self._clock() - self._began

    async def pause(self) -> None:
        """Call it often. It lets others run once the slice is used up."""
        if self._clock() - self._began >= self._seconds:
            self._earlier = self.worked
            await asyncio.sleep(_BREATHER)
            self._began = self._clock()


class Turnstile:
    """Spreads a burst of one model's tasks over turns of the event loop, in their order of arrival.

    A turn runs all that is ready, and a call takes dozens of turns. So hundreds of streams that are served in the same
    turn would hold up every other model's calls.
    """

    def __init__(self) -> None:
        # Both are by model, for as long as its burst lasts.
        self._arrivals: collections.Counter[str] = collections.Counter()
        self._queues: dict[str, collections.deque[asyncio.Future[None]]] = {}

    async def enter(self, model: str) -> None:
        loop = asyncio.get_running_loop()
        if model not in self._queues:
            self._queues[model] = collections.deque()
            loop.call_soon(self._admit, model)
        self._arrivals[model] += 1
        if self._arrivals[model] > _BURST:
            self._queues[model].append(admitted := loop.create_future())
            await admitted

    def _admit(self, model: str) -> None:
        if not (queue := self._queues[model]):
            del self._queues[model], self._arrivals[model]
            return
        for _ in range(1 + len(queue) // _CROWD):
            if not (admitted := queue.popleft()).cancelled():
                admitted.set_result(None)
        asyncio.get_running_loop().call_soon(self._admit, model)
