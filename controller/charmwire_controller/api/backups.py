"""The calls about backups."""

from collections.abc import AsyncIterator, Callable

from charmwire.state.tables import SHARED
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart, CreateBackupRequest, Drift, DriftRequest, Inventory
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import ModelName
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Route, Router
from charmwire_controller.backup import reading
from charmwire_controller.db.keys import FORMAT, Layout
from charmwire_controller.model import lost_units, machine_input, restores
from charmwire_controller.store.base import Store


def routes(store: Store, prefix: str, describe: Callable[[], BackupManifest]) -> dict[str, Route]:
    """`describe` gives what no record holds: the controller's name, address and keys."""
    router = Router()

    @router.stream("Backups.Create")
    async def create(call: Call, _: CreateBackupRequest) -> AsyncIterator[BackupPart]:
        await call.read()
        manifest = describe()
        manifest.store_format, manifest.created = FORMAT, call.database.now()
        manifest.models.extend(sorted(each.name for each in call.database.partition(SHARED).all(ModelName)))
        yield BackupPart(manifest=manifest)
        async for part in reading.parts(store, Layout(prefix)):
            yield part

    @router.unary("Backups.GetDrift")
    async def get_drift(call: Call, _: DriftRequest) -> Drift:
        await call.read()
        found = (restores.drift(call.database.partition(model)) for model in call.database.models())
        return Drift(models=sorted(filter(None, found), key=lambda model: model.name))

    @router.unary("Backups.ReportInventory", "report")
    async def report_inventory(call: Call, inventory: Inventory) -> Notes:
        found = machine_input.inventory(call.identity.name, inventory)
        return await call.change(lambda txn: restores.report(txn, found), once=False)

    router.change("Backups.ReportLostFiles", "report", once=False)(lost_units.report)

    return router.routes
