"""Charms and resources, stored once in each model under the SHA-256 of their bytes."""

import functools
import re
from collections.abc import AsyncIterator
from pathlib import Path

from charmwire import limits, names
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Refused, Unavailable
from charmwire.state.snapshot import State
from charmwire.state.tables import UNITS_ON_MACHINE
from charmwire.v1.charm_pb2 import Charm, CharmRef
from charmwire.v1.operator_pb2 import ArchiveRequest, Chunk, UploadRequest
from charmwire.v1.records_pb2 import Application, Archive, Model
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.api.receiving import Receiver
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.archives import digests

# How long an archive is kept for the command that follows its upload.
RESERVATION = 600.0
# A reservation that is this recent is not worth a write to renew.
_RECENT = 60.0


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
    _refuse_if_dying(state)
    archive = _ready(state, request.digest)
    if _is_reserved(archive, call.database.now()) or _is_in_lasting_use(state, archive.digest):
        return archive
    return await call.change(lambda txn: _reserve(txn, _ready(txn, request.digest)), once=False)


async def _upload(receiver: Receiver, call: Call, requests: AsyncIterator[UploadRequest]) -> Archive:
    first = await anext(requests)
    _check_digest(first.digest)
    limits.check_archive_size(first.size, "cannot upload")
    _refuse_if_dying(await call.read())
    # Nothing is stored until all is verified, so a bad upload cannot spoil a good one of the same digest.
    async with receiver.receive(first, requests) as (file, charm):
        archive = await _begin(call, first.digest, first.size)
        if archive.state == Archive.UPLOADING and not await call.database.chunks.write(_model(call), archive, file):
            _refuse_if_dying(call.current())
            raise _interrupted()
    return await call.change(_finish, archive, charm, once=False)


async def _download(call: Call, request: ArchiveRequest) -> AsyncIterator[Chunk]:
    state = await call.read()
    if call.is_machine and request.digest not in _digests_for_machine(state, call.identity.name):
        raise PermissionDenied(
            f"permission denied: no unit on machine {call.identity.name} uses archive {names.quote(request.digest)}"
        )
    async for data in call.database.chunks.read(_model(call), _ready(state, request.digest)):
        yield Chunk(data=data)


async def _begin(call: Call, digest: str, size: int) -> Archive:
    """The record to write chunks under: a new one, or that of another upload of the same bytes."""
    emptied = ""

    def claim(txn: Txn) -> Archive:
        archive = txn.get(Archive, digest)
        if archive is None or archive.generation == emptied:
            archive = txn.put(Archive(digest=digest, size=size, generation=txn.change.new_token()))
        return archive if archive.state == Archive.COLLECTING else _reserve(txn, archive)

    # An old copy's record may be replaced only once its chunks are gone, since nothing else names them.
    while (archive := await call.change(claim, once=False)).state == Archive.COLLECTING:
        await call.database.chunks.delete(_model(call), archive)
        emptied = archive.generation
    return archive


def _finish(txn: Txn, begun: Archive, charm: Charm | None) -> Archive:
    _refuse_if_dying(txn)
    archive = txn.get(Archive, begun.digest)
    if archive is None or archive.generation != begun.generation or archive.state == Archive.COLLECTING:
        raise _interrupted()
    with txn.edit(archive) as draft:
        draft.state = Archive.READY
        if charm is not None:
            draft.charm.CopyFrom(charm)
    return _reserve(txn, draft)


def _reserve(txn: Txn, archive: Archive) -> Archive:
    _refuse_if_dying(txn)
    if _is_reserved(archive, txn.now):
        return archive
    with txn.edit(archive) as draft:
        draft.reserved_until = txn.now + RESERVATION
    return draft


def _is_reserved(archive: Archive, now: float) -> bool:
    return archive.reserved_until > now + RESERVATION - _RECENT


def _is_in_lasting_use(state: State, digest: str) -> bool:
    """A dying application does not count: it may be gone before the next command takes its own reference."""
    return any(digest in digests(each.charm) and not each.HasField("removal") for each in state.all(Application))


def _ready(state: State, digest: str) -> Archive:
    _check_digest(digest)
    archive = state.get(Archive, digest)
    if archive is None or archive.state != Archive.READY:
        raise NotFound(f"the model does not hold archive {digest[:12]}; upload it")
    return archive


def _digests_for_machine(state: State, machine: str) -> set[str]:
    charms: list[CharmRef] = []
    for unit in state.find(UNITS_ON_MACHINE, machine):
        if application := state.get(Application, f"{names.application_of(unit.name)}/{unit.application_id}"):
            charms.append(application.charm)
        if progress := state.get(Progress, unit.name):
            charms += [progress.charm, progress.running.step.charm, progress.unfinished.charm]
    return {digest for charm in charms for digest in digests(charm)}


def _check_digest(digest: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise InvalidInput(f"{names.quote(digest)} is not a digest; give a SHA-256 in 64 lower-case hex digits")


def _refuse_if_dying(state: State) -> None:
    if (model := state.get(Model, "model")) and model.HasField("removal"):
        raise Refused(f"cannot upload to model {names.quote(model.name)}: it is being destroyed; use another model")


def _interrupted() -> Unavailable:
    return Unavailable("the upload took so long that it was cleaned up; upload it again")


def _model(call: Call) -> str:
    assert call.model, "every request of this service names a model"
    return call.model
