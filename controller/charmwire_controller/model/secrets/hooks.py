"""What agents need in order to choose secret hooks, and what a finished one changes."""

from charmwire import secrets
from charmwire.state import secret_queries
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.secrets_pb2 import Secret, SecretReader, SecretRevision
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.db.txn import Txn


def concerns(state: State, unit: Unit, step: Step) -> bool:
    """Whether the unit may be told of this. Every secret hook but secret-changed is the owner's."""
    if step.kind == Step.SECRET_CHANGED:
        return True
    secret = state.get(Secret, secrets.parse_uri(step.secret)[1])
    return secret is None or secret_queries.is_own(unit, secret)


def trigger(state: State, unit: Unit, step: Step) -> Cause | None:
    """The change that made a secret hook due, unless it was time or the readers that did."""
    if step.kind != Step.SECRET_CHANGED:
        return None
    reader = state.get(SecretReader, f"{unit.name}/{secrets.parse_uri(step.secret)[1]}")
    return reader.cause if reader else None


def hook_done(txn: Txn, unit: Unit, step: Step) -> None:
    """Record that the charm has been told. The hook's own writes are in the transaction already."""
    if not step.secret or step.retry == Step.ABANDONED:
        return  # An owner's hook is abandoned when leadership moves, and the next leader must still get it.
    _, secret_id = secrets.parse_uri(step.secret)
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
