"""Which secret a unit means, and whether it may read it.

ops takes "not found" in any error to mean that the secret does not exist, so no other refusal may use those words.
"""

from collections.abc import Iterable

from charmwire import names, secrets
from charmwire.charm import options
from charmwire.errors import AlreadyExists, NotFound
from charmwire.names import quote
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State
from charmwire.state.tables import key_of
from charmwire.v1.records_pb2 import Application, Unit
from charmwire.v1.secrets_pb2 import Secret, SecretGrant, SecretReader
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.secrets import revisions


def id_in(state: State, uri: str) -> str:
    model, secret_id = secrets.parse_uri(uri)
    if model not in (None, queries.model(state).uuid):
        raise NotFound(f"secret {quote(uri)} not found: it belongs to another model")
    return secret_id


def missing(secret_id: str) -> NotFound:
    return NotFound(f"secret {quote(secret_id)} not found")


def find(state: State, unit: Unit, uri: str, label: str) -> Secret:
    """The secret of that URI or, without one, of that label."""
    if uri:
        secret_id = id_in(state, uri)
        if secret := state.get(Secret, secret_id):
            return secret
        raise missing(secret_id)
    if secret := _labelled(state, unit, label):
        return secret
    raise NotFound(f"secret with label {quote(label)} not found")


def owned_with_label(state: State, owner_id: int, label: str) -> list[Secret]:
    return [each for each in state.find(secret_queries.SECRETS_OF_OWNER, owner_id) if label and each.label == label]


def _labelled(state: State, unit: Unit, label: str) -> Secret | None:
    for owner_id in (unit.id, unit.application_id):
        if owned := owned_with_label(state, owner_id, label):
            return owned[0]
    for reader in state.find(secret_queries.READS_OF_UNIT, unit.name):
        if label and reader.label == label:
            return state.get(Secret, reader.secret)
    return None


def label_taken(label: str) -> AlreadyExists:
    return AlreadyExists(f"secret with label {quote(label)} already exists; choose another label")


def check_owner_label(state: State, secret: Secret) -> None:
    if len(owned_with_label(state, secret.owner.id, secret.label)) > 1:
        raise label_taken(secret.label)


def set_reader_label(txn: Txn, unit: Unit, secret: Secret, label: str) -> None:
    """Give a secret the unit's own label. A secret that the unit can no longer read gives the label up."""
    holder = _labelled(txn, unit, label)
    if holder and holder.id == secret.id:
        return
    if holder:
        if may_read(txn, unit, holder):
            raise label_taken(label)
        txn.delete(SecretReader, f"{unit.name}/{holder.id}")
    with txn.edit(SecretReader(unit=unit.name, secret=secret.id)) as reader:
        reader.label = secrets.check_text("label", label)


def may_read(state: State, unit: Unit, secret: Secret) -> bool:
    return secret_queries.is_own(unit, secret) or any(
        grant.application_id == unit.application_id and (grant.target == unit.name or "/" not in grant.target)
        for grant in state.find(secret_queries.GRANTS_OF_SECRET, secret.id)
    )


def track_latest(txn: Txn, unit: Unit, secret: Secret) -> None:
    with txn.edit(SecretReader(unit=unit.name, secret=secret.id)) as reader:
        before = reader.tracked
        reader.uri = revisions.uri_of(txn, secret)
        reader.tracked = reader.latest = secret.latest
        # Only a first read counts as being told: a charm that refreshes in passing still gets its secret-changed.
        reader.told = reader.told or secret.latest
    if before != secret.latest:
        revisions.review(txn, secret.id, before)


def grant(txn: Txn, new: SecretGrant) -> None:
    """Store the grant. If the application's config names the secret, its units run config-changed to read it."""
    if txn.get(SecretGrant, key_of(new)):
        return
    txn.put(new)
    application = txn.get(Application, f"{names.application_of(new.target)}/{new.application_id}")
    if application is None:
        return
    config = options.effective(queries.charm(txn, application.charm), application.config)
    if any(isinstance(value, str) and new.secret in value for value in config.values()):
        with txn.edit(application) as draft:
            draft.config_grants += 1
            draft.config_cause.CopyFrom(txn.cause)


def revoke(txn: Txn, grants: Iterable[SecretGrant]) -> None:
    """End the grants. Whoever is left without access stops tracking, so it hears no more and holds no revision."""
    grants = list(grants)
    txn.delete_all(grants)
    for secret_id in sorted({grant.secret for grant in grants}):
        secret = queries.need(txn, Secret, secret_id)
        for reader in txn.find(secret_queries.READERS_OF_SECRET, secret_id):
            unit = txn.get(Unit, reader.unit)
            if unit is None or not may_read(txn, unit, secret):
                txn.put(SecretReader(unit=reader.unit, secret=secret_id, label=reader.label))
                revisions.review(txn, secret_id, reader.tracked)
