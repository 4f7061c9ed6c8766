"""Filling an unused prefix of a store from a backup."""

import collections
import random
from collections.abc import Callable, Iterator

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED, TABLES
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Model
from charmwire_controller import migration
from charmwire_controller.backup import restore
from charmwire_controller.db import journal, large_records, ledgers, staging, versions
from charmwire_controller.db.keys import FORMAT, OLDEST_FORMAT, Layout
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import Entry, Put, Store


async def load(
    store: Store, prefix: str, parts: Iterator[BackupPart], at_home: Callable[[str], restore.HomeContents], now: float
) -> None:
    """`at_home` takes a model's UUID. No controller may use the prefix until this has returned."""
    manifest = next(parts).manifest
    if not OLDEST_FORMAT <= manifest.store_format <= FORMAT:
        raise Refused(
            f"cannot restore: the backup's data has format {manifest.store_format}, and this charmwire uses {FORMAT}; "
            f"restore it with charmwire {manifest.version}"
        )
    layout = Layout(prefix)
    guards = [await versions.prepare(store, prefix, migration.convert)]

    async def write(puts: list[Put]) -> None:
        if not await staging.write_in_pieces(store, guards, puts):
            raise Refused(f"cannot restore: another program is changing the keys under {prefix}")

    records: list[Entry] = []
    blocks: list[Entry] = []
    for part in parts:
        copies = []
        for each in part.entries.entries:
            key = layout.root + each.key
            if key.startswith(layout.records):
                records.append(Entry(each.key, each.value, each.revision))
            elif key.startswith(layout.history) and ledgers.is_open_block(key):
                blocks.append(Entry(key, each.value, each.revision))
            else:
                copies.append(Put(key, each.value))
        await write(copies)
    # Blocks that are written together are ordered by their keys.
    history = [
        Put(f"{key.rpartition('/')[0]}/{number:012d}", value)
        for number, (key, value, _) in enumerate(ledgers.in_commit_order(blocks))
    ]
    if manifest.store_format < FORMAT:
        history, records = journal.from_format_1(layout, migration.convert(records))
    partitions: dict[str, Snapshot] = collections.defaultdict(Snapshot)
    unknown = []
    for key, value, _ in records:
        if place := layout.parse(layout.root + key):
            partitions[place[0]].set(place[1], place[2], place[1].FromString(value))
        else:
            unknown.append(Put(layout.root + key, value))
    await write([*unknown, *_restored(layout, partitions, manifest, at_home, now)])
    await write(history)
    await write([Put(layout.head)])


def _restored(
    layout: Layout,
    partitions: dict[str, Snapshot],
    manifest: BackupManifest,
    at_home: Callable[[str], restore.HomeContents],
    now: float,
) -> Iterator[Put]:
    change = Change(partitions.__getitem__, now, random.SystemRandom(), Cause(actor="controller", action="restore"))
    restore.restore_shared(change.shared, manifest)
    for name in sorted(partitions):
        txn = change.partition(name)
        if name != SHARED and txn.get(Model, "model"):
            restore.restore_model(txn, manifest, at_home(name))
    for name, txn in change.partitions.items():
        for table in TABLES.values():
            for key, record in txn.rows(table):
                value = record.SerializeToString(deterministic=True)
                yield from large_records.first_writes(layout, layout.record(name, table, key), value)
