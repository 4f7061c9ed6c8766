"""Reading and following the journal and the log, which are appended to at one end and trimmed at the other.

An event's cursor is its journal entry's id and its index there. The log's cursor is the id of a batch.
"""

import asyncio
import collections
import functools
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from charmwire import globs, names
from charmwire.errors import CursorExpired, InvalidInput, Reason
from charmwire.settings import LOG_LEVELS
from charmwire.state.snapshot import copy
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import LogBatch, LogLine
from charmwire.v1.reports_pb2 import EventPage, EventsRequest, LogPage, LogsRequest
from charmwire_controller.db import journal
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.views import redaction


async def read_events(database: Database, model: str, request: EventsRequest) -> AsyncIterator[EventPage]:
    entries = kept(database, model, JournalEntry)
    place = entries[-1].id if entries else ""
    cursor, resumed, seen = request.cursor, "", 0
    if cursor:
        resumed, seen = _parse_cursor(cursor)
        entries = entries[_index_of(entries, resumed) :]
    elif request.from_now and entries:
        cursor, entries = _end_of(entries[-1]), []
    async for page in _pages(database, model, JournalEntry, entries, place, request.follow):
        events = [event for entry in page for event in events_of(entry, seen if entry.id == resumed else 0)]
        cursor = _end_of(page[-1]) if page else cursor
        yield EventPage(events=events, cursor=cursor)


def events_of(entry: JournalEntry, first: int = 0) -> Iterator[Event]:
    for index in range(first, len(entry.events)):
        yield event_at(entry, index)


def event_at(entry: JournalEntry, index: int) -> Event:
    """An event with what is stored only once, in its entry."""
    event = copy(entry.events[index])
    event.cursor, event.time = f"{entry.id}.{index}", entry.time
    if not event.HasField("cause"):
        event.cause.CopyFrom(entry.cause)
    return event


def _end_of(entry: JournalEntry) -> str:
    return f"{entry.id}.{max(len(entry.events) - 1, 0)}"


def _parse_cursor(cursor: str) -> tuple[str, int]:
    """The entry, and how many of its events the reader has had."""
    if match := re.fullmatch(r"(.+)\.([0-9]{1,9})", cursor):
        return match[1], int(match[2]) + 1
    raise InvalidInput(f"invalid cursor {names.quote(cursor)}", Reason.INVALID_CURSOR)


Filter = Callable[[LogLine], bool]


async def read_logs(
    database: Database, model: str, request: LogsRequest, *, with_output: bool = True
) -> AsyncIterator[LogPage]:
    """Without `with_output`, what hooks and actions printed is left out."""
    asked_for = line_filter(request)
    wanted = asked_for if with_output else lambda line: asked_for(line) and not redaction.is_process_output(line)
    batches = kept(database, model, LogBatch)
    place = batches[-1].id if batches else ""
    if request.cursor:
        batches = batches[_index_of(batches, request.cursor) + 1 :]
    elif request.HasField("last"):
        batches = _newest(batches, wanted, request.last)
    cursor = place
    async for page in _pages(database, model, LogBatch, batches, place, request.follow):
        cursor = page[-1].id if page else cursor
        yield LogPage(lines=[line for batch in page for line in batch.lines if wanted(line)], cursor=cursor)


def line_filter(request: LogsRequest) -> Filter:
    level = {"": LOG_LEVELS[0], "WARN": "WARNING"}.get(request.level.upper(), request.level.upper())
    if level not in LOG_LEVELS:
        raise InvalidInput(f"invalid level {names.quote(request.level)}: choose from {', '.join(LOG_LEVELS)}")
    too_low = LOG_LEVELS[: LOG_LEVELS.index(level)]
    included, excluded = globs.matcher(request.include), globs.matcher(request.exclude)
    included_modules, excluded_modules = set(request.include_modules), set(request.exclude_modules)

    @functools.lru_cache(maxsize=1024)
    def is_wanted_source(entity: str, module: str) -> bool:
        return (
            (not request.include or _is_entity(entity, included))
            and (not request.include_modules or _is_module(module, included_modules))
            and not _is_entity(entity, excluded)
            and not _is_module(module, excluded_modules)
        )

    return lambda line: line.level not in too_low and is_wanted_source(line.entity, line.module)


def _is_entity(tag: str, matches: Callable[[str], bool]) -> bool:
    kind, _, name = tag.partition("-")
    spellings = [tag, name]
    if kind == "unit":
        application, _, number = name.rpartition("-")
        spellings = [tag, f"{application}/{number}", application, f"application-{application}"]
    return any(map(matches, spellings))


def _is_module(module: str, parents: set[str]) -> bool:
    return bool(parents) and not parents.isdisjoint(itertools.accumulate(module.split("."), "{}.{}".format))


def _newest(batches: list[LogBatch], wanted: Filter, count: int) -> list[LogBatch]:
    """The batches cut down to the newest so many lines that match."""
    found = []
    for batch in reversed(batches):
        if not count:
            break
        lines = list(itertools.islice(filter(wanted, reversed(batch.lines)), count))
        found.append(LogBatch(id=batch.id, lines=reversed(lines)))
        count -= len(lines)
    return found[::-1]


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


def _index_of(records: Sequence[Appended], key: str) -> int:
    for index, record in enumerate(records):
        if record.id == key:
            return index
    raise CursorExpired(
        "cannot resume: the cursor is older than the kept history, or is not from this model; read without it"
    )


async def _pages(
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
