"""Feeds: tables of JSON rows that one task keeps current and any number of pages share."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, NoReturn

from charmwire.errors import CharmwireError, CursorExpired, NotFound, TimedOut, Unavailable

logger = logging.getLogger(__name__)

Row = dict[str, Any]
# Told the table and key of each row that changes, and ("", "") when only the feed's own state does.
Listener = Callable[[str, str], None]

# A feed outlives its last reader by this long, so that going to another view and back costs nothing.
_LINGER = 5.0
_RETRY_AWAY = 0.2
_RETRY_REFUSED = 1.0


class Feed:
    """The rows of one topic. They stay as they are while there is a problem."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, Row]] = {}
        self.is_loaded = False
        self.problem: Row | None = None
        self.listeners: set[Listener] = set()

    def rows(self, table: str) -> dict[str, Row]:
        return self.tables.setdefault(table, {})

    def put(self, table: str, key: str, row: Row | None) -> None:
        """Add or replace a row, or with None remove it."""
        rows = self.rows(table)
        if rows.get(key) == row:
            return
        if row is None:
            del rows[key]
        else:
            rows[key] = row
        self._tell(table, key)

    def replace(self, table: str, rows: Mapping[str, Row]) -> None:
        for key in self.rows(table).keys() - rows.keys():
            self.put(table, key, None)
        for key, row in rows.items():
            self.put(table, key, row)

    def append(self, table: str, row: Row, most: int) -> None:
        """Add a row under the next number, and keep only the newest so many."""
        rows = self.rows(table)
        self.put(table, str(int(next(reversed(rows), "0")) + 1), row)
        while len(rows) > most:
            self.put(table, next(iter(rows)), None)

    def mark_current(self) -> None:
        if self.problem or not self.is_loaded:
            self.is_loaded, self.problem = True, None
            self._tell("", "")

    def mark_problem(self, kind: str, text: str) -> None:
        if self.problem != (problem := {"kind": kind, "text": text}):
            self.problem = problem
            self._tell("", "")

    def _tell(self, table: str, key: str) -> None:
        for listener in self.listeners:
            listener(table, key)


async def keep_current(feed: Feed, fill: Callable[[], Awaitable[None]]) -> NoReturn:
    """Run `fill` again whenever it ends or fails, and tell the feed's readers what is in the way."""
    while True:
        pause = _RETRY_REFUSED
        try:
            try:
                await fill()
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
        except CursorExpired:
            pass
        except (Unavailable, TimedOut) as error:
            feed.mark_problem("away", str(error).partition("; gave up")[0])
            pause = _RETRY_AWAY
        except CharmwireError as error:
            feed.mark_problem("missing" if isinstance(error, NotFound) else "refused", str(error))
        except Exception as error:  # One view's fault must not take the others with it.
            if not feed.problem or feed.problem["kind"] != "bug":
                logger.exception("a view of the dashboard has failed")
            feed.mark_problem("bug", f"unexpected {type(error).__name__}; this is a bug, and the terminal shows where")
        await asyncio.sleep(pause)


class _Running:
    def __init__(self, feed: Feed, task: asyncio.Task[NoReturn]) -> None:
        self.feed, self.task = feed, task
        self.readers = 0
        self.expiry: asyncio.TimerHandle | None = None


class SharedFeeds:
    """Runs each feed once, for as long as anybody reads it."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, ...], _Running] = {}

    @contextlib.contextmanager
    def reading(self, key: tuple[str, ...], feed: Feed, fill: Callable[[], Awaitable[None]]) -> Iterator[Feed]:
        """The feed of that key. Only if there is none are `feed` and `fill` used."""
        if (running := self._running.get(key)) is None:
            task = asyncio.create_task(keep_current(feed, fill), name=" ".join(key))
            running = self._running[key] = _Running(feed, task)
        if running.expiry:
            running.expiry.cancel()
        running.readers += 1
        try:
            yield running.feed
        finally:
            running.readers -= 1
            if not running.readers:
                running.expiry = asyncio.get_running_loop().call_later(_LINGER, self._stop, key)

    async def close(self) -> None:
        tasks = [running.task for running in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _stop(self, key: tuple[str, ...]) -> None:
        self._running.pop(key).task.cancel()
