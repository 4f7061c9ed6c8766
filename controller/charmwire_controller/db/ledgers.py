"""Ledgers: append-only, bounded lists of records that stay in the store and out of the mirror. It does no I/O.

A transaction appends by putting a block under a fresh key, so appending conflicts with nothing, and the store's
revisions order the blocks. Sealing later moves the oldest blocks into numbered, compressed and indexed segments, and
drops the oldest segments. A record's position never changes. history.py reads, and sealing.py seals.
"""

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic

from google.protobuf.message import Message

from charmwire import names
from charmwire.state.tables import R
from charmwire.v1.audit_pb2 import AuditEntry
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.ledgers_pb2 import LedgerBlock, LedgerIndex, LedgerManifest, LedgerSegment
from charmwire.v1.records_pb2 import LogBatch
from charmwire_controller.store.base import MIB, Delete, Entry, Put

# A segment holds this much, or one block if that has more. So does a block, or one record.
SEGMENT_RECORDS = 1000
SEGMENT_BYTES = 256 * 1024
_WORTH_COMPRESSING = 4096
# Keeps a transaction within any store's limit.
_MOST_DROPPED = 2


@dataclasses.dataclass(frozen=True)
class Ledger(Generic[R]):
    """One kind of ledger. Its records have a string field `id`, which is unique."""

    record: type[R]
    # The oldest segment is dropped once the others hold this many records, or this many bytes before compression.
    count: int
    size: int
    time: Callable[[R], float]
    # What a reader can ask for the record by.
    subjects: Callable[[R], Iterable[str]] = lambda _: ()
    # Each lane of a partition is a ledger of its own, ordered and bounded apart.
    lane: Callable[[R], str] = lambda _: ""


def application_status_subject(application: str) -> str:
    return f"status of {application}"


def machine_subject(machine: str) -> str:
    return f"machine {machine}"


def _journal_subjects(entry: JournalEntry) -> set[str]:
    """The units that it concerns or that wrote it, their applications, and whatever else has a status log."""
    subjects, units = set(), {entry.cause.actor}
    for event in entry.events:
        units.add(event.unit)
        match event.WhichOneof("kind"):
            case "bag_changed":
                units.add(event.bag_changed.writer)
            case "presence_changed":
                subjects.add(machine_subject(event.machine))
            case "status_changed":
                units.add(event.cause.actor)
                if not names.is_unit(event.unit):
                    subjects.add(application_status_subject(event.application))
    for unit in filter(names.is_unit, units):
        subjects.update((unit, names.application_of(unit)))
    return subjects


def entity_spellings(tag: str) -> list[str]:
    """Every name that selects the log lines of a tag such as "unit-db-0"."""
    kind, _, name = tag.partition("-")
    if kind != "unit":
        return [tag, name]
    application, _, number = name.rpartition("-")
    return [tag, f"{application}/{number}", application, f"application-{application}"]


def _log_subjects(batch: LogBatch) -> Iterator[str]:
    return (spelling for tag in {line.entity for line in batch.lines} for spelling in entity_spellings(tag))


def audit_caller(user: str) -> str:
    """The start of the names of a caller's lanes. Machines come and go, so they share theirs."""
    return "(machines)" if re.fullmatch(r"machine-\d+", user) else user


def _audit_lane(entry: AuditEntry) -> str:
    """So that a flood pushes out only the same caller's entries of the same kind."""
    kind = AuditEntry.Kind.Name(entry.kind).lower() if entry.result == AuditEntry.DONE else "refusal"
    return f"{audit_caller(entry.user)}:{kind}"


_DECLARED: list[Ledger[Any]] = [
    Ledger(
        AuditEntry,
        count=50_000,
        size=16 * MIB,
        time=lambda r: r.time,
        subjects=lambda r: [text for model in r.models for text in (model.uuid, model.name)],
        lane=_audit_lane,
    ),
    Ledger(JournalEntry, count=200_000, size=64 * MIB, time=lambda r: r.time, subjects=_journal_subjects),
    Ledger(
        LogBatch,
        count=200_000,
        size=32 * MIB,
        time=lambda r: r.lines[-1].time if r.lines else 0,
        subjects=_log_subjects,
    ),
]
LEDGERS: dict[type[Message], Ledger[Any]] = {ledger.record: ledger for ledger in _DECLARED}
# By the name that the store uses.
TABLES = {record.__name__: record for record in LEDGERS}


@dataclasses.dataclass(frozen=True)
class Keys:
    """The keys of one ledger."""

    prefix: str

    @property
    def open(self) -> str:
        """The blocks that are not sealed yet and the manifest, so that one range shows both at one revision."""
        return f"{self.prefix}open/"

    @property
    def manifest(self) -> str:
        return f"{self.prefix}open/manifest"

    def segment(self, start: int) -> str:
        return f"{self.prefix}segments/{start:016d}"

    def index(self, start: int) -> str:
        return f"{self.prefix}index/{start:016d}"


def is_open_block(key: str) -> bool:
    """Whether a key of some ledger is that of a block, whose revision gives its place."""
    *_, folder, name = key.split("/")
    return folder == "open" and name != "manifest"


def in_commit_order(blocks: Iterable[Entry]) -> list[Entry]:
    return sorted(blocks, key=lambda block: (block.revision, block.key))


def id_of(record: Any) -> str:
    return str(record.id)


def digest(text: str) -> int:
    return zlib.crc32(text.encode())


def pack(records: Sequence[bytes]) -> LedgerBlock:
    size = sum(map(len, records))
    if size < _WORTH_COMPRESSING:
        return LedgerBlock(count=len(records), size=size, records=records)
    compressed = zlib.compress(LedgerBlock(records=records).SerializeToString(), 1)
    return LedgerBlock(count=len(records), size=size, compressed=compressed)


def unpack(blocks: Iterable[LedgerBlock]) -> list[bytes]:
    return [
        record
        for block in blocks
        for record in (LedgerBlock.FromString(zlib.decompress(block.compressed)) if block.compressed else block).records
    ]


def split(records: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The records in runs that each fit a segment."""
    run: list[bytes] = []
    size = 0
    for record in records:
        if run and not fits(len(run) + 1, size + len(record)):
            yield run
            run, size = [], 0
        run.append(record)
        size += len(record)
    if run:
        yield run


def fits(count: int, size: int) -> bool:
    return count <= SEGMENT_RECORDS and size <= SEGMENT_BYTES


def end_of(manifest: LedgerManifest) -> int:
    """The position after the last sealed record."""
    return manifest.extents[-1].start + manifest.extents[-1].count if manifest.extents else 0


def seal(
    ledger: Ledger[R],
    keys: Keys,
    manifest: LedgerManifest,
    records: Sequence[bytes],
    last: tuple[bytes, bytes] | None = None,
) -> list[Put]:
    """Add the records to the manifest, and return the writes of their segment and its index.

    They start a new segment, unless `last` has the stored values of the newest segment and its index to extend.
    """
    parsed = [ledger.record.FromString(record) for record in records]
    texts = {text for record in parsed for text in (id_of(record), *ledger.subjects(record))}
    block = pack(records)
    extent = manifest.extents[-1] if last else manifest.extents.add(start=end_of(manifest))
    extent.count += block.count
    extent.size += block.size
    extent.latest = max(extent.latest, *map(ledger.time, parsed))
    segment, index = last or (b"", b"")
    return [
        Put(keys.segment(extent.start), segment + LedgerSegment(blocks=[block]).SerializeToString()),
        Put(keys.index(extent.start), index + LedgerIndex(hashes=sorted(map(digest, texts))).SerializeToString()),
    ]


def is_over_bound(ledger: Ledger[Any], manifest: LedgerManifest) -> bool:
    newer = manifest.extents[1:]
    return sum(each.count for each in newer) >= ledger.count or sum(each.size for each in newer) >= ledger.size


def trim(ledger: Ledger[Any], keys: Keys, manifest: LedgerManifest) -> list[Delete]:
    """Take a few of the segments that are over the bound out of the manifest, and return their deletions."""
    deletions: list[Delete] = []
    while len(deletions) < 2 * _MOST_DROPPED and is_over_bound(ledger, manifest):
        start = manifest.extents.pop(0).start
        deletions += [Delete(keys.segment(start)), Delete(keys.index(start))]
    return deletions


def whole(ledger: Ledger[Any], keys: Keys, records: Iterable[bytes]) -> list[Put]:
    """What stores the records as a new ledger."""
    manifest = LedgerManifest()
    puts = [put for run in split(records) for put in seal(ledger, keys, manifest, run)]
    return [*puts, Put(keys.manifest, manifest.SerializeToString())]
