"""An archive's life: UPLOADING, READY while it is reserved or in use, then COLLECTING until its bytes are gone."""

import re

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, Refused, Unavailable
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import UNITS_ON_MACHINE, Index
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.charm_pb2 import Charm, CharmRef
from charmwire.v1.records_pb2 import Application, Archive, Model
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.timing import Timing

# How long an archive is kept for the command that follows its upload.
RESERVATION = 600.0
# A reservation that is this recent is not worth a write to renew.
_RECENT = 60.0


def digests(reference: CharmRef) -> list[str]:
    if not reference.digest:
        return []
    # Every change of a unit's progress asks, and going through even an empty map is slow.
    return [reference.digest, *reference.resources.values()] if reference.resources else [reference.digest]


def remembered(change: ModelChange) -> list[str]:
    return [digest for edit in change.undo.applications for digest in digests(edit.before.charm)]


_APPLICATIONS_USING = Index(Application, lambda application: digests(application.charm))
_CHANGES_USING = Index(ModelChange, remembered)
_UNITS_USING = Index(Progress, lambda progress: digests(progress.charm))


def uploaded(state: State, digest: str) -> Archive:
    archive = state.get(Archive, digest) if digest.isascii() and digest.isalnum() else None
    if archive is None or archive.state != Archive.READY:
        raise NotFound(f"archive {names.quote(digest)} not found; upload it again")
    return archive


def uploaded_charm(state: State, digest: str) -> Charm:
    archive = uploaded(state, digest)
    if not archive.HasField("charm"):
        raise InvalidInput(f"archive {digest} was not uploaded as a charm")
    return archive.charm


def refer_to(txn: Txn, reference: CharmRef) -> None:
    """From here on the reference keeps the archives, and no longer their upload's reservation."""
    for digest in digests(reference):
        with txn.edit(uploaded(txn, digest)) as archive:
            archive.reserved_until = 0


def collect(txn: Txn, archive: Archive, timing: Timing) -> None:
    """Mark the archive for deletion if nothing uses it, and its reservation has passed or its model is dying."""
    digest = archive.digest
    if txn.has(_APPLICATIONS_USING, digest) or txn.has(_CHANGES_USING, digest) or txn.has(_UNITS_USING, digest):
        return
    if queries.is_dying(queries.model(txn)) or timing.has_passed(archive.reserved_until):
        with txn.edit(archive) as draft:
            draft.state = Archive.COLLECTING


def begin_upload(txn: Txn, digest: str, size: int, emptied: str) -> Archive:
    """The record to write bytes under, unless it is COLLECTING. `emptied` is a generation whose bytes are deleted."""
    archive = txn.get(Archive, digest)
    if archive is None or archive.generation == emptied:
        archive = txn.put(Archive(digest=digest, size=size, generation=txn.change.new_token()))
    return archive if archive.state == Archive.COLLECTING else reserve(txn, archive)


def finish_upload(txn: Txn, begun: Archive, charm: Charm | None) -> Archive:
    refuse_if_dying(txn)
    archive = txn.get(Archive, begun.digest)
    if archive is None or archive.generation != begun.generation or archive.state == Archive.COLLECTING:
        raise upload_interrupted()
    with txn.edit(archive) as draft:
        draft.state = Archive.READY
        if charm is not None:
            draft.charm.CopyFrom(charm)
    return reserve(txn, draft)


def reserve(txn: Txn, archive: Archive) -> Archive:
    refuse_if_dying(txn)
    if is_reserved(archive, txn.now):
        return archive
    with txn.edit(archive) as draft:
        draft.reserved_until = txn.now + RESERVATION
    return draft


def ready(state: State, digest: str) -> Archive:
    check_digest(digest)
    archive = state.get(Archive, digest)
    if archive is None or archive.state != Archive.READY:
        raise NotFound(f"the model does not hold archive {digest[:12]}; upload it")
    return archive


def is_reserved(archive: Archive, now: float) -> bool:
    return archive.reserved_until > now + RESERVATION - _RECENT


def is_in_lasting_use(state: State, digest: str) -> bool:
    """Whether a living application uses it. A dying one may be gone before the next command takes its reference."""
    return any(digest in digests(each.charm) and not each.HasField("removal") for each in state.all(Application))


def digests_for_machine(state: State, machine: str) -> set[str]:
    charms: list[CharmRef] = []
    for unit in state.find(UNITS_ON_MACHINE, machine):
        if application := state.get(Application, f"{names.application_of(unit.name)}/{unit.application_id}"):
            charms.append(application.charm)
        if progress := state.get(Progress, unit.name):
            charms += [progress.charm, progress.running.step.charm, progress.unfinished.charm]
    return {digest for charm in charms for digest in digests(charm)}


def check_digest(digest: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise InvalidInput(f"{names.quote(digest)} is not a digest; give a SHA-256 in 64 lower-case hex digits")


def refuse_if_dying(state: State) -> None:
    if (model := state.get(Model, "model")) and model.HasField("removal"):
        raise Refused(f"cannot upload to model {names.quote(model.name)}: it is being destroyed; use another model")


def upload_interrupted() -> Unavailable:
    return Unavailable("the upload took so long that it was cleaned up; upload it again")


def forget(txn: Txn, archive: Archive) -> None:
    """Delete the record of an archive whose bytes are deleted, unless a new upload has replaced it meanwhile."""
    if (stored := txn.get(Archive, archive.digest)) and stored.generation == archive.generation:
        txn.delete(Archive, archive.digest)
