"""The Bundles service: applying, exporting and rolling back."""

import functools
from collections.abc import Awaitable, Callable

from charmwire.state.tables import SHARED
from charmwire.v1.bundles_pb2 import ApplyRequest, ChangeList, ExportReply, Plan, RollbackRequest
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.model import history
from charmwire_controller.model.bundles import apply, export, rollback

# Marks the running changes of the model with that UUID as done, if it is settled.
FinishChanges = Callable[[str], Awaitable[None]]


def routes(finish_changes: FinishChanges) -> Routes:
    return {
        "Bundles.Apply": Handler(functools.partial(_apply_bundle, finish_changes), "apply"),
        "Bundles.Rollback": Handler(functools.partial(_roll_back, finish_changes), "rollback"),
        "Bundles.Export": Handler(_export_bundle),
        "Bundles.ListChanges": Handler(functools.partial(_list_changes, finish_changes)),
    }


async def _apply_bundle(finish_changes: FinishChanges, call: ApiCall, request: ApplyRequest) -> Plan:
    await _catch_up(finish_changes, call)
    return await call.change(apply.apply, request)


async def _roll_back(finish_changes: FinishChanges, call: ApiCall, request: RollbackRequest) -> Plan:
    await _catch_up(finish_changes, call)
    return await call.change(rollback.rollback, request)


async def _export_bundle(call: ApiCall, _: ModelRequest) -> ExportReply:
    state = await call.read()
    bundle = export.export(state)
    export.add_access(bundle, state, call.database.partition(SHARED), call.identity)
    charms = {each.charm.digest: each.charm.name for each in export.living_applications(state).values()}
    return ExportReply(bundle=bundle, charm_names=charms)


async def _list_changes(finish_changes: FinishChanges, call: ApiCall, _: ModelRequest) -> ChangeList:
    await _catch_up(finish_changes, call)
    found = ChangeList(changes=history.listing(call.current()))
    for change in found.changes:
        change.ClearField("undo")
    return found


async def _catch_up(finish_changes: FinishChanges, call: ApiCall) -> None:
    """Whoever has just seen the model settled must find its change done, even if the worker is a moment behind."""
    await call.read()
    if call.model:
        await finish_changes(call.model)
