"""What one controller knows of its own callers that no record holds: who is attached, and since when it can hear."""

import asyncio
import contextlib
from collections.abc import Iterator

from charmwire_controller.db.database import Database
from charmwire_host.supervision import wait_for_event


class Connections:
    """The API reports streams here, and the presence worker records their ends in the store."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._awake_since = database.now()
        # With repeats, since a client may come back before its old stream has ended.
        self._debuggers: list[str] = []
        self._ended = asyncio.Event()
        self._is_shutting_down = False

    @property
    def listening_since(self) -> float:
        """Since when a caller could have been heard. Its silence before that is not held against it."""
        available = self._database.available_since
        return self._database.now() if available is None else max(available, self._awake_since)

    def note_stall(self) -> None:
        """Record that this process was frozen or starved until now."""
        self._awake_since = self._database.now()

    @property
    def is_shutting_down(self) -> bool:
        """Whether streams end because this controller is leaving, and not because their callers are."""
        return self._is_shutting_down

    def begin_shutdown(self) -> None:
        self._is_shutting_down = True

    @contextlib.contextmanager
    def debugger(self, session_id: str) -> Iterator[None]:
        """Count a DebuggerSession's client as connected here until the block ends."""
        self._debuggers.append(session_id)
        try:
            yield
        finally:
            self._debuggers.remove(session_id)
            self.note_end()

    def has_debugger(self, session_id: str) -> bool:
        return session_id in self._debuggers

    def note_end(self) -> None:
        """Report the end of a stream that the store knows of."""
        self._ended.set()

    async def wait_for_end(self, timeout: float) -> None:
        await wait_for_event(self._ended, timeout)
