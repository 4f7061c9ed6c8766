"""The layout of one controller's keys in the store. docs/store.md has the table."""

from google.protobuf.message import Message

from charmwire.state.tables import TABLES

FORMAT = 2
# The oldest format that can be migrated.
OLDEST_FORMAT = 1


class Layout:
    def __init__(self, prefix: str, version: int = FORMAT) -> None:
        self.format = f"{prefix.rstrip('/')}/format"
        self.root = f"{prefix.rstrip('/')}/v{version}/"
        self.watched = f"{self.root}live/"
        # Every transaction on the watched keys puts it, so its revision is the one that a fresh mirror has reached.
        self.head = f"{self.watched}head"
        # Exists while a staged change is being rolled forward, and names it.
        self.pointer = f"{self.watched}pointer"
        self.records = f"{self.watched}records/"
        # What large records are patches on: see large_records.py.
        self.layers = f"{self.watched}layers/"
        self.deletions = f"{self.watched}deleted/"
        self.staging = f"{self.root}staging/"
        # A key for each controller, under its lease.
        self.alive = f"{self.root}alive/"
        self.chunks = f"{self.root}chunks/"

    def partition(self, partition: str) -> str:
        return f"{self.records}{partition}/"

    def record(self, partition: str, table: type[Message], key: str) -> str:
        return f"{self.records}{partition}/{table.__name__}/{key}"

    def deletion(self, table: type[Message]) -> str:
        """Put by whatever deletes from the table, since a range guard does not notice deletions.

        All partitions share it, so that a destroyed model leaves no key behind.
        """
        return f"{self.deletions}{table.__name__}"

    def parse(self, key: str) -> tuple[str, type[Message], str] | None:
        """The partition, table and key of a record. None for other keys, and for tables that only a newer build has."""
        if not key.startswith(self.records):
            return None
        partition, _, rest = key.removeprefix(self.records).partition("/")
        table, _, name = rest.partition("/")
        return (partition, TABLES[table], name) if table in TABLES else None
