"""Deletes the archives that the reconciler has marked: first the chunks, then the record that names them."""

import asyncio
import functools
from collections.abc import Sequence
from typing import NoReturn

from charmwire.v1.records_pb2 import Archive
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn


async def delete_archives(database: Database) -> NoReturn:
    """Delete the archives that the reconciler has marked: first the bytes, then the record that names them."""
    marked = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        if any(isinstance(change.new, Archive) and change.new.state == Archive.COLLECTING for change in changes):
            marked.set()

    with database.subscribed(notice):
        await database.sync()
        while True:
            marked.clear()
            for model in database.models():
                for _, archive in sorted(database.partition(model).rows(Archive)):
                    if archive.state == Archive.COLLECTING:
                        await database.chunks.delete(model, archive)
                        await database.transact(model, functools.partial(_forget, archive))
            await marked.wait()


def _forget(archive: Archive, txn: Txn) -> None:
    # A new upload may have replaced the record meanwhile.
    if (stored := txn.get(Archive, archive.digest)) and stored.generation == archive.generation:
        txn.delete(Archive, archive.digest)
