"""Keeps work that looks at a whole model from taking more than its share of the controller."""

import asyncio
import contextlib
from collections.abc import Iterator

# A look is followed by a rest of this many times its cost.
REST_FACTOR = 10
# The seconds for which long work may hold the event loop.
SLICE = 0.004
# Long enough for a call to take several turns of the event loop.
_BREATHER = 0.001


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
        self._next = self._clock() + max(self._least, (self._clock() - began) * self._rest_factor)

    @property
    def remaining(self) -> float:
        return max(self._next - self._clock(), 0.0)

    async def rest(self) -> None:
        await asyncio.sleep(self.remaining)


class Slices:
    """Cuts long work into slices, between which other calls are served."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._began, self._earlier = self._clock(), 0.0

    @property
    def worked(self) -> float:
        """The time spent in slices so far."""
        return self._earlier + self._clock() - self._began

    async def pause(self) -> None:
        """Call it often. It lets others run once the slice is used up."""
        if self._clock() - self._began >= SLICE:
            self._earlier = self.worked
            await asyncio.sleep(_BREATHER)
            self._began = self._clock()
