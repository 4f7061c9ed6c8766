"""What one controller knows of its callers that no record holds: debuggers, heartbeats, and since when it can hear."""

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
        # Counts the streams that have ended.
        self.ends = 0
        self._is_shutting_down = False
        # By model and tie: when its latest heartbeat came here, and when that expires.
        self._heartbeats: dict[tuple[str, int], tuple[float, float]] = {}
        self._prune_at = 0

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

    def note_heartbeat(self, model: str, tie: int, ttl: float) -> None:
        now = self._database.now()
        self._heartbeats[model, tie] = now, now + ttl
        if len(self._heartbeats) > self._prune_at:
            self._heartbeats = {key: times for key, times in self._heartbeats.items() if times[1] > now}
            self._prune_at = 2 * len(self._heartbeats)

    def last_heartbeat(self, model: str, tie: int) -> float | None:
        """When this controller last took a heartbeat of the tie, unless that has expired."""
        heard, expires = self._heartbeats.get((model, tie), (0.0, 0.0))
        return heard if expires > self._database.now() else None

    def note_end(self) -> None:
        """Report the end of a stream that the store knows of."""
        self.ends += 1
        self._ended.set()

    async def wait_for_end(self, timeout: float) -> None:
        await wait_for_event(self._ended, timeout)
