"""Keeps the mirror up with the store, and knows whether the store is answering."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NoReturn

from charmwire.errors import Refused, Unavailable
from charmwire_controller.db import versions
from charmwire_controller.db.layout import Layout
from charmwire_controller.db.mirror import Mirror
from charmwire_controller.store.base import Compacted, Entry, Store, StoreFull, Unchanged

logger = logging.getLogger(__name__)

# How long a caller waits for a store from which nothing is heard.
PATIENCE = 4.0
_RETRY_PAUSE = 0.1


class Follower:
    def __init__(self, store: Store, prefix: str, mirror: Mirror, clock: Callable[[], float]) -> None:
        self._store = store
        self._prefix = prefix
        self._layout = Layout(prefix)
        self._mirror = mirror
        self._clock = clock
        self.available_since: float | None = None
        self._format: Unchanged | None = None
        self._problem = "the controller has not read its store yet"
        # Set and replaced whenever there is news from the store.
        self._news = asyncio.Event()
        # Counts pages and commits.
        self._received = 0
        # Ends the watch in progress.
        self._watch: asyncio.Timeout | None = None

    @property
    def fences(self) -> list[Unchanged]:
        """The guards of every transaction: the format is still ours, and no staged change is half written."""
        assert self._format, "nothing is written before the store has been read"
        return [self._format, Unchanged(self._layout.pointer, 0)]

    async def run(self) -> NoReturn:
        must_list = True
        try:
            while True:
                try:
                    if must_list:
                        await self._list()
                        must_list = False
                    await self._follow()
                except Compacted:
                    must_list = True
                except (Unavailable, StoreFull) as error:
                    self.report(error)
                    await asyncio.sleep(_RETRY_PAUSE)
        finally:
            self.available_since = None
            self._problem = "the controller is stopping"

    def report(self, error: Exception) -> None:
        """Note that the store failed. The watch starts again, since it may be on the member that did."""
        if self.available_since is not None or str(error) != self._problem:
            logger.warning("the store is unavailable: %s", error)
        self.available_since = None
        self._problem = str(error)
        if self._watch and not self._watch.expired():
            self._watch.reschedule(0)

    async def ready(self) -> None:
        """Wait until the store answers and the mirror is not in the middle of a staged change."""
        await self._wait(lambda: self.available_since is not None and self._mirror.pointer is None)

    async def reach(self, revision: int) -> None:
        """Wait until the mirror shows a revision at which the head key was written."""
        await self._wait(lambda: self._mirror.revision >= revision)

    async def news(self) -> None:
        await self._news.wait()

    async def _wait(self, condition: Callable[[], bool]) -> None:
        """Patience lasts while entries arrive, however many. A watch that only starts and fails does not renew it."""
        while not condition():
            received = self._received
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE) as timeout:
                    while not condition() and self._received == received:
                        await self.news()
            if self._received == received and timeout.expired() and not condition():
                self._give_up()

    def _give_up(self) -> NoReturn:
        if self._mirror.pointer and self._watch:
            raise Unavailable("the store has not finished writing a large change; try again")
        if self.available_since is not None:
            self.report(Unavailable("the store has stopped sending changes"))
        raise Unavailable(self._problem)

    async def _list(self) -> None:
        if self._format is None:
            self._format = await versions.prepare(self._store, self._prefix)
        entries: list[Entry] = []
        async for page in self._store.range(self._layout.watched):
            entries += page.entries
            self._received += 1
            self._announce()
        await self.check_format()
        if not any(entry.key == self._layout.head for entry in entries):
            raise Refused(f"cannot use the store: {self._layout.head} has been deleted from it; restore a backup")
        self._mirror.replace(entries, page.revision)
        self._announce()

    async def check_format(self) -> None:
        marker, _ = await self._store.get(self._layout.format)
        if marker is None or Unchanged(marker.key, marker.revision) != self._format:
            raise Refused("cannot go on: this controller's data was erased, or migrated by a newer charmwire")

    async def _follow(self) -> None:
        """Watch until that fails or `report` ends it."""
        head, revision = await self._store.get(self._layout.head)
        if head is None or revision < self._mirror.heard:
            raise Compacted("the store was erased, or restored from a snapshot")
        # A watch from the past takes etcd up to 100 ms to start, so skip revisions that are known not to matter.
        after = revision if head.revision <= self._mirror.heard else self._mirror.heard
        try:
            async with (
                asyncio.timeout(None) as self._watch,
                contextlib.aclosing(self._store.watch(self._layout.watched, after)) as commits,
            ):
                self._note_progress(head)
                async for commit in commits:
                    if commit.values.get(self._layout.head, b"") is None:
                        raise Compacted("the store was erased or migrated")
                    self._mirror.apply(commit)
                    self._received += 1
                    self._note_progress(head)
        except TimeoutError:
            return
        finally:
            self._watch = None

    def _note_progress(self, head: Entry) -> None:
        if self.available_since is None and self._mirror.revision >= head.revision:
            logger.info("the store is available, at revision %d", self._mirror.revision)
            self.available_since = self._clock()
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()
