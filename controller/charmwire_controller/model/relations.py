"""A relation's life cycle: inferring its endpoints, adding it, starting it and deleting it once all have left."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from charmwire import machine_kinds, names
from charmwire.errors import AlreadyExists, InvalidInput, PermissionDenied, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.queries import JUJU_INFO
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm, Endpoint
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.operator_pb2 import AddRelationReply, RelationRequest
from charmwire.v1.records_pb2 import Application, Machine, Offer, Relation, RelationLink, RemoteApplication, Removal
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import (
    controller_settings,
    counters,
    databags,
    links,
    lookup,
    removal,
    rights,
    ties,
    tombstones,
)
from charmwire_controller.model.secrets import records as secret_records


def add(txn: Txn, request: RelationRequest, via: Sequence[str] = ()) -> AddRelationReply:
    """One end may be a SAAS application. The offering model then gets its relation in the same transaction."""
    pair = infer(request.endpoints, lambda name: endpoints_of(txn, name))
    name, saas = name_of(pair), None
    for end in pair:
        holder = links.saas(txn, end.application) or lookup.application(txn, end.application)
        lookup.require_alive(holder, holder.name, f'add relation "{name}"')
        end.application_id = holder.id
        saas = holder if isinstance(holder, RemoteApplication) else saas
    if via and not saas:
        raise InvalidInput("egress subnets go only with a relation to another model; leave them out")
    for end in pair:
        _end_abandoned(txn, end)
        others = [queries.relation_name(side.relation) for side in _living(txn, end.application_id, end.endpoint.name)]
        if name in others:
            raise AlreadyExists(f'cannot add relation "{name}": relation already exists')
        if 0 < end.endpoint.limit <= len(others):
            raise Refused(
                f'cannot add relation "{name}": {end.application}:{end.endpoint.name} has reached its limit of '
                f"{end.endpoint.limit}",
                Reason.RELATION_IN_THE_WAY,
                relation=others[0],
            )
    if _is_container_scoped(pair) and sum(end.subordinate for end in pair) == 1:
        _check_host(txn, next(end for end in pair if not end.subordinate), name)
    relation = _create(txn, pair, _connect(txn, pair, saas, via) if saas else None)
    notes = ["an earlier holder of this name is still being removed; the relation starts when it has gone"]
    return AddRelationReply(relation=relation, notes=notes if relation.waiting else [])


def endpoints_of(txn: Txn, name: str) -> Charm | RemoteApplication:
    """Whatever declares the endpoints of the application or the SAAS application of that name."""
    if (saas := links.saas(txn, name)) is None:
        return queries.charm(txn, lookup.application(txn, name).charm)
    # The stand-in may have yet to hear of an endpoint that has just been offered.
    offer = offer_of(txn.change, saas)
    return RemoteApplication(endpoints=offer.endpoints) if offer and _may_consume(txn, saas) else saas


def _may_consume(txn: Txn, saas: RemoteApplication) -> bool:
    return rights.may_consume(txn.shared, saas.user, saas.model, saas.offer_uuid)


def offer_of(change: Change, saas: RemoteApplication) -> Offer | None:
    """The offer that it stands for, unless that has been removed."""
    offer = change.partition(saas.model).get(Offer, saas.offer)
    return offer if offer and offer.uuid == saas.offer_uuid else None


def as_remote(endpoint: Endpoint) -> Endpoint:
    """The endpoint as another model sees it. Only its own model can count its relations against a limit."""
    return Endpoint(name=endpoint.name, role=endpoint.role, interface=endpoint.interface)


def _connect(txn: Txn, pair: "Pair", saas: RemoteApplication, via: Sequence[str]) -> RelationLink:
    """Add the offering model's relation, and return the link for ours, which must be the next that this model adds.

    No refusal names anything of the offering model but the offer.
    """
    attempt, offering = f'cannot add relation "{name_of(pair)}"', txn.change.partition(saas.model)
    ours, theirs = sorted(pair, key=lambda end: end.remote)
    offer = offer_of(txn.change, saas)
    if offer is None:
        raise Refused(f"{attempt}: the offer of {saas.name} has been removed", Reason.SAAS_IN_THE_WAY, saas=saas.name)
    if not rights.user_named(txn.shared, saas.user):
        raise PermissionDenied(f"{attempt}: {saas.name} was consumed by {saas.user}; consume it again")
    if not _may_consume(txn, saas):
        raise PermissionDenied(
            f"{attempt}: {saas.name} was consumed by {saas.user}, who no longer may",
            Reason.CANNOT_CONSUME,
            user=saas.user,
            url=saas.url,
        )
    application = queries.need(offering, Application, f"{offer.application}/{offer.application_id}")
    declared = (*queries.charm(offering, application.charm).endpoints, JUJU_INFO)
    offered = Relation.End(
        application_id=application.id,
        application=application.name,
        endpoint=next(each for each in declared if each.name == theirs.endpoint.name),
        subordinate=application.subordinate,
    )
    proxy = _proxy(offering, txn.name, ours.application_id)
    consumer = Relation.End(
        application_id=proxy.id, application=proxy.name, endpoint=as_remote(ours.endpoint), remote=True
    )
    # Every reader of the offering model sees its events, and only the offer's admins may know its users.
    entry = txn.cause.entry
    cause = Cause(actor=proxy.name, action=txn.cause.action, entry=entry, model=txn.name, remote_entry=entry)
    with _caused_by(offering, cause):
        _end_abandoned(offering, offered)
    others = _living(offering, application.id, offered.endpoint.name)
    if any((side.remote.application_id, side.remote.endpoint) == (proxy.id, consumer.endpoint) for side in others):
        raise AlreadyExists(f"{attempt}: relation already exists, through another SAAS application")
    if 0 < offered.endpoint.limit <= len(others):
        raise Refused(
            f"{attempt}: {saas.url}:{offered.endpoint.name} has reached its limit of {offered.endpoint.limit}"
        )

    def link(model: str, relation: int) -> RelationLink:
        return RelationLink(
            model=model,
            relation=relation,
            consuming=model == saas.model,
            offer=offer.name,
            offer_uuid=offer.uuid,
            user=saas.user,
            via=via,
            since=txn.now,
        )

    ends = [offered if end.remote else consumer for end in pair]
    with _caused_by(offering, cause):
        return link(saas.model, _create(offering, ends, link(txn.name, counters.peek_number(txn, "relation"))).id)


@contextlib.contextmanager
def _caused_by(txn: Txn, cause: Cause) -> Iterator[None]:
    """What the block writes and emits has this cause, in place of its change's."""
    first, own = len(txn.events), txn.change.cause
    txn.change.cause = cause
    try:
        yield
    finally:
        txn.change.cause = own
    for event in txn.events[first:]:
        event.cause.CopyFrom(cause)


def _proxy(offering: Txn, model: str, application_id: int) -> RemoteApplication:
    name = links.proxy_name(model, application_id)
    for existing in offering.find(links.STAND_INS_NAMED, name):
        return existing
    return offering.put(RemoteApplication(id=counters.next_id(offering), name=name, model=model, proxy=True))


def _end_abandoned(txn: Txn, end: Relation.End) -> None:
    """Mark the endpoint's relations that another model has just removed, so that they are in no later command's way."""
    for side in _living(txn, end.application_id, end.endpoint.name):
        if links.is_ending(txn.change.partition, side.relation):
            removal.mark_relation(txn, side.relation, removal.new_removal(txn, Removal.RELATION_REMOVED))


def _check_host(txn: Txn, principal: Relation.End, name: str) -> None:
    """A subordinate's units go on its principal's machines, so the owner's ban on host machines covers them."""
    units = txn.find(tables.UNITS_OF_APPLICATION, principal.application_id)
    used = (txn.get(Machine, unit.machine) for unit in units if not queries.is_dying(unit))
    if any(machine and machine.provider == machine_kinds.HOST for machine in used):
        controller_settings.require_host(txn.shared, f'add relation "{name}", which puts units on host machines')


def match_peers(txn: Txn, application: Application, charm: Charm) -> None:
    """Keep one relation for each peer endpoint that the application's charm has."""
    wanted = {endpoint.name: endpoint for endpoint in charm.endpoints if endpoint.role == Endpoint.PEER}
    for side in _living(txn, application.id):
        if side.is_peer and wanted.pop(side.endpoint, None) is None:
            removal.mark_relation(txn, side.relation, removal.new_removal(txn, Removal.RELATION_REMOVED))
    for endpoint in wanted.values():
        end = Relation.End(
            application_id=application.id,
            application=application.name,
            endpoint=endpoint,
            subordinate=application.subordinate,
        )
        _create(txn, [end])


def check_survive(state: State, application: Application, charm: Charm) -> None:
    """Refuse a new charm that would strand one of the application's relations or offers."""
    declared = {endpoint.name: endpoint for endpoint in charm.endpoints}
    for offer in sorted(state.find(links.OFFERS_OF_APPLICATION, application.id), key=lambda each: each.name):
        for offered in offer.endpoints:
            kept = declared.get(offered.name, JUJU_INFO)
            if kept.container_scope or as_remote(kept) != offered:
                raise Refused(
                    f"cannot refresh {application.name}: that charm drops or changes {offered.name}, which offer "
                    f"{names.quote(offer.name)} has; offer it without that endpoint, or remove the offer"
                )
    for side in _living(state, application.id):
        if side.is_peer or side.is_implicit:
            continue
        old, new = side.local.endpoint, declared.get(side.endpoint)
        if new is None:
            problem = f"has no endpoint {side.endpoint}"
        elif (new.role, new.interface, new.container_scope) != (old.role, old.interface, old.container_scope):
            problem = f"changes the role, interface or scope of {side.endpoint}"
        elif 0 < new.limit < len(_living(state, application.id, side.endpoint)):
            problem = f"limits {side.endpoint} to {new.limit}"
        else:
            continue
        name = queries.relation_name(side.relation)
        raise Refused(
            f'cannot refresh {application.name}: that charm {problem}, which would break relation "{name}"',
            Reason.RELATION_IN_THE_WAY,
            relation=name,
        )


def start_if_free(txn: Txn, relation: Relation) -> None:
    if not queries.is_dying(relation) and not _must_wait(txn, relation):
        with txn.edit(relation) as draft:
            draft.waiting = False


def forget_if_left(txn: Txn, relation: Relation) -> None:
    if not queries.is_dying(relation) or txn.base.has(tables.SCOPES_OF_RELATION, relation.id):
        return
    if not txn.has(tables.SCOPES_OF_RELATION, relation.id):  # Again, now as a guard.
        secret_records.forget_relation(txn, relation)
        ties.forget_relation(txn, relation)
        txn.delete_all([relation, *txn.find(tables.BAGS_OF_RELATION, relation.id)])
        tombstones.note_gone(txn, "relation", queries.relation_name(relation), relation=relation.id)
        if relation.HasField("link"):
            _release_stand_in(txn, links.stand_in(txn, relation))


def _release_stand_in(txn: Txn, stand_in: RemoteApplication) -> None:
    """It goes in the transaction that deletes its last relation, so it can never be left behind."""
    if (stand_in.proxy or queries.is_dying(stand_in)) and not txn.has(tables.RELATIONS_OF_APPLICATION, stand_in.id):
        removal.forget_stand_in(txn, stand_in)


def _create(txn: Txn, ends: Sequence[Relation.End], link: RelationLink | None = None) -> Relation:
    relation = Relation(
        id=counters.next_number(txn, "relation"),
        ends=ends,
        container_scope=_is_container_scoped(ends),
        cause=txn.cause,
        link=link,
    )
    relation.waiting = _must_wait(txn, relation)
    txn.put(relation)
    tombstones.emit_life(txn, "relation", queries.relation_name(relation), "alive", relation.id)
    for end in (each for each in ends if not each.remote):
        side = queries.side(relation, end.application_id)
        databags.write(txn, side, databags.Owner(end.application, end.application_id), {})
    return relation


def _must_wait(state: State, relation: Relation) -> bool:
    """For an application's predecessor, or for a dying relation that has its name or its place under a limit."""
    name = queries.relation_name(relation)
    for end in relation.ends:
        if not end.remote and queries.need(state, Application, f"{end.application}/{end.application_id}").waiting:
            return True
        started = [
            other
            for other in state.find(tables.RELATIONS_OF_APPLICATION, end.application_id)
            if other.id != relation.id
            and not (other.waiting or other.removal.forced)
            and queries.side(other, end.application_id).endpoint == end.endpoint.name
        ]
        dying = [other for other in started if queries.is_dying(other)]
        if any(queries.relation_name(other) == name for other in dying):
            return True
        if dying and 0 < end.endpoint.limit <= len(started):
            return True
    return False


def _living(state: State, application_id: int, endpoint: str = "") -> list[queries.Side]:
    relations = sorted(state.find(tables.RELATIONS_OF_APPLICATION, application_id), key=lambda each: each.id)
    sides = [queries.side(each, application_id) for each in relations if not queries.is_dying(each)]
    return [side for side in sides if endpoint in ("", side.endpoint)]


Pair = tuple[Relation.End, Relation.End]


def infer(endpoints: Sequence[str], charm_of: Callable[[str], Charm | RemoteApplication]) -> Pair:
    """The provider's end and the requirer's, without their applications' ids."""
    if len(endpoints) != 2:
        raise InvalidInput("a relation needs two endpoints, each written application[:endpoint]")
    first, second = (_ends(spec, charm_of) for spec in map(lookup.parse_spec, endpoints))
    attempt = f"cannot relate {endpoints[0]} and {endpoints[1]}"
    if first[0].application == second[0].application:
        raise InvalidInput(f"{attempt}: an application's units meet through a peer endpoint, with no command")
    if first[0].remote and second[0].remote:
        both = f"{names.quote(first[0].application)} and {names.quote(second[0].application)}"
        raise InvalidInput(f"cannot add relation between saas applications {both}: one end must be of this model")
    pairs = [
        (provider, requirer)
        for providers, requirers in ((first, second), (second, first))
        for provider in providers
        for requirer in requirers
        if (provider.endpoint.role, requirer.endpoint.role) == (Endpoint.PROVIDER, Endpoint.REQUIRER)
        and provider.endpoint.interface == requirer.endpoint.interface
    ]
    if not pairs:
        raise InvalidInput(f"{attempt}: no interface matches; {_offer(first)}, and {_offer(second)}")
    crosses = first[0].remote or second[0].remote
    if crosses and not (pairs := [pair for pair in pairs if not _is_container_scoped(pair)]):
        raise InvalidInput(f"{attempt}: local endpoint must be globally scoped for remote relations")
    possible = [pair for pair in pairs if not _is_container_scoped(pair) or any(end.subordinate for end in pair)]
    if not possible:
        raise InvalidInput(f"{attempt}: a relation with container scope needs a subordinate charm on one side")
    chosen = [pair for pair in possible if pair[0].endpoint != JUJU_INFO] or possible
    if len(chosen) > 1:
        choices = names.listing(f'"{name_of(pair)}"' for pair in chosen)
        raise InvalidInput(f"{attempt}: it is ambiguous; name the endpoints, one of {choices}")
    return chosen[0]


def name_of(pair: Pair) -> str:
    return " ".join(f"{end.application}:{end.endpoint.name}" for end in reversed(pair))


def _is_container_scoped(ends: Sequence[Relation.End]) -> bool:
    return any(end.endpoint.container_scope for end in ends)


def _ends(spec: lookup.Spec, charm_of: Callable[[str], Charm | RemoteApplication]) -> list[Relation.End]:
    application, name = spec
    charm = charm_of(application)
    remote, subordinate = not isinstance(charm, Charm), isinstance(charm, Charm) and charm.subordinate
    endpoints = list(charm.endpoints) if remote else [*charm.endpoints, JUJU_INFO]
    chosen = [endpoint for endpoint in endpoints if name in ("", endpoint.name)]
    if not chosen:
        hint = names.suggestion(name, (endpoint.name for endpoint in endpoints))
        raise InvalidInput(f"application {names.quote(application)} has no endpoint {names.quote(name)}{hint}")
    return [
        Relation.End(application=application, endpoint=each, subordinate=subordinate, remote=remote) for each in chosen
    ]


def _offer(ends: list[Relation.End]) -> str:
    verbs = {Endpoint.PROVIDER: "provides", Endpoint.REQUIRER: "requires", Endpoint.PEER: "peers on"}
    shown = [end.endpoint for end in ends if end.endpoint != JUJU_INFO] or [JUJU_INFO]
    listed = names.listing((f"{each.name} ({verbs[each.role]} {each.interface})" for each in shown), limit=12)
    return f"{ends[0].application} has {listed}"
