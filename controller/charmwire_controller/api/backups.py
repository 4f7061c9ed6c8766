"""The Backups service: taking a backup, and comparing a restored model with its machines."""

import functools
from collections.abc import AsyncIterator

from charmwire.client.tls import Credentials
from charmwire.state.tables import SHARED
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart, CreateBackupRequest, Drift, DriftRequest, Inventory
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import ModelName
from charmwire.version import __version__
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.backup import dump
from charmwire_controller.db.keys import FORMAT, Layout
from charmwire_controller.model import machine_input, restores, rights, users
from charmwire_controller.store.base import Store
from charmwire_host.home import ControllerDir


def routes(directory: ControllerDir, store: Store, prefix: str) -> Routes:
    return {
        "Backups.Create": Handler(functools.partial(_create, directory, store, prefix), "create-backup"),
        "Backups.GetDrift": Handler(_get_drift),
        "Backups.ReportInventory": Handler(_report_inventory, "report"),
        "Backups.ReportLostFiles": Write(restores.report_lost_files, "report", once=False),
    }


async def _create(
    directory: ControllerDir, store: Store, prefix: str, call: ApiCall, _: CreateBackupRequest
) -> AsyncIterator[BackupPart]:
    await call.read()
    manifest = _manifest(directory)
    if admin := rights.user_named(call.database.partition(SHARED), users.FIRST_USER):
        manifest.operator = admin.id  # It changes with their key.
    manifest.store_format, manifest.created = FORMAT, call.database.now()
    manifest.models.extend(sorted(each.name for each in call.database.partition(SHARED).all(ModelName)))
    yield BackupPart(manifest=manifest)
    async for part in dump.parts(store, Layout(prefix)):
        yield part


async def _get_drift(call: ApiCall, _: DriftRequest) -> Drift:
    await call.read()
    found = map(restores.drift, call.readable_models())
    return Drift(models=sorted(filter(None, found), key=lambda model: model.name))


async def _report_inventory(call: ApiCall, inventory: Inventory) -> Notes:
    found = machine_input.inventory(call.identity.name, inventory)
    return await call.change(restores.report_inventory, found, once=False)


def _manifest(directory: ControllerDir) -> BackupManifest:
    """What a backup needs that no record holds: the controller's name, address and keys."""
    config, authority = directory.config(), Credentials.load(directory.authority)
    return BackupManifest(
        version=__version__,
        name=config.name,
        uuid=config.uuid,
        operator=config.operator,
        host=config.host,
        port=config.port,
        listen=config.listen,
        fixed_port=config.fixed_port,
        machine_network=config.machine_network,
        authority_certificate=authority.certificate,
        authority_key=authority.key,
        secrets_key=directory.secrets_key.read_bytes(),
    )
