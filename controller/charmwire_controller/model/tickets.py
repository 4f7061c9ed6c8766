"""Tickets: identities that expire, and whose one right is to be traded for another identity's certificate."""

from charmwire import durations
from charmwire.client import enrolment, tls
from charmwire.errors import InvalidInput, Refused
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import ControllerRun, Identity
from charmwire_controller.db.txn import Txn
from charmwire_host import ca

DEFAULT_LIFETIME = 24 * 3600.0
MAX_LIFETIME = 30 * 24 * 3600.0


def issue(shared: Txn, identity: Identity, lifetime: float = 0) -> Identity:
    """A ticket for a stored identity. Earlier ones for it stop working."""
    if not 0 <= lifetime <= MAX_LIFETIME:
        raise InvalidInput(f"cannot make a token that lasts more than {durations.describe(MAX_LIFETIME)}")
    withdraw(shared, identity.id)
    ticket = Identity(
        id=f"ticket-{shared.change.new_token()}",
        kind=Identity.TICKET,
        name=identity.name,
        model=identity.model,
        grants=identity.id,
        expires=shared.now + (lifetime or DEFAULT_LIFETIME),
    )
    return shared.put(ticket)


def withdraw(shared: Txn, identity_id: str) -> None:
    """Delete the identity's tickets, and with them all that have expired."""
    tickets = [each for each in shared.all(Identity) if each.kind == Identity.TICKET]
    shared.delete_all(each for each in tickets if each.grants == identity_id or each.expires <= shared.now)


def spend(shared: Txn, ticket_id: str, key_digest: bytes) -> Identity:
    """The identity that the ticket hands out."""
    ticket = shared.get(Identity, ticket_id)
    if ticket is None or (granted := shared.get(Identity, ticket.grants)) is None:
        raise Refused("cannot use the token: its user or machine has been removed; ask for a new one")
    if ticket.successor:
        raise Refused("cannot enrol with a key that is to replace another; finish that replacement instead")
    if ticket.spent_on not in (b"", key_digest):
        raise Refused("cannot use the token: it has been used already; ask for a new one")
    with shared.edit(ticket) as draft:
        draft.spent_on = key_digest
    with shared.edit(granted) as granted:
        granted.invited = False
    return granted


def token(authority: tls.Credentials, shared: State, ticket: Identity) -> str:
    granted = shared.get(Identity, ticket.grants) or Identity()
    return enrolment.encode(ca.issue(authority, ticket.id), addresses(shared), granted.kind)


def addresses(shared: State) -> list[str]:
    return sorted(run.address for run in shared.all(ControllerRun))
