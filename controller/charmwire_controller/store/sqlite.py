"""The embedded store: etcd's revisions, watches and leases on one SQLite file.

`SqliteStore` has the watches and lease timers. It runs `MvccFile`, which has the SQL, on a thread of its own, so that
no fsync stalls the event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import sqlite3
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from charmwire.errors import NotFound, TooLarge, Unavailable
from charmwire_controller.store.base import (
    LARGE_LIMITS,
    MIB,
    Commit,
    Compacted,
    Delete,
    Entry,
    Guard,
    Page,
    Put,
    Size,
    Store,
    StoreFull,
    Unchanged,
    Write,
    end_of,
    weigh,
)

T = TypeVar("T")

# The lock is exclusive because a watch would not notice another process's writes.
_SETTINGS = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = {16 * MIB};
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
"""
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS clock (revision INTEGER NOT NULL, compacted INTEGER NOT NULL);
INSERT INTO clock SELECT 1, 0 WHERE NOT EXISTS (SELECT * FROM clock);
-- A NULL value is a deletion.
CREATE TABLE IF NOT EXISTS versions (key TEXT NOT NULL, revision INTEGER NOT NULL, value BLOB, UNIQUE (key, revision));
CREATE INDEX IF NOT EXISTS versions_in_order ON versions (revision);
CREATE TABLE IF NOT EXISTS live (key TEXT PRIMARY KEY, revision INTEGER NOT NULL, lease INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS leases (id INTEGER PRIMARY KEY AUTOINCREMENT, seconds INTEGER NOT NULL);
COMMIT;
"""
_PAGE = """
SELECT key, value, revision FROM versions AS this
WHERE key >= :start AND key < :end
    AND revision = (SELECT max(revision) FROM versions WHERE key = this.key AND revision <= :revision)
    AND value IS NOT NULL
ORDER BY key LIMIT :limit
"""
_COMPACT = """
DELETE FROM versions AS this WHERE revision <= :revision AND (
    typeof(value) = 'null'
    OR EXISTS (SELECT * FROM versions WHERE key = this.key AND revision > this.revision AND revision <= :revision)
)
"""
# Revisions that a watch reads at once while it catches up.
_CATCH_UP = 200


class SqliteStore(Store):
    """The file is made and opened by the first call. One process at a time may have it."""

    def __init__(self, path: Path) -> None:
        self.limits = LARGE_LIMITS
        self._path = path
        self._thread = concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._history: MvccFile | None = None
        self._closed = False
        # Set and replaced whenever watches should look again.
        self._written = asyncio.Event()
        # Each lease's length, or None until they are read from the history.
        self._leases: dict[int, int] | None = None
        self._expiries: dict[int, asyncio.Task[None]] = {}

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
        def read(history: MvccFile) -> tuple[list[Commit], int, bool]:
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

    async def compact(self, revision: int) -> None:
        await self._call(lambda history: history.compact(revision))

    async def size(self) -> Size:
        return await self._call(MvccFile.size)

    async def defragment(self) -> None:
        await self._call(MvccFile.defragment)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._wake_watches()
        for timer in self._expiries.values():
            timer.cancel()
        await self._release()

    async def _call(self, work: Callable[["MvccFile"], T], *, writing: bool = False) -> T:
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
            leases = await self._run(MvccFile.leases)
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
                await self._revoke_lease(lease)

    async def _revoke_lease(self, lease: int) -> None:
        (await self._open()).pop(lease, None)
        await self._call(lambda history: history.revoke_lease(lease), writing=True)
        if timer := self._expiries.pop(lease, None):
            timer.cancel()

    async def _run(self, work: Callable[["MvccFile"], T]) -> T:
        """Run the work on the store's thread, after all that was asked for before it."""
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: work(self._connect())))
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise  # The caller's mistake, which trying again would not cure.
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_FULL:
                raise StoreFull(f"cannot write to the store {self._path}: its disk is full; free some space") from error
            reason = "another controller has it open" if code == sqlite3.SQLITE_BUSY else error
            raise Unavailable(f"cannot use the store {self._path}: {reason}") from error

    async def _release(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    def _connect(self) -> "MvccFile":
        if self._history is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, isolation_level=None, timeout=1)
            try:
                connection.executescript(_SETTINGS)
                self._history = MvccFile(connection)
            except sqlite3.Error:
                connection.close()
                raise
        return self._history

    def _disconnect(self) -> None:
        if self._history:
            self._history.close()


class MvccFile:
    """Every kept version of every key (MVCC, as in etcd). All calls block, and come from one thread."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        """The connection must be in autocommit mode."""
        self._connection = connection
        self._execute = connection.execute
        connection.executescript(_SCHEMA)

    def get(self, key: str) -> tuple[Entry | None, int]:
        query = "SELECT key, value, revision FROM live JOIN versions USING (key, revision) WHERE key = ?"
        row = self._execute(query, (key,)).fetchone()
        return Entry(*row) if row else None, self.revision()

    def page(self, start: str, end: str, limit: int, revision: int) -> Page:
        revision = revision or self.revision()
        self._require_kept(revision)
        rows = self._execute(_PAGE, {"start": start, "end": end, "limit": limit, "revision": revision})
        return Page([Entry(*row) for row in rows], revision)

    def commits(self, prefix: str, after: int) -> tuple[list[Commit], int]:
        """The next commits under the prefix, and the revision that they are complete up to."""
        self._require_kept(after)
        until = max(after, min(self.revision(), after + _CATCH_UP))
        query = """
            SELECT revision, key, value FROM versions INDEXED BY versions_in_order
            WHERE revision > ? AND revision <= ? AND key >= ? AND key < ? ORDER BY revision, rowid
        """
        commits: list[Commit] = []
        for revision, key, value in self._execute(query, (after, until, prefix, end_of(prefix))):
            if not commits or commits[-1].revision != revision:
                commits.append(Commit(revision, {}))
            commits[-1].values[key] = value
        return commits, until

    def transact(self, guards: Sequence[Guard], writes: Sequence[Write]) -> int | None:
        if not all(map(self._holds, guards)):
            return None
        with self._transaction():
            return self._write(writes)

    def leases(self) -> dict[int, int]:
        """Each lease's length in seconds."""
        return dict(self._execute("SELECT id, seconds FROM leases ORDER BY id"))

    def grant_lease(self, seconds: int) -> int:
        return self._execute("INSERT INTO leases (seconds) VALUES (?)", (seconds,)).lastrowid or 0

    def revoke_lease(self, lease: int) -> int:
        """End the lease, delete its keys and return the store's revision."""
        with self._transaction():
            self._execute("DELETE FROM leases WHERE id = ?", (lease,))
            keys = self._execute("SELECT key FROM live WHERE lease = ? AND lease != 0", (lease,))
            return self._write([Delete(key) for (key,) in keys])

    def compact(self, revision: int) -> None:
        with self._transaction():
            query = "UPDATE clock SET compacted = ?1 WHERE compacted < ?1 AND ?1 <= revision"
            if self._execute(query, (revision,)).rowcount:
                self._execute(_COMPACT, {"revision": revision})

    def size(self) -> Size:
        page, pages, free = (self._number(f"PRAGMA {name}") for name in ("page_size", "page_count", "freelist_count"))
        return Size(total=pages * page, in_use=(pages - free) * page)

    def defragment(self) -> None:
        self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def close(self) -> None:
        self._connection.close()

    def _holds(self, guard: Guard) -> bool:
        if isinstance(guard, Unchanged):
            return self._number("SELECT revision FROM live WHERE key = ?", guard.key) == guard.revision
        query = "SELECT 1 FROM live WHERE key >= ? AND key < ? AND revision > ? LIMIT 1"
        return not self._number(query, guard.key, end_of(guard.key), guard.revision)

    def _write(self, writes: Sequence[Write]) -> int:
        revision = self.revision() + 1
        before = self._connection.total_changes
        for write in writes:
            if isinstance(write, Put):
                if write.lease and not self._number("SELECT id FROM leases WHERE id = ?", write.lease):
                    raise NotFound("cannot write to the store: the key's lease has ended")
                self._execute("INSERT INTO versions VALUES (?, ?, ?)", (write.key, revision, write.value))
                self._execute("REPLACE INTO live VALUES (?, ?, ?)", (write.key, revision, write.lease))
            else:
                span = (write.key, write.key + "\0" if isinstance(write, Delete) else end_of(write.key))
                query = "INSERT INTO versions SELECT key, ?, NULL FROM live WHERE key >= ? AND key < ?"
                self._execute(query, (revision, *span))
                self._execute("DELETE FROM live WHERE key >= ? AND key < ?", span)
        if self._connection.total_changes == before:
            return revision - 1
        self._execute("UPDATE clock SET revision = ?", (revision,))
        return revision

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._execute("BEGIN")
        with self._connection:  # Commits, or rolls back.
            yield

    def _require_kept(self, revision: int) -> None:
        if revision < self._number("SELECT compacted FROM clock"):
            raise Compacted(f"the store no longer keeps revision {revision}")

    def revision(self) -> int:
        return self._number("SELECT revision FROM clock")

    def _number(self, query: str, *arguments: object) -> int:
        row = self._execute(query, arguments).fetchone()
        return row[0] if row else 0
