"""Publishes a hook's buffered changes to secrets."""

from collections.abc import Iterator

from charmwire import names, secrets
from charmwire.errors import AlreadyExists, InvalidInput, PermissionDenied
from charmwire.state import queries, secret_queries
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.secrets_pb2 import (
    Secret,
    SecretEdit,
    SecretGrant,
    SecretOwner,
    SecretReader,
    SecretRevision,
    SecretWrites,
)
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.secrets import access, revisions


def commit(txn: Txn, unit: Unit, writes: SecretWrites) -> None:
    """Apply the writes, or raise a CharmwireError, after which the transaction must be dropped."""
    for secret_id, edit in sorted(writes.edits.items()):
        _apply(txn, unit, secret_id, edit)
    # Last, so that a hook may move a label from one secret to another.
    for secret_id, edit in sorted(writes.edits.items()):
        if edit.label and (secret := txn.get(Secret, secret_id)):
            access.check_owner_label(txn, secret)


def _apply(txn: Txn, unit: Unit, secret_id: str, edit: SecretEdit) -> None:
    secret = _create(txn, unit, secret_id, edit) if edit.creation else txn.get(Secret, secret_id)
    if secret is None:
        if edit.remove or edit == SecretEdit(remove_revisions=edit.remove_revisions):
            return
        raise access.missing(secret_id)
    if not secret_queries.manages(txn, unit, secret):
        why = "this unit is not the leader" if secret_queries.is_own(unit, secret) else "this unit does not own it"
        raise PermissionDenied(f"permission denied: cannot change secret {secret_id}: {why}")
    if edit.remove:
        revisions.delete(txn, secret)
        return
    _set_details(txn, secret, edit)
    if edit.HasField("content"):
        revisions.add(txn, secret_id, edit.content)
    secret = queries.need(txn, Secret, secret_id)
    if edit.HasField("expires"):
        with txn.edit(SecretRevision(secret=secret_id, number=secret.latest)) as revision:
            if revision.expires != edit.expires:
                revision.expires, revision.reminded, revision.updated = edit.expires, 0, txn.now
    if edit.track:
        access.track_latest(txn, unit, secret)
        with txn.edit(SecretReader(unit=unit.name, secret=secret_id)) as reader:
            reader.told = secret.latest
    for change in edit.access:
        (_revoke if change.revoke else _grant)(txn, unit, secret, change)
    for number in edit.remove_revisions:
        revisions.remove(txn, secret_id, number)


def _create(txn: Txn, unit: Unit, secret_id: str, edit: SecretEdit) -> Secret:
    if secrets.parse_uri(secret_id)[1] != secret_id or not edit.HasField("content"):
        raise InvalidInput("cannot add a secret without an id and content")
    if txn.get(Secret, secret_id):
        raise AlreadyExists(f"secret {secret_id} already exists")
    if edit.creation == SecretEdit.FOR_UNIT:
        owner = SecretOwner(id=unit.id, name=unit.name)
    elif queries.is_leader(txn, unit):
        owner = SecretOwner(id=unit.application_id, name=names.application_of(unit.name))
    else:
        raise PermissionDenied("cannot add a secret for the application: this unit is not the leader")
    return revisions.create(txn, secret_id, owner, edit.content)


def _set_details(txn: Txn, secret: Secret, edit: SecretEdit) -> None:
    with txn.edit(secret) as draft:
        if edit.HasField("label"):
            draft.label = secrets.check_text("label", edit.label)
        if edit.HasField("description"):
            draft.description = secrets.check_text("description", edit.description)
        if edit.HasField("rotation") and edit.rotation != draft.rotation:
            draft.rotation = secrets.check_rotation(edit.rotation)
            revisions.schedule_rotation(draft, txn.now)
        if draft != secret:
            draft.updated = txn.now


def _grant(txn: Txn, unit: Unit, secret: Secret, change: SecretEdit.Access) -> None:
    side = next((each for each in queries.sides(txn, unit) if each.id == change.relation), None)
    if side is None:
        return  # The relation went during the hook, and the grant would have gone with it.
    if change.unit and names.application_of(change.unit) != side.remote.application:
        raise InvalidInput(
            f"cannot grant secret {secret.id} to {names.quote(change.unit)}: "
            f"the other side of relation {side.endpoint}:{side.id} is {side.remote.application}"
        )
    target = change.unit or side.remote.application
    grant = SecretGrant(secret=secret.id, application_id=side.remote.application_id, target=target, relation=side.id)
    access.grant(txn, grant)


def _revoke(txn: Txn, unit: Unit, secret: Secret, change: SecretEdit.Access) -> None:
    def matches(grant: SecretGrant) -> bool:
        return (
            (not change.HasField("relation") or change.relation == grant.relation)
            and change.application in ("", names.application_of(grant.target))
            and change.unit in ("", grant.target)
        )

    access.revoke(txn, filter(matches, txn.find(secret_queries.GRANTS_OF_SECRET, secret.id)))


def describe(writes: SecretWrites) -> list[str]:
    """A line for each secret that the writes change, with none of its keys or values."""
    return [f"{secrets.uri(secret)}: {', '.join(_phrases(edit))}" for secret, edit in sorted(writes.edits.items())]


def _phrases(edit: SecretEdit) -> Iterator[str]:
    if edit.creation:
        yield f"add for the {'unit' if edit.creation == SecretEdit.FOR_UNIT else 'application'}"
    elif edit.HasField("content"):
        yield "set content"
    for field in ("label", "description", "rotation"):
        if edit.HasField(field):
            yield f"set {field} {names.quote(getattr(edit, field))}"
    if edit.HasField("expires"):
        yield "set expiry"
    for change in edit.access:
        target = change.unit or change.application or f"relation {change.relation}"
        yield f"{'revoke from' if change.revoke else 'grant to'} {names.printable(target)}"
    yield from (f"remove revision {number}" for number in edit.remove_revisions)
    if edit.remove:
        yield "remove"
