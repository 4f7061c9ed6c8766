"""Answers the hook tools, as if the hook's buffered changes were published."""

from charmwire import secrets
from charmwire.errors import PermissionDenied
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State, copy
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.secret_calls_pb2 import (
    DescribeSecretsRequest,
    ReadSecretReply,
    ReadSecretRequest,
    SecretList,
    StageSecretReply,
    StageSecretRequest,
)
from charmwire.v1.secrets_pb2 import Sealed, Secret, SecretEdit, SecretReader, SecretWrites
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model.secrets import access, details, edits, revisions
from charmwire_controller.model.secrets.sealing import Sealer


def stage(txn: Txn, sealer: Sealer, unit: Unit, request: StageSecretRequest) -> StageSecretReply:
    edit = copy(request.edit)
    secret_id = revisions.new_id(txn.change.random) if edit.creation else access.id_in(txn, request.secret)
    if edit.access:
        _managed(_preview(txn, unit, request.pending), unit, secret_id, "")
    elif not (edit.creation or edit.remove or edit.remove_revisions):
        access.find(_preview(txn, unit, request.pending), unit, secret_id, "")
    if request.values or edit.creation:
        edit.content.CopyFrom(sealer.seal(secret_id, request.values))
    if request.HasField("expires_in"):
        edit.expires = txn.now + request.expires_in
    pending = copy(request.pending)
    pending.edits[secret_id].MergeFrom(edit)
    # Whatever would fail the commit fails this call instead, where the charm can handle it.
    _preview(txn, unit, pending)
    return StageSecretReply(pending=pending, uri=secrets.uri(secret_id, queries.model(txn).uuid))


def read(txn: Txn, sealer: Sealer, unit: Unit, request: ReadSecretRequest) -> ReadSecretReply:
    pending = copy(request.pending)
    preview = _preview(txn, unit, pending)
    secret = access.find(preview, unit, request.secret, request.label)
    if not access.may_read(preview, unit, secret):
        raise PermissionDenied(f"permission denied: secret {secret.id} has not been granted to {unit.name}")
    if request.secret and request.label:
        _assign_label(txn, unit, secret, request.label, pending)
    edit = pending.edits.get(secret.id, SecretEdit())
    if edit.HasField("content") and (edit.creation or edit.track or request.peek or request.refresh):
        edit.track |= request.refresh
        sealed = edit.content
    else:
        sealed = _tracked_content(txn, preview, unit, queries.need(txn, Secret, secret.id), request)
    return ReadSecretReply(pending=pending, values=sealer.open(secret.id, sealed))


def describe(txn: Txn, unit: Unit, request: DescribeSecretsRequest) -> SecretList:
    preview = _preview(txn, unit, request.pending)
    if request.secret or request.label:
        found = [_managed(preview, unit, request.secret, request.label)]
    else:
        owners = secret_queries.managed_owners(preview, unit)
        found = [secret for owner in owners for secret in preview.find(secret_queries.SECRETS_OF_OWNER, owner)]
    listed = details.listing(preview, found)
    for each in listed.secrets:
        # The next rotation counts from the commit, so until then the stored time stands.
        each.secret.rotates = (txn.get(Secret, each.secret.id) or Secret()).rotates
    return listed


def _preview(txn: Txn, unit: Unit, pending: SecretWrites) -> State:
    """The model after the writes, in a transaction of its own that is never committed."""
    preview = Change(lambda _: txn, txn.now, txn.change.random).partition(txn.name)
    edits.commit(preview, unit, pending)
    return preview


def _managed(state: State, unit: Unit, uri: str, label: str) -> Secret:
    secret = access.find(state, unit, uri, label)
    if not secret_queries.manages(state, unit, secret):
        raise access.missing(secret.id)
    return secret


def _assign_label(txn: Txn, unit: Unit, secret: Secret, label: str, pending: SecretWrites) -> None:
    if not secret_queries.manages(txn, unit, secret):
        access.set_reader_label(txn, unit, secret, label)
    elif secret.label != label:
        edit = pending.edits.get(secret.id, SecretEdit())
        if edit.creation or edit.HasField("label"):
            edit.label = label
        else:
            edits.commit(txn, unit, SecretWrites(edits={secret.id: SecretEdit(label=label)}))
        _preview(txn, unit, pending)  # The label may clash with one that this hook has yet to publish.


def _tracked_content(txn: Txn, preview: State, unit: Unit, secret: Secret, request: ReadSecretRequest) -> Sealed:
    reader = txn.get(SecretReader, f"{unit.name}/{secret.id}")
    if request.refresh or reader is None or not reader.tracked:
        access.track_latest(txn, unit, secret)
        revision = secret.latest
    else:
        revision = secret.latest if request.peek else reader.tracked
    return details.content(preview, secret, revision, "its owner removed it, so read the latest with --refresh")
