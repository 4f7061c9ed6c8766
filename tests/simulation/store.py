"""As much of a store as a controller uses in a short life, on a dict, which makes a run a fifth quicker."""

import asyncio
import collections

from charmwire.errors import NotFound, TooLarge
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.ledgers_pb2 import LedgerBlock
from charmwire_controller.db import ledgers
from charmwire_controller.store.base import Commit, Delete, Entry, Page, Put, Size, Unchanged, end_of

PREFIX = "/simulation"


class DictStore:
    may_maintain = True

    def __init__(self, limits):
        self.limits = limits
        self._entries = {}
        self._commits = []
        # Each live lease's length and timer, and the lease of each key that has one.
        self._leases, self._leased, self._granted = {}, {}, 0
        self._written = asyncio.Event()
        # Each model's journal blocks that have not been taken yet, with their revisions.
        self._journals = collections.defaultdict(collections.deque)

    def take_journal(self, model, revision):
        """The entries that were appended up to that revision, each once."""
        blocks = self._journals[model]
        while blocks and blocks[0][0] <= revision:
            yield from map(JournalEntry.FromString, ledgers.unpack([LedgerBlock.FromString(blocks.popleft()[1])]))

    async def get(self, key):
        return self._entries.get(key), len(self._commits)

    async def range(self, prefix, page_size=None):
        yield await self.page(prefix, end_of(prefix), None)

    async def page(self, start, end, limit, revision=0):
        return Page(
            sorted(each for key, each in self._entries.items() if start <= key < end)[:limit], len(self._commits)
        )

    async def transact(self, guards, writes):
        if not self.limits.allow(guards, writes):
            raise TooLarge("too many operations")
        if not all(map(self._holds, guards)):
            return None
        if any(isinstance(write, Put) and write.lease and write.lease not in self._leases for write in writes):
            raise NotFound("the lease has ended")
        return self._write(writes)

    def _write(self, writes):
        values = {}
        for write in writes:
            if isinstance(write, Put):
                if write.lease:
                    self._leased[write.key] = write.lease
                assert write.key not in values, f"{write.key} is written twice"
                values[write.key] = write.value
            else:
                keys = (
                    [write.key] if isinstance(write, Delete) else [k for k in self._entries if k.startswith(write.key)]
                )
                values.update((key, None) for key in keys if key in self._entries)
        if values:
            self._commits.append(Commit(len(self._commits) + 1, values))
            self._written.set()
            self._written = asyncio.Event()
        for key, value in values.items():
            if value is None:
                del self._entries[key]
            else:
                self._entries[key] = Entry(key, value, len(self._commits))
                if "/JournalEntry/" in key and ledgers.is_open_block(key):
                    self._journals[key.split("/")[4]].append((len(self._commits), value))
        return len(self._commits)

    async def delete_prefix(self, prefix):
        await self.transact([], [Delete(key) for key in self._entries if key.startswith(prefix)])

    async def watch(self, prefix, after):
        while True:
            if after == len(self._commits):
                await self._written.wait()
            revision, values = self._commits[after]
            after = revision
            if watched := {key: value for key, value in values.items() if key.startswith(prefix)}:
                yield Commit(revision, watched)

    async def grant_lease(self, seconds):
        self._granted += 1
        self._start_timer(self._granted, seconds)
        return self._granted

    async def renew_lease(self, lease):
        if lease in self._leases:
            seconds, timer = self._leases[lease]
            timer.cancel()
            self._start_timer(lease, seconds)
        return lease in self._leases

    def _start_timer(self, lease, seconds):
        self._leases[lease] = seconds, asyncio.get_running_loop().call_later(seconds, self._expire, lease)

    def _expire(self, lease):
        del self._leases[lease]
        self._write([Delete(key) for key, holder in self._leased.items() if holder == lease])

    async def compact(self, revision):
        pass

    async def size(self):
        return Size(0, 0)

    def _holds(self, guard):
        if isinstance(guard, Unchanged):
            entry = self._entries.get(guard.key)
            return (entry.revision if entry else 0) == guard.revision
        if guard.revision == len(self._commits):
            return True
        newer = (key for commit in self._commits[guard.revision :] for key in commit.values)
        return not any(key.startswith(guard.key) and key in self._entries for key in newer)
