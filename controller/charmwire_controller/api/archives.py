"""Charms and resources, stored once in each model under the SHA-256 of their bytes."""

import functools
from collections.abc import AsyncIterator
from pathlib import Path

from charmwire import limits, names
from charmwire.errors import PermissionDenied
from charmwire.v1.operator_pb2 import ArchiveRequest, Chunk, UploadRequest
from charmwire.v1.records_pb2 import Archive
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.api.receiving import Receiver
from charmwire_controller.model import archives


def routes(spool: Path | None) -> Routes:
    """Uploads wait in unnamed files in `spool`, since the system's temporary folder may be in memory."""
    receiver = Receiver(spool)
    return {
        "Archives.Find": Handler(_find, "upload"),
        "Archives.Upload": Handler(functools.partial(_upload, receiver), "upload"),
        "Archives.Download": Handler(_download),
    }


async def _find(call: Call, request: ArchiveRequest) -> Archive:
    state = await call.read()
    archives.refuse_if_dying(state)
    archive = archives.ready(state, request.digest)
    if archives.is_reserved(archive, call.database.now()) or archives.is_in_lasting_use(state, archive.digest):
        return archive
    return await call.change(lambda txn: archives.reserve(txn, archives.ready(txn, request.digest)), once=False)


async def _upload(receiver: Receiver, call: Call, requests: AsyncIterator[UploadRequest]) -> Archive:
    first = await anext(requests)
    archives.check_digest(first.digest)
    limits.check_archive_size(first.size, "cannot upload")
    archives.refuse_if_dying(await call.read())
    # Nothing is stored until all is verified, so a bad upload cannot spoil a good one of the same digest.
    async with receiver.receive(first, requests) as (file, charm):
        archive = await _begin(call, first.digest, first.size)
        if archive.state == Archive.UPLOADING and not await call.database.chunks.write(_model(call), archive, file):
            archives.refuse_if_dying(call.current())
            raise archives.upload_interrupted()
    return await call.change(archives.finish_upload, archive, charm, once=False)


async def _download(call: Call, request: ArchiveRequest) -> AsyncIterator[Chunk]:
    state = await call.read()
    if call.is_machine and request.digest not in archives.digests_for_machine(state, call.identity.name):
        raise PermissionDenied(
            f"permission denied: no unit on machine {call.identity.name} uses archive {names.quote(request.digest)}"
        )
    async for data in call.database.chunks.read(_model(call), archives.ready(state, request.digest)):
        yield Chunk(data=data)


async def _begin(call: Call, digest: str, size: int) -> Archive:
    """The record to write chunks under: a new one, or that of another upload of the same bytes."""
    emptied = ""

    # An old copy's record may be replaced only once its chunks are gone, since nothing else names them.
    while (
        archive := await call.change(archives.begin_upload, digest, size, emptied, once=False)
    ).state == Archive.COLLECTING:
        await call.database.chunks.delete(_model(call), archive)
        emptied = archive.generation
    return archive


def _model(call: Call) -> str:
    assert call.model, "every request of this service names a model"
    return call.model
