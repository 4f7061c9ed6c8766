"""All that a store holds at one revision. Nothing is locked, so the controller goes on working meanwhile."""

import asyncio
from collections.abc import AsyncIterator

from charmwire.errors import Unavailable
from charmwire.v1.backups_pb2 import BackupPart
from charmwire_controller.db import large_records
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import MIB, Compacted, Entry, Store, end_of

_RECORDS_A_PAGE = 500
_CHUNKS_A_PAGE = 4
_SEGMENTS_A_PAGE = 64
_PART_SIZE = 2 * MIB
_STAGING_PAUSES = (0.05,) * 200


async def parts(store: Store, layout: Layout) -> AsyncIterator[BackupPart]:
    """The chunks, the history, the receipts and then the records, and the end."""
    count = 0
    try:
        revision = await _whole_revision(store, layout)
        with store.reading_at(revision):
            async for part in _parts_at(store, layout, revision):
                count += len(part.entries.entries)
                yield part
    except Compacted:
        raise Unavailable("cannot finish the backup: the store dropped its history meanwhile; try again") from None
    yield BackupPart(end=BackupPart.End(entries=count))


async def _parts_at(store: Store, layout: Layout, revision: int) -> AsyncIterator[BackupPart]:
    for prefix, page_size in (
        (layout.chunks, _CHUNKS_A_PAGE),
        (layout.history, _SEGMENTS_A_PAGE),
        (layout.receipts, _RECORDS_A_PAGE),
        (layout.records, _RECORDS_A_PAGE),
    ):
        part, size = BackupPart(), 0
        async for entry in _entries(store, prefix, page_size, revision):
            key = entry.key.removeprefix(layout.root)
            value = await _whole_record(store, layout, entry, revision) if prefix == layout.records else entry.value
            part.entries.entries.add(key=key, value=value, revision=entry.revision)
            size += len(key) + len(value)
            if size >= _PART_SIZE:
                yield part
                part, size = BackupPart(), 0
        if size:
            yield part


async def _whole_revision(store: Store, layout: Layout) -> int:
    """A revision at which no staged change is half written."""
    for pause in _STAGING_PAUSES:
        pointers, revision = await store.page(layout.pointers, end_of(layout.pointers), 1)
        if not pointers:
            return revision
        await asyncio.sleep(pause)
    raise Unavailable("cannot take a backup: the store has not finished writing a large change; try again")


async def _whole_record(store: Store, layout: Layout, entry: Entry, revision: int) -> bytes:
    """A backup has no layers, so it holds nothing that has been overwritten."""
    stored: list[bytes] = []
    for key in large_records.keys(layout, entry.key) if large_records.is_patched(entry.value) else ():
        if not (found := (await store.page(key, key + "\0", 1, revision)).entries):
            break
        stored.append(found[0].value)
    return large_records.assemble(stored, entry.value)


async def _entries(store: Store, prefix: str, page_size: int, revision: int) -> AsyncIterator[Entry]:
    start = prefix
    while entries := (await store.page(start, end_of(prefix), page_size, revision)).entries:
        for entry in entries:
            yield entry
        start = entries[-1].key + "\0"
