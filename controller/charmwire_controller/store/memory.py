"""A store that keeps nothing on disk and uses no thread, for tests and the simulation."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import TypeVar

from charmwire_controller.store.base import LARGE_LIMITS, Limits
from charmwire_controller.store.history import History
from charmwire_controller.store.local import LocalStore

T = TypeVar("T")


class MemoryStore(LocalStore):
    """Every call lets other tasks run between its effect and its answer, as a real store's does."""

    def __init__(self, limits: Limits = LARGE_LIMITS) -> None:
        super().__init__(limits)
        self._history = History(sqlite3.connect(":memory:", isolation_level=None))

    async def _run(self, work: Callable[[History], T]) -> T:
        result = work(self._history)
        await asyncio.sleep(0)
        return result

    async def _release(self) -> None:
        self._history.close()
