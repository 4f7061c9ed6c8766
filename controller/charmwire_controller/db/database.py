"""A controller's records: read from a mirror of the store, and changed by functions of that mirror."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Collection, Iterable
from typing import NoReturn, TypeVar

from google.protobuf.message import Message

from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire_controller.db import journal
from charmwire_controller.db.blobs import Chunks
from charmwire_controller.db.commit import Committer, Writer
from charmwire_controller.db.expiry import ReceiptExpiry
from charmwire_controller.db.history import History
from charmwire_controller.db.keys import Layout
from charmwire_controller.db.lease import Lease
from charmwire_controller.db.maintenance import Maintenance
from charmwire_controller.db.mirror import Listener, Mirror, Reflector
from charmwire_controller.db.sealing import Sealer
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.db.versions import Converter
from charmwire_controller.store.base import Store

T = TypeVar("T")


class Database:
    """One controller's access to the records. Any number of controllers may share a store and a prefix.

    `convert` migrates the records of an older format. Calls raise Unavailable while the store does not answer.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        *,
        convert: Converter | None = None,
        clock: Callable[[], float] = time.time,
        rng: random.Random | None = None,
    ) -> None:
        self.now = clock
        self.random = rng or random.SystemRandom()
        self._layout = layout = Layout(prefix)
        self._mirror = mirror = Mirror(layout)
        self._reflector = reflector = Reflector(store, prefix, mirror, clock, convert)
        self._maintenance = Maintenance(store, layout)
        self._writer = Writer(store, mirror, reflector, self._maintenance, self.random)
        self._committer = Committer(reflector, self._writer, clock, self.random)
        self.lease = Lease(store, layout, self._writer)
        self.chunks = Chunks(store, mirror, reflector, self._writer)
        self.history = History(store, mirror, reflector)
        self._sealer = Sealer(self.history, mirror, reflector, self._writer)
        self.receipt_expiry = ReceiptExpiry(store, mirror, reflector, self._writer)

    async def run(self) -> NoReturn:
        """Serve the other methods, through any outage. Raises Refused if the store's data is not for this build."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._committer.run(), name="store commits")
                tasks.create_task(self._reflector.run(), name="store watch")
                tasks.create_task(self._reflector.serve_syncs(), name="store reads")
                tasks.create_task(self._sealer.run(), name="sealing")
                tasks.create_task(self._writer.finish_abandoned(), name="staged changes")
                tasks.create_task(self._maintenance.run(), name="store maintenance")
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        raise AssertionError("the database's tasks run until they are cancelled")

    @property
    def available_since(self) -> float | None:
        """When the latest outage ended, or None during one."""
        return self._reflector.available_since

    @property
    def revision(self) -> int:
        """The store's revision that the mirror shows."""
        return self._mirror.revision

    async def sync(self, partitions: Collection[str] | None = None) -> None:
        """Wait until the mirror holds every write that any controller had acknowledged when this was called.

        It also waits for any large change that is half written, unless that is to none of the `partitions`.
        """
        await self._reflector.sync(partitions)

    async def ready(self, partition: str) -> None:
        """Wait until no large change to the partition is half written, as far as the mirror knows."""
        await self._reflector.ready([partition])

    async def change(self, work: Callable[[Change], T], lane: str = SHARED, tries: int | None = None) -> T:
        """Commit all that `work` writes or none of it, and return its result once the mirror shows the writes.

        `work` may run several times, and must have no other effect. What it returns or raises counts only once its
        reads are known to be fresh. After Unavailable, or if the caller is cancelled, it may have been committed.
        It queues behind the changes of `lane`, which should be the partition that it mostly writes. Those that
        share its batch share its conflicts too; with `tries`, it raises Unavailable after that many.
        """
        return await self._committer.change(work, lane, tries)

    async def transact(self, partition: str, work: Callable[[Txn], T], tries: int | None = None) -> T:
        """Commit a change that the controller makes by itself in one partition, with its journal entry."""

        def journaled(change: Change) -> T:
            txn = change.partition(partition)
            change.cause.entry = change.new_token()
            result = work(txn)
            journal.record(txn, change.cause.entry)
            return result

        return await self.change(journaled, partition, tries)

    def partition(self, name: str) -> Snapshot:
        """The partition's records in the mirror, which may be stale. It is one object for as long as it has any."""
        return self._mirror.partition(name)

    def models(self) -> list[str]:
        """The UUIDs of the models that have records, sorted."""
        return self._mirror.models()

    def revision_of(self, partition: str, table: type[Message], key: str | int) -> int:
        """The store's revision when the record was last written, or 0. Changes committed together share one."""
        return self._mirror.revision_of(self._layout.record(partition, table, str(key)))

    def time_commits(self, timer: Callable[[float], None]) -> None:
        """From now on, tell `timer` how many seconds each transaction took in the store."""
        self._writer.timer = timer

    def subscribed(
        self, listener: Listener, tables: Iterable[type[Message]] | None = None, partition: str | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Call the listener each time that the mirror has taken a whole commit. It must not block or raise.

        With `tables` or a `partition`, it is told only of their records.
        """
        return self._mirror.subscribed(listener, tables, partition)
