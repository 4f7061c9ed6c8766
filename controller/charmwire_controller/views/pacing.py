"""Keeps a stream that looks at a whole model from taking more than its share of the controller."""

import asyncio
import contextlib
from collections.abc import Iterator

# A look is followed by a rest of this many times its cost.
REST_FACTOR = 10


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
