"""Which archives are in use. Taking a reference and collecting both go through the Archive record."""

from charmwire import names
from charmwire.errors import InvalidInput, NotFound
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.charm_pb2 import Charm, CharmRef
from charmwire.v1.records_pb2 import Application, Archive
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.timing import Timing


def digests(reference: CharmRef) -> list[str]:
    return [reference.digest, *reference.resources.values()] if reference.digest else []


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


def collect(txn: Txn, timing: Timing) -> None:
    dying = queries.is_dying(queries.model(txn))
    for archive in txn.all(Archive):
        digest = archive.digest
        if archive.state == Archive.COLLECTING or txn.has(_APPLICATIONS_USING, digest):
            continue
        if txn.has(_CHANGES_USING, digest) or txn.has(_UNITS_USING, digest):
            continue
        if dying or timing.has_passed(archive.reserved_until):
            with txn.edit(archive) as draft:
                draft.state = Archive.COLLECTING
