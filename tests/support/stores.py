"""One controller's connection to a shared store, which a test can count, hold up and cut."""

import asyncio
import contextlib

from charmwire.errors import Unavailable


class Link:
    def __init__(self, store):
        self.store = store
        self.transactions = []
        self.gets = 0
        self.down = False
        # Awaited with each transaction's writes, once it has taken effect and before it is answered.
        self.after_transaction = None
        # Clear them to hold back the watch, or the answers of `get`.
        self.watching, self.answering = asyncio.Event(), asyncio.Event()
        self.watching.set()
        self.answering.set()

    def __getattr__(self, name):
        self._check()
        return getattr(self.store, name)

    async def get(self, key):
        self._check()
        self.gets += 1
        answer = await self.store.get(key)
        await self.answering.wait()
        return answer

    async def transact(self, guards, writes):
        self._check()
        self.transactions.append((guards, writes))
        revision = await self.store.transact(guards, writes)
        if self.after_transaction:
            await self.after_transaction(writes)
        return revision

    async def watch(self, prefix, after):
        async with contextlib.aclosing(self.store.watch(prefix, after)) as commits:
            async for commit in commits:
                await self.watching.wait()
                self._check()
                yield commit

    def _check(self):
        if self.down:
            raise Unavailable("the link is down")
