"""Tokens as text, and the rules for users."""

import random

import pytest

from charmwire.client import enrolment
from charmwire.errors import CharmwireError, InvalidInput
from charmwire.state.snapshot import Snapshot
from charmwire.v1.enrolment_pb2 import AddUserRequest
from charmwire.v1.records_pb2 import Identity
from charmwire_controller.db.txn import Change
from charmwire_controller.model import users
from charmwire_host import ca

TICKET = ca.issue(ca.new_authority("test"), "ticket")
TEXT = enrolment.encode(TICKET, ["127.0.0.1:1", "127.0.0.1:2"], Identity.READER)


def test_a_token_survives_being_mailed():
    wrapped = "\ufeff" + "\r\n  ".join(TEXT[start : start + 72] for start in range(0, len(TEXT), 72))
    token = enrolment.decode(wrapped)
    assert (enrolment.credentials(token), list(token.addresses)) == (TICKET, ["127.0.0.1:1", "127.0.0.1:2"])


@pytest.mark.parametrize("text", ["", "cw1-", "cw1-é", TEXT[4:], TEXT[:-9], TEXT[:300] + TEXT[304:]], ids=range(6))
def test_a_damaged_token_is_refused(text):
    with pytest.raises(InvalidInput, match="cannot read the token"):
        enrolment.decode(text)


REFUSALS = {
    "a name in use": (lambda shared: users.add(shared, AddUserRequest(name="admin")), "they exist"),
    "a unit's name": (lambda shared: users.add(shared, AddUserRequest(name="db/0")), "invalid user name"),
    "a machine's name": (lambda shared: users.add(shared, AddUserRequest(name="machine-0")), "something else"),
    "a token for years": (lambda shared: users.add(shared, AddUserRequest(name="bo", lifetime=1e9)), "lasts more"),
    "removing the first user": (lambda shared: users.remove(shared, "admin"), "cannot remove"),
    "removing nobody": (lambda shared: users.remove(shared, "bo"), "there is no user"),
}


@pytest.mark.parametrize(("attempt", "message"), REFUSALS.values(), ids=REFUSALS.keys())
def test_refusals(attempt, message):
    state = Snapshot()
    state.put(Identity(id="first", kind=Identity.OPERATOR, name="admin"))
    with pytest.raises(CharmwireError, match=message):
        attempt(Change(lambda name: state, 100.0, random.Random(0)).shared)
