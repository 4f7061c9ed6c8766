"""A change in the making: it reads a snapshot, remembers what it read, and collects writes and events."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

from google.protobuf.message import Message

from charmwire.errors import InvalidInput
from charmwire.state.snapshot import Overlay, State, copy
from charmwire.state.tables import SHARED, Index, R, key_of
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import Event, Receipt
from charmwire.v1.records_pb2 import Identity, Model

# A short request can multiply applications by units by storage. Changing or removing what exists has no such limit.
MAX_NEW_RECORDS = 50_000


@dataclasses.dataclass
class Change:
    """All that one attempt at a change touched, in every partition. It is thrown away if its reads prove stale."""

    # The records of a partition: a model's UUID, or SHARED. An unknown one is empty.
    base: Callable[[str], State]
    now: float
    random: random.Random
    cause: Cause = dataclasses.field(default_factory=lambda: Cause(actor="controller"))
    partitions: dict[str, "Txn"] = dataclasses.field(default_factory=dict)
    # Who asked for it, unless that was a machine or the controller itself.
    user: Identity | None = None
    # By partition and id. A receipt that is not known is taken to be absent, and the transaction is guarded by that.
    known_receipts: Mapping[tuple[str, str], Receipt] = dataclasses.field(default_factory=dict)
    absent_receipts: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    def partition(self, name: str) -> "Txn":
        if name not in self.partitions:
            self.partitions[name] = Txn(self, name)
        return self.partitions[name]

    @property
    def shared(self) -> "Txn":
        return self.partition(SHARED)

    @property
    def has_writes(self) -> bool:
        return any(txn.changes for txn in self.partitions.values())

    def new_token(self) -> str:
        return f"{self.random.getrandbits(128):032x}"


class Txn(Overlay):
    """One partition's share of a change."""

    def __init__(self, change: Change, name: str) -> None:
        super().__init__(change.base(name))
        self.change = change
        self.name = name
        self.now = change.now
        # Every written key is among the reads, so that no write is blind.
        self.reads: set[tuple[type[Message], str]] = set()
        # Key prefixes within a table; "" for all of it.
        self.scans: set[tuple[type[Message], str]] = set()
        self.events: list[Event] = []
        # For the partition's ledgers.
        self.appended: list[Message] = []
        self.receipts: list[Receipt] = []
        self._created = 0

    @property
    def shared(self) -> "Txn":
        return self.change.shared

    @property
    def cause(self) -> Cause:
        return self.change.cause

    @property
    def exists(self) -> bool:
        """False if the partition is that of a model which has gone, or goes with this change."""
        return self.name == SHARED or self.get(Model, "model") is not None

    def receipt(self, key: str) -> Receipt | None:
        found = next((each for each in self.receipts if each.id == key), None)
        found = found or self.change.known_receipts.get((self.name, key))
        if found is None:
            self.change.absent_receipts.add((self.name, key))
        return found

    def append(self, record: Message) -> None:
        """Add a record to the partition's ledger of its kind, in the change's transaction. See ledgers.py."""
        self.appended.append(record)

    def get(self, table: type[R], key: str | int) -> R | None:
        place = table, str(key)
        self.reads.add(place)
        return cast(R, self.changes[place]) if place in self.changes else self.base.get(table, key)

    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        self.scans.add((table, ""))
        return super().rows(table)

    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        self.scans.add((index.table, f"{bucket}/" if index.is_prefix else ""))
        return super().bucket(index, bucket)

    def put(self, record: R) -> R:
        """Store the record, unless it is there already. Nobody may change it afterwards."""
        key = key_of(record)
        if (old := self.get(type(record), key)) != record:
            self.set(type(record), key, record)
        self._created += old is None
        if self._created > MAX_NEW_RECORDS:
            raise InvalidInput(
                f"cannot add more than {MAX_NEW_RECORDS:,} units, storage instances and other records in one change; "
                "add them in several"
            )
        return record

    @contextlib.contextmanager
    def edit(self, record: R) -> Iterator[R]:
        """Yield a copy of the record's latest form, or of the record itself if it is not stored, and then put it."""
        draft = copy(self.get(type(record), key_of(record)) or record)
        yield draft
        self.put(draft)

    def delete(self, table: type[Message], key: str | int) -> None:
        """Deleting what is not there is no change."""
        if self.get(table, key) is not None:
            self.set(table, str(key), None)

    def delete_all(self, records: Iterable[Message]) -> None:
        for record in records:
            self.delete(type(record), key_of(record))

    def savepoint(self) -> Callable[[], None]:
        """A function that takes back every partition's writes and events from here on. The reads stay guarded."""
        saved = {
            name: (dict(txn.changes), len(txn.events), len(txn.appended), len(txn.receipts))
            for name, txn in self.change.partitions.items()
        }

        def restore() -> None:
            for name, txn in self.change.partitions.items():
                changes, events, appended, receipts = saved.get(name, ({}, 0, 0, 0))
                Overlay.__init__(txn, txn.base)
                for (table, key), record in changes.items():
                    txn.set(table, key, record)
                del txn.events[events:], txn.appended[appended:], txn.receipts[receipts:]

        return restore

    def emit(self, event: Event) -> None:
        self.events.append(event)
