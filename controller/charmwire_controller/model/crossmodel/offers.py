"""The offering model's commands: making, finding and removing offers, and suspending their relations."""

import uuid

from charmwire import names
from charmwire.errors import AlreadyExists, InvalidInput, NotFound, Reason, Refused
from charmwire.offer_urls import OfferUrl
from charmwire.state import queries
from charmwire.v1.access_pb2 import Access
from charmwire.v1.charm_pb2 import Charm, Endpoint
from charmwire.v1.common_pb2 import Cause, Notes
from charmwire.v1.offers_pb2 import OfferDetails, OfferReply, OfferRequest, SuspendRequest
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import (
    Model,
    ModelName,
    Offer,
    Relation,
    RemoteApplication,
    Removal,
    Suspension,
    WorkloadStatus,
)
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import links, lookup, relations, removal, rights, tombstones
from charmwire_controller.model.secrets import records as secret_records

MAX_MESSAGE = 1000
# For all of a model's readers. Only an offer's admins may know its users.
_NO_RIGHT = "its user may not consume the offer"


def add(txn: Txn, request: OfferRequest) -> OfferReply:
    """Of the reply's offer, only the name and the URL are filled in."""
    application = lookup.application(txn, request.application)
    name = names.check("application", request.name or application.name)
    lookup.require_alive(application, application.name, f"add offer {names.quote(name)}")
    charm = queries.charm(txn, application.charm)
    if not request.endpoints:
        raise InvalidInput(f"cannot offer {application.name}: name its endpoints, as in {application.name}:ENDPOINT")
    endpoints = [_offerable(application.name, charm, each) for each in sorted(set(request.endpoints))]
    old = txn.get(Offer, name)
    if old and old.application_id != application.id:
        raise AlreadyExists(
            f"cannot add offer {names.quote(name)}: it offers {old.application} already; choose another name"
        )
    dropped = sorted({each.name for each in old.endpoints} - set(request.endpoints)) if old else []
    for relation in links.live_connections(txn, txn.change.partition, old) if old and dropped else ():
        if (endpoint := links.side(relation).endpoint) in dropped:
            raise Refused(
                f"cannot update offer {names.quote(name)}: relation {relation.id} uses its endpoint {endpoint}; "
                "name that endpoint too"
            )
    with txn.edit(old or _create(txn, name, application.name, application.id)) as offer:
        offer.description = charm.summary
        offer.ClearField("endpoints")
        offer.endpoints.extend(endpoints)
    notes = [f"offer {name} no longer has {names.listing(dropped)}"] if dropped else []
    return OfferReply(offer=OfferDetails(name=name, url=links.url_of(txn, offer)), dropped=dropped, notes=notes)


def _offerable(application: str, charm: Charm, name: str) -> Endpoint:
    declared = {each.name: each for each in (*charm.endpoints, queries.JUJU_INFO)}
    if name not in declared:
        hint = names.suggestion(name, declared)
        raise InvalidInput(f"application {names.quote(application)} has no endpoint {names.quote(name)}{hint}")
    endpoint, attempt = declared[name], f"cannot offer {application}:{name}"
    if endpoint.container_scope:
        raise InvalidInput(f'{attempt}: can only offer endpoints with global scope, provided scope "container"')
    if endpoint.role == Endpoint.PEER:
        raise InvalidInput(f"{attempt}: a peer endpoint joins only the application's own units")
    return relations.as_remote(endpoint)


def _create(txn: Txn, name: str, application: str, application_id: int) -> Offer:
    offer = Offer(
        name=name,
        uuid=str(uuid.UUID(txn.change.new_token(), version=4)),
        application=application,
        application_id=application_id,
        creator=txn.cause.actor,
        status=WorkloadStatus(state="unknown"),
    )
    if user := txn.change.user:
        rights.set_level(txn.shared, user.name, txn.name, offer.uuid, Access.ADMIN)
    tombstones.emit_life(txn, "offer", name, "alive")
    return offer


def find(change: Change, url: OfferUrl) -> tuple[str, Offer]:
    """The offer and its model's UUID. One that the caller may not read is refused like one that does not exist."""
    named = change.shared.get(ModelName, url.model)
    if named and (offer := change.partition(named.uuid).get(Offer, url.offer)):
        is_owners = url.owner in ("", queries.need(change.partition(named.uuid), Model, "model").owner)
        if is_owners and rights.on_offer(change.shared, change.user, named.uuid, offer.uuid) >= Access.READ:
            return named.uuid, offer
    shown = OfferUrl(url.controller, url.owner, url.model, url.offer)
    raise NotFound(f"application offer {names.quote(str(shown))} not found", Reason.OFFER_NOT_FOUND)


@removal.with_dry_run
def remove(txn: Txn, request: RemoveRequest) -> Notes:
    notes = []
    for name in dict.fromkeys(request.names):
        offer = txn.get(Offer, names.check("application", name))
        if offer is None:
            if not tombstones.has_gone(txn, "offer", name):
                raise names.not_found("application offer", name, (each.name for each in txn.all(Offer)))
            notes.append(f"offer {name} has already been removed")
            continue
        if not request.force and (count := len(links.live_connections(txn, txn.change.partition, offer))):
            raise Refused(
                f"cannot delete application offer {names.quote(name)}: offer has {count} "
                f"{'relation' if count == 1 else 'relations'}",
                Reason.OFFER_IN_USE,
                offer=name,
            )
        # Not forced: the units of both models still run their hooks, and neither model waits for the other.
        removal.delete_offer(txn, offer, removal.new_removal(txn, Removal.RELATION_REMOVED))
    return Notes(notes=notes)


def suspend(txn: Txn, request: SuspendRequest) -> Notes:
    verb = "suspend" if request.suspended else "resume"
    if not request.relations:
        raise InvalidInput(f"cannot {verb} anything: give at least one relation's id")
    if request.message and not request.suspended:
        raise InvalidInput("a message goes only with a suspension; leave it out")
    if len(request.message) > MAX_MESSAGE:
        raise InvalidInput(f"cannot suspend with a message of more than {MAX_MESSAGE} characters; shorten it")
    for number in dict.fromkeys(request.relations):
        relation = lookup.relation(txn, [str(number)])
        if not links.is_offered(relation):
            raise Refused(
                f'cannot set suspend status for "{queries.relation_name(relation)}" which is not associated with an '
                "offer" + ("; do it in the offering model" if relation.link.consuming else "")
            )
        lookup.require_alive(relation, "it", f"{verb} relation {number}")
        if request.suspended:
            message = names.printable(request.message) or relation.suspension.message
            set_suspension(txn, relation, message, txn.cause)
        elif relation.HasField("suspension") and not _is_authorized(txn, relation):
            raise _cannot_resume(txn, relation)
        else:
            set_suspension(txn, relation, None, txn.cause)
    return Notes()


def _cannot_resume(txn: Txn, relation: Relation) -> Refused:
    link, attempt = relation.link, f"cannot resume relation {relation.id}"
    is_admin = rights.on_offer(txn.shared, txn.change.user, txn.name, link.offer_uuid) >= Access.ADMIN
    if not (is_admin and rights.user_named(txn.shared, link.user)):
        return Refused(f"{attempt}: {_NO_RIGHT}; someone who may must consume it again")
    url = links.url_of(txn, Offer(name=link.offer))
    return Refused(f"{attempt}: {_no_right(link.user)}", Reason.CANNOT_CONSUME, user=link.user, url=url)


def follow_access(shared: Txn) -> list[str]:
    """After a change of rights, cut off every consumer whose user may no longer consume. Returns notes of that.

    A SAAS application follows its offer again once the right is back, but its relations stay suspended.
    """
    notes = []
    for _, named in sorted(shared.rows(ModelName), key=lambda row: row[0]):
        txn = shared.change.partition(named.uuid)
        for offer in sorted(txn.all(Offer), key=lambda each: each.name):
            notes += _end_creators_grant(txn, offer)
            for relation in links.connections(txn, offer):
                if not (queries.is_closed(relation) or _is_authorized(txn, relation)):
                    set_suspension(txn, relation, _NO_RIGHT, txn.cause)
                    reason = _no_right(relation.link.user)
                    notes.append(f"relation {relation.id} to {links.url_of(txn, offer)} is suspended: {reason}")
        for saas in txn.all(RemoteApplication):
            if not saas.proxy and relations.offer_of(shared.change, saas):
                with txn.edit(saas) as draft:
                    draft.denied = not rights.may_consume(shared, saas.user, saas.model, saas.offer_uuid)
                    if draft.denied and not saas.denied:
                        draft.status.CopyFrom(
                            WorkloadStatus(state="error", message=_no_right(saas.user), since=txn.now)
                        )
    return notes


def _end_creators_grant(txn: Txn, offer: Offer) -> list[str]:
    """Nobody gave an offer's creator their grant on it, so it lasts only while they are the model's admin."""
    shared, creator = txn.shared, offer.creator
    is_superuser = rights.on_controller(rights.user_named(shared, creator)) == Access.SUPERUSER
    # The grant and not the level, since revoking login keeps a user's grants.
    if not creator or is_superuser or rights.granted(shared, creator, txn.name) >= Access.ADMIN:
        return []
    with txn.edit(offer) as draft:
        draft.creator = ""
    if rights.granted(shared, creator, txn.name, offer.uuid) < Access.ADMIN:
        return []
    rights.set_level(shared, creator, txn.name, offer.uuid, Access.NONE)
    return [f"{creator} is no longer an admin of {links.url_of(txn, offer)}, which they made"]


def disown(txn: Txn, user: str) -> None:
    """Keep what a removed user has consumed from resting on the rights of their name's next holder."""
    former = f"{user} (removed)"
    for saas in txn.all(RemoteApplication):
        if saas.user == user:
            with txn.edit(saas) as draft:
                draft.user = former
    for relation in txn.all(Relation):
        if relation.link.user == user:
            with txn.edit(relation) as linked:
                linked.link.user = former


def set_suspension(txn: Txn, relation: Relation, message: str | None, cause: Cause) -> None:
    """Suspend either model's relation or, with no message, resume it. Repeating it changes at most the message."""
    is_news = relation.HasField("suspension") != (message is not None)
    with txn.edit(relation) as draft:
        if is_news:
            draft.link.since = txn.now
            if message is None:
                draft.ClearField("suspension")
                draft.cause.CopyFrom(cause)
            else:
                draft.suspension.CopyFrom(Suspension(cause=cause))
        if message is not None:
            draft.suspension.message = message
    if is_news:
        secret_records.review_relation(txn, draft)
        life = "resumed" if message is None else "suspended"
        tombstones.emit_life(txn, "relation", queries.relation_name(relation), life, relation.id)


def _is_authorized(txn: Txn, relation: Relation) -> bool:
    return rights.may_consume(txn.shared, relation.link.user, txn.name, relation.link.offer_uuid)


def _no_right(user: str) -> str:
    return f"user {user} may not consume the offer"
