"""Keeping one model's stand-ins equal to what another model holds.

`Wanted` collects what has changed, `outgoing` reads those things in the sender alone, and `apply` writes the resulting
update in the receiver alone. An update is state and not history, so changes coalesce and none need be remembered: a
complete one repairs anything. Between two controllers, the update is what would travel.
"""

import dataclasses
import random
from collections.abc import Iterable, Iterator

from google.protobuf.message import Message

from charmwire import names, secrets
from charmwire.state import queries, secret_queries, tables
from charmwire.state.snapshot import Overlay, State
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Bag, Offer, Relation, RemoteApplication, Removal, Unit, WorkloadStatus
from charmwire.v1.replication_pb2 import (
    BagUpdate,
    ModelUpdate,
    OfferUpdate,
    RelationUpdate,
    RemoteCause,
    SecretUpdate,
    SecretUse,
)
from charmwire.v1.secrets_pb2 import Secret, SecretContent, SecretGrant, SecretHold, SecretReader, SecretRevision
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import databags, links, removal
from charmwire_controller.model.crossmodel import offers
from charmwire_controller.model.secrets import copies

# The UUIDs of a sending and a receiving model.
Route = tuple[str, str]

# Those whose changes can concern another model.
TABLES = (Bag, Unit, Relation, Offer, RemoteApplication, Secret, SecretGrant, SecretHold, SecretReader, SecretRevision)

_UNUSED_RANDOM = random.Random(0)


@dataclasses.dataclass
class Wanted:
    """What a sender's next update to one receiver must cover. It holds keys, and never values."""

    everything: bool = False
    offers: set[str] = dataclasses.field(default_factory=set)
    # With all of their bags and secrets. From the sender's id to the receiver's, which outlasts the sender's record.
    relations: dict[int, int] = dataclasses.field(default_factory=dict)
    # The sender's relation id, and the bag's owner.
    bags: set[tuple[int, str]] = dataclasses.field(default_factory=set)
    # The ids of the sender's secrets, and of the receiver's.
    secrets: set[str] = dataclasses.field(default_factory=set)
    uses: set[str] = dataclasses.field(default_factory=set)

    def add(self, other: "Wanted") -> None:
        self.everything |= other.everything
        self.offers |= other.offers
        self.relations |= other.relations
        self.bags |= other.bags
        self.secrets |= other.secrets
        self.uses |= other.uses


def concerns(
    model: str, state: State, old: Message | None, new: Message | None, listeners: Iterable[str]
) -> Iterator[tuple[Route, Wanted]]:
    """What must be sent because one record of a model has changed. `listeners` have stand-ins for that model."""
    match new or old:
        case Bag(remote=False) as bag:
            relation = state.get(Relation, bag.relation)
            # Resuming sends every bag, so until then a suspended consumer's writes cost the other model nothing.
            if relation and relation.HasField("link") and not relation.HasField("suspension"):
                yield (model, relation.link.model), Wanted(bags={(bag.relation, bag.owner)})
        case Unit() as unit if new is None:
            for grant in state.find(secret_queries.GRANTS_TO, unit.application_id):
                if grant.target == unit.name:
                    yield from _secret_concerns(model, state, grant.secret)
        case Relation() as relation if relation.HasField("link") and _standing(old) != _standing(new):
            link = relation.link
            yield (model, link.model), Wanted(relations={relation.id: link.relation})
            # What this model takes from the other depends on it too.
            yield (link.model, model), Wanted(relations={link.relation: relation.id})
        case Offer() as offer:
            yield from (((model, listener), Wanted(offers={offer.name})) for listener in listeners)
        case RemoteApplication(proxy=False) as saas if (
            not isinstance(old, RemoteApplication) or old.denied != saas.denied
        ):
            yield (saas.model, model), Wanted(offers={saas.offer})
        case SecretGrant() as grant if grant.model:
            yield (model, grant.model), Wanted(secrets={grant.secret})
        case SecretGrant() as grant if new and _is_spent(state, grant):
            yield from _secret_concerns(model, state, grant.secret)
        case SecretHold() as hold if old is None:
            yield (hold.model, model), Wanted(uses={hold.secret})
        case Secret() as secret:
            yield from _secret_concerns(model, state, secret.id)
        case SecretRevision() as revision if not (old and new):
            yield from _secret_concerns(model, state, revision.secret)
        case SecretReader() as reader if secret_queries.is_copy(reader.secret) and _tracked(old) != _tracked(new):
            yield from _secret_concerns(model, state, reader.secret)


def _secret_concerns(model: str, state: State, key: str) -> Iterator[tuple[Route, Wanted]]:
    owner, secret_id = secrets.parse_uri(key)
    if owner:
        yield (model, owner), Wanted(uses={secret_id})
    else:
        for hold in state.find(secret_queries.HOLDS_OF_SECRET, key):
            yield (model, hold.model), Wanted(secrets={key})


def _is_spent(state: State, grant: SecretGrant) -> bool:
    """Whether another model has granted its secret to a unit of this one that has gone."""
    is_to_own_unit = secret_queries.is_copy(grant.secret) and names.is_unit(grant.target)
    return is_to_own_unit and state.get(Unit, grant.target) is None


def _standing(relation: Message | None) -> object:
    if not isinstance(relation, Relation):
        return None
    return (
        queries.is_dying(relation),
        relation.removal.forced,
        relation.link.since,
        relation.HasField("suspension"),
        relation.suspension.message,
    )


def _tracked(reader: Message | None) -> int:
    return reader.tracked if isinstance(reader, SecretReader) else 0


def deliver(receiver: Txn, sender: str, wanted: Wanted) -> None:
    """Send one update between two models of this controller. Both models' reads are guarded, so it is never stale."""
    source, route = receiver.change.partition(sender), (sender, receiver.name)
    whole = Wanted()
    whole.add(wanted)
    # Changes that are stored together with this one have been announced to nobody yet. Half a hook must not cross.
    layer = source.base
    while isinstance(layer, Overlay):
        for (table, key), record in layer.changes.items():
            for concerned, more in concerns(sender, source.base, layer.base.get(table, key), record, route[1:]):
                if concerned == route:
                    whole.add(more)
        layer = layer.base
    if whole.everything:
        whole.offers |= {each.offer for each in receiver.find(links.STAND_INS_FOR_MODEL, sender) if each.offer}
    apply(receiver, outgoing(source, route, whole))


def is_behind(models: links.Models, route: Route) -> bool:
    """Whether the receiver has yet to hear something from the sender."""
    change = Change(models, 0, _UNUSED_RANDOM)
    deliver(change.partition(route[1]), route[0], Wanted(everything=True))
    return change.has_writes


def outgoing(state: State, route: Route, wanted: Wanted) -> ModelUpdate:
    sender, receiver = route
    update = ModelUpdate(model=sender, complete=wanted.everything)
    for name in sorted(wanted.offers):
        offer = state.get(Offer, name) or Offer()
        update.offers.add(name=name, uuid=offer.uuid, endpoints=offer.endpoints, status=offer.status)
    whole, shared, used = dict(wanted.relations), set(wanted.secrets), set(wanted.uses)
    if wanted.everything:
        whole |= {each.id: each.link.relation for each in state.find(links.RELATIONS_WITH_MODEL, receiver)}
        used |= {secrets.parse_uri(each.id)[1] for each in state.find(secret_queries.COPIES_FROM_MODEL, receiver)}
    owners: dict[int, list[str]] = {number: [] for number in whole}
    for number, owner in sorted(wanted.bags):
        owners.setdefault(number, []).append(owner)
    for number in sorted(owners):
        if relation := state.get(Relation, number):
            update.relations.append(_relation_update(state, relation, None if number in whole else owners[number]))
        elif number in whole:
            update.relations.add(relation=whole[number], ended=True, all_bags=True)
        if number in whole:
            shared |= {grant.secret for grant in state.find(secret_queries.GRANTS_OF_RELATION, number) if grant.model}
    update.secrets.extend(_secret_update(state, receiver, each) for each in sorted(shared))
    update.uses.extend(filter(None, (_use(state, receiver, each) for each in sorted(used))))
    return update


def _relation_update(state: State, relation: Relation, owners: list[str] | None) -> RelationUpdate:
    """With those owners' bags, or with all. No data leaves through a suspended relation."""
    application, suspended = links.side(relation).local.application, relation.HasField("suspension")
    cause = relation.suspension.cause if suspended else relation.cause
    update = RelationUpdate(
        relation=relation.link.relation,
        ended=queries.is_dying(relation),
        suspended=suspended,
        message=relation.suspension.message,
        cause=_sent(relation.removal.cause if queries.is_dying(relation) else cause, application),
        all_bags=owners is None,
    )
    if suspended:
        return update
    if owners is None:
        units = state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation.id}/{application}")
        owners = [application, *sorted(bag.owner for bag in units)]
    for owner in owners:
        bag = queries.bag(state, relation.id, owner)
        unit = state.get(Unit, owner) if names.is_unit(owner) and not bag.present else None
        update.bags.add(
            unit=_number(owner),
            values=bag.values,
            version=bag.version,
            present=bag.present,
            cause=_sent(unit.removal.cause if unit and queries.is_dying(unit) else bag.cause, application),
        )
    return update


def _secret_update(state: State, receiver: str, secret_id: str) -> SecretUpdate:
    update = SecretUpdate(id=secret_id)
    update.grants.extend(_sent_grant(state, grant) for grant in _grants(state, secret_id) if grant.model == receiver)
    if hold := state.get(SecretHold, f"{secret_id}/{receiver}"):
        secret = queries.need(state, Secret, secret_id)
        update.latest = secret.latest
        update.content.CopyFrom(queries.need(state, SecretContent, f"{secret_id}/{secret.latest}").sealed)
        update.revisions.extend(sorted(r.number for r in state.find(secret_queries.REVISIONS_OF_SECRET, secret_id)))
        update.cause.CopyFrom(_sent(hold.cause, names.application_of(secret.owner.name)))
    return update


def _use(state: State, receiver: str, secret_id: str) -> SecretUse | None:
    key = secrets.uri(secret_id, receiver)
    if (copy := state.get(Secret, key)) is None or not copy.latest:
        return None
    numbers = sorted(each.number for each in state.find(secret_queries.REVISIONS_OF_SECRET, key))
    tracked = [number for number in numbers if state.has(secret_queries.READERS_OF_REVISION, f"{key}/{number}")]
    use = SecretUse(id=secret_id, latest=copy.latest, tracked=tracked)
    use.spent.extend(_sent_grant(state, grant) for grant in _grants(state, key) if _is_spent(state, grant))
    return use


def _grants(state: State, key: str) -> list[SecretGrant]:
    return sorted(state.find(secret_queries.GRANTS_OF_SECRET, key), key=tables.key_of)


def _sent_grant(state: State, grant: SecretGrant) -> SecretUpdate.Grant:
    relation = queries.need(state, Relation, grant.relation)
    return SecretUpdate.Grant(relation=relation.link.relation, unit=_number(grant.target))


def _number(owner: str) -> int | None:
    return names.unit_number(owner) if names.is_unit(owner) else None


def _sent(cause: Cause, application: str) -> RemoteCause:
    is_own = names.is_unit(cause.actor) and names.application_of(cause.actor) == application
    unit = names.unit_number(cause.actor) if is_own else None
    return RemoteCause(unit=unit, action=cause.action, out_of_band=cause.out_of_band, entry=cause.entry)


def apply(txn: Txn, update: ModelUpdate) -> None:
    """Only what is tied to the sender is touched, whatever the update says."""
    if update.offers:
        _apply_offers(txn, update.model, {each.name: each for each in update.offers})
    told = list(update.relations)
    if update.complete:
        listed = {each.relation for each in told}
        missing = sorted({each.id for each in txn.find(links.RELATIONS_WITH_MODEL, update.model)} - listed)
        told += [RelationUpdate(relation=number, ended=True, all_bags=True) for number in missing]
    for each in told:
        if relation := _linked(txn, update.model, each.relation):
            _apply_relation(txn, relation, each)
    shared = {secrets.uri(each.id, update.model): each for each in update.secrets}
    if update.complete:
        for copy in txn.find(secret_queries.COPIES_FROM_MODEL, update.model):
            shared.setdefault(copy.id, SecretUpdate())
    for key in sorted(shared):
        _apply_secret(txn, update.model, key, shared[key])
    for use in update.uses:
        copies.note_use(txn, update.model, use)


def _linked(state: State, sender: str, number: int) -> Relation | None:
    relation = state.get(Relation, number)
    return relation if relation and relation.link.model == sender else None


def _apply_offers(txn: Txn, sender: str, updates: dict[str, OfferUpdate]) -> None:
    for saas in txn.find(links.STAND_INS_FOR_MODEL, sender):
        if saas.terminated or (update := updates.get(saas.offer)) is None:
            continue
        with txn.edit(saas) as draft:
            if update.uuid != saas.offer_uuid:
                draft.terminated = True
                draft.status.CopyFrom(
                    WorkloadStatus(state="terminated", message="offer has been removed", since=txn.now)
                )
            elif not saas.denied:
                draft.status.CopyFrom(update.status)
                draft.ClearField("endpoints")
                draft.endpoints.extend(update.endpoints)


def _apply_relation(txn: Txn, relation: Relation, update: RelationUpdate) -> None:
    side = links.side(relation)
    if update.ended and not queries.is_dying(relation):
        # Never the sender's own reason or force: a charm told that its model is being destroyed may delete its data.
        cause = _received(txn, relation, update.cause)
        removal.mark_relation(txn, relation, Removal(reason=Removal.RELATION_REMOVED, since=txn.now, cause=cause))
    elif relation.link.consuming and not queries.is_dying(relation):
        message = update.message if update.suspended else None
        offers.set_suspension(txn, relation, message, _received(txn, relation, update.cause))
    bags = {_name(side.remote.application, each): each for each in update.bags}
    if update.all_bags:
        for bag in txn.find(tables.UNIT_BAGS_OF_SIDE, f"{side.id}/{side.remote.application}"):
            bags.setdefault(bag.owner, BagUpdate())
    for owner in sorted(bags):
        told, stored = bags[owner], txn.get(Bag, f"{side.id}/{owner}")
        # A unit that is not in the relation gets no bag, or one that has just been dropped would come back.
        if stored is None and names.is_unit(owner) and not told.present:
            continue
        # Values and not versions are compared, since a restore moves each model's versions by its own amount.
        if told.version and (stored is None or stored.values != told.values):
            version = max(told.version, stored.version + 1 if stored else 0)
            bag = Bag(relation=side.id, owner=owner, remote=True, present=told.present, version=version)
            bag.values.update(told.values)
            bag.cause.CopyFrom(_received(txn, relation, told.cause))
            databags.replace(txn, side.remote, bag)
        elif told.present != (stored is not None and stored.present):
            with txn.edit(Bag(relation=side.id, owner=owner, remote=True)) as bag:
                bag.present = told.present
                bag.cause.CopyFrom(_received(txn, relation, told.cause))


def _apply_secret(txn: Txn, sender: str, key: str, update: SecretUpdate) -> None:
    grants, cause = [], Cause()
    for told in update.grants:
        # A forced removal does not wait for the relation before it lets the application go.
        if (relation := _linked(txn, sender, told.relation)) and not relation.removal.forced:
            end = links.side(relation).local
            target = _name(end.application, told)
            grants.append(
                SecretGrant(secret=key, application_id=end.application_id, target=target, relation=relation.id)
            )
            cause = _received(txn, relation, update.cause)
    copies.update(txn, key, grants, update, cause)


def _name(application: str, told: BagUpdate | RemoteCause | SecretUpdate.Grant) -> str:
    return f"{application}/{told.unit}" if told.HasField("unit") else application


def _received(txn: Txn, relation: Relation, cause: RemoteCause) -> Cause:
    return Cause(
        actor=_name(links.side(relation).remote.application, cause),
        action=cause.action,
        out_of_band=cause.out_of_band,
        entry=txn.cause.entry,
        model=relation.link.model,
        remote_entry=cause.entry,
    )
