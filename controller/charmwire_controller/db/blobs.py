"""Blob storage for archives' bytes, in chunks outside the watched prefix, so that no mirror holds them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import IO

from charmwire.errors import NotFound, Unavailable
from charmwire.v1.records_pb2 import Archive
from charmwire_controller.db.commit import Writer
from charmwire_controller.db.mirror import Mirror, Reflector
from charmwire_controller.store.base import Put, Store, StoreFull, Unchanged

# Part of the format. It fits a stock etcd's request with room to spare.
CHUNK_SIZE = 512 * 1024


class Chunks:
    def __init__(self, store: Store, mirror: Mirror, reflector: Reflector, writer: Writer) -> None:
        self._store = store
        self._layout = mirror.layout
        self._mirror = mirror
        self._reflector = reflector
        self._writer = writer

    async def write(self, model: str, archive: Archive, file: IO[bytes]) -> bool:
        """Store the chunks that are missing. False if that copy of the archive is being collected, or has been.

        The file must match the digest: every upload of one archive then writes the same bytes to the same keys.
        """
        with self._writer.reporting_failures():
            try:
                file.seek(0)
                for offset in range(0, archive.size, CHUNK_SIZE):
                    chunk = Put(self._key(model, archive, offset), await asyncio.to_thread(file.read, CHUNK_SIZE))
                    if not await self._write_one(model, archive, chunk):
                        return False
            except StoreFull:
                await self._discard_upload(model, archive)
                raise
        # Another upload of the same bytes may have discarded the chunks that we wrote first.
        return archive.size <= CHUNK_SIZE or (await self._store.get(self._key(model, archive, 0)))[0] is not None

    async def read(self, model: str, archive: Archive) -> AsyncIterator[bytes]:
        for offset in range(0, archive.size, CHUNK_SIZE):
            entry, _ = await self._store.get(self._key(model, archive, offset))
            if entry is None:
                raise NotFound(f"cannot read archive {archive.digest[:12]}: it has been removed; upload it again")
            yield entry.value

    async def delete(self, model: str, archive: Archive) -> None:
        """Delete the chunks of an archive that is COLLECTING, to which none can be added any more."""
        with self._writer.reporting_failures():
            await self._store.delete_prefix(self._prefix(model, archive))

    async def _discard_upload(self, model: str, archive: Archive) -> None:
        """Delete a failed upload's chunks now: collecting them takes a write, for which there may be no room."""
        with contextlib.suppress(Unavailable, StoreFull):
            await self._reflector.sync()
            record = self._mirror.partition(model).get(Archive, archive.digest)
            if record and record.state == Archive.UPLOADING:
                await self._store.delete_prefix(self._prefix(model, archive))

    async def _write_one(self, model: str, archive: Archive, chunk: Put) -> bool:
        record_key = self._layout.record(model, Archive, archive.digest)
        while True:
            record = self._mirror.partition(model).get(Archive, archive.digest)
            if record is None or record.generation != archive.generation or record.state == Archive.COLLECTING:
                return False
            # The guard on the record keeps a slow upload from adding a chunk that nothing would ever collect.
            as_seen = Unchanged(record_key, self._mirror.revision_of(record_key))
            fences = self._reflector.fences([model])
            if await self._writer.transact([*fences, as_seen, Unchanged(chunk.key, 0)], [chunk]):
                return True
            if (await self._store.get(chunk.key))[0]:
                return True
            await self._reflector.check_format()
            await self._reflector.sync()

    def _prefix(self, model: str, archive: Archive) -> str:
        return f"{self._layout.chunks}{model}/{archive.digest}/{archive.generation}/"

    def _key(self, model: str, archive: Archive, offset: int) -> str:
        return f"{self._prefix(model, archive)}{offset // CHUNK_SIZE:06d}"
