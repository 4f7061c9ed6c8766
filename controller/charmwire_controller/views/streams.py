"""Reading and following the journal and the log, which are appended to at one end and trimmed at the other.

An event's cursor is its journal entry's id and its index there. The log's cursor is the id of a batch.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator

from charmwire import globs, names
from charmwire.errors import InvalidInput, Reason
from charmwire.settings import LOG_LEVELS
from charmwire.state.snapshot import copy
from charmwire.state.tables import R
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import LogBatch, LogLine
from charmwire.v1.reports_pb2 import EventPage, EventsRequest, LogPage, LogsRequest
from charmwire_controller.db import ledgers
from charmwire_controller.db.database import Database
from charmwire_controller.db.history import Reader
from charmwire_controller.views import redaction


async def read_events(database: Database, model: str, request: EventsRequest) -> AsyncIterator[EventPage]:
    reader = await database.history.open(model, JournalEntry)
    cursor, resumed, seen, start = request.cursor, "", 0, reader.start
    if cursor:
        resumed, seen = _parse_cursor(cursor)
        start = await reader.after(resumed) - 1
    elif request.from_now and (newest := await reader.newest()):
        cursor, start = _end_of(newest), reader.end
    elif request.last:
        start = max(start, reader.end - request.last)
    following = None
    if request.follow:
        following = database.history.follow(model, JournalEntry, reader.end, interval=request.interval)
    async with contextlib.aclosing(_pages(reader.pages(start), following)) as pages:
        async for page in pages:
            events = [event for entry in page for event in events_of(entry, seen if entry.id == resumed else 0)]
            cursor = _end_of(page[-1]) if page else cursor
            yield EventPage(events=events, cursor=cursor)


def events_of(entry: JournalEntry, first: int = 0) -> Iterator[Event]:
    for index in range(first, len(entry.events)):
        yield event_at(entry, index)


def event_at(entry: JournalEntry, index: int) -> Event:
    """An event with what is stored only once, in its entry."""
    event = copy(entry.events[index])
    event.cursor, event.time = f"{entry.id}.{index}", event.time or entry.time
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
    reader = await database.history.open(model, LogBatch)
    about = request.include if request.include and not any(map(globs.is_glob, request.include)) else None
    if request.cursor:
        backlog = reader.pages(await reader.after(request.cursor), about=about)
    elif request.HasField("last"):
        backlog = _newest(reader, about, wanted, request.last)
    else:
        backlog = reader.pages(reader.start, about=about)
    newest = await reader.newest()
    following = database.history.follow(model, LogBatch, reader.end) if request.follow else None
    async with contextlib.aclosing(_pages(_up_to(newest, backlog), following)) as pages:
        async for page in pages:
            lines = [line for batch in page for line in batch.lines if wanted(line)]
            yield LogPage(lines=lines, cursor=page[-1].id if page else "")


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
    return any(map(matches, ledgers.entity_spellings(tag)))


def _is_module(module: str, parents: set[str]) -> bool:
    return bool(parents) and not parents.isdisjoint(itertools.accumulate(module.split("."), "{}.{}".format))


async def _newest(
    reader: Reader[LogBatch], about: Collection[str] | None, wanted: Filter, count: int
) -> AsyncIterator[list[LogBatch]]:
    """Pages of the batches cut down to the newest so many lines that match, oldest first."""
    found = []
    pages = reader.pages(about=about, newest_first=True)
    while count and (page := await anext(pages, None)):
        kept = []
        for batch in page:
            if lines := list(itertools.islice(filter(wanted, reversed(batch.lines)), count)):
                kept.append(LogBatch(id=batch.id, lines=reversed(lines)))
                count -= len(lines)
        if kept:
            found.append(kept[::-1])
    while found:
        yield found.pop()


async def _up_to(newest: LogBatch | None, pages: AsyncIterator[list[LogBatch]]) -> AsyncIterator[list[LogBatch]]:
    """The pages, the last of which ends at the newest batch, so that its cursor is past all that was left out."""
    last: list[LogBatch] = []
    async for page in pages:
        if last:
            yield last
        last = page
    if newest:
        yield [*last, LogBatch(id=newest.id)]


async def _pages(
    backlog: AsyncIterator[list[R]], following: AsyncGenerator[list[R], None] | None
) -> AsyncGenerator[list[R], None]:
    """The backlog, of which the first page may be empty, and then what follows it."""
    yield await anext(backlog, [])
    async for page in backlog:
        yield page
    if following:
        async with contextlib.aclosing(following):
            async for page in following:
                yield page
