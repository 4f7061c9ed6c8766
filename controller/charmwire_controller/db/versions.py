"""The store's format marker: refusing a newer format, migrating an older one, and erasing all of them."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable

from charmwire.errors import Refused, TooLarge, Unavailable
from charmwire_controller.db import journal, large_records, staging
from charmwire_controller.db.keys import FORMAT, OLDEST_FORMAT, Layout
from charmwire_controller.store.base import Delete, DeletePrefix, Entry, Put, Store, StoreFull, Unchanged, Write

logger = logging.getLogger(__name__)

# How long another controller's migration may stand still before this one takes it over.
PATIENCE = 3.0
_POLL = 0.1
_RECORDS_A_PAGE = 200
_CHUNKS_A_PAGE = 16

# From all the records of the old format to those of this one. Keys are relative to their format's root.
Converter = Callable[[Iterable[Entry]], Iterable[Entry]]


async def prepare(store: Store, prefix: str, convert: Converter | None) -> Unchanged:
    """Bring the prefix to this format. Returns a guard that holds until it is migrated again or erased.

    Without `convert`, an older format is refused.
    """
    layout, tries = Layout(prefix), 0
    while True:
        marker, _ = await store.get(layout.format)
        if marker is None:
            await store.transact([Unchanged(layout.format, 0)], _announce(layout))
        elif (found := _version_of(marker)) == FORMAT and not await _is_unfinished(store, prefix):
            return Unchanged(marker.key, marker.revision)
        elif found > FORMAT:
            raise Refused(
                f"cannot use the store: its data has format {found}, and this charmwire knows formats up to {FORMAT}; "
                "upgrade charmwire"
            )
        elif found < OLDEST_FORMAT or convert is None:
            raise Refused(f"cannot use the store: its format {found} is too old; upgrade through an earlier release")
        # If another controller took it over, both are slow, and must not take turns at it for ever.
        elif not await _another_is_migrating(store, layout, PATIENCE * 2**tries):
            await _migrate(store, prefix, marker, convert, shut_out=tries > 0 or found == FORMAT)
            tries += 1


async def confirm_migration(store: Store, prefix: str) -> None:
    """Delete the keys of the old format, which are the way back until this controller takes its first call."""
    old = _old_layout(prefix)
    if (await store.get(old.head))[0]:
        await store.delete_prefix(old.root)


async def undo_migration(store: Store, prefix: str) -> None:
    """Go back to the old format, unless the migration has been confirmed. No controller of this format may run."""
    old, new = _old_layout(prefix), Layout(prefix)
    head, _ = await store.get(old.head)
    marker, _ = await store.get(old.format)
    if head and marker and _version_of(marker) == FORMAT:
        back = Put(marker.key, str(OLDEST_FORMAT).encode())
        await store.transact([Unchanged(head.key, head.revision)], [back, DeletePrefix(new.root)])
    elif head and marker:
        await store.transact([Unchanged(marker.key, marker.revision)], [DeletePrefix(new.root)])


async def erase(store: Store, prefix: str) -> None:
    """Delete the controller's keys in one transaction. Others' stay, even those whose prefix starts with this one."""
    marker, _ = await store.get(Layout(prefix).format)
    if marker:
        # A migration leaves keys of the next format if it is cut short, and of the old one until it is confirmed.
        formats = range(OLDEST_FORMAT, _version_of(marker) + 2)
        roots = [DeletePrefix(Layout(prefix, each).root) for each in formats]
        try:
            await store.transact([], [Delete(marker.key), *roots])
        except StoreFull:
            # A full etcd takes only plain deletions. The marker goes last, so that this can be repeated.
            for key in (*(root.key for root in roots), marker.key):
                await store.delete_prefix(key)


def _version_of(marker: Entry) -> int:
    if not marker.value.isdigit():
        raise Refused(f"cannot use the store: {marker.key} was not written by charmwire; use another key prefix")
    return int(marker.value)


def _old_layout(prefix: str) -> Layout:
    return Layout(prefix, OLDEST_FORMAT)


async def _is_unfinished(store: Store, prefix: str) -> bool:
    """Whether the marker names this format only to shut out the old one's controllers."""
    return bool((await store.get(_old_layout(prefix).head))[0]) and not (await store.get(Layout(prefix).head))[0]


def _announce(layout: Layout) -> list[Put]:
    return [Put(layout.format, str(FORMAT).encode()), Put(layout.head)]


def _progress_key(new: Layout) -> str:
    """Put by every transaction of a migration, to show that it is moving."""
    return f"{new.root}migrating"


async def _another_is_migrating(store: Store, new: Layout, patience: float) -> bool:
    seen, _ = await store.get(_progress_key(new))
    for _ in range(int(patience / _POLL) if seen else 0):
        await asyncio.sleep(_POLL)
        if (await store.get(_progress_key(new)))[0] != seen:
            return True
    return False


async def _migrate(store: Store, prefix: str, marker: Entry, convert: Converter, *, shut_out: bool) -> None:
    """Copy to the new format's root and switch in one transaction. If anything interferes, nothing is switched.

    Rewriting the marker stops the old format's running controllers, and any other that was migrating. An old one that
    is started again would spoil every try, so with `shut_out` the marker names the new format from the start.
    """
    old, new = _old_layout(prefix), Layout(prefix)
    begin: list[Write] = [Put(marker.key, str(FORMAT).encode() if shut_out else marker.value), DeletePrefix(new.root)]
    if (claimed := await store.transact([Unchanged(marker.key, marker.revision)], begin)) is None:
        return
    logger.info("migrating the store to format %d", FORMAT)
    ours, progress = Unchanged(marker.key, claimed), Put(_progress_key(new))
    try:
        await store.transact([ours], [progress])
        old_pointer = f"{old.watched}pointer"
        if pointer := (await store.get(old_pointer))[0]:
            await staging.roll_forward(store, old, pointer)
        head, _ = await store.get(old.head)
        if head is None:
            raise Refused(f"cannot use the store: {old.head} has been deleted from it; restore a backup")
        guards = [ours, Unchanged(head.key, head.revision), Unchanged(old_pointer, 0)]
        async for puts in _copies(store, old, new, convert):
            if not await staging.write_in_pieces(store, guards, puts, [progress]):
                return
        await store.transact(guards, [*_announce(new), Delete(progress.key)])
    except TooLarge as error:
        # A full etcd takes a plain deletion, and no transaction with a put. One that filled it may have been made.
        with contextlib.suppress(Unavailable, StoreFull):
            await store.transact([ours], [DeletePrefix(new.root)])
        raise Refused(f"cannot migrate the store, which needs room for a second copy of its data: {error}") from None


async def _copies(store: Store, old: Layout, new: Layout, convert: Converter) -> AsyncIterator[list[Put]]:
    """What the new root is to hold, as groups to write in turn. Leases and uncommitted changes are left behind."""
    async for page in store.range(old.chunks, _CHUNKS_A_PAGE):
        yield [Put(new.root + key.removeprefix(old.root), value) for key, value, _ in page.entries]
    records = [
        entry._replace(key=entry.key.removeprefix(old.root))
        async for page in store.range(old.records, _RECORDS_A_PAGE)
        for entry in page.entries
    ]
    history, others = journal.from_format_1(new, convert(records))
    yield [put for key, value, _ in others for put in large_records.first_writes(new, new.root + key, value)]
    yield history
