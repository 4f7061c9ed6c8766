"""Removal: one transaction marks a thing, and all that must go with it, as dying. The reconciler does the rest."""

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

from charmwire import names
from charmwire.errors import InvalidInput, Reason, Refused
from charmwire.state import queries, tables
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.operator_pb2 import RelationRequest, RemoveRequest
from charmwire.v1.records_pb2 import (
    Application,
    Machine,
    Model,
    Offer,
    Relation,
    RemoteApplication,
    Removal,
    Storage,
    Unit,
)
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, links, lookup, rights, tombstones

M = TypeVar("M", Model, Application, Unit, Relation, Machine, Storage, RemoteApplication)
Request = TypeVar("Request", RemoveRequest, RelationRequest)

NOT_STUCK = "that is only for what LXD or an added provider has failed to remove; remove it in the ordinary way"


def new_removal(
    txn: Txn, reason: Removal.Reason.ValueType, forced: bool = False, destroy_storage: bool = False
) -> Removal:
    return Removal(reason=reason, forced=forced, destroy_storage=destroy_storage, since=txn.now, cause=txn.cause)


def with_dry_run(remove: Callable[[Txn, Request], Notes]) -> Callable[[Txn, Request], Notes]:
    """A dry run is the removal itself, taken back, so it refuses and reaches exactly what that would."""

    @functools.wraps(remove)
    def run(txn: Txn, request: Request) -> Notes:
        if not request.dry_run:
            return remove(txn, request)
        take_back = txn.savepoint()
        reply = remove(txn, request)
        marked = [event.life_changed for event in txn.events if event.HasField("life_changed")]
        reply.notes.extend(f"will remove {each.entity} {each.name}" for each in marked)
        for unit in (lookup.unit(txn, each.name) for each in marked if each.entity == "unit"):
            for disk in sorted(txn.find(tables.STORAGE_OF_UNIT, unit.name), key=lambda each: each.name):
                fate = "remove" if unit.removal.destroy_storage and not disk.detaching else "detach"
                reply.notes.append(f"will {fate} storage {disk.name}")
        take_back()
        return reply

    return run


@with_dry_run
def remove_applications(txn: Txn, request: RemoveRequest) -> Notes:
    removal = new_removal(txn, Removal.APPLICATION_REMOVED, request.force, request.destroy_storage)
    notes = []
    for name in dict.fromkeys(request.names):
        holders = txn.find(tables.APPLICATIONS_NAMED, names.check("application", name))
        if not holders and links.saas(txn, name):
            problem = f"cannot remove application {names.quote(name)}: that is a SAAS application"
            raise Refused(problem, Reason.SAAS_IN_THE_WAY, saas=name)
        if not holders and not tombstones.has_gone(txn, "application", name):
            lookup.application(txn, name)
        notes += notes_on("application", name, holders, request.force)
        for holder in holders:
            mark_application(txn, holder, removal)
    return Notes(notes=notes)


@with_dry_run
def remove_units(txn: Txn, request: RemoveRequest) -> Notes:
    removal = new_removal(txn, Removal.UNIT_REMOVED, request.force, request.destroy_storage)
    notes = []
    for name in dict.fromkeys(request.names):
        if tombstones.has_gone(txn, "unit", name):
            notes += notes_on("unit", name, [])
            continue
        if not name.endswith("/leader") and not (names.is_valid("unit", name) and txn.get(Unit, name)):
            raise lookup.never_existed("unit", name)
        unit = lookup.unit(txn, name)
        if unit.principal and not queries.is_dying(unit) and unit.principal not in request.names:
            raise Refused(
                f"cannot remove unit {unit.name}: it is a subordinate of {unit.principal}; "
                "remove their relation, or that unit"
            )
        notes += notes_on("unit", unit.name, [unit], request.force)
        mark_unit(txn, unit, removal)
    return Notes(notes=notes)


@with_dry_run
def remove_relation(txn: Txn, request: RelationRequest) -> Notes:
    endpoints = [lookup.without_url(txn, each) for each in request.endpoints]
    holders = lookup.relations(txn, endpoints)
    if not holders and not _relation_has_gone(txn, endpoints):
        lookup.relation(txn, endpoints)
    for relation in holders:
        if len(relation.ends) == 1:
            name = queries.relation_name(relation)
            raise InvalidInput(f"cannot remove peer relation {name}: it lasts as long as its application")
        mark_relation(txn, relation, new_removal(txn, Removal.RELATION_REMOVED, request.force))
    return Notes(notes=notes_on("relation", " ".join(endpoints), holders, request.force))


@with_dry_run
def remove_machines(txn: Txn, request: RemoveRequest) -> Notes:
    removal = new_removal(txn, Removal.UNIT_REMOVED, request.force)
    notes = []
    for name in dict.fromkeys(request.names):
        if tombstones.has_gone(txn, "machine", name):
            notes += notes_on("machine", name, [])
            continue
        if not (names.is_valid("machine", name) and (machine := txn.get(Machine, name))):
            raise lookup.never_existed("machine", name)
        units = txn.find(tables.UNITS_ON_MACHINE, name)
        if not request.force and (staying := [unit.name for unit in units if not queries.is_dying(unit)]):
            raise Refused(
                f"cannot remove machine {name}: it hosts {names.listing(staying)}",
                Reason.MACHINE_HAS_UNITS,
                machine=name,
            )
        if machine.controller and not request.force and not queries.is_dying(machine):
            raise Refused(
                f"cannot remove machine {name}: it runs controller {machine.controller}",
                Reason.MACHINE_HAS_CONTROLLER,
                machine=name,
                controller=machine.controller,
            )
        notes += notes_on("machine", name, [machine], request.force)
        for unit in _by_id(units):
            mark_unit(txn, unit, removal)
        mark(txn, machine, removal)
    return Notes(notes=notes)


def mark_model(txn: Txn, removal: Removal) -> None:
    mark(txn, queries.model(txn), removal)
    for application in sorted(txn.all(Application), key=lambda each: each.id):
        mark_application(txn, application, removal)
    for saas in sorted((each for each in txn.all(RemoteApplication) if not each.proxy), key=lambda each: each.id):
        mark_saas(txn, saas, removal)
    for machine in sorted(txn.all(Machine), key=lambda each: int(each.name)):
        mark(txn, machine, removal)
    for storage in sorted(txn.all(Storage), key=lambda each: each.name) if removal.destroy_storage else ():
        mark(txn, storage, removal)


def mark_application(txn: Txn, application: Application, removal: Removal) -> None:
    """Its offers go with it. If they have consumers, that takes force, or the end of the model."""
    offers = sorted(txn.find(links.OFFERS_OF_APPLICATION, application.id), key=lambda each: each.name)
    if not (removal.forced or removal.reason == Removal.MODEL_DESTROYED):
        _require_no_consumers(txn, application, offers)
    mark(txn, application, removal)
    for offer in offers:
        delete_offer(txn, offer, removal)
    for unit in _by_id(txn.find(tables.UNITS_OF_APPLICATION, application.id)):
        mark_unit(txn, unit, removal)
    for relation in sorted(txn.find(tables.RELATIONS_OF_APPLICATION, application.id), key=lambda each: each.id):
        mark_relation(txn, relation, removal)


def _require_no_consumers(txn: Txn, application: Application, offers: list[Offer]) -> None:
    live = [each for offer in offers for each in links.live_connections(txn, txn.change.partition, offer)]
    if count := len({links.side(each).remote.application for each in live}):
        raise Refused(
            f"cannot destroy application {names.quote(application.name)}: application is used by {count} "
            f"{'consumer' if count == 1 else 'consumers'}",
            Reason.OFFER_IN_USE,
            offer=live[0].link.offer,
        )


def delete_offer(txn: Txn, offer: Offer, removal: Removal) -> None:
    """It goes at once. Its relations, and no other offer's, then die like any other."""
    for relation in links.connections(txn, offer):
        mark_relation(txn, relation, removal)
    txn.delete_all([offer])
    rights.forget_offer(txn.shared, txn.name, offer.uuid)
    tombstones.note_gone(txn, "offer", offer.name)


def mark_saas(txn: Txn, saas: RemoteApplication, removal: Removal) -> None:
    relations = sorted(txn.find(tables.RELATIONS_OF_APPLICATION, saas.id), key=lambda each: each.id)
    if not relations:
        forget_stand_in(txn, saas)
        return
    mark(txn, saas, removal)
    for relation in relations:
        mark_relation(txn, relation, removal)


def forget_stand_in(txn: Txn, stand_in: RemoteApplication) -> None:
    txn.delete_all([stand_in])
    if not stand_in.proxy:
        tombstones.note_gone(txn, "saas", stand_in.name)


def mark_unit(txn: Txn, unit: Unit, removal: Removal) -> None:
    mark(txn, unit, removal)
    # The other side hears at once, so a slow or failing teardown cannot keep it sending work here.
    for scope in txn.find(tables.SCOPES_OF_UNIT, unit.name):
        with txn.edit(queries.bag(txn, scope.relation, unit.name)) as bag:
            bag.present = False
    for subordinate in _by_id(txn.find(tables.SUBORDINATES_OF, unit.name)):
        mark_unit(txn, subordinate, removal)


def mark_relation(txn: Txn, relation: Relation, removal: Removal) -> None:
    mark(txn, relation, removal)
    for end in relation.ends if relation.container_scope else ():
        if end.subordinate:
            _mark_unlinked_subordinates(txn, end.application_id, new_removal(txn, removal.reason))


def mark(txn: Txn, thing: M, removal: Removal) -> None:
    """A second removal joins the first. It can add force or widen the reason, and can take nothing back."""
    with txn.edit(thing) as draft:
        if queries.is_dying(draft):
            draft.removal.forced |= removal.forced
            draft.removal.destroy_storage |= removal.destroy_storage
            draft.removal.reason = max(draft.removal.reason, removal.reason)
            return
        draft.removal.CopyFrom(removal)
    if isinstance(thing, Relation):
        tombstones.emit_life(txn, "relation", queries.relation_name(thing), "dying", thing.id)
    else:
        entity = "saas" if isinstance(thing, RemoteApplication) else type(thing).__name__.lower()
        tombstones.emit_life(txn, entity, thing.name, "dying")


def _mark_unlinked_subordinates(txn: Txn, application_id: int, removal: Removal) -> None:
    linked = {
        end.application
        for relation in txn.find(tables.RELATIONS_OF_APPLICATION, application_id)
        if relation.container_scope and not queries.is_dying(relation)
        for end in relation.ends
    }
    for unit in _by_id(txn.find(tables.UNITS_OF_APPLICATION, application_id)):
        if names.application_of(unit.principal) not in linked:
            mark_unit(txn, unit, removal)


def _relation_has_gone(txn: Txn, endpoints: list[str]) -> bool:
    if len(endpoints) == 1 and names.is_number(endpoints[0]):
        return int(endpoints[0]) < counters.peek_number(txn, "relation")
    return any(lookup.means(endpoints, each.name) for each in tombstones.gone(txn, "relation"))


def notes_on(kind: str, name: str, holders: list[M], force: bool = False) -> list[str]:
    if not holders:
        return [f"{kind} {name} has already been removed"]
    if not all(map(queries.is_dying, holders)):
        return []
    newly_forced = force and not all(holder.removal.forced for holder in holders)
    return [f"{kind} {name} is already being removed{'; from now on by force' if newly_forced else ''}"]


def _by_id(units: Iterable[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: unit.id)
