"""The journal and the log: records that are only ever added at one end and trimmed at the other."""

import asyncio
import collections
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from charmwire.errors import CursorExpired
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import LogBatch
from charmwire_controller.db import journal
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange

Appended = JournalEntry | LogBatch
A = TypeVar("A", JournalEntry, LogBatch)

PAGE_BYTES = 256 * 1024


def in_commit_order(database: Database, partition: str, records: Iterable[A]) -> list[A]:
    """The order is the same on every controller, and after a restart."""

    def position(record: A) -> tuple[int, tuple[float, str]]:
        return database.revision_of(partition, type(record), record.id), journal.place_in_commit(record)

    return sorted(records, key=position)


def kept(database: Database, partition: str, table: type[A]) -> list[A]:
    return in_commit_order(database, partition, database.partition(partition).all(table))


def index_of(records: Sequence[Appended], key: str) -> int:
    for index, record in enumerate(records):
        if record.id == key:
            return index
    raise CursorExpired(
        "cannot resume: the cursor is older than the kept history, or is not from this model; read without it"
    )


async def pages(
    database: Database, partition: str, table: type[A], backlog: Sequence[A], place: str, follow: bool
) -> AsyncIterator[list[A]]:
    """The backlog, then with `follow` what is added after `place`, the newest record. The first page may be empty.

    Start it with no await since those two were read. It ends when the model does. All that a reader holds besides its
    backlog is references to records that are still kept, so a slow one costs little and falls off in the end.
    """
    unread: collections.OrderedDict[str, A] = collections.OrderedDict()
    changed = asyncio.Event()
    fell_off = False

    def notice(changes: Sequence[RecordChange]) -> None:
        nonlocal fell_off
        added = []
        for change in changes if follow else ():
            if change.partition != partition:
                continue
            if change.table is table and change.new is None:
                fell_off |= unread.pop(change.key, None) is not None
            elif isinstance(change.new, table) and change.old is None:
                added.append(change.new)
            if change.table is table or change.new is None:
                changed.set()
        unread.update((record.id, record) for record in in_commit_order(database, partition, added))

    with database.subscribed(notice):
        waiting = collections.OrderedDict((record.id, record) for record in backlog)
        yield _take_page(waiting)
        while waiting:
            yield _take_page(waiting)
        while follow:
            changed.clear()
            records = database.partition(partition)
            if records.is_empty():
                return
            # After an outage the mirror never sees what came and went meanwhile, but then `place` has gone too.
            if fell_off or (place and records.get(table, place) is None):
                raise CursorExpired("cannot go on: the reader fell behind the kept history; read again from the start")
            if page := _take_page(unread):
                place = page[-1].id
                yield page
            else:
                await changed.wait()


def _take_page(records: collections.OrderedDict[str, A]) -> list[A]:
    page, size = [], 0
    while records and size < PAGE_BYTES:
        page.append(records.popitem(last=False)[1])
        size += page[-1].ByteSize()
    return page
