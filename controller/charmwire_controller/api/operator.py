"""The calls that change what is wanted of models, applications, units, relations, machines and storage."""

import functools

from charmwire.errors import NotFound
from charmwire.state import queries
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.access_pb2 import Access
from charmwire.v1.records_pb2 import Model
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import (
    applications,
    leadership,
    lookup,
    machines,
    models,
    refresh,
    relations,
    removal,
    rights,
    storage,
    units,
    users,
)
from charmwire_controller.model.hooks import recovery
from charmwire_controller.views import health, redaction
from charmwire_controller.views.health import Health


def routes(tallies: Health) -> Routes:
    return {
        "Models.Configure": Write(models.configure, "model-config"),
        "Applications.Deploy": Write(applications.deploy, "deploy"),
        "Applications.Configure": Write(applications.configure, "config"),
        "Applications.Refresh": Write(refresh.refresh, "refresh"),
        "Applications.Remove": Write(removal.remove_applications, "remove-application"),
        "Units.Add": Write(units.add_requested, "add-unit"),
        "Units.Remove": Write(removal.remove_units, "remove-unit"),
        "Units.Resolve": Write(recovery.resolve, "resolved"),
        "Units.CancelHook": Write(recovery.cancel_hook, "cancel-hook"),
        "Units.Elect": Write(leadership.elect, "elect"),
        "Relations.Add": Write(relations.add, "add-relation"),
        "Relations.Remove": Write(removal.remove_relation, "remove-relation"),
        "Machines.Add": Write(machines.add_requested, "add-machine"),
        "Machines.Preview": Write(machines.preview, once=False),
        "Machines.Remove": Write(machines.remove_requested, "remove-machine"),
        "Storages.Add": Write(storage.add_requested, "add-storage"),
        "Storages.Attach": Write(storage.attach_requested, "attach-storage"),
        "Storages.Detach": Write(storage.detach_requested, "detach-storage"),
        "Storages.Remove": Write(storage.remove_requested, "remove-storage"),
        "Models.Add": Write(_add_model, "add-model"),
        "Models.List": Handler(functools.partial(_list_models, tallies)),
        "Models.Get": Handler(functools.partial(_get_model, tallies)),
        "Models.Destroy": Handler(_destroy_model, "destroy-model"),
        "Applications.Get": Read(_get_application),
    }


def _add_model(shared: Txn, request: api.AddModelRequest) -> Model:
    owner = users.find(shared, request.owner).name if request.owner else shared.cause.actor
    return models.create(shared, request.name, owner, request.settings)


async def _list_models(tallies: Health, call: ApiCall, _: api.ListModelsRequest) -> api.ListModelsReply:
    await call.read()
    states = call.readable_models()
    found = sorted((_summary(call, state) for state in states), key=lambda each: (each.model.name, each.model.created))
    for summary in found:
        summary.health.CopyFrom(health.summary(await tallies.counts(summary.model.uuid)))
    return api.ListModelsReply(models=found)


async def _get_model(tallies: Health, call: ApiCall, _: api.ModelRequest) -> api.ModelSummary:
    summary = _summary(call, await call.read())
    if summary.access == Access.ADMIN:
        summary.users.update(rights.on_model_by_user(call.database.partition(SHARED), summary.model.uuid))
    else:
        summary.users[call.identity.name] = summary.access
    summary.health.CopyFrom(health.summary(await tallies.counts(summary.model.uuid)))
    return summary


def _summary(call: ApiCall, state: Snapshot) -> api.ModelSummary:
    summary = models.summary(state)
    summary.access = call.level_on(summary.model.uuid)
    if summary.access < Access.WRITE:
        summary.model.CopyFrom(redaction.model(summary.model))
    return summary


async def _destroy_model(call: ApiCall, request: api.DestroyModelRequest) -> api.DestroyModelReply:
    def work(shared: Txn) -> api.DestroyModelReply:
        try:
            uuid = call.resolve(shared.change.partition, request.model)
        except NotFound:
            if not lookup.model_has_gone(shared, request.model, call.identity):
                raise
            return api.DestroyModelReply(notes=[f"model {request.model} has already been destroyed"])
        return api.DestroyModelReply(uuid=uuid, notes=models.destroy(shared.change.partition(uuid), request))

    # Journaled outside the model, so that a late retry cannot reach a new model of the same name.
    call.model = None
    return await call.change(work)


def _get_application(state: Snapshot, request: api.ApplicationRequest) -> api.GetApplicationReply:
    application = lookup.application(state, request.application)
    return api.GetApplicationReply(application=application, charm=queries.charm(state, application.charm))
