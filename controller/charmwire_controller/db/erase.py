"""Removing a controller from a store that others use too."""

from charmwire_controller.db import migration, versions
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import Delete, DeletePrefix, Store, StoreFull


async def erase(store: Store, prefix: str) -> None:
    """Delete the controller's keys in one transaction. Others' stay, even those whose prefix starts with this one."""
    marker, _ = await store.get(Layout(prefix).format)
    if marker:
        # A migration leaves keys of the next format if it is cut short, and of the old one until it is confirmed.
        formats = range(migration.OLDEST_FORMAT, versions.version_of(marker) + 2)
        roots = [DeletePrefix(Layout(prefix, each).root) for each in formats]
        try:
            await store.transact([], [Delete(marker.key), *roots])
        except StoreFull:
            # A full etcd takes only plain deletions. The marker goes last, so that this can be repeated.
            for key in (*(root.key for root in roots), marker.key):
                await store.delete_prefix(key)
