"""A bundle's offers and SAAS applications: what `apply` and `rollback` do to reach them."""

from collections.abc import Collection, Mapping

from charmwire import names, offer_urls
from charmwire.errors import InvalidInput, PermissionDenied
from charmwire.v1.access_pb2 import Access
from charmwire.v1.offers_pb2 import ConsumeRequest, OfferRequest
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import Offer, RemoteApplication
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import links, relations, rights, users
from charmwire_controller.model.crossmodel import offers, saas

NO_ACCESS = rights.name_of(Access.NONE)

_LEVELS = {rights.name_of(level): level for level in (Access.NONE, Access.READ, Access.CONSUME, Access.ADMIN)}


def set_offer(txn: Txn, name: str, application: str, endpoints: Collection[str]) -> list[str]:
    old = txn.get(Offer, name)
    if old and (old.application, {each.name for each in old.endpoints}) == (application, set(endpoints)):
        return []
    _require_model_admin(txn, name)
    return list(offers.add(txn, OfferRequest(application=application, name=name, endpoints=endpoints)).notes)


def narrow(txn: Txn, offer: Offer, wanted: Collection[str]) -> list[str]:
    """Drop the endpoints that are not wanted, ahead of a refresh to a charm that may lack them."""
    kept = [each.name for each in offer.endpoints if each.name in wanted]
    return set_offer(txn, offer.name, offer.application, kept) if kept else []


def remove_offer(txn: Txn, name: str) -> None:
    """It is refused while another model is related to it: no bundle ends another team's relation."""
    _require_model_admin(txn, name)
    offers.remove(txn, RemoveRequest(names=[name]))


def set_access(txn: Txn, offer: Offer, acl: Mapping[str, str]) -> list[str]:
    """Give each user exactly that level. Returns notes on the relations that this suspends."""
    has_changed = False
    for user, word in sorted(acl.items()):
        if word not in _LEVELS:
            raise InvalidInput(f"invalid access {names.quote(word)} to offer {offer.name}; use read, consume or admin")
        if rights.granted(txn.shared, user, txn.name, offer.uuid) == _LEVELS[word]:
            continue
        # Once only, since the caller may be lowering their own level.
        if not has_changed and rights.on_offer(txn.shared, txn.change.user, txn.name, offer.uuid) < Access.ADMIN:
            raise PermissionDenied(f"permission denied: only an admin of offer {offer.name} may change its access")
        rights.set_level(txn.shared, users.find(txn.shared, user).name, txn.name, offer.uuid, _LEVELS[word])
        has_changed = True
    return offers.follow_access(txn.shared) if has_changed else []


def stands_for(txn: Txn, holder: RemoteApplication, url: str) -> bool:
    """Whether the SAAS application is for the offer that now has the URL. Asking needs no right to the offer."""
    return links.has_url(holder, offer_urls.parse(url)) and relations.offer_of(txn.change, holder) is not None


def consume(txn: Txn, name: str, url: str, controller: str) -> list[str]:
    return list(saas.consume(txn, ConsumeRequest(url=url, alias=name, controller=controller)).notes)


def remove_saas(txn: Txn, name: str) -> None:
    saas.remove(txn, RemoveRequest(names=[name]))


def _require_model_admin(txn: Txn, offer: str) -> None:
    """A bundle must not let a user do what `offer` and `remove-offer` refuse them."""
    if rights.on_model(txn.shared, txn.change.user, txn.name) < Access.ADMIN:
        raise PermissionDenied(f"permission denied: only an admin of the model may add, change or remove offer {offer}")
