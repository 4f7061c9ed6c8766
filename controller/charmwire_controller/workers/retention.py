"""Deleting what is no longer kept: expired request receipts and unused archives. Ledgers trim themselves."""

import asyncio
import functools
from collections.abc import Sequence
from typing import NoReturn

from charmwire.v1.records_pb2 import Archive
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import archives


async def expire_receipts(database: Database, connections: Connections) -> NoReturn:
    await database.receipt_expiry.run(database.now, lambda: connections.listening_since)


async def delete_archives(database: Database) -> NoReturn:
    """Delete the archives that the reconciler has marked: first the bytes, then the record that names them."""
    marked = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        if any(isinstance(change.new, Archive) and change.new.state == Archive.COLLECTING for change in changes):
            marked.set()

    with database.subscribed(notice, [Archive]):
        await database.sync()
        while True:
            marked.clear()
            for model in database.models():
                for _, archive in sorted(database.partition(model).rows(Archive)):
                    if archive.state == Archive.COLLECTING:
                        await database.chunks.delete(model, archive)
                        await database.transact(model, functools.partial(archives.forget, archive=archive))
            await marked.wait()
