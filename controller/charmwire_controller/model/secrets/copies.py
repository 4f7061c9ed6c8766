"""Secrets that cross models: the reader's model keeps a copy, and the owner's a hold on the revisions in use there.

A copy is a Secret whose id is its long URI. Its grants, readers and revisions are ordinary records, so hooks read and
track it exactly as they do a secret of their own model.
"""

from collections.abc import Sequence

from charmwire import names
from charmwire.state import queries, secret_queries
from charmwire.state.tables import key_of
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.replication_pb2 import SecretUpdate, SecretUse
from charmwire.v1.secrets_pb2 import Secret, SecretContent, SecretGrant, SecretHold, SecretOwner, SecretRevision
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.secrets import records

_OWNER = SecretOwner(id=secret_queries.OTHER_MODEL)


def update(txn: Txn, key: str, grants: Sequence[SecretGrant], told: SecretUpdate, cause: Cause) -> None:
    """Bring the copy up to date. It exists for as long as it has a grant."""
    copy = txn.get(Secret, key)
    if not grants:
        if copy:
            records.delete(txn, copy)
        return
    # It keeps only the latest revision and those that its own readers track.
    copy = copy or txn.put(Secret(id=key, owner=_OWNER, created=txn.now, auto_prune=True))
    if told.latest != copy.latest:
        _move_on(txn, copy, told, cause)
    for revision in txn.find(secret_queries.REVISIONS_OF_SECRET, key):
        if revision.number not in told.revisions:
            records.remove_revision(txn, key, revision.number)
    for grant in grants:
        records.grant(txn, grant)
    wanted = set(map(key_of, grants))
    records.revoke(txn, [each for each in txn.find(secret_queries.GRANTS_OF_SECRET, key) if key_of(each) not in wanted])


def _move_on(txn: Txn, copy: Secret, told: SecretUpdate, cause: Cause) -> None:
    if told.latest:
        txn.put(SecretContent(secret=copy.id, revision=told.latest, sealed=told.content))
        txn.put(SecretRevision(secret=copy.id, number=told.latest, owner=_OWNER, created=txn.now, updated=txn.now))
    records.make_latest(txn, copy, told.latest, cause)
    if not told.latest:
        records.drop_denied_readers(txn, queries.need(txn, Secret, copy.id))
    records.review_revision(txn, copy.id, copy.latest)


def note_use(txn: Txn, model: str, use: SecretUse) -> None:
    """Narrow another model's hold on one of this model's secrets to what it says that it needs."""
    if spent := {(each.relation, each.unit) for each in use.spent}:
        grants = txn.find(secret_queries.GRANTS_OF_SECRET, use.id)
        to_units = (each for each in grants if each.model == model and names.is_unit(each.target))
        records.revoke(txn, [each for each in to_units if (each.relation, names.unit_number(each.target)) in spent])
    hold = txn.get(SecretHold, f"{use.id}/{model}")
    if hold and (hold.latest, list(hold.tracked)) != (use.latest, list(use.tracked)):
        with txn.edit(hold) as draft:
            draft.latest, draft.tracked[:] = use.latest, use.tracked
        records.review_revisions(txn, use.id)
