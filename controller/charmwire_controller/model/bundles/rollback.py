"""Rolling back changes that `model.history` recorded, leaving the rest of the model as it is.

The changes are first taken back on paper, newest first, and only the net result is carried out. So an application or a
unit that one of them removed and a later one put back is left running. Things are matched by id: one that has since
taken the name of what a change touched is left alone.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from charmwire import offer_urls
from charmwire.errors import AlreadyExists, CharmwireError, Reason
from charmwire.state import field_paths, queries
from charmwire.state.snapshot import State, copy
from charmwire.v1.bundles_pb2 import Difference, ModelChange, Plan, RollbackRequest, Undo
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.operator_pb2 import DeployRequest, RelationRequest, StorageWish
from charmwire.v1.records_pb2 import Application, Machine, Offer, RemoteApplication, Removal, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import (
    applications,
    history,
    lookup,
    machines,
    refresh,
    relations,
    removal,
    rights,
    rollouts,
    storage,
    units,
)
from charmwire_controller.model.bundles import apply, crossing, export
from charmwire_controller.model.notes import note_fields


def rollback(txn: Txn, request: RollbackRequest) -> Plan:
    lookup.require_live_model(txn, "roll back")
    undone = history.to_undo(txn, request.to)
    if not request.to and undone[0].kind == ModelChange.ROLLBACK:
        return Plan(**note_fields([_already_rolled_back(txn, undone[0])]))
    goal = _Goal(txn)
    for change in reversed(undone):
        goal.take_back(change)
    take_back = txn.savepoint()
    try:
        notes = _carry_out(txn, goal)
    except CharmwireError as error:
        raise error.reworded(f"cannot roll back: {str(error).removeprefix('cannot refresh ')}") from None
    unused = rollouts.follow(txn, request.batch, request.pause)
    plan = Plan(differences=history.differences(txn), **note_fields([*dict.fromkeys(goal.notes), *notes, *unused]))
    apply.check_confirmed(plan, request)
    if request.dry_run or not plan.differences:
        take_back()
    else:
        plan.change = history.record(txn, ModelChange.ROLLBACK, rollback_of=undone[0].number)
    return plan


def _already_rolled_back(state: State, last: ModelChange) -> Hint:
    """A repeated rollback does nothing, so that a retry cannot reach further back than was meant."""
    facts = {"change": str(last.number)}
    if state.get(ModelChange, last.rollback_of - 1):
        facts["earlier"] = str(last.rollback_of - 1)
    return Hint(text="the last change is a rollback", reason=Reason.ALREADY_ROLLED_BACK, facts=facts)


@dataclasses.dataclass
class _Holder:
    """The application that has a name, at some point in the list of changes."""

    application: Application
    alive: bool
    # Each living unit's machine.
    units: dict[str, str]


class _Goal:
    """The part of the model that the changes touched, as it would be without them."""

    def __init__(self, state: Txn) -> None:
        self._state = state
        self.holders: dict[str, _Holder | None] = {}
        # The id of each relation that there should be, by name.
        self.relations = {name: relation.id for name, relation in export.living_relations(state).items()}
        self.dropped_relations: set[str] = set()
        self.revived_relations: set[str] = set()
        self.via: dict[str, Sequence[str]] = {}
        # By name. None is one that there should not be.
        self.saas: dict[str, RemoteApplication | None] = {}
        self.offers: dict[str, Offer | None] = {}
        # By offer, the users' levels.
        self.access: dict[str, dict[str, str]] = {}
        self.machines: dict[str, Machine] = {}
        self.notes: list[str] = []

    def take_back(self, change: ModelChange) -> None:
        self.machines |= {machine.name: machine for machine in change.undo.machines}
        # Additions first, since one change can end an application or a relation and give its name to another.
        for edit in sorted(change.undo.applications, key=lambda edit: edit.kind != Difference.ADD):
            self._take_back_application(edit)
        for saas in sorted(change.undo.saas, key=lambda saas: saas.kind != Difference.ADD):
            self._take_back_saas(saas)
        for offer in sorted(change.undo.offers, key=lambda offer: offer.kind != Difference.ADD):
            self._take_back_offer(offer)
        for link in sorted(change.undo.relations, key=lambda link: link.kind != Difference.ADD):
            self._take_back_relation(link)

    def _take_back_application(self, edit: Undo.OfApplication) -> None:
        name = edit.before.name
        holder = self.holders[name] = self._holder(name)
        if edit.kind == Difference.REMOVE and not (holder and holder.alive):
            self.holders[name] = _Holder(copy(edit.before), True, dict(edit.removed_units))
        elif holder is None:
            self.notes.append(f"{name} has been removed since, and stays removed")
        elif edit.kind == Difference.REMOVE or holder.application.id != edit.before.id:
            self.notes.append(f"another application has been deployed as {name} since, and is left alone")
        elif edit.kind == Difference.ADD:
            self.holders[name] = None
            self._leave_unrelated(name)
        else:
            field_paths.copy_fields(edit.before, holder.application, edit.fields)
            for unit in edit.added_units:
                holder.units.pop(unit, None)
            holder.units.update(edit.removed_units)

    def _take_back_saas(self, edit: Undo.OfSaas) -> None:
        name, holder = edit.application.name, self._saas(edit.application.name)
        if edit.kind == Difference.ADD:
            if holder and holder.id == edit.application.id:
                self.saas[name] = None
                self._leave_unrelated(name)
        elif holder:
            self.notes.append(f"another offer has been consumed as {name} since, and is left alone")
        elif relations.offer_of(self._state.change, edit.application):
            self.saas[name] = edit.application
        else:
            self.notes.append(f"{name} stays removed, as its offer has gone")

    def _take_back_offer(self, edit: Undo.OfOffer) -> None:
        name = edit.before.name
        current = self.offers[name] if name in self.offers else self._state.get(Offer, name)
        if edit.kind == Difference.REMOVE:
            applies = current is None and self._id_of(edit.before.application) == edit.before.application_id
        else:
            applies = current is not None and current.uuid == edit.before.uuid
        if not applies:
            self.notes.append(f"offer {name} or its application has been removed or replaced since, and is left alone")
        elif edit.kind == Difference.ADD:
            self.offers[name] = None
            self.access.pop(name, None)
        else:
            self.offers[name] = edit.before
            self.access.setdefault(name, {}).update(edit.acl)

    def _leave_unrelated(self, application: str) -> None:
        for relation in [each for each in self.revived_relations if application in _applications_of(each)]:
            self.revived_relations.remove(relation)
            del self.relations[relation]

    def _take_back_relation(self, link: Undo.OfRelation) -> None:
        if link.kind == Difference.ADD:
            if self.relations.get(link.name) == link.id:
                del self.relations[link.name]
                self.revived_relations.discard(link.name)
                self.dropped_relations.add(link.name)
            return
        if not all(map(self._is_offered, link.name.split())):
            self.notes.append(f'relation "{link.name}" stays removed, as its endpoint is no longer offered')
        elif list(map(self._id_of, _applications_of(link.name))) == list(link.application_ids):
            self.via[link.name] = link.via
            self.relations.setdefault(link.name, link.id)
            self.revived_relations.add(link.name)
        elif link.name not in self.relations:
            self.notes.append(f'relation "{link.name}" stays removed, as one of its applications has gone since')

    def _id_of(self, name: str) -> int | None:
        """Of the application or SAAS application of that name, if it can be related."""
        if (holder := self._holder(name)) and holder.alive:
            return holder.application.id
        saas = self._saas(name)
        return saas.id if saas and relations.offer_of(self._state.change, saas) else None

    def _is_offered(self, end: str) -> bool:
        """False only for a SAAS application's endpoint that its offer has dropped."""
        name, _, endpoint = end.partition(":")
        offer = relations.offer_of(self._state.change, saas) if (saas := self._saas(name)) else None
        return offer is None or any(each.name == endpoint for each in offer.endpoints)

    def _saas(self, name: str) -> RemoteApplication | None:
        return self.saas[name] if name in self.saas else export.living_saas(self._state).get(name)

    def _holder(self, name: str) -> _Holder | None:
        if name in self.holders:
            return self.holders[name]
        if (application := queries.newest_application(self._state, name)) is None:
            return None
        living = {unit.name: unit.machine for unit in _own_units(self._state, application)}
        return _Holder(copy(application), not queries.is_dying(application), living)


def _carry_out(txn: Txn, goal: _Goal) -> list[str]:
    notes = []
    # Removals come first: they free the limits and endpoints that the rest may need.
    for name, application in export.living_applications(txn).items():
        if name in goal.holders and not _can_become(txn, application, goal.holders[name]):
            removal.mark_application(txn, application, removal.new_removal(txn, Removal.APPLICATION_REMOVED))
    for name, offer in sorted(goal.offers.items()):
        if (made := txn.get(Offer, name)) and not (offer and offer.application == made.application):
            crossing.remove_offer(txn, name)
        elif made and offer:
            notes += crossing.narrow(txn, made, [each.name for each in offer.endpoints])
    for name, saas in export.living_saas(txn).items():
        if (wanted := goal.saas.get(name, saas)) is None or wanted.offer_uuid != saas.offer_uuid:
            crossing.remove_saas(txn, name)
    for name, relation in export.living_relations(txn).items():
        if name in goal.dropped_relations and name not in goal.relations:
            removal.mark_relation(txn, relation, removal.new_removal(txn, Removal.RELATION_REMOVED))
    replacements: dict[str, str] = {}
    for name, holder in sorted(goal.holders.items()):
        if holder is None:
            continue
        current = queries.newest_application(txn, name)
        if holder.alive and (current is None or queries.is_dying(current)):
            notes += _deploy(txn, holder.application)
        notes += _restore_settings(txn, holder.application)
        if holder.alive:
            lost = _remove_surplus_units(txn, holder)
            kind = lookup.application(txn, name).machine_kind
            if places := [_machine_for(txn, machine, kind, goal, replacements) for machine in lost]:
                units.add(txn, lookup.application(txn, name), len(places), places)
    notes += _restore_offers(txn, goal)
    for name, wanted in sorted(goal.saas.items()):
        if wanted and name not in export.living_saas(txn):
            notes += crossing.consume(txn, name, wanted.url, offer_urls.parse(wanted.url).controller)
    for name in sorted(goal.revived_relations - export.living_relations(txn).keys()):
        try:
            relations.add(txn, RelationRequest(endpoints=name.split()), goal.via[name])
        except AlreadyExists:
            notes.append(f'relation "{name}" stays removed, as its ends have since been related through another offer')
    return notes


def _restore_offers(txn: Txn, goal: _Goal) -> list[str]:
    notes, living = [], export.living_applications(txn)
    for name, offer in sorted(goal.offers.items()):
        if offer and offer.application in living:
            if txn.get(Offer, name) is None:
                notes.append(f"offer {name} was already removed, so it comes back new, and must be consumed again")
            notes += crossing.set_offer(txn, name, offer.application, [each.name for each in offer.endpoints])
            acl = {user: level for user, level in goal.access[name].items() if rights.user_named(txn.shared, user)}
            notes += crossing.set_access(txn, queries.need(txn, Offer, name), acl)
    return notes


def _can_become(state: State, application: Application, holder: _Holder | None) -> bool:
    """Whether it is the holder, or was put in the holder's place with the same charm by one of the changes."""
    if holder is None:
        return False
    if holder.application.id == application.id:
        return True
    charm = queries.charm(state, holder.application.charm)
    return (charm.name, charm.subordinate) == (application.charm.name, application.subordinate)


def _deploy(txn: Txn, wanted: Application) -> list[str]:
    request = DeployRequest(
        application=wanted.name,
        charm=wanted.charm.digest,
        revision=wanted.charm.revision,
        origin=wanted.charm.origin,
        resources=wanted.charm.resources,
        storage={name: StorageWish(count=count) for name, count in wanted.storage.items()},
        units=0,
    )
    notes = applications.deploy(txn, request).notes
    return [*notes, f"{wanted.name} was already removed, so it comes back empty: new units, and none of its data"]


def _restore_settings(txn: Txn, wanted: Application) -> list[str]:
    current = lookup.application(txn, wanted.name)
    fields = history.changed_fields(current, wanted)
    if not fields:
        return []
    charm = queries.charm(txn, wanted.charm)
    draft = copy(current)
    field_paths.copy_fields(wanted, draft, [field for field in fields if not field.startswith("config.")])
    counts = storage.counts(charm, {}, draft.storage, shrink=True)
    draft.storage.clear()
    draft.storage.update(counts)
    for name in [name for name in draft.config if name not in charm.options]:
        del draft.config[name]
    given = {name: value for name, value in wanted.config.items() if name in charm.options}
    applications.change_config(txn, draft, charm, given, reset=[name for name in draft.config if name not in given])
    if "charm" in fields:
        return refresh.adopt_charm(txn, current, draft, going_back=True)
    txn.put(draft)
    return []


def _remove_surplus_units(txn: Txn, holder: _Holder) -> list[str]:
    """Returns the machines of the units that are still to be put back. A surplus unit stands in for one of those."""
    living = {unit.name: unit for unit in _own_units(txn, lookup.application(txn, holder.application.name))}
    lost = Counter(machine for name, machine in sorted(holder.units.items()) if name not in living)
    elsewhere = []
    for unit in (unit for name, unit in living.items() if name not in holder.units):
        if lost[unit.machine]:
            lost[unit.machine] -= 1
        else:
            elsewhere.append(unit)
    missing = sorted(lost.elements(), key=lambda machine: (txn.get(Machine, machine) is not None, int(machine)))
    for unit in elsewhere[len(missing) :]:
        removal.mark_unit(txn, unit, removal.new_removal(txn, Removal.UNIT_REMOVED))
    return missing[len(elsewhere) :]


def _machine_for(txn: Txn, name: str, kind: str, goal: _Goal, replacements: dict[str, str]) -> str:
    """The machine that a unit was on, or one like it for all the units that shared it; of `kind` if its own is lost."""
    if (machine := txn.get(Machine, name)) and not queries.is_dying(machine):
        return name
    if name not in replacements:
        was = goal.machines.get(name, Machine())
        replacements[name] = machines.add(txn, was.constraints, was.base, automatic=True, kind=was.provider or kind)
    return replacements[name]


def _own_units(state: State, application: Application) -> Sequence[Unit]:
    return [] if application.subordinate else export.living_units(state, application)


def _applications_of(relation: str) -> list[str]:
    return [end.partition(":")[0] for end in relation.split()]
