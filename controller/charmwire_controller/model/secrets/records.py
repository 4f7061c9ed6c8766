"""Secrets as they are stored: revisions, labels, grants, and the revision that each reader tracks.

ops takes "not found" in any error to mean that the secret does not exist, so no other refusal may use those words.
"""

import random
from collections.abc import Iterable

from charmwire import names, secrets
from charmwire.charm import options
from charmwire.errors import AlreadyExists, NotFound
from charmwire.names import quote
from charmwire.state import queries, secret_queries, tables
from charmwire.state.snapshot import State
from charmwire.state.tables import key_of
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import Event, LifeChanged
from charmwire.v1.records_pb2 import Application, Relation, Unit
from charmwire.v1.secret_calls_pb2 import SecretDetails, SecretList
from charmwire.v1.secrets_pb2 import (
    Sealed,
    Secret,
    SecretContent,
    SecretGrant,
    SecretHold,
    SecretOwner,
    SecretReader,
    SecretRevision,
)
from charmwire_controller.db.txn import Txn


def new_id(rng: random.Random) -> str:
    return "".join(rng.choices(secrets.ID_ALPHABET, k=secrets.ID_LENGTH))


def uri_of(state: State, secret: Secret) -> str:
    """The URI as its creator was given it, which is how charms hold it and compare it."""
    if secret_queries.is_copy(secret.id):
        return secret.id
    return secrets.uri(secret.id, queries.model(state).uuid if secret.owner.id else None)


def create(txn: Txn, secret_id: str, owner: SecretOwner, content: Sealed) -> Secret:
    secret = txn.put(Secret(id=secret_id, owner=owner, created=txn.now))
    _announce(txn, secret, "alive")
    add_revision(txn, secret_id, content)
    return queries.need(txn, Secret, secret_id)


def add_revision(txn: Txn, secret_id: str, content: Sealed) -> bool:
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
    make_latest(txn, secret, number, txn.cause)
    review_revision(txn, secret_id, secret.latest)
    return True


def schedule_rotation(draft: Secret, now: float) -> None:
    interval = secrets.ROTATIONS.get(draft.rotation)
    draft.rotates, draft.reminded = now + interval if interval else 0, 0


def review_revision(txn: Txn, secret_id: str, number: int) -> None:
    """Note whether a revision is obsolete. Call it when that may have changed."""
    revision = txn.get(SecretRevision, f"{secret_id}/{number}")
    if revision is None:
        return
    secret = queries.need(txn, Secret, secret_id)
    obsolete = number != secret.latest and not _is_in_use(txn, secret_id, number)
    if obsolete and secret.auto_prune:
        remove_revision(txn, secret_id, number)
    else:
        with txn.edit(revision) as draft:
            draft.obsolete = obsolete


def review_revisions(txn: Txn, secret_id: str) -> None:
    for number in sorted(each.number for each in txn.find(secret_queries.REVISIONS_OF_SECRET, secret_id)):
        review_revision(txn, secret_id, number)


def _is_in_use(state: State, secret_id: str, number: int) -> bool:
    holds = state.find(secret_queries.HOLDS_OF_SECRET, secret_id)
    if any(number >= hold.latest or number in hold.tracked for hold in holds):
        return True
    return state.has(secret_queries.READERS_OF_REVISION, f"{secret_id}/{number}")


def remove_revision(txn: Txn, secret_id: str, number: int) -> None:
    """Delete a revision, if it is there. The secret goes with its last one."""
    if txn.get(SecretRevision, f"{secret_id}/{number}") is None:
        return
    txn.delete(SecretRevision, f"{secret_id}/{number}")
    txn.delete(SecretContent, f"{secret_id}/{number}")
    secret = queries.need(txn, Secret, secret_id)
    if number != secret.latest:
        return
    if left := [revision.number for revision in txn.find(secret_queries.REVISIONS_OF_SECRET, secret_id)]:
        make_latest(txn, secret, max(left), txn.cause)
        review_revision(txn, secret_id, max(left))
    else:
        delete(txn, secret)


def delete(txn: Txn, secret: Secret) -> None:
    for revision in txn.find(secret_queries.REVISIONS_OF_SECRET, secret.id):
        txn.delete(SecretRevision, f"{secret.id}/{revision.number}")
        txn.delete(SecretContent, f"{secret.id}/{revision.number}")
    txn.delete_all(txn.find(secret_queries.GRANTS_OF_SECRET, secret.id))
    txn.delete_all(txn.find(secret_queries.READERS_OF_SECRET, secret.id))
    txn.delete_all(txn.find(secret_queries.HOLDS_OF_SECRET, secret.id))
    txn.delete(Secret, secret.id)
    if not secret_queries.is_copy(secret.id):
        _announce(txn, secret, "gone")


def make_latest(txn: Txn, secret: Secret, number: int, cause: Cause) -> None:
    with txn.edit(secret) as draft:
        draft.latest, draft.updated = number, txn.now
    # Each reader's record says so too, since that is all that its agent sees of the secret.
    for reader in txn.find(secret_queries.READERS_OF_SECRET, secret.id):
        if reader.tracked:
            with txn.edit(reader) as behind:
                behind.latest = number
                behind.cause.CopyFrom(cause)
    for hold in txn.find(secret_queries.HOLDS_OF_SECRET, secret.id):
        with txn.edit(hold) as held:
            held.cause.CopyFrom(cause)


def _announce(txn: Txn, secret: Secret, life: str) -> None:
    owner = secret.owner.name
    txn.emit(
        Event(
            application=names.application_of(owner),
            unit=owner if names.is_unit(owner) else "",
            life_changed=LifeChanged(entity="secret", name=secrets.uri(secret.id), life=life),
        )
    )


def missing(secret_id: str) -> NotFound:
    why = ": it belongs to another model, and is not granted to this one" if secret_queries.is_copy(secret_id) else ""
    return NotFound(f"secret {quote(secret_id)} not found{why}")


def find(state: State, unit: Unit, uri: str, label: str) -> Secret:
    """The secret of that URI or, without one, of that label."""
    if uri:
        secret_id = secret_queries.id_in(state, uri)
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


def mark_inherited(txn: Txn, unit: Unit) -> None:
    """A unit that starts over keeps its secrets, which its storage may need, but may not know that it has them."""
    for secret in txn.find(secret_queries.SECRETS_OF_OWNER, unit.id):
        with txn.edit(secret) as draft:
            draft.inherited = True


def supersede_inherited(txn: Txn, secret: Secret) -> None:
    """Retire an inherited secret that has this one's label. Its content stays, for whoever needs to look it up."""
    for old in owned_with_label(txn, secret.owner.id, secret.label):
        if old.inherited and old.id != secret.id:
            with txn.edit(old) as draft:
                draft.label, draft.rotation, draft.updated = "", "", txn.now
                schedule_rotation(draft, txn.now)
            # Its readers' labels for it are then free for its successor too.
            revoke(txn, txn.find(secret_queries.GRANTS_OF_SECRET, old.id))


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
    if not secret.latest:  # A copy whose owner's model withholds its content.
        return False
    return secret_queries.is_own(unit, secret) or any(
        grant.application_id == unit.application_id
        and (grant.target == unit.name or "/" not in grant.target)
        and not _is_suspended(state, grant)
        for grant in state.find(secret_queries.GRANTS_OF_SECRET, secret.id)
    )


def _is_suspended(state: State, grant: SecretGrant) -> bool:
    relation = state.get(Relation, grant.relation) if grant.model or secret_queries.is_copy(grant.secret) else None
    return relation is not None and relation.HasField("suspension")


def track_latest(txn: Txn, unit: Unit, secret: Secret) -> None:
    with txn.edit(SecretReader(unit=unit.name, secret=secret.id)) as reader:
        before = reader.tracked
        reader.uri = uri_of(txn, secret)
        reader.tracked = reader.latest = secret.latest
        # Only a first read counts as being told: a charm that refreshes in passing still gets its secret-changed.
        reader.told = reader.told or secret.latest
    if before != secret.latest:
        review_revision(txn, secret.id, before)


def grant(txn: Txn, new: SecretGrant) -> None:
    """Store the grant. If the application's config names the secret, its units run config-changed to read it."""
    if txn.get(SecretGrant, key_of(new)):
        return
    txn.put(new)
    if new.model:
        _review_holds(txn, queries.need(txn, Secret, new.secret))
    application = txn.get(Application, f"{names.application_of(new.target)}/{new.application_id}")
    if application is None:
        return
    config = options.effective(queries.charm(txn, application.charm), application.config)
    if any(isinstance(value, str) and new.secret in value for value in config.values()):
        with txn.edit(application) as draft:
            draft.config_grants += 1
            draft.config_cause.CopyFrom(txn.cause)
    for former in txn.find(tables.FORMER_CONFIGS_OF, application.id):
        if any(new.secret in value.text for value in former.config.values()):
            with txn.edit(former) as held:
                held.config_grants += 1


def revoke(txn: Txn, grants: Iterable[SecretGrant]) -> None:
    """End the grants. Whoever is left without access stops tracking, so it hears no more and holds no revision."""
    grants = list(grants)
    txn.delete_all(grants)
    _review_access(txn, grants)


def review_relation(txn: Txn, relation: Relation) -> None:
    """Follow a suspension or a resumption. The relation's grants stay, but count for nothing while it is suspended."""
    _review_access(txn, txn.find(secret_queries.GRANTS_OF_RELATION, relation.id))


def _review_access(txn: Txn, grants: list[SecretGrant]) -> None:
    for secret_id in sorted({grant.secret for grant in grants}):
        secret = queries.need(txn, Secret, secret_id)
        if secret_queries.is_copy(secret_id) and not txn.has(secret_queries.GRANTS_OF_SECRET, secret_id):
            delete(txn, secret)
        else:
            drop_denied_readers(txn, secret)
            _review_holds(txn, secret)


def drop_denied_readers(txn: Txn, secret: Secret) -> None:
    for reader in txn.find(secret_queries.READERS_OF_SECRET, secret.id):
        unit = txn.get(Unit, reader.unit)
        if unit is None or not may_read(txn, unit, secret):
            txn.put(SecretReader(unit=reader.unit, secret=secret.id, label=reader.label))
            review_revision(txn, secret.id, reader.tracked)


def _review_holds(txn: Txn, secret: Secret) -> None:
    """Keep one hold for each other model that may read the secret now."""
    grants = txn.find(secret_queries.GRANTS_OF_SECRET, secret.id)
    wanted = {grant.model for grant in grants if grant.model and not _is_suspended(txn, grant)}
    holds = txn.find(secret_queries.HOLDS_OF_SECRET, secret.id)
    for model in sorted(wanted - {hold.model for hold in holds}):
        txn.put(SecretHold(secret=secret.id, model=model, latest=secret.latest, cause=txn.cause))
    if ended := [hold for hold in holds if hold.model not in wanted]:
        txn.delete_all(ended)
        review_revisions(txn, secret.id)


def details_of(state: State, secret: Secret) -> SecretDetails:
    revisions = state.find(secret_queries.REVISIONS_OF_SECRET, secret.id)
    access = [_access_of(state, grant) for grant in state.find(secret_queries.GRANTS_OF_SECRET, secret.id)]
    return SecretDetails(
        secret=secret,
        revisions=sorted(revisions, key=lambda revision: revision.number),
        access=sorted(access, key=lambda each: (each.target, each.scope)),
    )


def list_details(state: State, secrets: Iterable[Secret]) -> SecretList:
    return SecretList(
        secrets=[details_of(state, each) for each in sorted(secrets, key=lambda each: (each.created, each.id))]
    )


def sealed_content(state: State, secret: Secret, revision: int, remedy: str) -> Sealed:
    stored = state.get(SecretContent, f"{secret.id}/{revision}")
    if stored is None:
        raise missing_revision(secret, revision, remedy)
    return stored.sealed


def missing_revision(secret: Secret, revision: int, remedy: str) -> NotFound:
    return NotFound(f"revision {revision} of secret {secret.id} not found; {remedy}")


def _access_of(state: State, grant: SecretGrant) -> SecretDetails.Access:
    target = names.unit_tag(grant.target) if names.is_unit(grant.target) else f"application-{grant.target}"
    if not grant.HasField("relation"):
        return SecretDetails.Access(target=target, scope=f"model-{queries.model(state).uuid}")
    relation = queries.relation_name(queries.need(state, Relation, grant.relation))
    return SecretDetails.Access(target=target, scope=f"relation-{relation.replace(':', '.').replace(' ', '#')}")


def forget_unit(txn: Txn, unit: Unit) -> None:
    _delete_owned(txn, unit.id)
    own = [each for each in txn.find(secret_queries.GRANTS_TO, unit.application_id) if each.target == unit.name]
    # A copy's grants are its owner's to end.
    txn.delete_all(each for each in own if not secret_queries.is_copy(each.secret))
    for reader in txn.find(secret_queries.READS_OF_UNIT, unit.name):
        txn.delete_all([reader])
        review_revision(txn, reader.secret, reader.tracked)


def forget_application(txn: Txn, application: Application) -> None:
    _delete_owned(txn, application.id)
    revoke(txn, txn.find(secret_queries.GRANTS_TO, application.id))


def forget_relation(txn: Txn, relation: Relation) -> None:
    revoke(txn, txn.find(secret_queries.GRANTS_OF_RELATION, relation.id))


def _delete_owned(txn: Txn, owner_id: int) -> None:
    for secret in sorted(txn.find(secret_queries.SECRETS_OF_OWNER, owner_id), key=lambda each: each.id):
        delete(txn, secret)
