"""The calls that change what is wanted of models, applications, units, relations, machines and storage."""

from charmwire.errors import NotFound
from charmwire.state import queries
from charmwire.state.snapshot import Snapshot
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.records_pb2 import Model
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Router
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import (
    applications,
    bookkeeping,
    leadership,
    lookup,
    machines,
    models,
    refresh,
    removal,
    storage,
    units,
)
from charmwire_controller.model.hooks import recovery
from charmwire_controller.model.relations import links
from charmwire_controller.views import redaction

router = Router()

router.change("Models.Configure", "model-config")(models.configure)
router.change("Applications.Deploy", "deploy")(applications.deploy)
router.change("Applications.Configure", "config")(applications.configure)
router.change("Applications.Refresh", "refresh")(refresh.refresh)
router.change("Applications.Remove", "remove-application")(removal.remove_applications)
router.change("Units.Add", "add-unit")(units.add_requested)
router.change("Units.Remove", "remove-unit")(removal.remove_units)
router.change("Units.Resolve", "resolved")(recovery.resolve)
router.change("Units.CancelHook", "cancel-hook")(recovery.cancel_hook)
router.change("Units.Elect", "elect")(leadership.elect)
router.change("Relations.Add", "add-relation")(links.add)
router.change("Relations.Remove", "remove-relation")(removal.remove_relation)
router.change("Machines.Add", "add-machine")(machines.add_requested)
router.change("Machines.Remove", "remove-machine")(removal.remove_machines)
router.change("Storages.Add", "add-storage")(storage.add_requested)
router.change("Storages.Attach", "attach-storage")(storage.attach_requested)
router.change("Storages.Detach", "detach-storage")(storage.detach_requested)
router.change("Storages.Remove", "remove-storage")(storage.remove_requested)


@router.change("Models.Add", "add-model")
def add_model(shared: Txn, request: api.AddModelRequest) -> Model:
    return models.create(shared, request.name, shared.cause.actor, request.settings)


@router.unary("Models.List")
async def list_models(call: Call, _: api.ListModelsRequest) -> api.ListModelsReply:
    await call.read()
    states = [state for state in map(call.database.partition, call.database.models()) if state.get(Model, "model")]
    found = sorted((_summary(call, state) for state in states), key=lambda each: (each.model.name, each.model.created))
    return api.ListModelsReply(models=found)


@router.unary("Models.Get")
async def get_model(call: Call, _: api.ModelRequest) -> api.ModelSummary:
    return _summary(call, await call.read())


def _summary(call: Call, state: Snapshot) -> api.ModelSummary:
    summary = models.summary(state)
    if not call.may_write:
        summary.model.CopyFrom(redaction.model(summary.model))
    return summary


@router.unary("Models.Destroy", "destroy-model")
async def destroy_model(call: Call, request: api.DestroyModelRequest) -> api.DestroyModelReply:
    def work(shared: Txn) -> api.DestroyModelReply:
        try:
            uuid = lookup.model_uuid(shared.change.partition, request.model)
        except NotFound:
            if not bookkeeping.has_gone(shared, "model", request.model):
                raise
            return api.DestroyModelReply(notes=[f"model {request.model} has already been destroyed"])
        return api.DestroyModelReply(uuid=uuid, notes=models.destroy(shared.change.partition(uuid), request))

    # Journaled outside the model, so that a late retry cannot reach a new model of the same name.
    call.model = None
    return await call.change(work)


@router.read("Applications.Get")
def get_application(state: Snapshot, request: api.ApplicationRequest) -> api.GetApplicationReply:
    application = lookup.application(state, request.application)
    return api.GetApplicationReply(application=application, charm=queries.charm(state, application.charm))
