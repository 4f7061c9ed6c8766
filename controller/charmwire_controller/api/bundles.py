"""The calls about bundles."""

from charmwire.state.snapshot import Snapshot
from charmwire.v1.bundles_pb2 import ApplyRequest, ChangeList, ExportReply, Plan, RollbackRequest
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Router
from charmwire_controller.model.bundles import apply, export, history, rollback
from charmwire_controller.workers import changes

router = Router()


@router.unary("Bundles.Apply", "apply")
async def apply_bundle(call: Call, request: ApplyRequest) -> Plan:
    await _catch_up(call)
    return await call.change(lambda txn: apply.apply(txn, request))


@router.unary("Bundles.Rollback", "rollback")
async def roll_back(call: Call, request: RollbackRequest) -> Plan:
    await _catch_up(call)
    return await call.change(lambda txn: rollback.rollback(txn, request))


@router.read("Bundles.Export")
def export_bundle(state: Snapshot, _: ModelRequest) -> ExportReply:
    charms = {each.charm.digest: each.charm.name for each in export.living_applications(state).values()}
    return ExportReply(bundle=export.export(state), charm_names=charms)


@router.unary("Bundles.ListChanges")
async def list_changes(call: Call, _: ModelRequest) -> ChangeList:
    await _catch_up(call)
    found = ChangeList(changes=history.listing(call.current()))
    for change in found.changes:
        change.ClearField("undo")
    return found


async def _catch_up(call: Call) -> None:
    """Whoever has just seen the model settled must find its change done, even if the duty is a moment behind."""
    await call.read()
    if call.model and (record := changes.completion(call.core, call.model)):
        await record()
