"""Which level of access a user has to the controller, a model or an offer, and the records that say so."""

from typing import TypeAlias

from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.records_pb2 import Identity
from charmwire_controller.db.txn import Txn

Level: TypeAlias = Access.Level.ValueType

USER_KINDS = (Identity.OPERATOR, Identity.READER, Identity.USER)
GRANTS_OF_USER = tables.Index(AccessGrant, lambda grant: [grant.user], is_prefix=True)

_USERS_NAMED = tables.Index(Identity, lambda each: [each.name] if each.kind in USER_KINDS else [])
_GRANTS_IN_MODEL = tables.Index(AccessGrant, lambda grant: [grant.model])


def name_of(level: Level) -> str:
    return Access.Level.Name(level).lower()


def user_named(shared: State, name: str) -> Identity | None:
    return next(iter(shared.find(_USERS_NAMED, name)), None)


def on_controller(user: Identity | None) -> Level:
    if user is None or user.kind not in USER_KINDS or user.disabled:
        return Access.NONE
    return Access.SUPERUSER if user.kind == Identity.OPERATOR else Access.LOGIN


def on_model(shared: State, user: Identity | None, model: str) -> Level:
    """`model` is a UUID. A superuser is the admin of every model."""
    if user is None or not (at_controller := on_controller(user)):
        return Access.NONE
    if at_controller == Access.SUPERUSER:
        return Access.ADMIN
    return max(granted(shared, user.name, model), Access.READ if user.kind == Identity.READER else Access.NONE)


def on_offer(shared: State, user: Identity | None, model: str, offer: str) -> Level:
    """Both are UUIDs. A model's admins are its offers' too, and whoever else reads the model reads them."""
    if user is None or not on_controller(user):
        return Access.NONE
    of_model = on_model(shared, user, model)
    implied = of_model if of_model == Access.ADMIN else min(of_model, Access.READ)
    return max(implied, granted(shared, user.name, model, offer))


def may_consume(shared: State, user: str, model: str, offer: str) -> bool:
    return on_offer(shared, user_named(shared, user), model, offer) >= Access.CONSUME


def granted(shared: State, user: str, model: str, offer: str = "") -> Level:
    """Only what has been granted on that very model or offer."""
    grant = shared.get(AccessGrant, f"{user}/{model}/{offer}")
    return grant.level if grant else Access.NONE


def on_model_by_user(shared: State, model: str) -> dict[str, Level]:
    """Everyone who has any access to the model."""
    return {user.name: level for user in users(shared) if (level := on_model(shared, user, model))}


def on_offer_by_user(shared: State, model: str, offer: str) -> dict[str, Level]:
    """Everyone who has any access to the offer."""
    return {user.name: level for user in users(shared) if (level := on_offer(shared, user, model, offer))}


def users(shared: State) -> list[Identity]:
    return sorted((each for each in shared.all(Identity) if each.kind in USER_KINDS), key=lambda each: each.name)


def set_level(shared: Txn, user: str, model: str, offer: str, level: Level) -> None:
    grant = AccessGrant(user=user, model=model, offer=offer, level=level)
    if level:
        shared.put(grant)
    else:
        shared.delete_all([grant])


def forget_offer(shared: Txn, model: str, offer: str) -> None:
    shared.delete_all(grant for grant in shared.find(_GRANTS_IN_MODEL, model) if grant.offer == offer)


def forget_model(shared: Txn, model: str) -> list[str]:
    """Delete the grants on a model and its offers. Returns the users who had one on the model itself."""
    grants = shared.find(_GRANTS_IN_MODEL, model)
    shared.delete_all(grants)
    return sorted(grant.user for grant in grants if not grant.offer)
