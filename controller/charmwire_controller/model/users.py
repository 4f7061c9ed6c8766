"""The people who may call the controller, and their keys."""

import re
from collections.abc import Callable

from charmwire import names
from charmwire.client import tls
from charmwire.errors import AlreadyExists, InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State, copy
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.enrolment_pb2 import AddUserRequest, ListUsersReply, ResetKeyRequest
from charmwire.v1.records_pb2 import Identity, Offer, Tombstone
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import rights, tickets, tombstones

# The user that bootstrap makes, whose certificate starts, stops and destroys the controller. They are always a
# superuser, and the home's owner can always give them a new key, so nothing can lock everybody out.
FIRST_USER = "admin"

_HOME_OWNER = Identity(id=tls.HOME_OWNER, kind=Identity.HOME_OWNER, name=FIRST_USER)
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
    earlier = rights.user_named(shared, name)
    if earlier and (not earlier.invited or name == FIRST_USER):
        problem = f"cannot add user {names.quote(name)}: they exist"
        if name == FIRST_USER:
            raise AlreadyExists(f"{problem}; choose another name")
        raise AlreadyExists(problem, Reason.USER_EXISTS, user=name)
    with shared.edit(earlier or Identity(id=_new_id(shared), kind=Identity.USER, name=name, invited=True)) as user:
        if request.read_only:
            user.kind = Identity.READER
    return tickets.issue(shared, user, request.lifetime)


def identity(shared: State, common_name: str) -> Identity | None:
    """Whom a certificate stands for, if anybody."""
    return _HOME_OWNER if common_name == _HOME_OWNER.id else shared.get(Identity, common_name)


def former_holder(shared: State, common_name: str) -> Identity | None:
    """Whose certificate it was, if that user has been removed or has a new key."""
    gone = shared.get(Tombstone, f"key/{common_name}")
    return Identity(id=common_name, kind=Identity.USER, name=gone.users[0]) if gone else None


def find(shared: Txn, name: str) -> Identity:
    if user := rights.user_named(shared, name):
        return user
    if rights.on_controller(shared.change.user) < Access.SUPERUSER:
        raise NotFound(f"there is no user {names.quote(name)}; a superuser can add them")
    known = names.listing(each.name for each in rights.users(shared))
    raise NotFound(f"there is no user {names.quote(name)}; the users are {known}")


def remove(shared: Txn, name: str) -> Notes:
    if name == FIRST_USER:
        raise Refused(f"cannot remove user {names.quote(name)}: the controller's own host starts and stops it as them")
    if not rights.user_named(shared, name) and tombstones.has_gone(shared, "user", name):
        return Notes(notes=[f"user {name} has already been removed"])
    _end_key(shared, find(shared, name))
    shared.delete_all(shared.find(rights.GRANTS_OF_USER, name))
    for gone in tombstones.gone(shared, "model"):
        if name in gone.users:
            with shared.edit(gone) as draft:
                draft.users.remove(name)
    tombstones.remember_gone(shared, "user", name)
    return Notes()


def reset_key(shared: Txn, request: ResetKeyRequest) -> Identity:
    """End a user's key. Returns their ticket for the next."""
    user = find(shared, request.name)
    if user == shared.change.user:
        raise Refused("cannot reset your own key, since a lost reply would shut you out; replace it instead")
    return tickets.issue(shared, _rekey(shared, user, _new_id(shared), invited=True), request.lifetime)


def begin_replacement(shared: Txn, name: str) -> Identity:
    """The identity of the user's next key. Until `finish_replacement` it can do nothing else, and the old key works."""
    user = find(shared, name)
    tickets.withdraw(shared, user.id)
    expires = shared.now + tickets.DEFAULT_LIFETIME
    return shared.put(
        Identity(id=_new_id(shared), kind=Identity.TICKET, name=name, grants=user.id, expires=expires, successor=True)
    )


def finish_replacement(shared: Txn, caller: Identity) -> Notes:
    if caller.successor:
        _rekey(shared, queries.need(shared, Identity, caller.grants), caller.id, invited=False)
    elif caller.kind == Identity.TICKET:
        raise Refused("cannot replace a key with a token; register with it instead")
    return Notes()


def listing(partition: Callable[[str], State], caller: Identity, now: float) -> ListUsersReply:
    shared = partition(SHARED)
    good_until = {
        each.grants: each.expires
        for each in shared.all(Identity)
        if each.expires > now and not (each.spent_on or each.successor)
    }
    reply = ListUsersReply()
    for user in [caller] if caller.kind == Identity.USER else rights.users(shared):
        listed = reply.users.add(
            name=user.name,
            access=rights.on_controller(user),
            read_only=user.kind == Identity.READER,
            registered=not user.invited,
            token_expires=good_until.get(user.id, 0),
            is_caller=user.id == caller.id,
        )
        if listed.is_caller or caller.kind == Identity.OPERATOR:
            _list_grants(partition, listed)
    return reply


def _list_grants(partition: Callable[[str], State], user: ListUsersReply.User) -> None:
    for grant in partition(SHARED).find(rights.GRANTS_OF_USER, user.name):
        state = partition(grant.model)
        model = queries.model(state)
        if not grant.offer:
            user.models[f"{model.owner}/{model.name}"] = grant.level
        for offer in state.all(Offer) if grant.offer else ():
            if offer.uuid == grant.offer:
                user.offers[f"{model.owner}/{model.name}.{offer.name}"] = grant.level


def _rekey(shared: Txn, user: Identity, new_id: str, *, invited: bool) -> Identity:
    _end_key(shared, user)
    renewed = copy(user)
    renewed.id, renewed.invited = new_id, invited
    return shared.put(renewed)


def _end_key(shared: Txn, user: Identity) -> None:
    tickets.withdraw(shared, user.id)
    shared.delete(Identity, user.id)
    shared.put(Tombstone(kind="key", name=user.id, users=[user.name]))


def _new_id(shared: Txn) -> str:
    return f"user-{shared.change.new_token()}"
