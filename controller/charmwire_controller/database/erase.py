"""Removing a controller from a store that others use too."""

from charmwire_controller.database import versions
from charmwire_controller.database.layout import Layout
from charmwire_controller.store.base import Delete, DeletePrefix, Store


async def erase(store: Store, prefix: str) -> None:
    """Delete the controller's keys in one transaction. Others' stay, even those whose prefix starts with this one."""
    marker, _ = await store.get(Layout(prefix).format)
    if marker:
        # A migration that was cut short leaves keys of the next format.
        version = versions.version_of(marker)
        roots = [DeletePrefix(Layout(prefix, each).root) for each in (version, version + 1)]
        await store.transact([], [Delete(marker.key), *roots])
