"""`grant` and `revoke`. As in Juju, revoking a level leaves the one below it."""

from collections.abc import Iterator
from typing import NamedTuple

from charmwire import names, offer_urls
from charmwire.errors import InvalidInput, PermissionDenied, Reason, Refused
from charmwire.state import queries
from charmwire.v1.access_pb2 import Access
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.enrolment_pb2 import AddUserRequest, ChangeAccessRequest, RemoveUserRequest
from charmwire.v1.records_pb2 import Identity, ModelName
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import links, lookup, rights, users
from charmwire_controller.model.crossmodel import offers

_CONTROLLER_LEVELS = (Access.NONE, Access.LOGIN, Access.SUPERUSER)
_MODEL_LEVELS = (Access.NONE, Access.READ, Access.WRITE, Access.ADMIN)
_OFFER_LEVELS = (Access.NONE, Access.READ, Access.CONSUME, Access.ADMIN)


class _Subject(NamedTuple):
    """A model or an offer."""

    description: str
    model: str
    offer: str = ""

    def level_of(self, shared: Txn, user: Identity | None) -> rights.Level:
        if self.offer:
            return rights.on_offer(shared, user, self.model, self.offer)
        return rights.on_model(shared, user, self.model)


def grant(shared: Txn, request: ChangeAccessRequest) -> Notes:
    subjects, level = _subjects(shared, request), request.level
    user = users.find(shared, request.user)
    notes = [] if subjects else list(_grant_on_controller(shared, user, request).notes)
    for subject in subjects:
        if (held := rights.granted(shared, user.name, subject.model, subject.offer)) >= level:
            notes.append(f"{user.name} already has {rights.name_of(held)} access to {subject.description}")
        else:
            rights.set_level(shared, user.name, subject.model, subject.offer, level)
    if subjects and user.disabled:
        notes.append(f"{user.name} can use it only once they are granted login")
    return Notes(notes=notes + offers.follow_access(shared))


def revoke(shared: Txn, request: ChangeAccessRequest) -> Notes:
    subjects, level = _subjects(shared, request), request.level
    user = users.find(shared, request.user)
    notes = [] if subjects else _revoke_on_controller(shared, user, request)
    for subject in subjects:
        ladder = _OFFER_LEVELS if subject.offer else _MODEL_LEVELS
        held = rights.granted(shared, user.name, subject.model, subject.offer)
        rights.set_level(shared, user.name, subject.model, subject.offer, min(held, ladder[ladder.index(level) - 1]))
        if subject.level_of(shared, user) >= level:
            # Success would tell a script that the access has gone.
            raise Refused(
                f"cannot revoke {rights.name_of(level)} access to {subject.description}: "
                f"{user.name} {_other_source(user, level)}; revoke that first"
            )
        if held < level:
            notes.append(f"{user.name} has no {rights.name_of(level)} access to {subject.description}")
    return Notes(notes=notes + offers.follow_access(shared))


def add_user(shared: Txn, request: AddUserRequest) -> Identity:
    """Returns their ticket. Adding again, as a reader, a superuser who awaits a new key takes rights away."""
    ticket = users.add(shared, request)
    offers.follow_access(shared)
    return ticket


def remove_user(shared: Txn, request: RemoveUserRequest) -> Notes:
    reply = users.remove(shared, request.name)
    reply.notes.extend(offers.follow_access(shared))
    for named in shared.all(ModelName):
        txn = shared.change.partition(named.uuid)
        offers.disown(txn, request.name)
        for change in txn.all(ModelChange):
            if any(request.name in offer.acl for offer in change.undo.offers):
                with txn.edit(change) as draft:  # Or a rollback would grant it to the name's next holder.
                    for offer in draft.undo.offers:
                        offer.acl.pop(request.name, None)
    return reply


def _other_source(user: Identity, level: rights.Level) -> str:
    if user.kind == Identity.OPERATOR:
        return "is a superuser"
    if user.kind == Identity.READER and level == Access.READ:
        return "has it for all models"
    return "has it through the offer's model"


def _subjects(shared: Txn, request: ChangeAccessRequest) -> list[_Subject]:
    """The models and offers that the request names, once the level fits them and the caller may change them."""
    caller = shared.change.user
    if request.all_models and (request.models or request.offers or request.level != Access.READ):
        raise InvalidInput("only read access can be to all models, and it then takes no model or offer")
    if not (request.models or request.offers):
        if not request.all_models:
            _check_level(request.level, "the controller", _CONTROLLER_LEVELS, "name a model or an offer, or ")
        if rights.on_controller(caller) != Access.SUPERUSER:
            raise PermissionDenied(
                "permission denied: only a superuser may change access to the controller", Reason.SUPERUSER_ONLY
            )
        return []
    subjects = list(dict.fromkeys(_named(shared, request)))
    for subject in subjects:
        if subject.level_of(shared, caller) < Access.ADMIN:
            raise PermissionDenied(f"permission denied: only an admin of {subject.description} may change its access")
    return subjects


def _named(shared: Txn, request: ChangeAccessRequest) -> Iterator[_Subject]:
    partition = shared.change.partition
    for name in request.models:
        _check_level(request.level, "a model", _MODEL_LEVELS)
        uuid = lookup.model_uuid(partition, name, shared.change.user)
        yield _Subject(f"model {names.quote(queries.model(partition(uuid)).name)}", uuid)
    for text in request.offers:
        _check_level(request.level, "an offer", _OFFER_LEVELS)
        if (url := offer_urls.parse(text)).endpoint:
            raise InvalidInput(f"access is to a whole offer; leave the endpoint out of {names.quote(text)}")
        url.require_controller("")
        uuid, offer = offers.find(shared.change, url)
        yield _Subject(f"offer {names.quote(links.url_of(partition(uuid), offer))}", uuid, offer.uuid)


def _check_level(level: rights.Level, subject: str, ladder: tuple[rights.Level, ...], alternative: str = "") -> None:
    if level not in ladder[1:]:
        given = rights.name_of(level) if level in Access.Level.values() else level
        *lower, highest = map(rights.name_of, ladder[1:])
        raise InvalidInput(
            f"{given} is not a level of access to {subject}; {alternative}use {', '.join(lower)} or {highest}"
        )


def _grant_on_controller(shared: Txn, user: Identity, request: ChangeAccessRequest) -> Notes:
    with shared.edit(user) as draft:
        draft.disabled = False
        if request.level == Access.SUPERUSER:
            draft.kind = Identity.OPERATOR
        elif request.all_models and user.kind == Identity.USER:
            draft.kind = Identity.READER
    return Notes(notes=[f"{user.name} already has that access"] if draft == user else [])


def _revoke_on_controller(shared: Txn, user: Identity, request: ChangeAccessRequest) -> list[str]:
    if user.name == users.FIRST_USER:
        raise Refused(f"cannot revoke {user.name}'s access: the controller's own host starts and stops it as them")
    if request.all_models and user.kind == Identity.OPERATOR:
        raise Refused(f"cannot revoke read access to all models: {user.name} is a superuser; revoke that first")
    with shared.edit(user) as draft:
        if user.kind == (Identity.READER if request.all_models else Identity.OPERATOR):
            draft.kind = Identity.USER
        if request.level == Access.LOGIN:
            draft.disabled = True
    return [f"{user.name} does not have that access"] if draft == user else []
