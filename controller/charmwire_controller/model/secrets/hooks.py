"""Secrets in hooks: the tools' answers, the commit of their buffered changes, and the secret hooks' progress.

A tool is answered as if its hook's buffered changes were already published.
"""

from collections.abc import Iterator

from charmwire import names, secrets
from charmwire.errors import AlreadyExists, InvalidInput, PermissionDenied
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State, copy
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.secret_calls_pb2 import (
    DescribeSecretsRequest,
    ReadSecretReply,
    ReadSecretRequest,
    SecretList,
    StageSecretReply,
    StageSecretRequest,
)
from charmwire.v1.secrets_pb2 import (
    Sealed,
    Secret,
    SecretEdit,
    SecretGrant,
    SecretOwner,
    SecretReader,
    SecretRevision,
    SecretWrites,
)
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model.secrets import records
from charmwire_controller.model.secrets.sealing import Sealer


def stage(txn: Txn, sealer: Sealer, unit: Unit, request: StageSecretRequest) -> StageSecretReply:
    edit = copy(request.edit)
    secret_id = records.new_id(txn.change.random) if edit.creation else secret_queries.id_in(txn, request.secret)
    if edit.access:
        _managed(_preview(txn, unit, request.pending), unit, secret_id, "")
    elif not (edit.creation or edit.remove or edit.remove_revisions):
        records.find(_preview(txn, unit, request.pending), unit, secret_id, "")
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
    secret = records.find(preview, unit, request.secret, request.label)
    if not records.may_read(preview, unit, secret):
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
    listed = records.list_details(preview, found)
    for each in listed.secrets:
        # The next rotation counts from the commit, so until then the stored time stands.
        each.secret.rotates = (txn.get(Secret, each.secret.id) or Secret()).rotates
    return listed


def _preview(txn: Txn, unit: Unit, pending: SecretWrites) -> State:
    """The model after the writes, in a transaction of its own that is never committed."""
    preview = Change(lambda _: txn, txn.now, txn.change.random).partition(txn.name)
    commit(preview, unit, pending)
    return preview


def _managed(state: State, unit: Unit, uri: str, label: str) -> Secret:
    secret = records.find(state, unit, uri, label)
    if not secret_queries.manages(state, unit, secret):
        raise records.missing(secret.id)
    return secret


def _assign_label(txn: Txn, unit: Unit, secret: Secret, label: str, pending: SecretWrites) -> None:
    if not secret_queries.manages(txn, unit, secret):
        records.set_reader_label(txn, unit, secret, label)
    elif secret.label != label:
        edit = pending.edits.get(secret.id, SecretEdit())
        if edit.creation or edit.HasField("label"):
            edit.label = label
        else:
            commit(txn, unit, SecretWrites(edits={secret.id: SecretEdit(label=label)}))
        _preview(txn, unit, pending)  # The label may clash with one that this hook has yet to publish.


def _tracked_content(txn: Txn, preview: State, unit: Unit, secret: Secret, request: ReadSecretRequest) -> Sealed:
    reader = txn.get(SecretReader, f"{unit.name}/{secret.id}")
    if request.refresh or reader is None or not reader.tracked:
        records.track_latest(txn, unit, secret)
        revision = secret.latest
    else:
        revision = secret.latest if request.peek else reader.tracked
    return records.sealed_content(preview, secret, revision, "its owner removed it, so read the latest with --refresh")


def commit(txn: Txn, unit: Unit, writes: SecretWrites) -> None:
    """Apply the writes, or raise a CharmwireError, after which the transaction must be dropped."""
    for secret_id, edit in sorted(writes.edits.items()):
        _apply(txn, unit, secret_id, edit)
    # Last, so that a hook may move a label from one secret to another.
    for secret_id, edit in sorted(writes.edits.items()):
        if edit.label and (secret := txn.get(Secret, secret_id)):
            records.supersede_inherited(txn, secret)
            records.check_owner_label(txn, secret)


def _apply(txn: Txn, unit: Unit, secret_id: str, edit: SecretEdit) -> None:
    secret = _create(txn, unit, secret_id, edit) if edit.creation else txn.get(Secret, secret_id)
    if secret is None:
        if edit.remove or edit == SecretEdit(remove_revisions=edit.remove_revisions):
            return
        raise records.missing(secret_id)
    if not secret_queries.manages(txn, unit, secret):
        why = "this unit is not the leader" if secret_queries.is_own(unit, secret) else "this unit does not own it"
        raise PermissionDenied(f"permission denied: cannot change secret {secret_id}: {why}")
    if edit.remove:
        records.delete(txn, secret)
        return
    _set_details(txn, secret, edit)
    if edit.HasField("content"):
        records.add_revision(txn, secret_id, edit.content)
    secret = queries.need(txn, Secret, secret_id)
    if edit.HasField("expires"):
        with txn.edit(SecretRevision(secret=secret_id, number=secret.latest)) as revision:
            if revision.expires != edit.expires:
                revision.expires, revision.reminded, revision.updated = edit.expires, 0, txn.now
    if edit.track:
        records.track_latest(txn, unit, secret)
        with txn.edit(SecretReader(unit=unit.name, secret=secret_id)) as reader:
            reader.told = secret.latest
    for change in edit.access:
        (_revoke if change.revoke else _grant)(txn, unit, secret, change)
    for number in edit.remove_revisions:
        records.remove_revision(txn, secret_id, number)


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
    return records.create(txn, secret_id, owner, edit.content)


def _set_details(txn: Txn, secret: Secret, edit: SecretEdit) -> None:
    with txn.edit(secret) as draft:
        if edit.HasField("label"):
            draft.label = secrets.check_text("label", edit.label)
        if edit.HasField("description"):
            draft.description = secrets.check_text("description", edit.description)
        if edit.HasField("rotation") and edit.rotation != draft.rotation:
            draft.rotation = secrets.check_rotation(edit.rotation)
            records.schedule_rotation(draft, txn.now)
        if draft != secret:
            draft.updated = txn.now
        draft.inherited = False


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
    grant.model = side.relation.link.model
    records.grant(txn, grant)


def _revoke(txn: Txn, unit: Unit, secret: Secret, change: SecretEdit.Access) -> None:
    def matches(grant: SecretGrant) -> bool:
        return (
            (not change.HasField("relation") or change.relation == grant.relation)
            and change.application in ("", names.application_of(grant.target))
            and change.unit in ("", grant.target)
        )

    records.revoke(txn, filter(matches, txn.find(secret_queries.GRANTS_OF_SECRET, secret.id)))


def describe_writes(writes: SecretWrites) -> list[str]:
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


def concerns(state: State, unit: Unit, step: Step) -> bool:
    """Whether the unit may be told of this. Every secret hook but secret-changed is the owner's."""
    if step.kind == Step.SECRET_CHANGED:
        return True
    secret = state.get(Secret, secret_queries.id_in(state, step.secret))
    return secret is None or secret_queries.is_own(unit, secret)


def trigger(state: State, unit: Unit, step: Step) -> Cause | None:
    """The change that made a secret hook due, unless it was time or the readers that did."""
    if step.kind != Step.SECRET_CHANGED:
        return None
    reader = state.get(SecretReader, f"{unit.name}/{secret_queries.id_in(state, step.secret)}")
    return reader.cause if reader else None


def hook_done(txn: Txn, unit: Unit, step: Step) -> None:
    """Record that the charm has been told. The hook's own writes are in the transaction already."""
    if not step.secret or step.retry == Step.ABANDONED:
        return  # An owner's hook is abandoned when leadership moves, and the next leader must still get it.
    secret_id = secret_queries.id_in(txn, step.secret)
    if step.kind == Step.SECRET_CHANGED:
        if (reader := txn.get(SecretReader, f"{unit.name}/{secret_id}")) and reader.tracked:
            with txn.edit(reader) as told:
                told.told = max(told.told, step.version)
    elif step.kind == Step.SECRET_ROTATE:
        if (secret := txn.get(Secret, secret_id)) and 0 < secret.rotates <= txn.now:
            with txn.edit(secret) as unrotated:
                unrotated.reminded = txn.now
    elif revision := txn.get(SecretRevision, f"{secret_id}/{step.version}"):
        with txn.edit(revision) as kept:
            if step.kind == Step.SECRET_REMOVE:
                kept.removal_told = True
            elif kept.expires <= txn.now:
                kept.reminded = txn.now
