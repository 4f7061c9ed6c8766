"""What the stores inside the controller's process share: watches and lease timers over a History."""

import abc
import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TypeVar

from charmwire.errors import TooLarge, Unavailable
from charmwire_controller.store.base import (
    MIB,
    Commit,
    Entry,
    Guard,
    Limits,
    Page,
    Size,
    Store,
    StoreFull,
    Write,
    weigh,
)
from charmwire_controller.store.history import History

T = TypeVar("T")


class LocalStore(Store):
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._closed = False
        # Set and replaced whenever watches should look again.
        self._written = asyncio.Event()
        # Each lease's length, or None until they are read from the history.
        self._leases: dict[int, int] | None = None
        self._expiries: dict[int, asyncio.Task[None]] = {}

    @abc.abstractmethod
    async def _run(self, work: Callable[[History], T]) -> T:
        """Run the work after all that was asked for before it."""

    @abc.abstractmethod
    async def _release(self) -> None:
        """Close the history."""

    async def get(self, key: str) -> tuple[Entry | None, int]:
        return await self._call(lambda history: history.get(key))

    async def page(self, start: str, end: str, limit: int, revision: int = 0) -> Page:
        return await self._call(lambda history: history.page(start, end, limit, revision))

    async def transact(self, guards: Sequence[Guard], writes: Sequence[Write]) -> int | None:
        if not self.limits.allow(guards, writes):
            raise TooLarge(
                f"cannot store this much at once: the embedded store takes {self.limits.size / MIB:.3g} MiB "
                f"and {self.limits.operations} operations; use smaller values"
            )
        revision = await self._call(lambda history: history.transact(guards, writes), writing=bool(writes))
        if revision and self.on_write:
            self.on_write(weigh(writes))
        return revision

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[Commit, None]:
        def read(history: History) -> tuple[list[Commit], int, bool]:
            commits, until = history.commits(prefix, after)
            return commits, until, until >= history.revision()

        while True:
            written = self._written
            commits, after, caught_up = await self._call(read)
            for commit in commits:
                yield commit
            if caught_up:
                await written.wait()

    async def grant_lease(self, seconds: int) -> int:
        lease = await self._call(lambda history: history.grant_lease(seconds))
        (await self._open())[lease] = seconds
        self._start_timer(lease, seconds)
        return lease

    async def renew_lease(self, lease: int) -> bool:
        seconds = (await self._open()).get(lease)
        if seconds is not None:
            self._start_timer(lease, seconds)
        return seconds is not None

    async def revoke_lease(self, lease: int) -> None:
        (await self._open()).pop(lease, None)
        await self._call(lambda history: history.revoke_lease(lease), writing=True)
        if timer := self._expiries.pop(lease, None):
            timer.cancel()

    async def compact(self, revision: int) -> None:
        await self._call(lambda history: history.compact(revision))

    async def size(self) -> Size:
        return await self._call(History.size)

    async def defragment(self) -> None:
        await self._call(History.defragment)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._wake_watches()
        for timer in self._expiries.values():
            timer.cancel()
        await self._release()

    async def _call(self, work: Callable[[History], T], *, writing: bool = False) -> T:
        await self._open()
        self._require_open()
        try:
            return await self._run(work)
        finally:
            # Also when the caller is cancelled: the write may still happen, and a watch's read queues behind it.
            if writing:
                self._wake_watches()

    async def _open(self) -> dict[int, int]:
        self._require_open()
        if self._leases is None:
            leases = await self._run(History.leases)
            if self._leases is None:
                self._leases = leases
                for lease, seconds in leases.items():
                    self._start_timer(lease, seconds)
        return self._leases

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable("the store is closed")

    def _wake_watches(self) -> None:
        self._written.set()
        self._written = asyncio.Event()

    def _start_timer(self, lease: int, seconds: int) -> None:
        if earlier := self._expiries.get(lease):
            earlier.cancel()
        self._expiries[lease] = asyncio.create_task(self._expire(lease, seconds), name=f"lease {lease}")

    async def _expire(self, lease: int, seconds: int) -> None:
        while not self._closed and lease in self._expiries:
            await asyncio.sleep(seconds)
            with contextlib.suppress(Unavailable, StoreFull):
                await self.revoke_lease(lease)
