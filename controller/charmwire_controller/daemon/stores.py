"""Opening the store that a controller's settings name, and the commands that work on it while no controller runs."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator
from typing import IO

from charmwire.client.tls import Credentials
from charmwire.errors import Unavailable
from charmwire_controller.backup import load
from charmwire_controller.backup.restore import HomeContents
from charmwire_controller.db import versions
from charmwire_controller.db.versions import erase
from charmwire_controller.store.base import HISTORY_BUDGET, LARGE_LIMITS, Store
from charmwire_host import backup_file, inventory
from charmwire_host.home import USUAL_ETCD_QUOTA, ControllerConfig, ControllerDir, Home
from charmwire_host.nspawn import containers


@contextlib.asynccontextmanager
async def opened(directory: ControllerDir, config: ControllerConfig) -> AsyncIterator[Store]:
    store = _store(directory, config)
    try:
        yield store
    finally:
        await store.close()


async def check_at_start(store: Store, directory: ControllerDir) -> None:
    """A wrong --etcd fails the bootstrap. Later we wait out any outage, but not an etcd that refuses us."""
    if directory.fresh.exists():
        await store.check()
    elif directory.config().has_external_etcd:
        with contextlib.suppress(Unavailable):
            await store.check()


async def restore(directory: ControllerDir, archive: IO[bytes]) -> None:
    """Fill a new controller's store from an archive that is not encrypted."""
    config = directory.config()
    async with opened(directory, config) as store:
        await store.check()
        parts = backup_file.Reader(archive).parts()
        await load.load(store, config.prefix, parts, functools.partial(_home_contents, directory.home), time.time())


def _home_contents(home: Home, model: str) -> HomeContents:
    local = {each.path.name: each for each in home.machines() if each.path.parent.name == model}
    contained = {each.path.name: each.machine for each in containers.all_of(home) if each.path.parent.name == model}
    machines = {name: inventory.take(each.path) for name, each in (local | contained).items()}
    storage = sorted(f"{path.parent.name}/{path.name}" for path in home.storage(model).glob("*/*/"))
    return HomeContents(machines, list(contained), storage)


async def erase_keys(directory: ControllerDir) -> None:
    """Delete this controller's keys from a store that outlives it."""
    config = directory.config()
    async with opened(directory, config) as store:
        await erase(store, config.prefix)


async def undo_migration(directory: ControllerDir) -> None:
    config = directory.config()
    async with opened(directory, config) as store:
        await versions.undo_migration(store, config.prefix)


def _store(directory: ControllerDir, config: ControllerConfig) -> Store:
    if config.store == "embedded":
        from charmwire_controller.store.sqlite import SqliteStore

        return SqliteStore(directory.embedded_store)
    from charmwire_controller.store.etcd import EtcdStore, EtcdTls

    tls = EtcdTls(*(path.read_bytes() if path.exists() else None for path in Credentials.paths(directory.store_tls)))
    if config.has_external_etcd:
        login = directory.etcd_login()
        return EtcdStore(
            config.etcd_endpoints, tls, login=login, prefix=config.prefix, may_maintain=config.etcd_maintenance
        )
    store = EtcdStore(config.etcd_endpoints, tls, prefix=config.prefix, limits=LARGE_LIMITS)
    # Three controllers may each have written two budgets, and most of the quota is for live data.
    store.history_budget = min(HISTORY_BUDGET, (config.etcd_quota or USUAL_ETCD_QUOTA) // 16)
    return store
