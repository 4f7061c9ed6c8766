"""The consuming model's commands: adding SAAS applications, relating to them, and removing them."""

from charmwire import cidrs, names, offer_urls
from charmwire.errors import AlreadyExists, InvalidInput, PermissionDenied, Reason
from charmwire.offer_urls import OfferUrl
from charmwire.state import queries, tables
from charmwire.v1.access_pb2 import Access
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.offers_pb2 import ConsumeReply, ConsumeRequest, IntegrateRequest
from charmwire.v1.operator_pb2 import AddRelationReply, RelationRequest, RemoveRequest
from charmwire.v1.records_pb2 import Offer, RemoteApplication, Removal
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, links, lookup, relations, removal, rights, tombstones
from charmwire_controller.model.crossmodel import offers


def consume(txn: Txn, request: ConsumeRequest) -> ConsumeReply:
    url = offer_urls.parse(request.url)
    if url.endpoint:
        raise InvalidInput(f"cannot consume {names.quote(request.url)}: it names an endpoint; leave that out")
    return _consume(txn, url, request.alias, request.controller)


def _consume(txn: Txn, url: OfferUrl, alias: str, controller: str) -> ConsumeReply:
    url.require_controller(controller)
    name, attempt = links.check_name(alias or url.offer), f"consume {names.quote(str(url))}"
    lookup.require_live_model(txn, attempt)
    model, offer = offers.find(txn.change, url)
    if model == txn.name:
        raise InvalidInput(f"cannot {attempt}: it is this model's own offer; relate to {offer.application} itself")
    shown, user = links.url_of(txn.change.partition(model), offer, controller), txn.change.user
    if user is None or rights.on_offer(txn.shared, user, model, offer.uuid) < Access.CONSUME:
        raise PermissionDenied(
            f"permission denied: you may read {shown}, but not consume it",
            Reason.CANNOT_CONSUME,
            user=user.name if user else "",
            url=shown,
        )
    if not all(map(queries.is_dying, txn.find(tables.APPLICATIONS_NAMED, name))):
        raise AlreadyExists(
            f"cannot {attempt}: the model has an application called {names.quote(name)}; consume it under an alias"
        )
    notes = []
    if (holder := links.saas(txn, name)) and not queries.is_dying(holder):
        if holder.offer_uuid == offer.uuid:
            return _consume_again(txn, holder, offer, user.name)
        if relations.offer_of(txn.change, holder):
            source = "a different model" if holder.model != model else "a different offer"
            raise AlreadyExists(
                f"saas application called {names.quote(name)} from {source} already exists; use another alias"
            )
        removal.mark_saas(txn, holder, removal.new_removal(txn, Removal.APPLICATION_REMOVED))
        notes.append(f"it replaces the {name} whose offer has been removed")
    added = RemoteApplication(
        id=counters.next_id(txn),
        name=name,
        model=model,
        url=shown,
        offer=offer.name,
        offer_uuid=offer.uuid,
        endpoints=offer.endpoints,
        user=user.name,
        status=offer.status,
    )
    tombstones.emit_life(txn, "saas", name, "alive")
    return ConsumeReply(application=txn.put(added), notes=notes)


def _consume_again(txn: Txn, holder: RemoteApplication, offer: Offer, user: str) -> ConsumeReply:
    """Someone who may consume takes over from a user who no longer may, so that the relations can be resumed."""
    if rights.may_consume(txn.shared, holder.user, holder.model, offer.uuid):
        return ConsumeReply(application=holder)
    with txn.edit(holder) as draft:
        draft.user, draft.denied = user, False
    offering = txn.change.partition(holder.model)
    for relation in txn.find(tables.RELATIONS_OF_APPLICATION, holder.id):
        for each, record in ((txn, relation), (offering, links.counterpart(txn.change.partition, relation))):
            if record:
                with each.edit(record) as taken:
                    taken.link.user = user
    return ConsumeReply(application=draft, notes=[f"{holder.name} is now consumed by {user}, and not {holder.user}"])


def integrate(txn: Txn, request: IntegrateRequest) -> AddRelationReply:
    endpoints, notes = list(request.endpoints), list[str]()
    via = cidrs.parse_egress(request.via)
    remote = [index for index, each in enumerate(endpoints) if offer_urls.is_url(each)]
    if len(remote) > 1:
        raise InvalidInput("providing more than one remote endpoints not supported: one must be of this model")
    for index in remote:
        url = offer_urls.parse(endpoints[index])
        reply = _consume(txn, url, _alias_in_use(txn, url, request.controller), request.controller)
        endpoints[index] = reply.application.name + (f":{url.endpoint}" if url.endpoint else "")
        notes += reply.notes
    added = relations.add(txn, RelationRequest(endpoints=endpoints), via)
    added.notes.extend(notes)
    return added


def _alias_in_use(txn: Txn, url: OfferUrl, controller: str) -> str:
    """The name that the model has consumed the offer under, if only under an alias. Otherwise the offer's own."""
    url.require_controller(controller)
    model, offer = offers.find(txn.change, url)
    stand_ins = txn.find(links.STAND_INS_FOR_MODEL, model)
    taken = sorted(each.name for each in stand_ins if each.offer_uuid == offer.uuid and not queries.is_dying(each))
    return taken[0] if taken and offer.name not in taken else offer.name


@removal.with_dry_run
def remove(txn: Txn, request: RemoveRequest) -> Notes:
    """It needs nothing from the offering model, which follows when it can."""
    reason, notes = removal.new_removal(txn, Removal.APPLICATION_REMOVED, request.force), []
    for name in dict.fromkeys([lookup.without_url(txn, each) for each in request.names]):
        holders = links.saas_holders(txn, names.check("application", name))
        if not holders and not tombstones.has_gone(txn, "saas", name):
            known = (each.name for each in txn.all(RemoteApplication) if not each.proxy)
            raise names.not_found("SAAS application", name, known)
        notes += removal.notes_on("SAAS application", name, holders, request.force)
        for holder in holders:
            removal.mark_saas(txn, holder, reason)
    return Notes(notes=notes)
