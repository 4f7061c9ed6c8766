"""Applying a bundle: the ordinary commands that it comes down to, in one transaction."""

import contextlib
from collections.abc import Iterator

from charmwire import machine_kinds, names, offer_urls, settings
from charmwire.errors import CharmwireError, ExpectationFailed, InvalidInput, Reason, Refused
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Difference, ModelChange, Plan, RollbackRequest
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import DeployRequest, RefreshRequest, RelationRequest
from charmwire.v1.records_pb2 import Application, Machine, Offer, RemoteApplication, Removal
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import (
    applications,
    archives,
    controller_settings,
    exposure,
    history,
    left_storage,
    links,
    lookup,
    machines,
    refresh,
    relations,
    removal,
    rollouts,
    storage,
)
from charmwire_controller.model.bundles import crossing, export
from charmwire_controller.model.bundles.placement import Placer
from charmwire_controller.model.notes import Note, note_fields


def apply(txn: Txn, request: ApplyRequest) -> Plan:
    lookup.require_live_model(txn, "apply a bundle")
    take_back = txn.savepoint()
    notes = _Applier(txn, request).run()
    notes += [*left_storage.notes(txn), *rollouts.follow(txn, request.batch, request.pause)]
    plan = Plan(differences=history.differences(txn), **note_fields(notes))
    check_confirmed(plan, request)
    if request.dry_run or not plan.differences:
        take_back()
    else:
        plan.change = history.record(txn, ModelChange.APPLY, request.source)
    return plan


def check_confirmed(plan: Plan, request: ApplyRequest | RollbackRequest) -> None:
    """Refuse a plan that removes an application which the operator was not asked about."""
    removed = {each.name for each in plan.differences if (each.kind, each.entity) == (Difference.REMOVE, "application")}
    if request.HasField("confirmed") and (unexpected := removed - set(request.confirmed.applications)):
        raise ExpectationFailed(
            f"the model has changed, and this would now remove {names.listing(unexpected)}; try again"
        )


class _Applier:
    def __init__(self, txn: Txn, request: ApplyRequest) -> None:
        self.txn, self.request = txn, request
        self.notes: list[Note] = []
        self.wanted = {each.name: each for each in sorted(request.bundle.applications, key=lambda each: each.name)}
        if len(self.wanted) != len(request.bundle.applications):
            raise InvalidInput("the bundle names an application twice; keep one")
        self.saas = {each.name: each.url for each in sorted(request.bundle.saas, key=lambda each: each.name)}
        if len({*self.saas, *self.wanted}) != len(request.bundle.saas) + len(self.wanted):
            raise InvalidInput(
                "the bundle gives a SAAS application's name to another, or to an application; rename one"
            )
        # The application of each.
        self.offers = {offer: name for name, each in self.wanted.items() for offer in sorted(each.offers)}
        if len(self.offers) != sum(len(each.offers) for each in self.wanted.values()):
            raise InvalidInput("the bundle names an offer twice; rename one")

    def run(self) -> list[Note]:
        """Carry out the commands, and return the notes for the operator."""
        txn = self.txn
        # Removals come first: they free the names, limits and endpoints that the rest may need.
        self._withdraw_offers()
        if self.request.prune:
            self._prune_applications()
        self._consume()
        wanted_relations = dict.fromkeys(
            relations.name_of(relations.infer(each.endpoints, self._charm_of)) for each in self.request.bundle.relations
        )
        if self.request.prune:
            self._prune_relations(set(wanted_relations))
        existing = export.living_applications(txn)
        for name, wanted in self.wanted.items():
            with _about(name):
                if name in existing:
                    self._refresh(existing[name], wanted)
                else:
                    self._deploy(wanted)
                self._configure(wanted)
                self._scale_down(wanted)
                self._offer(wanted)
        placer = Placer(txn, self.request)
        for name in placer.order:
            with _about(name):
                placer.add_missing_units(name)
                self._check_host(name, existing.get(name))
        present = export.living_relations(txn)
        for name in wanted_relations:
            if name not in present or links.is_ending(txn.change.partition, present[name]):
                relations.add(txn, RelationRequest(endpoints=name.split()))
        return [*self.notes, *machines.notes_on_new(txn)]

    def _check_host(self, name: str, before: Application | None) -> None:
        """A bundle may be anybody's, so only the operator can put an application on new host machines."""
        txn, host = self.txn, machine_kinds.HOST
        chosen = (settings.text(queries.model(txn), "default-machine"), before and before.machine_kind)
        if self.request.allow_host or host in chosen:
            return
        application = lookup.application(txn, name)
        made = {
            unit.machine for unit in export.living_units(txn, application) if not txn.base.get(Machine, unit.machine)
        }
        if host in (application.machine_kind, *(queries.need(txn, Machine, each).provider for each in made)):
            raise Refused("it asks for a host machine, which is not confined", Reason.BUNDLE_WANTS_HOST)

    def _charm_of(self, name: str) -> Charm | RemoteApplication:
        if name in self.saas:
            return relations.endpoints_of(self.txn, name)
        if name not in self.wanted:
            raise InvalidInput(f"a relation names {names.quote(name)}{names.suggestion(name, self.wanted)}")
        return archives.uploaded_charm(self.txn, self.wanted[name].charm)

    def _withdraw_offers(self) -> None:
        """An offer goes if the bundle gives it to another application or, with --prune, leaves it out."""
        for offer in sorted(self.txn.all(Offer), key=lambda each: each.name):
            is_moved = self.offers.get(offer.name, offer.application) != offer.application
            if is_moved or (self.request.prune and offer.name not in self.offers and offer.application in self.wanted):
                crossing.remove_offer(self.txn, offer.name)
            elif offer.name in self.offers:
                self.notes += crossing.narrow(
                    self.txn, offer, self.wanted[offer.application].offers[offer.name].endpoints
                )

    def _offer(self, wanted: Bundle.Application) -> None:
        txn = self.txn
        for name, given in sorted(wanted.offers.items()):
            self.notes += crossing.set_offer(txn, name, wanted.name, given.endpoints)
            offer, acl = queries.need(txn, Offer, name), dict(given.acl)
            # With no acl, the bundle leaves access to `grant`.
            if self.request.prune and acl:
                left_out = export.acl(txn.shared, txn.name, offer).keys() - {offer.creator}
                acl = dict.fromkeys(left_out, crossing.NO_ACCESS) | acl
            self.notes += crossing.set_access(txn, offer, acl)

    def _consume(self) -> None:
        txn = self.txn
        for name, holder in export.living_saas(txn).items():
            if not crossing.stands_for(txn, holder, self.saas[name]) if name in self.saas else self.request.prune:
                crossing.remove_saas(txn, name)
        kept = export.living_saas(txn)
        for name, url in self.saas.items():
            with _about(name, "SAAS application"):
                offer_urls.parse(url).require_controller(self.request.controller)
                if name not in kept:
                    self.notes += crossing.consume(txn, name, url, self.request.controller)

    def _prune_applications(self) -> None:
        txn = self.txn
        for name, application in export.living_applications(txn).items():
            if name not in self.wanted:
                removal.mark_application(txn, application, removal.new_removal(txn, Removal.APPLICATION_REMOVED))

    def _prune_relations(self, wanted: set[str]) -> None:
        for name, relation in export.living_relations(self.txn).items():
            if name not in wanted:
                removal.mark_relation(self.txn, relation, removal.new_removal(self.txn, Removal.RELATION_REMOVED))

    def _deploy(self, wanted: Bundle.Application) -> None:
        request = DeployRequest(
            application=wanted.name,
            charm=wanted.charm,
            units=0,
            config=wanted.options,
            resources=wanted.resources,
            storage=wanted.storage,
            trust=wanted.trust,
            revision=wanted.revision if wanted.HasField("revision") else None,
            origin=wanted.origin,
        )
        self.notes += applications.deploy(self.txn, request).notes

    def _refresh(self, application: Application, wanted: Bundle.Application) -> None:
        old = application.charm
        resources = sorted(name for name, digest in wanted.resources.items() if old.resources.get(name) != digest)
        is_relabelled = wanted.HasField("revision") and wanted.revision != old.revision
        is_other_charm = wanted.charm != old.digest or (
            wanted.origin.HasField("store") and (is_relabelled or wanted.origin != old.origin)
        )
        if not is_other_charm and not resources:
            if is_relabelled:
                self.notes.append(f"{wanted.name} already runs this charm, so it stays at revision {old.revision}")
            return
        request = RefreshRequest(application=wanted.name, resources=wanted.resources, storage=wanted.storage)
        if is_other_charm:
            request.charm = wanted.charm
            request.origin.CopyFrom(wanted.origin)
            if wanted.HasField("revision"):
                request.revision = wanted.revision
        self.notes += refresh.carry_out(self.txn, request)

    def _configure(self, wanted: Bundle.Application) -> None:
        prune, old = self.request.prune, lookup.application(self.txn, wanted.name)
        charm = queries.charm(self.txn, old.charm)
        with self.txn.edit(old) as new:
            exposure.follow_bundle(self.txn, new, wanted.expose, wanted.exposed_endpoints, prune)
            new.trusted = wanted.trust or (old.trusted and not prune)
            new.channel = wanted.channel or old.channel
            new.base = wanted.base or old.base
            if wanted.machine_kind and not old.subordinate:
                new.machine_kind = controller_settings.check_kind(self.txn.shared, wanted.machine_kind)
            for kept, given in ((new.constraints, wanted.constraints), (new.annotations, wanted.annotations)):
                if prune:
                    kept.clear()
                kept.update(given)
            new.storage.update(storage.counts(charm, wanted.storage, {} if prune else old.storage))
            if prune:
                new.storage_sizes.clear()
            new.storage_sizes.update(storage.sizes(wanted.storage))
            left_out = [name for name in old.config if prune and name not in wanted.options]
            applications.change_config(self.txn, new, charm, wanted.options, left_out)
        self.notes += storage.new_units_only(old, new, charm)

    def _scale_down(self, wanted: Bundle.Application) -> None:
        """The newest units go. A count of 0 may be a count left out, so only --prune acts on it."""
        application = lookup.application(self.txn, wanted.name)
        if application.subordinate or self.request.keep_units or not (wanted.units or self.request.prune):
            return
        for unit in export.living_units(self.txn, application)[wanted.units :]:
            removal.mark_unit(self.txn, unit, removal.new_removal(self.txn, Removal.UNIT_REMOVED))


@contextlib.contextmanager
def _about(application: str, kind: str = "application") -> Iterator[None]:
    """Say which of the bundle's applications an error is about."""
    try:
        yield
    except CharmwireError as error:
        raise error.reworded(f"{kind} {names.quote(application)} of the bundle: {error}") from None
