"""A secret's life: its revisions, and the records that follow from them."""

import random

from charmwire import names, secrets
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State
from charmwire.v1.events_pb2 import Event, LifeChanged
from charmwire.v1.secrets_pb2 import Sealed, Secret, SecretContent, SecretOwner, SecretRevision
from charmwire_controller.db.txn import Txn


def new_id(rng: random.Random) -> str:
    return "".join(rng.choices(secrets.ID_ALPHABET, k=secrets.ID_LENGTH))


def uri_of(state: State, secret: Secret) -> str:
    """The URI as its creator was given it, which is how charms hold it and compare it."""
    return secrets.uri(secret.id, queries.model(state).uuid if secret.owner.id else None)


def create(txn: Txn, secret_id: str, owner: SecretOwner, content: Sealed) -> Secret:
    secret = txn.put(Secret(id=secret_id, owner=owner, created=txn.now))
    _announce(txn, secret, "alive")
    add(txn, secret_id, content)
    return queries.need(txn, Secret, secret_id)


def add(txn: Txn, secret_id: str, content: Sealed) -> bool:
    """Make the content the latest revision, unless it is that already."""
    secret = queries.need(txn, Secret, secret_id)
    previous = txn.get(SecretContent, f"{secret_id}/{secret.latest}")
    if previous and previous.sealed.checksum == content.checksum:
        return False
    number = secret.highest + 1
    txn.put(SecretContent(secret=secret_id, revision=number, sealed=content))
    txn.put(SecretRevision(secret=secret_id, number=number, owner=secret.owner, created=txn.now, updated=txn.now))
    with txn.edit(secret) as draft:
        draft.highest = number
        if draft.rotates <= txn.now:
            schedule_rotation(draft, txn.now)
    _make_latest(txn, secret, number)
    review(txn, secret_id, secret.latest)
    return True


def schedule_rotation(draft: Secret, now: float) -> None:
    interval = secrets.ROTATIONS.get(draft.rotation)
    draft.rotates, draft.reminded = now + interval if interval else 0, 0


def review(txn: Txn, secret_id: str, number: int) -> None:
    """Note whether a revision is obsolete. Call it when that may have changed."""
    revision = txn.get(SecretRevision, f"{secret_id}/{number}")
    if revision is None:
        return
    secret = queries.need(txn, Secret, secret_id)
    obsolete = number != secret.latest and not txn.has(secret_queries.READERS_OF_REVISION, f"{secret_id}/{number}")
    if obsolete and secret.auto_prune:
        remove(txn, secret_id, number)
    else:
        with txn.edit(revision) as draft:
            draft.obsolete = obsolete


def remove(txn: Txn, secret_id: str, number: int) -> None:
    """Delete a revision, if it is there. The secret goes with its last one."""
    if txn.get(SecretRevision, f"{secret_id}/{number}") is None:
        return
    txn.delete(SecretRevision, f"{secret_id}/{number}")
    txn.delete(SecretContent, f"{secret_id}/{number}")
    secret = queries.need(txn, Secret, secret_id)
    if number != secret.latest:
        return
    if left := [revision.number for revision in txn.find(secret_queries.REVISIONS_OF_SECRET, secret_id)]:
        _make_latest(txn, secret, max(left))
        review(txn, secret_id, max(left))
    else:
        delete(txn, secret)


def delete(txn: Txn, secret: Secret) -> None:
    for revision in txn.find(secret_queries.REVISIONS_OF_SECRET, secret.id):
        txn.delete(SecretRevision, f"{secret.id}/{revision.number}")
        txn.delete(SecretContent, f"{secret.id}/{revision.number}")
    txn.delete_all(txn.find(secret_queries.GRANTS_OF_SECRET, secret.id))
    txn.delete_all(txn.find(secret_queries.READERS_OF_SECRET, secret.id))
    txn.delete(Secret, secret.id)
    _announce(txn, secret, "gone")


def _make_latest(txn: Txn, secret: Secret, number: int) -> None:
    with txn.edit(secret) as draft:
        draft.latest, draft.updated = number, txn.now
    # Each reader's record says so too, since that is all that its agent sees of the secret.
    for reader in txn.find(secret_queries.READERS_OF_SECRET, secret.id):
        if reader.tracked:
            with txn.edit(reader) as behind:
                behind.latest = number
                behind.cause.CopyFrom(txn.cause)


def _announce(txn: Txn, secret: Secret, life: str) -> None:
    owner = secret.owner.name
    txn.emit(
        Event(
            application=names.application_of(owner),
            unit=owner if names.is_unit(owner) else "",
            life_changed=LifeChanged(entity="secret", name=secrets.uri(secret.id), life=life),
        )
    )
