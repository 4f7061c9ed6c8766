"""Refresh: giving an application a new charm or new resources."""

import contextlib

from charmwire import names
from charmwire.charm import options
from charmwire.errors import InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import copy
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.charm_pb2 import Charm, CharmRef
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.events_pb2 import CharmChanged, Event
from charmwire.v1.operator_pb2 import RefreshReply, RefreshRequest
from charmwire.v1.records_pb2 import Application
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import applications, archives, history, lookup, relations, rollouts, storage
from charmwire_controller.model.notes import Note, note_fields


def refresh(txn: Txn, request: RefreshRequest) -> RefreshReply:
    """Refresh an application, and list that as a change."""
    notes = carry_out(txn, request)
    notes += rollouts.follow(txn, request.batch, request.pause)
    application = lookup.application(txn, request.application)
    # Also for the charm that is wanted already: giving it again is how to stop waiting for batches.
    if not request.batch and (request.charm or request.HasField("revision")):
        rollouts.end(txn, application.id)
    history.record(txn, ModelChange.REFRESH, request.application)
    return RefreshReply(application=application, **note_fields(notes))


def carry_out(txn: Txn, request: RefreshRequest) -> list[Note]:
    """Refresh without listing a change. A dying application may be refreshed, which can cure its failing teardown."""
    old = lookup.application(txn, request.application)
    draft = copy(old)
    draft.charm.CopyFrom(_reference(txn, request, old))
    charm = archives.uploaded_charm(txn, draft.charm.digest)
    if charm.subordinate != old.subordinate:
        raise Refused(
            f"cannot refresh {old.name}: a charm cannot become, or stop being, a subordinate; "
            "deploy it as another application"
        )
    if request.charm and charm.name != old.charm.name and not request.switch:
        raise Refused(
            f"cannot refresh {old.name}: it runs the charm {names.quote(old.charm.name)}, and this one is "
            f"{names.quote(charm.name)}",
            Reason.OTHER_CHARM,
            application=old.name,
        )
    has_left_store = old.charm.origin.HasField("store") and not draft.charm.origin.HasField("store")
    draft.channel = request.channel or ("" if has_left_store else old.channel)
    draft.base = request.base or old.base
    if request.HasField("trusted"):
        draft.trusted = request.trusted
    draft.storage.clear()
    going_back = draft.charm.digest in {each.digest for each in _earlier(txn, old)} - {old.charm.digest}
    draft.storage.update(storage.counts(charm, request.storage, old.storage, shrink=going_back))
    draft.storage_sizes.update(storage.sizes(request.storage))
    notes = _carry_options_over(draft, charm)
    applications.change_config(txn, draft, charm, request.config)
    notes += adopt_charm(txn, old, draft, going_back=going_back)
    notes += storage.new_units_only(old, draft, charm)
    return notes


def adopt_charm(txn: Txn, old: Application, draft: Application, *, going_back: bool) -> list[str]:
    """Store the draft, and fit the application's peer relations and storage to its charm.

    Storage that the charm has no room for is refused or, when going back to an earlier charm, detached and kept.
    """
    charm = archives.uploaded_charm(txn, draft.charm.digest)
    relations.check_survive(txn, old, charm)
    if draft.charm != old.charm:
        draft.charm_cause.CopyFrom(txn.cause)
    txn.put(draft)
    archives.refer_to(txn, draft.charm)
    notes = []
    if not queries.is_dying(draft):
        relations.match_peers(txn, draft, charm)
        if charm.storage or old.storage:
            notes = storage.follow_refresh(txn, old, draft, detach=going_back)
    if draft.charm != old.charm:
        txn.emit(Event(application=old.name, charm_changed=CharmChanged(revision=draft.charm.revision)))
    return notes


def _reference(txn: Txn, request: RefreshRequest, application: Application) -> CharmRef:
    old = application.charm
    if request.charm:
        charm = archives.uploaded_charm(txn, request.charm)
        revision = request.revision if request.HasField("revision") else applications.next_revision(txn, charm)
        origin = applications.origin_of(request)
        reference = CharmRef(digest=request.charm, name=charm.name, revision=revision, origin=origin)
    else:
        reference = copy(_held_revision(txn, application, request.revision) if request.HasField("revision") else old)
        charm = archives.uploaded_charm(txn, reference.digest)
    _carry_resources_over(old, reference, charm, is_new=bool(request.charm))
    applications.set_resources(reference, charm, request.resources)
    for name in () if request.charm else request.resources.keys() & reference.origin.store.resources.keys():
        del reference.origin.store.resources[name]  # It is the operator's own from now on.
    return reference


def _carry_resources_over(old: CharmRef, new: CharmRef, charm: Charm, *, is_new: bool) -> None:
    """Uploaded resources stay. A store's go with their revision of the charm, if the new one is a store's too."""
    for name in old.resources.keys() & charm.resources.keys():
        if not (name in old.origin.store.resources and new.origin.HasField("store")):
            new.resources[name] = old.resources[name]
            if not is_new and name in new.origin.store.resources:
                del new.origin.store.resources[name]


def _earlier(txn: Txn, application: Application) -> list[CharmRef]:
    """The charms that the application has had and that are still held, for a listed change or a unit that is behind."""
    units = sorted(txn.find(tables.UNITS_OF_APPLICATION, application.id), key=lambda unit: unit.id)
    # Reading the base keeps every busy unit's progress out of the transaction's guards.
    running = [queries.progress(txn.base, unit).charm for unit in units]
    return [*history.earlier_charms(txn, application), *(each for each in running if each.digest)]


def _held_revision(txn: Txn, application: Application, revision: int) -> CharmRef:
    """Of the application's charm: one that it has had, or that another application of the model runs."""
    name = application.charm.name
    others = [
        CharmRef(digest=each.charm.digest, name=each.charm.name, revision=each.charm.revision)
        for each in sorted(txn.all(Application), key=lambda each: each.id)
        if not each.charm.origin.HasField("store")
    ]
    # A store's revisions and local ones are counted apart.
    held = [
        each
        for each in (application.charm, *_earlier(txn, application), *others)
        if (each.name, each.origin.store.id) == (name, application.charm.origin.store.id)
    ]
    for each in held:
        if each.revision == revision:
            return each
    raise NotFound(
        f"cannot refresh {application.name}: the controller does not hold revision {revision} of {name}, only "
        f"{names.listing({str(each.revision) for each in held}, limit=history.CHANGES_KEPT + 1)}",
        Reason.REVISION_NOT_HELD,
        application=application.name,
        revision=revision,
    )


def _carry_options_over(draft: Application, charm: Charm) -> list[Note]:
    """Keep each value that the new charm can take, and say which it cannot."""
    notes: list[Note] = []
    for name in sorted(draft.config):
        with contextlib.suppress(InvalidInput):
            if name in charm.options:
                draft.config[name].CopyFrom(options.convert(charm, name, draft.config[name]))
                continue
        del draft.config[name]
        why = "has another type" if name in charm.options else "is not"
        text = f"option {name} of {draft.name} {why} in the new charm, so its value is dropped"
        notes.append(Hint(text=text, reason=Reason.OPTION_DROPPED, facts={"application": draft.name, "option": name}))
    return notes
