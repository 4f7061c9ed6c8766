"""Group commit: the changes that queue up while one transaction is in flight share the next."""

import asyncio
import collections
import dataclasses
import random
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from charmwire.errors import TooLarge, Unavailable
from charmwire_controller.db.batch import Batch
from charmwire_controller.db.txn import Change
from charmwire_controller.db.writer import Writer

T = TypeVar("T")

# Bounds how long a batch keeps the event loop.
_MOST_CHANGES = 200
_MOST_CONFLICTS = 100
_FIRST_BACKOFF = 0.002
_LONGEST_BACKOFF = 0.1


@dataclasses.dataclass
class _Request(Generic[T]):
    work: Callable[[Change], T]
    # Cancelled if the caller is.
    answered: asyncio.Future[None]
    # Of the latest run.
    result: T = dataclasses.field(init=False)
    error: Exception | None = None
    conflicts: int = 0
    # The store refused a batch that it was in, and it may or may not be the reason.
    alone: bool = False

    def run(self, change: Change) -> None:
        try:
            self.result, self.error = self.work(change), None
        except Exception as error:
            self.error = error

    def answer(self, error: Exception | None = None) -> None:
        self.error = error or self.error
        if not self.answered.done():
            self.answered.set_result(None)


class Committer:
    def __init__(self, writer: Writer, clock: Callable[[], float], rng: random.Random) -> None:
        self._writer = writer
        self._clock = clock
        self._random = rng
        self._queue: collections.deque[_Request[Any]] = collections.deque()
        self._in_flight: list[_Request[Any]] = []
        self._wanted = asyncio.Event()

    async def change(self, work: Callable[[Change], T]) -> T:
        await self._writer.ready()
        request = _Request(work, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        self._wanted.set()
        await request.answered
        if request.error is not None:
            raise request.error
        return request.result

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                try:
                    while self._queue:
                        await self._commit_next()
                except Unavailable as error:
                    # Those in the queue too, or each batch of them would wait out a time-out of its own.
                    self._fail_all(str(error))
        finally:
            self._fail_all("the controller is stopping")

    async def _commit_next(self) -> None:
        await self._writer.ready()
        batch = self._fill()
        if not self._in_flight:
            return
        try:
            stored = await self._writer.write(batch)
        except TooLarge as error:
            self._isolate(error)
            return
        if stored:
            for request in self._land():
                request.answer()
        else:
            await self._retry()

    def _fill(self) -> Batch:
        batch = self._writer.new_batch()
        while self._queue and len(self._in_flight) < _MOST_CHANGES:
            request = self._queue[0]
            if not request.answered.cancelled():
                if self._in_flight and (request.alone or self._in_flight[0].alone):
                    break
                change = Change(batch.base, self._clock(), self._random)
                request.run(change)
                if not batch.add(change, failed=request.error is not None):
                    break
                self._in_flight.append(request)
            self._queue.popleft()
        return batch

    def _land(self) -> list[_Request[Any]]:
        requests, self._in_flight = self._in_flight, []
        return requests

    def _isolate(self, error: TooLarge) -> None:
        requests = self._land()
        if len(requests) == 1:
            requests[0].answer(error)
            return
        for request in reversed(requests):
            request.alone = True
            self._queue.appendleft(request)

    async def _retry(self) -> None:
        """Another controller changed something that the batch read."""
        conflicts = self._in_flight[0].conflicts
        for request in reversed(self._land()):
            request.conflicts += 1
            if request.conflicts < _MOST_CONFLICTS:
                self._queue.appendleft(request)
            else:
                request.answer(Unavailable("other controllers keep changing the same records; try again"))
        if conflicts:
            await asyncio.sleep(self._random.uniform(0, min(_FIRST_BACKOFF * 2**conflicts, _LONGEST_BACKOFF)))
        await self._writer.catch_up()

    def _fail_all(self, reason: str) -> None:
        for request in (*self._land(), *self._queue):
            request.answer(Unavailable(reason))
        self._queue.clear()
