"""Converting the records of store format 1 to format 2, for a live store and for a backup alike. It does no I/O.

To change how something is stored, write a function of one `Partition` and add it to `_CONVERSIONS`. A conversion must
not make a hook due: whatever a unit had been told, it has still been told afterwards. A field that only format 1 uses
stays in its `.proto` file, marked `deprecated`, so that its conversion can read it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from charmwire.state import overtaken
from charmwire.state.tables import R, key_of
from charmwire.v1.steps_pb2 import Overtakes
from charmwire_controller.store.base import Entry

OLDEST_FORMAT = 1
# What the keys of records start with, below a format's root.
RECORDS = "live/records/"


class _Row(NamedTuple):
    value: bytes
    # When it was written, which orders the journal and the log.
    revision: int


class Partition:
    """One model's records, or the shared ones, while they are converted. What no conversion touches stays as it is."""

    def __init__(self, name: str, others: Mapping[str, "Partition"]) -> None:
        # A model's UUID, or SHARED.
        self.name = name
        # Every partition by name, converted as far as the previous conversion at least.
        self.others = others
        self._tables: dict[str, dict[str, _Row]] = {}

    def get(self, table: type[R], key: str | int) -> R | None:
        """A copy of the record, which counts only once it is `put`."""
        row = self._tables.get(table.__name__, {}).get(str(key))
        return table.FromString(row.value) if row else None

    def all(self, table: type[R]) -> list[R]:
        """Copies of the table's records, in the order of their keys."""
        return [table.FromString(row.value) for _, row in sorted(self._tables.get(table.__name__, {}).items())]

    def take(self, table: type[R], old_name: str = "") -> list[R]:
        """Remove a whole table and return its records, to `put` them under new keys or a new table name."""
        rows = self._tables.pop(old_name or table.__name__, {})
        return [table.FromString(row.value) for _, row in sorted(rows.items())]

    def put(self, record: Message) -> None:
        """Add or replace a record. One that is replaced keeps its place in the journal or the log."""
        rows, key = self._tables.setdefault(type(record).__name__, {}), key_of(record)
        rows[key] = _Row(record.SerializeToString(deterministic=True), rows[key].revision if key in rows else 0)

    def delete(self, table: type[Message], key: str | int) -> None:
        self._tables.get(table.__name__, {}).pop(str(key), None)

    def load(self, table: str, key: str, entry: Entry) -> None:
        self._tables.setdefault(table, {})[key] = _Row(entry.value, entry.revision)

    def entries(self) -> Iterator[Entry]:
        for table, rows in self._tables.items():
            yield from (Entry(f"{RECORDS}{self.name}/{table}/{key}", *row) for key, row in rows.items())


def convert(entries: Iterable[Entry]) -> Iterator[Entry]:
    """All the records of format 1 as those of format 2. Keys are relative to their format's root."""
    partitions: dict[str, Partition] = {}
    for entry in entries:
        name, table, key = entry.key.removeprefix(RECORDS).split("/", 2)
        if name not in partitions:
            partitions[name] = Partition(name, partitions)
        partitions[name].load(table, key, entry)
    for conversion in _CONVERSIONS:
        for partition in partitions.values():
            conversion(partition)
    for partition in partitions.values():
        yield from partition.entries()


def _digest_overtaken_keys(partition: Partition) -> None:
    for overtakes in partition.all(Overtakes):
        for key in overtakes.keys:
            overtakes.orders[overtaken.slot(key.endpoint or key.relation, key.application, key.key)] = key.order
        overtakes.ClearField("keys")
        partition.put(overtakes)


# In order. Each is called for every partition, the shared one included.
_CONVERSIONS: list[Callable[[Partition], None]] = [
    _digest_overtaken_keys,
]
