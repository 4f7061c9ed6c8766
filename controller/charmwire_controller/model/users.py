"""The people who may call the controller."""

import re

from charmwire import names
from charmwire.errors import AlreadyExists, InvalidInput, NotFound, Reason, Refused
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.enrolment_pb2 import AddUserRequest, ListUsersReply
from charmwire.v1.records_pb2 import Identity
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import tickets, tombstones

# The user that bootstrap makes, whose certificate starts, stops and destroys the controller.
FIRST_USER = "admin"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.+@_-]{0,63}")
# Events name their actor, and these would pass for something other than a user.
_RESERVED = re.compile(r"controller|machine-\d+")


def add(shared: Txn, request: AddUserRequest) -> Identity:
    """Returns the user's ticket."""
    name = request.name
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"invalid user name {names.quote(name)}: use up to 64 letters, digits and . + @ _ -")
    if _RESERVED.fullmatch(name):
        raise InvalidInput(f"invalid user name {names.quote(name)}: events use it for something else; choose another")
    earlier = _by_name(shared).get(name)
    if earlier and not earlier.invited:
        problem = f"cannot add user {names.quote(name)}: they exist"
        if name == FIRST_USER:
            raise AlreadyExists(f"{problem}; choose another name")
        raise AlreadyExists(problem, Reason.USER_EXISTS, user=name)
    user = Identity(
        id=earlier.id if earlier else f"user-{shared.change.new_token()}",
        kind=Identity.READER if request.read_only else Identity.OPERATOR,
        name=name,
        invited=True,
    )
    return tickets.issue(shared, shared.put(user), request.lifetime)


def remove(shared: Txn, name: str) -> Notes:
    users = _by_name(shared)
    if name == FIRST_USER:
        raise Refused(f"cannot remove user {names.quote(name)}: the controller's own host starts and stops it as them")
    if name not in users and tombstones.has_gone(shared, "user", name):
        return Notes(notes=[f"user {name} has already been removed"])
    if name not in users:
        raise NotFound(f"there is no user {names.quote(name)}; the users are {names.listing(sorted(users))}")
    tickets.withdraw(shared, users[name].id)
    shared.delete(Identity, users[name].id)
    tombstones.remember_gone(shared, "user", name)
    return Notes()


def listing(shared: State, caller: Identity, now: float) -> ListUsersReply:
    good_until = {
        each.grants: each.expires for each in shared.all(Identity) if each.expires > now and not each.spent_on
    }
    return ListUsersReply(
        users=[
            ListUsersReply.User(
                name=name,
                read_only=user.kind == Identity.READER,
                registered=not user.invited,
                token_expires=good_until.get(user.id, 0),
                is_caller=user.id == caller.id,
            )
            for name, user in sorted(_by_name(shared).items())
        ]
    )


def _by_name(shared: State) -> dict[str, Identity]:
    return {each.name: each for each in shared.all(Identity) if each.kind in (Identity.OPERATOR, Identity.READER)}
