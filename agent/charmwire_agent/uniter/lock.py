"""The machine's lock: hooks run one at a time, since charms share apt."""

import asyncio


class MachineLock:
    """First come, first served. Nobody blocks on it, so a unit can reconsider its step without losing its place."""

    def __init__(self) -> None:
        # The first is the holder.
        self._queue: dict[asyncio.Event, None] = {}

    def take(self, wake: asyncio.Event) -> bool:
        """Join the queue, or stay in it. If it is not yet the caller's turn, `wake` is set when it is."""
        self._queue.setdefault(wake)
        return next(iter(self._queue)) is wake

    def leave(self, wake: asyncio.Event) -> None:
        held = next(iter(self._queue), None) is wake
        self._queue.pop(wake, None)
        if held and self._queue:
            next(iter(self._queue)).set()
