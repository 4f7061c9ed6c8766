"""Finding out how far the mirror must be for a read to be fresh, with one question to the store for many readers."""

import asyncio
from typing import NoReturn

from charmwire.errors import Unavailable
from charmwire_controller.db.follower import Follower
from charmwire_controller.db.layout import Layout
from charmwire_controller.store.base import Store


class Freshness:
    def __init__(self, store: Store, layout: Layout, follower: Follower) -> None:
        self._store = store
        self._layout = layout
        self._follower = follower
        self._waiting: list[asyncio.Future[int]] = []
        self._wanted = asyncio.Event()

    async def sync(self) -> None:
        await self._follower.ready()
        head: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.append(head)
        self._wanted.set()
        await self._follower.reach(await head)

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                await self._answer()
        finally:
            self._fail("the controller is stopping")

    async def _answer(self) -> None:
        # Whoever comes once the question is on its way waits for the next, whose answer cannot predate their call.
        count = len(self._waiting)
        if not count:
            return
        try:
            head, _ = await self._store.get(self._layout.head)
            if head is None:
                raise Unavailable("the store no longer holds this controller's data")
        except Unavailable as error:
            self._follower.report(error)
            self._fail(str(error))
            return
        answered, self._waiting = self._waiting[:count], self._waiting[count:]
        for waiter in answered:
            if not waiter.done():
                waiter.set_result(head.revision)

    def _fail(self, reason: str) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.done():
                waiter.set_exception(Unavailable(reason))
