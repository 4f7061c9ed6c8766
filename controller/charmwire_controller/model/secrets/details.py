"""What may be said about a secret without opening it."""

from collections.abc import Iterable

from charmwire import names
from charmwire.errors import NotFound
from charmwire.state import queries, secret_queries
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Relation
from charmwire.v1.secret_calls_pb2 import SecretDetails, SecretList
from charmwire.v1.secrets_pb2 import Sealed, Secret, SecretContent, SecretGrant


def of(state: State, secret: Secret) -> SecretDetails:
    revisions = state.find(secret_queries.REVISIONS_OF_SECRET, secret.id)
    access = [_access(state, grant) for grant in state.find(secret_queries.GRANTS_OF_SECRET, secret.id)]
    return SecretDetails(
        secret=secret,
        revisions=sorted(revisions, key=lambda revision: revision.number),
        access=sorted(access, key=lambda each: (each.target, each.scope)),
    )


def listing(state: State, secrets: Iterable[Secret]) -> SecretList:
    return SecretList(secrets=[of(state, each) for each in sorted(secrets, key=lambda each: (each.created, each.id))])


def content(state: State, secret: Secret, revision: int, remedy: str) -> Sealed:
    stored = state.get(SecretContent, f"{secret.id}/{revision}")
    if stored is None:
        raise missing_revision(secret, revision, remedy)
    return stored.sealed


def missing_revision(secret: Secret, revision: int, remedy: str) -> NotFound:
    return NotFound(f"revision {revision} of secret {secret.id} not found; {remedy}")


def _access(state: State, grant: SecretGrant) -> SecretDetails.Access:
    target = names.unit_tag(grant.target) if names.is_unit(grant.target) else f"application-{grant.target}"
    if not grant.HasField("relation"):
        return SecretDetails.Access(target=target, scope=f"model-{queries.model(state).uuid}")
    relation = queries.relation_name(queries.need(state, Relation, grant.relation))
    return SecretDetails.Access(target=target, scope=f"relation-{relation.replace(':', '.').replace(' ', '#')}")
