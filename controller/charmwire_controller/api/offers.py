"""The Offers service: relations across the models of this controller."""

from charmwire.state import queries
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.offers_pb2 import FindOffersRequest, OfferList, OfferReply, OfferRequest, SuspendRequest
from charmwire.v1.records_pb2 import Offer
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.crossmodel import offers, saas
from charmwire_controller.views import offers as offer_views


def routes() -> Routes:
    return {
        "Offers.Add": Write(_add, "offer"),
        "Offers.Find": Handler(_find),
        "Offers.Remove": Write(offers.remove, "remove-offer"),
        "Offers.Consume": Write(saas.consume, "consume"),
        "Offers.Integrate": Write(saas.integrate, "add-relation"),
        "Offers.RemoveSaas": Write(saas.remove, "remove-saas"),
        "Offers.Suspend": Handler(_suspend),
    }


def _add(txn: Txn, request: OfferRequest) -> OfferReply:
    reply = offers.add(txn, request)
    offer = queries.need(txn, Offer, reply.offer.name)
    if details := offer_views.details(txn, txn.shared, txn.change.user, offer):
        reply.offer.CopyFrom(details)
    return reply


async def _find(call: ApiCall, request: FindOffersRequest) -> OfferList:
    shared = await call.read()
    states = map(call.database.partition, call.database.models())
    return OfferList(offers=offer_views.find(states, shared, call.identity, request))


async def _suspend(call: ApiCall, request: SuspendRequest) -> Notes:
    call.action = "suspend-relation" if request.suspended else "resume-relation"
    return await call.change(offers.suspend, request)
