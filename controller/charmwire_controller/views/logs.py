"""The model's log, filtered as `debug-log` asks. A cursor is the id of a batch."""

import functools
import itertools
from collections.abc import AsyncIterator, Callable

from charmwire import globs, names
from charmwire.errors import InvalidInput
from charmwire.settings import LOG_LEVELS
from charmwire.v1.records_pb2 import LogBatch, LogLine
from charmwire.v1.reports_pb2 import LogPage, LogsRequest
from charmwire_controller.db.database import Database
from charmwire_controller.views import redaction, streams

Filter = Callable[[LogLine], bool]


async def read(
    database: Database, model: str, request: LogsRequest, *, with_output: bool = True
) -> AsyncIterator[LogPage]:
    """Without `with_output`, what hooks and actions printed is left out."""
    asked_for = line_filter(request)
    wanted = asked_for if with_output else lambda line: asked_for(line) and not redaction.is_process_output(line)
    batches = streams.kept(database, model, LogBatch)
    place = batches[-1].id if batches else ""
    if request.cursor:
        batches = batches[streams.index_of(batches, request.cursor) + 1 :]
    elif request.HasField("last"):
        batches = _newest(batches, wanted, request.last)
    cursor = place
    async for page in streams.pages(database, model, LogBatch, batches, place, request.follow):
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
