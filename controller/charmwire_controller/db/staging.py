"""Changes too large for one transaction.

The writes are first copied outside the watched prefix. Creating the pointer, under the change's guards, commits them.
They are then rolled forward in pieces, and deleting the pointer shows them. Nothing else writes a record of the model
while its pointer exists, so a piece may be written twice, and any controller may finish the job.
"""

import contextlib
from collections.abc import Iterator, Sequence

from charmwire.errors import TooLarge, Unavailable
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import (
    Delete,
    DeletePrefix,
    Entry,
    Guard,
    Limits,
    NoneNewer,
    Put,
    Store,
    StoreFull,
    Unchanged,
    Write,
    end_of,
    weigh,
)

# The store applies one transaction at a time, so a larger piece would hold up other models' for longer.
_PIECE = 500


async def stage(
    store: Store,
    layout: Layout,
    pointer: Put,
    guards: Sequence[Guard],
    writes: Sequence[Put | Delete],
    at_commit: Sequence[Write],
) -> Entry | None:
    """Commit the writes and return the pointer, or None if a guard failed. The guards cover the pointer's absence.

    The pointer's value is a fresh token. `at_commit` is written exactly once, with the pointer, and puts the head key.
    """
    area = f"{layout.staging}{pointer.value.decode()}/"
    marker = f"{area}open"
    opened = await store.transact([Unchanged(marker, 0)], [Put(marker)])
    if opened is None:
        return None
    still_open = Unchanged(marker, opened)
    copies = [
        Put(f"{area}{verb}/{write.key.removeprefix(layout.watched)}", value)
        for write in writes
        for verb, value in [("put", write.value) if isinstance(write, Put) else ("delete", b"")]
    ]
    # With this, copying a record takes a larger request than rolling it forward will. So a record that the store
    # cannot take is refused now, while the change can still be dropped.
    margin = Put(f"{area}margin", bytes(256))
    try:
        is_copied = await write_in_pieces(store, [still_open], copies, [margin])
        if is_copied and (revision := await store.transact([*guards, still_open], [pointer, *at_commit])):
            return Entry(pointer.key, pointer.value, revision)
    except TooLarge:
        # A store that says it is full may have created the pointer all the same.
        with contextlib.suppress(Unavailable, StoreFull):
            await store.transact([Unchanged(pointer.key, 0)], [DeletePrefix(area)])
        raise
    await store.transact([still_open], [DeletePrefix(area)])
    return None


async def roll_forward(store: Store, layout: Layout, pointer: Entry) -> None:
    """Finish the change that the pointer names, unless another controller does so first."""
    area = f"{layout.staging}{pointer.value.decode()}/"
    writes: list[Write] = []
    async for page in store.range(area, _PIECE):
        for entry in page.entries:
            verb, _, key = entry.key.removeprefix(area).partition("/")
            if verb == "put":
                writes.append(Put(layout.watched + key, entry.value))
            elif verb == "delete":
                writes.append(Delete(layout.watched + key))
    unfinished = [Unchanged(pointer.key, pointer.revision)]
    if await write_in_pieces(store, unfinished, writes, [Put(layout.head)]):
        await store.transact(unfinished, [Delete(pointer.key), DeletePrefix(area), Put(layout.head)])


async def sweep(store: Store, layout: Layout) -> None:
    """Delete what was staged and never committed. A controller that is still staging just starts again."""
    if (await store.page(layout.staging, end_of(layout.staging), 1)).entries:
        # While there is a pointer, some of it is committed. The rest is then left for the next sweep.
        await store.transact([NoneNewer(layout.pointers, 0)], [DeletePrefix(layout.staging)])


async def write_in_pieces(
    store: Store, guards: Sequence[Guard], writes: Sequence[Write], with_each: Sequence[Write] = ()
) -> bool:
    """Make the writes in as many transactions as it takes. False as soon as a guard fails."""
    operations = min(store.limits.operations - len(with_each), _PIECE)
    room = Limits(operations, store.limits.size - weigh([*guards, *with_each]))
    pieces = list(_pieces(writes, room))[::-1]
    while pieces:
        piece = pieces.pop()
        try:
            if await store.transact(guards, [*piece, *with_each]) is None:
                return False
        except TooLarge as error:
            if isinstance(error, StoreFull) or len(piece) == 1:
                raise
            # This etcd takes less than a stock one.
            pieces += [piece[len(piece) // 2 :], piece[: len(piece) // 2]]
    return True


def _pieces(writes: Sequence[Write], room: Limits) -> Iterator[list[Write]]:
    piece: list[Write] = []
    size = 0
    for write in writes:
        weight = weigh([write])
        if piece and (len(piece) >= room.operations or size + weight > room.size):
            yield piece
            piece, size = [], 0
        piece.append(write)
        size += weight
    if piece:
        yield piece
