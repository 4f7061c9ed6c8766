"""Giving an application a new charm or new resources."""

import contextlib

from charmwire.errors import InvalidInput, Refused
from charmwire.formats import options
from charmwire.state import queries, tables
from charmwire.v1.charm_pb2 import Charm, CharmRef
from charmwire.v1.events_pb2 import CharmChanged, Event
from charmwire.v1.operator_pb2 import RefreshReply, RefreshRequest
from charmwire.v1.records_pb2 import Application
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import applications, archives, lookup, rollouts, storage
from charmwire_controller.model.relations import links


def refresh(txn: Txn, request: RefreshRequest) -> RefreshReply:
    """A dying application may be refreshed too, since that can be what cures its failing teardown."""
    old = lookup.application(txn, request.application)
    charm = archives.uploaded_charm(txn, request.charm or old.charm.digest)
    if charm.subordinate != old.subordinate:
        raise Refused(f"cannot refresh {old.name}: a charm cannot become, or stop being, a subordinate")
    links.check_survive(txn, old, charm)
    with txn.edit(old) as application:
        application.charm.CopyFrom(_reference(txn, request, old.charm, charm))
        application.charm_cause.CopyFrom(txn.cause)
        application.channel = request.channel or old.channel
        application.base = request.base or old.base
        if request.HasField("trusted"):
            application.trusted = request.trusted
        application.storage.clear()
        application.storage.update(storage.counts(charm, request.storage, old.storage))
        notes = _carry_options_over(application, charm)
        applications.change_config(txn, application, charm, request.config)
    archives.refer_to(txn, application.charm)
    if not queries.is_dying(application):
        links.match_peers(txn, application, charm)
        for unit in txn.find(tables.UNITS_OF_APPLICATION, application.id) if charm.storage or old.storage else ():
            storage.match_charm(txn, unit, application, charm)
    if application.charm != old.charm:
        txn.emit(Event(application=old.name, charm_changed=CharmChanged(revision=application.charm.revision)))
        rollouts.replace(txn, application, request.batch, request.pause)
    return RefreshReply(application=application, notes=notes)


def _reference(txn: Txn, request: RefreshRequest, old: CharmRef, charm: Charm) -> CharmRef:
    if request.HasField("revision"):
        revision = request.revision
    else:
        revision = applications.next_revision(txn, charm) if request.charm else old.revision
    kept = {name: digest for name, digest in old.resources.items() if name in charm.resources}
    reference = CharmRef(digest=request.charm or old.digest, name=charm.name, revision=revision, resources=kept)
    applications.set_resources(reference, charm, request.resources)
    return reference


def _carry_options_over(draft: Application, charm: Charm) -> list[str]:
    """Keep each value that the new charm can take, and say which it cannot."""
    notes = []
    for name in sorted(draft.config):
        with contextlib.suppress(InvalidInput):
            if name in charm.options:
                draft.config[name].CopyFrom(options.convert(charm, name, draft.config[name]))
                continue
        del draft.config[name]
        why = "has another type" if name in charm.options else "is not"
        notes.append(f"option {name} of {draft.name} {why} in the new charm, so its value is dropped")
    return notes
