"""Filling an unused prefix of a store from a backup."""

import collections
import random
from collections.abc import Callable, Iterable, Iterator

from google.protobuf.message import Message

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED, TABLES
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import LogBatch, Model
from charmwire_controller.backups import revival
from charmwire_controller.database import staging, versions
from charmwire_controller.database.layout import FORMAT, Layout
from charmwire_controller.database.txn import Change
from charmwire_controller.reports import streams
from charmwire_controller.store.base import Put, Store


async def load(
    store: Store, prefix: str, parts: Iterator[BackupPart], survivors: Callable[[str], revival.Survivors], now: float
) -> None:
    """`survivors` takes a model's UUID. No controller may use the prefix until this has returned."""
    manifest = next(parts).manifest
    migrations = _migrations_from(manifest)
    layout = Layout(prefix)
    guards = [await versions.prepare(store, prefix)]

    async def write(puts: list[Put]) -> None:
        if not await staging.write_in_pieces(store, guards, puts):
            raise Refused(f"cannot restore: another program is changing the keys under {prefix}")

    partitions: dict[str, Snapshot] = collections.defaultdict(Snapshot)
    appended: list[tuple[int, str, streams.Appended]] = []
    for part in parts:
        others = []
        for key, value, revision in _migrated(part, migrations):
            if (place := layout.parse(layout.root + key)) is None:
                others.append(Put(layout.root + key, value))
            elif isinstance(record := place[1].FromString(value), JournalEntry | LogBatch):
                appended.append((revision, place[0], record))
            else:
                partitions[place[0]].set(place[1], place[2], record)
        await write(others)
    await write(list(_revived(layout, partitions, manifest, survivors, now)))
    for puts in _in_order(layout, appended):
        await write(puts)
    await write([Put(layout.head)])


def _migrations_from(manifest: BackupManifest) -> list[versions.Migration]:
    formats = range(manifest.store_format, FORMAT)
    if manifest.store_format > FORMAT or any(each not in versions.MIGRATIONS for each in formats):
        raise Refused(
            f"cannot restore: the backup's data has format {manifest.store_format}, and this charmwire uses {FORMAT}; "
            f"restore it with charmwire {manifest.version}"
        )
    return [versions.MIGRATIONS[each] for each in formats]


def _migrated(part: BackupPart, migrations: list[versions.Migration]) -> Iterator[tuple[str, bytes, int]]:
    for entry in part.entries.entries:
        pairs = [(entry.key, entry.value)]
        for migration in migrations:
            pairs = [converted for pair in pairs for converted in migration(*pair)]
        yield from ((key, value, entry.revision) for key, value in pairs)


def _revived(
    layout: Layout,
    partitions: dict[str, Snapshot],
    manifest: BackupManifest,
    survivors: Callable[[str], revival.Survivors],
    now: float,
) -> Iterator[Put]:
    change = Change(partitions.__getitem__, now, random.SystemRandom(), Cause(actor="controller", action="restore"))
    revival.revive_shared(change.shared, manifest)
    for name in sorted(partitions):
        txn = change.partition(name)
        if name != SHARED and txn.get(Model, "model"):
            revival.revive_model(txn, manifest, survivors(name))
    for name, txn in change.partitions.items():
        for table in TABLES.values():
            yield from (_put(layout, name, key, record) for key, record in txn.rows(table))


def _in_order(layout: Layout, appended: Iterable[tuple[int, str, streams.Appended]]) -> Iterator[list[Put]]:
    """Groups to write one after another, so that readers, who go by the store's revisions, find the same order."""
    group: list[Put] = []
    last: dict[tuple[str, type], tuple[float, str]] = {}
    ordered = sorted(appended, key=lambda each: (each[0], streams.place_in_commit(each[2])))
    for number, (_, partition, record) in enumerate(ordered):
        if isinstance(record, JournalEntry):
            record.sequence = number
        place = streams.place_in_commit(record)
        if place < last.get((partition, type(record)), place):
            yield group
            group, last = [], {}
        last[partition, type(record)] = place
        group.append(_put(layout, partition, record.id, record))
    yield group


def _put(layout: Layout, partition: str, key: str, record: Message) -> Put:
    return Put(layout.record(partition, type(record), key), record.SerializeToString(deterministic=True))
