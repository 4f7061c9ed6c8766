"""The embedded store: one SQLite file, used from a thread of its own so that no fsync stalls the event loop."""

import asyncio
import concurrent.futures
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from charmwire.errors import Unavailable
from charmwire_controller.store.base import LARGE_LIMITS, MIB, StoreFull
from charmwire_controller.store.history import History
from charmwire_controller.store.local import LocalStore

T = TypeVar("T")

# The lock is exclusive because a watch would not notice another process's writes.
_SETTINGS = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = {16 * MIB};
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
"""


class SqliteStore(LocalStore):
    """The file is made and opened by the first call. One process at a time may have it."""

    def __init__(self, path: Path) -> None:
        super().__init__(LARGE_LIMITS)
        self._path = path
        self._thread = concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._history: History | None = None

    async def _run(self, work: Callable[[History], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: work(self._connect())))
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise  # The caller's mistake, which trying again would not cure.
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_FULL:
                raise StoreFull(f"cannot write to the store {self._path}: its disk is full; free some space") from error
            reason = "another controller has it open" if code == sqlite3.SQLITE_BUSY else error
            raise Unavailable(f"cannot use the store {self._path}: {reason}") from error

    async def _release(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    def _connect(self) -> History:
        if self._history is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, isolation_level=None, timeout=1)
            try:
                connection.executescript(_SETTINGS)
                self._history = History(connection)
            except sqlite3.Error:
                connection.close()
                raise
        return self._history

    def _disconnect(self) -> None:
        if self._history:
            self._history.close()
