"""The layout of one controller's keys in the store. docs/store.md has the table."""

import urllib.parse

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
        # Every change puts it, so its revision is the one that a fresh mirror has reached. Its value lists the
        # ledgers that the change appended to.
        self.head = f"{self.watched}head"
        # One exists while a staged change is being rolled forward, and names it.
        self.pointers = f"{self.watched}pointers/"
        self.records = f"{self.watched}records/"
        # What large records are patches on: see large_records.py.
        self.layers = f"{self.watched}layers/"
        self.deletions = f"{self.watched}deleted/"
        # Put when a model is deleted, since its own deletion markers go with it.
        self.model_deletion = f"{self.deletions}model"
        self.staging = f"{self.root}staging/"
        # A key for each controller, under its lease.
        self.alive = f"{self.root}alive/"
        self.chunks = f"{self.root}chunks/"
        self.history = f"{self.root}history/"
        self.receipts = f"{self.root}receipts/"

    def partition(self, partition: str) -> str:
        return f"{self.records}{partition}/"

    def record(self, partition: str, table: type[Message], key: str) -> str:
        return f"{self.records}{partition}/{table.__name__}/{key}"

    def deletion(self, partition: str, table: type[Message]) -> str:
        """Put by whatever deletes from the table, since a range guard does not notice deletions."""
        return f"{self.deletions}{partition}/{table.__name__}"

    def deletions_of(self, partition: str) -> str:
        return f"{self.deletions}{partition}/"

    def pointer(self, partition: str) -> str:
        """The pointer of a staged change to one model. That of SHARED stands for all partitions."""
        return self.pointers + partition

    def receipt(self, partition: str, key: str) -> str:
        return f"{self.receipts}{partition}/{key}"

    def history_of(self, partition: str) -> str:
        return f"{self.history}{partition}/"

    def lanes(self, partition: str, table: type[Message]) -> str:
        return f"{self.history}{partition}/{table.__name__}/@"

    def ledger(self, partition: str, table: type[Message], lane: str = "") -> str:
        """The prefix of one ledger's keys."""
        return f"{self.lanes(partition, table)}{lane and urllib.parse.quote(lane, safe='')}/"

    def parse_ledger(self, key: str) -> tuple[str, str, str]:
        """The partition, the table's name and the lane of a ledger's key or prefix."""
        partition, table, lane, _ = key.removeprefix(self.history).split("/", 3)
        return partition, table, urllib.parse.unquote(lane[1:])

    def partition_of(self, key: str) -> str:
        """The partition that a watched key belongs to, if any."""
        parts = key.removeprefix(self.watched).split("/", 3)
        return "" if len(parts) < 3 else parts[2] if parts[0] == "layers" else parts[1]

    def parse(self, key: str) -> tuple[str, type[Message], str] | None:
        """The partition, table and key of a record. None for other keys, and for tables that only a newer build has."""
        if not key.startswith(self.records):
            return None
        partition, _, rest = key.removeprefix(self.records).partition("/")
        table, _, name = rest.partition("/")
        return (partition, TABLES[table], name) if table in TABLES else None
