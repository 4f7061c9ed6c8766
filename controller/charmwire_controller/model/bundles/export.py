"""Exporting a model's desired state as a bundle."""

import dataclasses

from charmwire import machine_kinds, offer_urls, settings
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.access_pb2 import Access
from charmwire.v1.bundles_pb2 import Bundle
from charmwire.v1.operator_pb2 import StorageWish
from charmwire.v1.records_pb2 import Application, Identity, Machine, Offer, Relation, RemoteApplication, Unit
from charmwire_controller.model import exposure, links, rights


def export(state: State) -> Bundle:
    """Charms and resources are digests, and the machines' own numbers are their labels."""
    bundle, names_kinds = Bundle(), _names_kinds(state)
    for application in living_applications(state).values():
        machines = [] if application.subordinate else [unit.machine for unit in living_units(state, application)]
        specs = queries.charm(state, application.charm).storage
        bundle.applications.add(
            name=application.name,
            charm=application.charm.digest,
            revision=application.charm.revision,
            resources=application.charm.resources,
            units=len(machines),
            placements=machines,
            options=application.config,
            storage={
                name: StorageWish(count=count, size_mib=application.storage_sizes.get(name, 0))
                for name, count in application.storage.items()
                if count != specs[name].minimum or name in application.storage_sizes
            },
            constraints=application.constraints,
            expose=exposure.is_plain(application),
            exposed_endpoints=exposure.narrowed(application),
            trust=application.trusted,
            channel=application.channel,
            base=application.base,
            annotations=application.annotations,
            machine_kind=application.machine_kind if names_kinds else "",
            origin=application.charm.origin,
            offers={
                offer.name: Bundle.Offer(endpoints=[each.name for each in offer.endpoints])
                for offer in state.find(links.OFFERS_OF_APPLICATION, application.id)
            },
        )
    for name, saas in living_saas(state).items():
        if not saas.terminated:
            # Each client has its own name for the controller.
            bundle.saas.add(name=name, url=str(dataclasses.replace(offer_urls.parse(saas.url), controller="")))
    for name in sorted({machine for each in bundle.applications for machine in each.placements}, key=int):
        machine = queries.need(state, Machine, name)
        kind = machine.provider if names_kinds and not machine.traits.manual else ""
        bundle.machines.add(label=name, kind=kind, constraints=machine.constraints, base=machine.base)
    for name in living_relations(state):
        bundle.relations.add(endpoints=name.split())
    return bundle


def add_access(bundle: Bundle, state: State, shared: State, caller: Identity) -> None:
    """Say who has been granted each offer, where the caller is its admin. Nobody else may know."""
    model = queries.model(state).uuid
    for application in bundle.applications:
        for name, exported in application.offers.items():
            offer = queries.need(state, Offer, name)
            if rights.on_offer(shared, caller, model, offer.uuid) >= Access.ADMIN:
                exported.acl.update(acl(shared, model, offer))


def acl(shared: State, model: str, offer: Offer) -> dict[str, str]:
    levels = {user.name: rights.granted(shared, user.name, model, offer.uuid) for user in rights.users(shared)}
    return {user: rights.name_of(level) for user, level in levels.items() if level}


def _names_kinds(state: State) -> bool:
    """A model of nothing but default, local machines names no kind, so its bundle suits any model, and Juju."""
    kinds = {each.provider for each in state.all(Machine) if not each.traits.manual}
    kinds |= {each.machine_kind for each in state.all(Application)}
    return bool({*kinds, settings.text(queries.model(state), "default-machine")} - {"", machine_kinds.LOCAL})


def living_applications(state: State) -> dict[str, Application]:
    ordered = sorted(state.all(Application), key=lambda each: each.name)
    return {each.name: each for each in ordered if not queries.is_dying(each)}


def living_saas(state: State) -> dict[str, RemoteApplication]:
    ordered = sorted(state.all(RemoteApplication), key=lambda each: each.name)
    return {each.name: each for each in ordered if not (each.proxy or queries.is_dying(each))}


def living_units(state: State, application: Application) -> list[Unit]:
    units = state.find(tables.UNITS_OF_APPLICATION, application.id)
    return sorted((unit for unit in units if not queries.is_dying(unit)), key=lambda unit: unit.id)


def living_relations(state: State) -> dict[str, Relation]:
    """By name, and without the peer relations, which come with their charms, or those that consumers have added."""
    own = (each for each in state.all(Relation) if len(each.ends) == 2 and not links.is_offered(each))
    ordered = sorted(own, key=queries.relation_name)
    return {queries.relation_name(each): each for each in ordered if not queries.is_dying(each)}
