"""A store in memory, and a connection to a store that a test can interfere with."""

import asyncio
import contextlib
import sqlite3

from aetcd import rpc

from charmwire.errors import NotFound, Unavailable
from charmwire_controller.store.base import LARGE_LIMITS
from charmwire_controller.store.sqlite import MvccFile, SqliteStore


class MemoryStore(SqliteStore):
    """The embedded store with no file and no thread. Other tasks run between a call's effect and its answer."""

    def __init__(self, limits=LARGE_LIMITS):
        super().__init__(path=None)
        self.limits = limits
        self._history = MvccFile(sqlite3.connect(":memory:", isolation_level=None))

    async def _run(self, work):
        result = work(self._history)
        await asyncio.sleep(0)
        return result

    async def _release(self):
        self._history.close()


async def end_lease(store, lease):
    """Do now what the lease's expiry would, unless it has ended."""
    if isinstance(store, SqliteStore):
        await store._revoke_lease(lease)
    else:
        with contextlib.suppress(NotFound):
            await store._call(lambda member: member.lease.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))


class Link:
    """One controller's connection to a shared store, which a test can count, hold up and cut."""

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
