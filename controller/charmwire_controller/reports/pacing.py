"""Keeps a stream that looks at a whole model from taking more than its share of the controller."""

import asyncio
import contextlib
from collections.abc import Iterator

# A look is followed by a rest of this many times its cost.
REST_FACTOR = 10


class Pace:
    """When the next look may be taken."""

    def __init__(self, least: float = 0.0) -> None:
        self._least = least
        self._clock = asyncio.get_running_loop().time
        self._next = self._clock()

    @contextlib.contextmanager
    def look(self) -> Iterator[None]:
        began = self._clock()
        yield
        self._next = self._clock() + max(self._least, (self._clock() - began) * REST_FACTOR)

    @property
    def remaining(self) -> float:
        return max(self._next - self._clock(), 0.0)

    async def rest(self) -> None:
        await asyncio.sleep(self.remaining)
