"""The Archives service: charms and resources, stored once in each model under the SHA-256 of their bytes."""

import asyncio
import contextlib
import functools
import hashlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, NamedTuple

from charmwire import limits, names
from charmwire.errors import InvalidInput, PermissionDenied, Refused, TimedOut
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import ArchiveRequest, Chunk, UploadRequest
from charmwire.v1.records_pb2 import Archive
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.model import archives
from charmwire_controller.store.base import MIB

# Uploads in progress, of each size. Small ones queue apart, so that a charm does not wait for large resources.
AT_ONCE = 4
_SMALL = 16 * MIB
# A sender that takes longer than this for a MiB loses its slot.
_MIB_TIMEOUT = 60.0


def routes(spool: Path | None) -> Routes:
    """Uploads wait in unnamed files in `spool`, since the system's temporary folder may be in memory."""
    receiver = Receiver(spool)
    return {
        "Archives.Find": Handler(_find, "upload"),
        "Archives.Upload": Handler(functools.partial(_upload, receiver), "upload"),
        "Archives.Download": Handler(_download, "download"),
    }


async def _find(call: ApiCall, request: ArchiveRequest) -> Archive:
    state = await call.read()
    archives.refuse_if_dying(state)
    archive = archives.ready(state, request.digest)
    if archives.is_reserved(archive, call.database.now()) or archives.is_in_lasting_use(state, archive.digest):
        return archive
    return await call.change(lambda txn: archives.reserve(txn, archives.ready(txn, request.digest)), once=False)


async def _upload(receiver: "Receiver", call: ApiCall, requests: AsyncIterator[UploadRequest]) -> Archive:
    first, state = await anext(requests), await call.read()
    archives.check_digest(first.digest)
    limits.check_archive_size(first.size, "cannot upload")
    archives.refuse_if_dying(state)
    # Nothing is stored until all is verified, so a bad upload cannot spoil a good one of the same digest.
    async with receiver.receive(first, requests) as (file, charm):
        archive = await _begin(call, first.digest, first.size)
        if archive.state == Archive.UPLOADING and not await call.database.chunks.write(_model(call), archive, file):
            archives.refuse_if_dying(call.current())
            raise archives.upload_interrupted()
    return await call.change(archives.finish_upload, archive, charm, once=False)


async def _download(call: ApiCall, request: ArchiveRequest) -> AsyncIterator[Chunk]:
    state = await call.read()
    if call.is_machine and request.digest not in archives.digests_for_machine(state, call.identity.name):
        raise PermissionDenied(
            f"permission denied: no unit on machine {call.identity.name} uses archive {names.quote(request.digest)}"
        )
    async for data in call.database.chunks.read(_model(call), archives.ready(state, request.digest)):
        yield Chunk(data=data)


async def _begin(call: ApiCall, digest: str, size: int) -> Archive:
    """The record to write chunks under: a new one, or that of another upload of the same bytes."""
    emptied = ""

    # An old copy's record may be replaced only once its chunks are gone, since nothing else names them.
    while (
        archive := await call.change(archives.begin_upload, digest, size, emptied, once=False)
    ).state == Archive.COLLECTING:
        await call.database.chunks.delete(_model(call), archive)
        emptied = archive.generation
    return archive


def _model(call: ApiCall) -> str:
    assert call.model, "every request of this service names a model"
    return call.model


class _Upload(NamedTuple):
    file: IO[bytes]
    charm: Charm | None


class Receiver:
    """Takes in uploads and checks them, with little memory and no long work on the event loop."""

    def __init__(self, spool: Path | None = None) -> None:
        self._spool = spool
        self._small, self._large = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(AT_ONCE)

    @contextlib.asynccontextmanager
    async def receive(self, first: UploadRequest, rest: AsyncIterator[UploadRequest]) -> AsyncIterator[_Upload]:
        """Wait for a slot, which lasts until the block ends, and give the bytes once they match the first message."""
        async with self._small if first.size <= _SMALL else self._large:
            with tempfile.SpooledTemporaryFile(MIB, dir=str(self._spool) if self._spool else None) as file:
                try:
                    await _copy(first, rest, file)
                except TimeoutError:
                    raise TimedOut(
                        f"cannot upload: less than 1 MiB came in {_MIB_TIMEOUT:g}s; upload it again"
                    ) from None
                except OSError as error:
                    with contextlib.suppress(OSError):  # It would try again to write what it holds.
                        file.close()
                    raise Refused(
                        f"cannot upload: the controller cannot save it: {error.strerror}; free some space on its disk"
                    ) from None
                yield _Upload(file, await asyncio.to_thread(_read_charm, file) if first.charm else None)


async def _copy(first: UploadRequest, rest: AsyncIterator[UploadRequest], file: IO[bytes]) -> None:
    now = asyncio.get_running_loop().time
    digest, size, deadline = hashlib.sha256(), 0, now() + _MIB_TIMEOUT

    def save(data: bytes) -> None:
        digest.update(data)
        file.write(data)
        file.flush()

    message: UploadRequest | None = first
    while message is not None:
        data = message.data
        before, size = size, size + len(data)
        if size > first.size:
            raise InvalidInput(f"cannot upload: more than the announced {first.size} bytes arrived; upload it again")
        if data:
            await asyncio.to_thread(save, data)
        if size // MIB > before // MIB:
            deadline = now() + _MIB_TIMEOUT
        async with asyncio.timeout_at(deadline):
            message = await anext(rest, None)
    if size < first.size:
        raise InvalidInput(f"cannot upload: only {size} of {first.size} bytes arrived; upload it again")
    if digest.hexdigest() != first.digest:
        raise InvalidInput("cannot upload: the data does not match its digest; upload it again")


def _read_charm(file: IO[bytes]) -> Charm:
    from charmwire.charm.archive import read_charm  # Only uploads need YAML and JSON Schema.

    return read_charm(file)
