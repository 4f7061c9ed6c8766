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
from charmwire_controller.db import journal, large_records, staging, versions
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
    for part in parts:
        entries = [Entry(each.key, each.value, each.revision) for each in part.entries.entries]
        records += (each for each in entries if each.key.startswith(migration.RECORDS))
        await write(
            [Put(layout.root + key, value) for key, value, _ in entries if not key.startswith(migration.RECORDS)]
        )
    history, others = journal.split_history(
        layout, migration.convert(records) if manifest.store_format < FORMAT else records
    )
    partitions: dict[str, Snapshot] = collections.defaultdict(Snapshot)
    unknown = []
    for key, value, _ in others:
        if place := layout.parse(layout.root + key):
            partitions[place[0]].set(place[1], place[2], place[1].FromString(value))
        else:
            unknown.append(Put(layout.root + key, value))
    await write([*unknown, *_restored(layout, partitions, manifest, at_home, now)])
    for puts in history:
        await write(puts)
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
