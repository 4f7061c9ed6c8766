"""Offers and SAAS applications as users see them."""

from collections.abc import Iterable, Iterator

from charmwire import cidrs, names
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.access_pb2 import Access
from charmwire.v1.offers_pb2 import FindOffersRequest, OfferConnection, OfferDetails
from charmwire.v1.records_pb2 import Application, Identity, Model, Offer, Relation, RemoteApplication, WorkloadStatus
from charmwire.v1.reports_pb2 import OfferStatus, SaasStatus, StatusValue
from charmwire_controller.model import links, rights
from charmwire_controller.views import conditions, workload


def of_offer(state: State, offer: Offer) -> OfferStatus:
    charm, connections = _application(state, offer).charm, links.connections(state, offer)
    return OfferStatus(
        name=offer.name,
        url=links.url_of(state, offer),
        application=offer.application,
        charm=charm.origin.store.name or charm.name,
        revision=charm.revision,
        store_url=queries.store_url(charm, charm.revision),
        endpoints=offer.endpoints,
        connected=len(connections),
        active=sum(links.status_of(state, each) == "joined" for each in connections),
    )


def of_saas(state: State, saas: RemoteApplication) -> SaasStatus:
    status = saas.status
    return SaasStatus(
        name=saas.name,
        url=saas.url,
        endpoints=saas.endpoints,
        status=StatusValue(current=status.state, message=status.message, since=status.since),
        dying=queries.is_dying(saas),
        waiting_for=conditions.saas_blocker(state, saas),
    )


def is_shown(state: State, stand_in: RemoteApplication) -> bool:
    """Whether status lists it: a SAAS application that its name means, unless it has been removed by force."""
    meant = links.saas(state, stand_in.name)
    return meant is not None and meant.id == stand_in.id and not stand_in.removal.forced


def current_status(state: State, offer: Offer) -> WorkloadStatus:
    """What `Offer.status` should be."""
    shown = workload.application_status(state, _application(state, offer))
    return WorkloadStatus(state=shown.state, message=shown.message, since=shown.since)


def _application(state: State, offer: Offer) -> Application:
    return queries.need(state, Application, f"{offer.application}/{offer.application_id}")


def find(states: Iterable[State], shared: State, user: Identity, request: FindOffersRequest) -> list[OfferDetails]:
    """The offers in those models that the user may read and the request asks for."""
    return sorted(_found(states, shared, user, request), key=lambda each: names.natural(each.url))


def _found(
    states: Iterable[State], shared: State, user: Identity, request: FindOffersRequest
) -> Iterator[OfferDetails]:
    for state in states:
        model = state.get(Model, "model")
        if model and request.model in ("", model.name, model.uuid) and request.owner in ("", model.owner):
            for offer in state.all(Offer):
                if request.name in ("", offer.name) and request.name_part in offer.name:
                    shown = details(state, shared, user, offer)
                    if shown and _matches(shown, request):
                        yield shown


def _matches(shown: OfferDetails, request: FindOffersRequest) -> bool:
    consumers = {user for user, level in shown.users.items() if level != rights.name_of(Access.READ)}
    return (
        request.interface in ("", *(each.interface for each in shown.endpoints))
        and request.application in ("", shown.application)
        and request.connected_user in ("", *(each.user for each in shown.connections))
        and request.allowed_consumer in ("", *consumers)
        and (not request.active_only or any(each.status.current == "joined" for each in shown.connections))
    )


def details(state: State, shared: State, user: Identity | None, offer: Offer) -> OfferDetails | None:
    """As much of the offer as the user may see, which may be nothing."""
    model = queries.model(state).uuid
    level = rights.on_offer(shared, user, model, offer.uuid)
    if user is None or level < Access.READ:
        return None
    users = rights.on_offer_by_user(shared, model, offer.uuid) if level >= Access.ADMIN else {user.name: level}
    shown = OfferDetails(
        url=links.url_of(state, offer),
        name=offer.name,
        uuid=offer.uuid,
        description=offer.description,
        endpoints=offer.endpoints,
        access=rights.name_of(level),
        users={name: rights.name_of(held) for name, held in users.items()},
    )
    if level >= Access.ADMIN or rights.on_model(shared, user, model):
        charm = _application(state, offer).charm
        shown.application = offer.application
        shown.charm = queries.store_url(charm, charm.revision) or f"local:{charm.name}-{charm.revision}"
    if level >= Access.ADMIN:
        shown.connections.extend(_connection(state, each) for each in links.connections(state, offer))
    return shown


def _connection(state: State, relation: Relation) -> OfferConnection:
    link = relation.link
    status = StatusValue(
        current=links.status_of(state, relation),
        message=relation.suspension.message,
        since=relation.removal.since or link.since,
    )
    return OfferConnection(
        source_model=link.model,
        user=link.user,
        relation=relation.id,
        endpoint=links.side(relation).endpoint,
        status=status,
        ingress_subnets=link.via or _egress_of_units(state, relation),
    )


def _egress_of_units(state: State, relation: Relation) -> list[str]:
    bags = state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation.id}/{links.side(relation).remote.application}")
    # A charm may have written anything there.
    texts = {bag.values.get("egress-subnets", "")[:1000] for bag in bags if bag.present}
    return sorted({each for text in texts for each in text.split(",") if cidrs.is_network(each)}, key=names.natural)
