"""The store that a controller's settings name."""

import contextlib
from collections.abc import AsyncIterator

from charmwire.client.tls import Credentials
from charmwire.errors import Unavailable
from charmwire_controller.db import versions
from charmwire_controller.db.erase import erase
from charmwire_controller.store.base import HISTORY_BUDGET, LARGE_LIMITS, Store
from charmwire_host.home import USUAL_ETCD_QUOTA, ControllerConfig, ControllerDir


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
