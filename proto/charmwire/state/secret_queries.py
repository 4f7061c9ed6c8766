"""The indexes over secrets' records, and who owns what."""

from charmwire import secrets
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.secrets_pb2 import Secret, SecretGrant, SecretHold, SecretReader, SecretRevision

# The owner id of an operator's secret.
OPERATOR = 0
# The owner id of a copy of another model's secret. No unit or application has it.
OTHER_MODEL = 2**64 - 1


def is_copy(secret_id: str) -> bool:
    return secret_id.startswith("secret:")


def id_in(state: State, uri: str) -> str:
    """The id that the model stores the secret under. A URI that names no model means the model's own."""
    model, secret_id = secrets.parse_uri(uri)
    return secret_id if model is None or model == queries.model(state).uuid else secrets.uri(secret_id, model)


def _owner_if_hook_awaited(revision: SecretRevision) -> list[int]:
    return [revision.owner.id] if revision.expires or (revision.obsolete and not revision.removal_told) else []


SECRETS_OF_OWNER = Index(Secret, lambda r: [r.owner.id])
COPIES_FROM_MODEL = Index(Secret, lambda r: [secrets.parse_uri(r.id)[0]] if is_copy(r.id) else [])
HOLDS_OF_SECRET = Index(SecretHold, lambda r: [r.secret], is_prefix=True)
REVISIONS_OF_SECRET = Index(SecretRevision, lambda r: [r.secret], is_prefix=True)
GRANTS_OF_SECRET = Index(SecretGrant, lambda r: [r.secret], is_prefix=True)
GRANTS_TO = Index(SecretGrant, lambda r: [r.application_id])
GRANTS_OF_RELATION = Index(SecretGrant, lambda r: [r.relation] if r.HasField("relation") else [])
READS_OF_UNIT = Index(SecretReader, lambda r: [r.unit], is_prefix=True)
READERS_OF_SECRET = Index(SecretReader, lambda r: [r.secret])
# Buckets are "<secret>/<revision>".
READERS_OF_REVISION = Index(SecretReader, lambda r: [f"{r.secret}/{r.tracked}"])
# Only what leads to a hook, so that choosing a step costs nothing for the rest.
UNTOLD_READS_OF_UNIT = Index(SecretReader, lambda r: [r.unit] if r.latest > r.told else [], is_prefix=True)
ROTATING_OF_OWNER = Index(Secret, lambda r: [r.owner.id] if r.rotates else [])
ENDING_REVISIONS_OF_OWNER = Index(SecretRevision, _owner_if_hook_awaited)


def is_own(unit: Unit, secret: Secret) -> bool:
    """Whether the secret is the unit's or its application's, which the unit reads without a grant."""
    return secret.owner.id in (unit.id, unit.application_id)


def managed_owners(state: State, unit: Unit) -> list[int]:
    """The ids of the owners that the unit acts for: itself and, while it leads, its application."""
    return [unit.id, unit.application_id] if queries.is_leader(state, unit) else [unit.id]


def manages(state: State, unit: Unit, secret: Secret) -> bool:
    return secret.owner.id in managed_owners(state, unit)
