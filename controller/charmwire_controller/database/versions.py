"""The format of the stored keys: a newer one is refused, and an older one is migrated."""

from collections.abc import Callable, Iterable, Mapping

from charmwire.errors import Refused
from charmwire_controller.database import staging
from charmwire_controller.database.layout import FORMAT, Layout
from charmwire_controller.store.base import Delete, DeletePrefix, Entry, Put, Store, Unchanged

# Turns one key, relative to its format's root, and its value into those of the next format.
Migration = Callable[[str, bytes], Iterable[tuple[str, bytes]]]

# By the format that each starts from.
MIGRATIONS: Mapping[int, Migration] = {}

# Small, because the entries may be chunks of archives.
_PAGE_SIZE = 100


async def prepare(
    store: Store, prefix: str, version: int = FORMAT, migrations: Mapping[int, Migration] = MIGRATIONS
) -> Unchanged:
    """Bring the prefix to this format. Returns a guard that holds until it is migrated again or erased."""
    layout = Layout(prefix, version)
    while True:
        marker, _ = await store.get(layout.format)
        if marker is None:
            await store.transact([Unchanged(layout.format, 0)], _announce(layout, version))
        elif (found := version_of(marker)) == version:
            return Unchanged(marker.key, marker.revision)
        elif found > version:
            raise Refused(
                f"cannot use the store: its data has format {found}, and this charmwire knows formats up to {version}; "
                "upgrade charmwire"
            )
        elif found not in migrations:
            raise Refused(f"cannot use the store: its format {found} is too old; upgrade through an earlier release")
        else:
            await _migrate(store, prefix, marker, migrations[found])


def version_of(marker: Entry) -> int:
    if not marker.value.isdigit():
        raise Refused(f"cannot use the store: {marker.key} was not written by charmwire; use another key prefix")
    return int(marker.value)


def _announce(layout: Layout, version: int) -> list[Put]:
    return [Put(layout.format, str(version).encode()), Put(layout.head)]


async def _migrate(store: Store, prefix: str, marker: Entry, migration: Migration) -> None:
    """Copy to the next format's root and switch in one transaction. If anything interferes, nothing is switched."""
    version = version_of(marker)
    old, new = Layout(prefix, version), Layout(prefix, version + 1)
    head, _ = await store.get(old.head)
    pointer, _ = await store.get(old.pointer)
    if pointer:
        await staging.roll_forward(store, old, pointer)
        return
    guards = [Unchanged(marker.key, marker.revision), Unchanged(old.head, head.revision if head else 0)]
    # Names the state being copied. Controllers that migrate the same state write the same keys, side by side.
    source = Put(f"{new.root}migrating", str(guards[1].revision).encode())
    begun, _ = await store.get(source.key)
    if begun is None or begun.value != source.value:
        # Rewriting the marker shuts out running controllers of the old format.
        if cleared := await store.transact(guards, [Put(marker.key, marker.value), DeletePrefix(new.root)]):
            await store.transact([Unchanged(marker.key, cleared), guards[1]], [source])
        return
    async for page in store.range(old.root, _PAGE_SIZE):
        converted = (pair for key, value, _ in page.entries for pair in migration(key.removeprefix(old.root), value))
        if not await staging.write_in_pieces(store, guards, [Put(new.root + key, value) for key, value in converted]):
            return
    await store.transact(guards, [*_announce(new, version + 1), Delete(source.key), DeletePrefix(old.root)])
