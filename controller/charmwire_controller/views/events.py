"""Events and their cursors. A cursor is a journal entry's id and the index of an event in it."""

import re
from collections.abc import AsyncIterator, Iterator

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.state.snapshot import copy
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.reports_pb2 import EventPage, EventsRequest
from charmwire_controller.db.database import Database
from charmwire_controller.views import streams


async def read(database: Database, model: str, request: EventsRequest) -> AsyncIterator[EventPage]:
    entries = streams.kept(database, model, JournalEntry)
    place = entries[-1].id if entries else ""
    cursor, resumed, seen = request.cursor, "", 0
    if cursor:
        resumed, seen = _parse(cursor)
        entries = entries[streams.index_of(entries, resumed) :]
    elif request.from_now and entries:
        cursor, entries = _end_of(entries[-1]), []
    async for page in streams.pages(database, model, JournalEntry, entries, place, request.follow):
        events = [event for entry in page for event in of_entry(entry, seen if entry.id == resumed else 0)]
        cursor = _end_of(page[-1]) if page else cursor
        yield EventPage(events=events, cursor=cursor)


def of_entry(entry: JournalEntry, first: int = 0) -> Iterator[Event]:
    for index in range(first, len(entry.events)):
        yield completed(entry, index)


def completed(entry: JournalEntry, index: int) -> Event:
    """An event with what is stored only once, in its entry."""
    event = copy(entry.events[index])
    event.cursor, event.time = f"{entry.id}.{index}", entry.time
    if not event.HasField("cause"):
        event.cause.CopyFrom(entry.cause)
    return event


def _end_of(entry: JournalEntry) -> str:
    return f"{entry.id}.{max(len(entry.events) - 1, 0)}"


def _parse(cursor: str) -> tuple[str, int]:
    """The entry, and how many of its events the reader has had."""
    if match := re.fullmatch(r"(.+)\.([0-9]{1,9})", cursor):
        return match[1], int(match[2]) + 1
    raise InvalidInput(f"invalid cursor {names.quote(cursor)}: take one from `ctl events --format json`")
