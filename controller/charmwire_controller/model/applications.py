"""Deploying and configuring applications."""

from collections.abc import Iterable, Mapping

from charmwire import names, settings
from charmwire.charm import options
from charmwire.errors import AlreadyExists, InvalidInput, Reason
from charmwire.state import queries, tables
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.charm_pb2 import Charm, CharmRef, Origin
from charmwire.v1.common_pb2 import Notes, Value
from charmwire.v1.events_pb2 import ConfigChanged, Event
from charmwire.v1.operator_pb2 import ConfigureRequest, DeployReply, DeployRequest, RefreshRequest
from charmwire.v1.records_pb2 import Application, LeaderSettings, Leadership, WorkloadStatus
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import (
    archives,
    counters,
    exposure,
    history,
    links,
    lookup,
    machines,
    relations,
    rollouts,
    storage,
    tombstones,
    units,
)
from charmwire_controller.model.notes import note_fields
from charmwire_controller.model.secrets import records as secret_records

MAX_CONFIG_BYTES = 16 * 2**20
MAX_ORIGIN_BYTES = 16 * 2**10


def deploy(txn: Txn, request: DeployRequest) -> DeployReply:
    charm = archives.uploaded_charm(txn, request.charm)
    name = links.check_name(request.application or charm.name)
    lookup.require_live_model(txn, f"deploy {name}")
    links.require_no_saas(txn, name)
    holders = txn.find(tables.APPLICATIONS_NAMED, name)
    if not all(map(queries.is_dying, holders)):
        raise AlreadyExists(
            f"cannot add application {names.quote(name)}: application already exists",
            Reason.APPLICATION_EXISTS,
            application=name,
        )
    revision = request.revision if request.HasField("revision") else next_revision(txn, charm)
    application = Application(
        id=counters.next_id(txn),
        name=name,
        charm=CharmRef(digest=request.charm, name=charm.name, revision=revision, origin=origin_of(request)),
        subordinate=charm.subordinate,
        trusted=request.trust,
        constraints=request.constraints,
        storage=storage.counts(charm, request.storage, {}),
        storage_sizes=storage.sizes(request.storage),
        channel=request.channel,
        base=request.base,
        next_unit=tombstones.next_unit(txn, name),
        waiting=bool(holders),
        charm_cause=txn.cause,
    )
    set_resources(application.charm, charm, request.resources)
    archives.refer_to(txn, application.charm)
    change_config(txn, application, charm, request.config)
    txn.put(application)
    tombstones.emit_life(txn, "application", name, "alive")
    relations.match_peers(txn, application, charm)
    count = request.units if request.HasField("units") else int(not charm.subordinate)
    added = []
    if count or request.placements or request.attach_storage:
        added = units.add(txn, application, count, request.placements, request.attach_storage)
    notes = [f"the previous {name} is still being removed; this one starts when it has gone"] if holders else []
    notes += machines.notes_on_new(txn) if added else []
    return DeployReply(application=lookup.application(txn, name), units=added, notes=notes)


def configure(txn: Txn, request: ConfigureRequest) -> Notes:
    """A dying application may still be configured, since that can be what cures its failing teardown."""
    with txn.edit(lookup.application(txn, request.application)) as application:
        if request.HasField("trusted"):
            application.trusted = request.trusted
        notes = exposure.configure(txn, application, request)
        if request.HasField("constraints"):
            application.constraints.clear()
            application.constraints.update(request.constraints.values)
        change_config(txn, application, queries.charm(txn, application.charm), request.set, request.reset)
    unused = rollouts.follow(txn, request.batch, request.pause)
    if not request.batch:  # Also a value that is wanted already: giving it again is how to stop waiting for batches.
        rollouts.pass_through(txn, application, [*request.set, *request.reset], trust=request.HasField("trusted"))
    history.record(txn, ModelChange.CONFIG, application.name)
    return Notes(**note_fields([*notes, *unused]))


def change_config(
    txn: Txn, draft: Application, charm: Charm, given: Mapping[str, Value], reset: Iterable[str] = ()
) -> None:
    """Set and reset options on a draft. Its units run config-changed if what they would see differs."""
    before = options.effective(charm, draft.config)
    for name in reset:
        if name not in charm.options:
            raise names.not_found("option", name, charm.options)
        if name in given:
            raise InvalidInput(f"cannot both set and reset {names.quote(name)}; do one of them")
        draft.config.pop(name, None)
    for name in sorted(given):
        value = options.convert(charm, name, given[name])
        if value.WhichOneof("kind"):
            draft.config[name].CopyFrom(value)
        else:
            draft.config.pop(name, None)
    if draft.ByteSize() > MAX_CONFIG_BYTES:
        raise InvalidInput(f"the options of {draft.name} would pass the limit of 16 MiB; use a resource for big files")
    after = options.effective(charm, draft.config)
    digest = options.digest(charm, draft.config, draft.trusted)
    if digest != draft.config_digest:
        if draft.config_digest:
            keys = sorted(name for name in after if before[name] != after[name])
            txn.emit(Event(application=draft.name, config_changed=ConfigChanged(keys=keys)))
        draft.config_digest = digest
        draft.config_cause.CopyFrom(txn.cause)


def set_resources(reference: CharmRef, charm: Charm, given: Mapping[str, str]) -> None:
    for name, digest in given.items():
        if name not in charm.resources:
            raise names.not_found("resource", name, charm.resources)
        reference.resources[name] = digest


def origin_of(request: DeployRequest | RefreshRequest) -> Origin | None:
    """The request's origin, checked. An empty one is left unset, so that references which say the same are equal."""
    origin = request.origin
    if origin.ByteSize() > MAX_ORIGIN_BYTES:
        raise InvalidInput("the charm's origin is longer than 16 KiB; give only its store or its path")
    if origin.HasField("store"):
        names.check("application", origin.store.name)
        if not settings.store_address(origin.store.address):
            raise InvalidInput("a charm from a store needs the store's address; give it")
        if not request.HasField("revision"):
            raise InvalidInput("a charm from a store needs the store's revision; give it")
    return origin if origin.WhichOneof("kind") else None


def next_revision(txn: Txn, charm: Charm) -> int:
    return counters.next_number(txn, f"revision-{charm.name}")


def reconcile(txn: Txn, application: Application) -> None:
    """Let a dying application go once it is empty, and start one whose predecessors have gone."""
    if queries.is_dying(application):
        if not txn.has(tables.UNITS_OF_APPLICATION, application.id) and all(
            relation.removal.forced for relation in txn.find(tables.RELATIONS_OF_APPLICATION, application.id)
        ):
            _forget(txn, application)
    elif application.waiting and len(txn.find(tables.APPLICATIONS_NAMED, application.name)) == 1:
        with txn.edit(application) as draft:
            draft.waiting = False


def _forget(txn: Txn, application: Application) -> None:
    secret_records.forget_application(txn, application)
    history.forget_application(txn, application)
    for table in (Leadership, LeaderSettings, WorkloadStatus):
        txn.delete(table, application.id)
    txn.delete_all([application, *txn.find(tables.ENDPOINT_DEFAULTS_OF, application.id)])
    tombstones.note_gone(txn, "application", application.name, next_unit=application.next_unit)
