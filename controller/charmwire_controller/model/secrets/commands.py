"""What operators do with secrets. They may see every secret of their model, and change only their own."""

import re

from charmwire import names, secrets
from charmwire.errors import AlreadyExists, InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.secret_calls_pb2 import (
    AddSecretRequest,
    GrantSecretRequest,
    ListSecretsRequest,
    RemoveSecretRequest,
    RevealedSecret,
    RevealSecretRequest,
    SecretList,
    UpdateSecretRequest,
)
from charmwire.v1.secrets_pb2 import Secret, SecretGrant, SecretOwner, SecretRevision
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lookup, tombstones
from charmwire_controller.model.secrets import records
from charmwire_controller.model.secrets.sealing import Sealer


def add(txn: Txn, sealer: Sealer, request: AddSecretRequest) -> Secret:
    _check_name(txn, request.name)
    secret_id = records.new_id(txn.change.random)
    with txn.edit(records.create(txn, secret_id, SecretOwner(), sealer.seal(secret_id, request.values))) as secret:
        secret.label = request.name
        secret.description = secrets.check_text("description", request.description)
    return secret


def update(txn: Txn, sealer: Sealer, request: UpdateSecretRequest) -> Notes:
    if request.rotate_now:
        return _rotate_now(txn, request)
    secret = _operators(txn, request.secret, "update")
    with txn.edit(secret) as draft:
        if request.HasField("name") and request.name != secret.label:
            draft.label = _check_name(txn, request.name)
        if request.HasField("description"):
            draft.description = secrets.check_text("description", request.description)
        if request.HasField("auto_prune"):
            draft.auto_prune = request.auto_prune
        if draft != secret:
            draft.updated = txn.now
    if request.auto_prune:
        records.review_revisions(txn, secret.id)
    if request.values and not records.add_revision(txn, secret.id, sealer.seal(secret.id, request.values)):
        return Notes(notes=[f"the content is that of revision {secret.latest}, so no revision was added"])
    return Notes()


def _rotate_now(txn: Txn, request: UpdateSecretRequest) -> Notes:
    if request != UpdateSecretRequest(model=request.model, secret=request.secret, rotate_now=True):
        raise InvalidInput(
            "cannot combine a rotation with other changes: the secret's charm makes the new content",
            Reason.ROTATION_WITH_CHANGES,
        )
    secret = _named(txn, request.secret)
    if secret.owner.id == secret_queries.OPERATOR:
        raise Refused(f"cannot rotate secret {secret.label}: no charm owns it; give it new content instead")
    with txn.edit(secret) as draft:
        draft.rotates, draft.reminded = txn.now, 0
    return Notes()


def grant(txn: Txn, request: GrantSecretRequest) -> Notes:
    for each in _grants(txn, request, "grant"):
        records.grant(txn, each)
    return Notes()


def revoke(txn: Txn, request: GrantSecretRequest) -> Notes:
    records.revoke(txn, _grants(txn, request, "revoke"))
    return Notes()


def _grants(state: State, request: GrantSecretRequest, verb: str) -> list[SecretGrant]:
    secret = _operators(state, request.secret, verb)
    if not request.applications:
        raise InvalidInput(f"cannot {verb} secret {secret.label}: name at least one application")
    applications = [lookup.application(state, name) for name in request.applications]
    return [SecretGrant(secret=secret.id, application_id=each.id, target=each.name) for each in applications]


def remove(txn: Txn, request: RemoveSecretRequest) -> Notes:
    try:
        secret = _operators(txn, request.secret, "remove")
    except NotFound:
        name = secrets.parse_uri(request.secret)[1] if secrets.is_uri(request.secret) else request.secret
        if not tombstones.has_gone(txn, "secret", name):
            raise
        return Notes(notes=[f"secret {name} is already gone"])
    if not request.revision:
        records.delete(txn, secret)
    elif request.revision > secret.highest:
        raise records.missing_revision(secret, request.revision, _revisions_left(txn, secret))
    elif txn.get(SecretRevision, f"{secret.id}/{request.revision}"):
        records.remove_revision(txn, secret.id, request.revision)
    else:
        return Notes(notes=[f"revision {request.revision} of secret {secret.label} is already gone"])
    if txn.get(Secret, secret.id) is None:
        for name in (secret.id, secret.label):
            tombstones.remember_gone(txn, "secret", name)
    return Notes()


def listing(state: State, request: ListSecretsRequest) -> SecretList:
    found = [_named(state, request.secret)] if request.secret else state.all(Secret)
    found = [each for each in found if not secret_queries.is_copy(each.id)]
    return records.list_details(
        state, [each for each in found if not request.owner or request.owner in _spellings(state, each.owner)]
    )


def reveal(state: State, sealer: Sealer, request: RevealSecretRequest) -> RevealedSecret:
    secret = _named(state, request.secret)
    sealed = records.sealed_content(state, secret, request.revision or secret.latest, _revisions_left(state, secret))
    values = sealer.open(secret.id, sealed)
    return RevealedSecret(details=records.details_of(state, secret), values=values, checksum=sealed.checksum)


def _spellings(state: State, owner: SecretOwner) -> tuple[str, ...]:
    """An owner's name and its tag."""
    if owner.id == secret_queries.OPERATOR:
        return "<model>", f"model-{queries.model(state).uuid}"
    return owner.name, names.unit_tag(owner.name) if names.is_unit(owner.name) else f"application-{owner.name}"


def _revisions_left(state: State, secret: Secret) -> str:
    left = state.find(secret_queries.REVISIONS_OF_SECRET, secret.id)
    return f"choose from {names.listing(str(revision.number) for revision in left)}"


def _named(state: State, text: str) -> Secret:
    if named := records.owned_with_label(state, secret_queries.OPERATOR, text):
        return named[0]
    if not (secrets.is_uri(text) or text.startswith("secret:")):
        known = [each.label for each in state.find(secret_queries.SECRETS_OF_OWNER, secret_queries.OPERATOR)]
        # What stands here by mistake is most often the first KEY=VALUE.
        raise names.not_found("secret", text.partition("=")[0], known)
    secret_id = secret_queries.id_in(state, text)
    if secret_queries.is_copy(secret_id):
        raise NotFound(f"secret {names.quote(text)} not found: it belongs to another model")
    if secret := state.get(Secret, secret_id):
        return secret
    raise records.missing(secret_id)


def _operators(state: State, text: str, verb: str) -> Secret:
    secret = _named(state, text)
    if secret.owner.id != secret_queries.OPERATOR:
        raise Refused(f"cannot {verb} secret {secret.id}: it belongs to {secret.owner.name}, whose charm manages it")
    return secret


def _check_name(state: State, name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name) > names.MAX_LENGTH:
        raise InvalidInput(
            f"invalid secret name {names.quote(name.partition('=')[0])}: it comes before any KEY=VALUE, and must have "
            f"at most {names.MAX_LENGTH} letters, digits, dots, hyphens and underscores"
        )
    if records.owned_with_label(state, secret_queries.OPERATOR, name):
        raise AlreadyExists(f"secret with name {names.quote(name)} already exists", Reason.SECRET_EXISTS, secret=name)
    return name
