"""What a backup needs from a controller's directory, and a restore from its home."""

import functools
import time
from typing import IO

from charmwire.client.tls import Credentials
from charmwire.v1.backups_pb2 import BackupManifest
from charmwire.version import __version__
from charmwire_controller.backup import loading
from charmwire_controller.backup.revival import Survivors
from charmwire_controller.daemon import stores
from charmwire_host import backup_file, inventory
from charmwire_host.home import ControllerDir, Home
from charmwire_host.nspawn import instance


def manifest(directory: ControllerDir) -> BackupManifest:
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


async def restore(directory: ControllerDir, archive: IO[bytes]) -> None:
    """Fill a new controller's store from an archive that is not encrypted."""
    config = directory.config()
    async with stores.opened(directory, config) as store:
        await store.check()
        parts = backup_file.Reader(archive).parts()
        await loading.load(store, config.prefix, parts, functools.partial(_survivors, directory.home), time.time())


def _survivors(home: Home, model: str) -> Survivors:
    local = {each.path.name: each for each in home.machines() if each.path.parent.name == model}
    containers = {each.path.name: each.machine for each in instance.all_of(home) if each.path.parent.name == model}
    machines = {name: inventory.take(each.path) for name, each in (local | containers).items()}
    storage = sorted(f"{path.parent.name}/{path.name}" for path in home.storage(model).glob("*/*/"))
    return Survivors(machines, list(containers), storage)
