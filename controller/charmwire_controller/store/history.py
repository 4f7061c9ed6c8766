"""Every kept version of every key, in a SQLite database. All calls block, and come from one thread."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence

from charmwire.errors import NotFound
from charmwire_controller.store.base import (
    Commit,
    Compacted,
    Delete,
    Entry,
    Guard,
    Page,
    Put,
    Size,
    Unchanged,
    Write,
    end_of,
)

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


class History:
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
        """Returns the store's revision."""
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
