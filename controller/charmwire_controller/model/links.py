"""Queries about what joins a model to others: its offers, its stand-ins, and the relations that cross.

Each model has its own record of such a relation, whose far end is a stand-in. A stand-in has no Application, and its
units have bags but no Unit, so nothing that needs a charm or a machine meets one.
"""

import hashlib
import re
from collections.abc import Callable

from charmwire import names, offer_urls
from charmwire.errors import AlreadyExists, InvalidInput, Reason
from charmwire.offer_urls import OfferUrl
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.records_pb2 import Offer, Relation, RemoteApplication

# The records of a model, by its UUID. One that has gone is empty.
Models = Callable[[str], State]

OFFERS_OF_APPLICATION = Index(Offer, lambda offer: [offer.application_id])
STAND_INS_NAMED = Index(RemoteApplication, lambda each: [each.name], is_prefix=True)
STAND_INS_FOR_MODEL = Index(RemoteApplication, lambda each: [each.model])
RELATIONS_WITH_MODEL = Index(Relation, lambda each: [each.link.model] if each.HasField("link") else [])
RELATIONS_OF_OFFER = Index(Relation, lambda each: [each.link.offer_uuid] if is_offered(each) else [])

_PROXY = re.compile(r"remote-[0-9a-f]{32}")


def is_offered(relation: Relation) -> bool:
    """Whether it is an offering model's side of a relation across models."""
    return relation.HasField("link") and not relation.link.consuming


def side(relation: Relation) -> queries.Side:
    """A relation across models as the model's own application sees it."""
    return queries.side(relation, next(end.application_id for end in relation.ends if not end.remote))


def counterpart(models: Models, relation: Relation) -> Relation | None:
    return models(relation.link.model).get(Relation, relation.link.relation)


def is_ending(models: Models, relation: Relation) -> bool:
    """Whether it is dying, or will be as soon as its model hears from the other."""
    if queries.is_dying(relation) or not relation.HasField("link"):
        return queries.is_dying(relation)
    other = counterpart(models, relation)
    return other is None or queries.is_dying(other)


def connections(state: State, offer: Offer) -> list[Relation]:
    """The offer's relations, oldest first. No count is kept apart from them, so none can be left over."""
    found = state.find(RELATIONS_OF_OFFER, offer.uuid)
    return sorted((each for each in found if not each.removal.forced), key=lambda each: each.id)


def live_connections(state: State, models: Models, offer: Offer) -> list[Relation]:
    return [each for each in connections(state, offer) if not is_ending(models, each)]


def related_models(state: State) -> list[str]:
    """The UUIDs of the models that this one hears from."""
    return sorted({each.model for each in state.all(RemoteApplication)})


def url_of(state: State, offer: Offer, controller: str = "") -> str:
    model = queries.model(state)
    return str(OfferUrl(controller, model.owner, model.name, offer.name))


def stand_in(state: State, relation: Relation) -> RemoteApplication:
    end = side(relation).remote
    return queries.need(state, RemoteApplication, f"{end.application}/{end.application_id}")


def saas_holders(state: State, name: str) -> list[RemoteApplication]:
    """The SAAS applications of that name, oldest first. All but the last are dying."""
    return sorted((each for each in state.find(STAND_INS_NAMED, name) if not each.proxy), key=lambda each: each.id)


def saas(state: State, name: str) -> RemoteApplication | None:
    """The SAAS application that the name means. Applications share the namespace, and the newest holder wins."""
    holders = saas_holders(state, name) if names.is_valid("application", name) else []
    if holders and all(each.id < holders[-1].id for each in state.find(tables.APPLICATIONS_NAMED, name)):
        return holders[-1]
    return None


def has_url(stand_in: RemoteApplication, url: OfferUrl) -> bool:
    """Whether it was consumed at that URL, on whichever controller. The URL may leave out the owner."""
    if stand_in.proxy:
        return False
    stored = offer_urls.parse(stand_in.url)
    return (url.model, url.offer) == (stored.model, stored.offer) and url.owner in ("", stored.owner)


def proxy_name(model: str, application_id: int) -> str:
    """What offering models call a consuming application. It is the same at every call, and gives no name away."""
    digest = hashlib.blake2b(f"{model}/{application_id}".encode(), digest_size=16).hexdigest()
    # A name needs a letter after its last hyphen.
    return f"remote-{digest if not digest.isdigit() else 'a' + digest[1:]}"


def check_name(name: str) -> str:
    """Return the name if an application or a SAAS application may have it."""
    if _PROXY.fullmatch(names.check("application", name)):
        raise InvalidInput(f"invalid application name {names.quote(name)}: it is kept for consumers in other models")
    return name


def require_no_saas(state: State, name: str) -> None:
    if (holder := saas(state, name)) and not queries.is_dying(holder):
        raise AlreadyExists(
            f"cannot add application {names.quote(name)}: a SAAS application has that name",
            Reason.SAAS_IN_THE_WAY,
            saas=name,
        )


def status_of(state: State, relation: Relation) -> str:
    """Juju's word for how far any relation has come."""
    if queries.is_dying(relation):
        return "broken"
    has_members = state.has(tables.SCOPES_OF_RELATION, relation.id)
    if relation.HasField("suspension"):
        return "suspending" if has_members else "suspended"
    return "joined" if has_members else "joining"
