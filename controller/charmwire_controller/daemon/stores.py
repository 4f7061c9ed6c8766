"""The store that a controller's settings name."""

import contextlib
from collections.abc import AsyncIterator

from charmwire.disk.home import ControllerConfig, ControllerDir
from charmwire.trust.tls import Credentials
from charmwire_controller.database.erase import erase
from charmwire_controller.store.base import LARGE_LIMITS, STOCK_LIMITS, Store


@contextlib.asynccontextmanager
async def opened(directory: ControllerDir, config: ControllerConfig) -> AsyncIterator[Store]:
    store = _store(directory, config)
    try:
        yield store
    finally:
        await store.close()


async def erase_keys(directory: ControllerDir) -> None:
    """Delete this controller's keys from a store that outlives it."""
    config = directory.config()
    async with opened(directory, config) as store:
        await erase(store, config.prefix)


def _store(directory: ControllerDir, config: ControllerConfig) -> Store:
    if config.store == "embedded":
        from charmwire_controller.store.sqlite import SqliteStore

        return SqliteStore(directory.embedded_store)
    from charmwire_controller.store.etcd import EtcdStore, EtcdTls

    tls = EtcdTls(*(path.read_bytes() if path.exists() else None for path in Credentials.paths(directory.store_tls)))
    return EtcdStore(config.etcd_endpoints, tls, limits=LARGE_LIMITS if config.has_private_etcd else STOCK_LIMITS)
