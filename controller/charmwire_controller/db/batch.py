"""Changes that have run one after another, each seeing the writes of those before, to be stored as one."""

from charmwire.state.snapshot import Overlay, State
from charmwire_controller.db import layers
from charmwire_controller.db.guards import Reads
from charmwire_controller.db.layout import Layout
from charmwire_controller.db.mirror import Mirror
from charmwire_controller.db.txn import Change
from charmwire_controller.store.base import Delete, Limits, Put, weigh


class Batch:
    """The mirror must not move between a batch's first change and the making of its guards."""

    def __init__(self, layout: Layout, mirror: Mirror, limits: Limits, store_limits: Limits) -> None:
        self._layout = layout
        self._mirror = mirror
        self._limits = limits
        self._store_limits = store_limits
        self._overlays: dict[str, Overlay] = {}
        # By record. Each list starts from what the mirror shows, so a later change's replaces an earlier one's.
        self._writes: dict[str, list[Put | Delete]] = {}
        self._write_count = 0
        self._weight = 0
        self._is_empty = True
        self.reads = Reads()

    def base(self, partition: str) -> State:
        return self._overlays.get(partition) or self._mirror.partition(partition)

    def add(self, change: Change, *, failed: bool) -> bool:
        """Take the change, or only its reads if it failed. False if there is no room; there is for any first one."""
        keys = {(name, *key) for name, txn in change.partitions.items() for key in (*txn.reads, *txn.changes)}
        scans = {(name, *scan) for name, txn in change.partitions.items() for scan in txn.scans}
        writes = {} if failed else self._writes_of(change)
        weight = self._weight + sum(map(weigh, writes.values()))
        guard_count = len(self.reads.keys) + len(keys - self.reads.keys) + 2 * len(self.reads.scans | scans)
        write_count = self._write_count + sum(len(new) - len(self._writes.get(key, ())) for key, new in writes.items())
        if not self._is_empty and (
            max(guard_count, write_count) > self._limits.operations or weight > self._limits.size
        ):
            return False
        self._is_empty = False
        self.reads.keys |= keys
        self.reads.scans |= scans
        self._writes |= writes
        self._write_count, self._weight = write_count, weight
        if not failed:
            self._overlay(change)
        return True

    def writes(self) -> list[Put | Delete]:
        # A record that came and went within the batch was never stored.
        writes = (write for each in self._writes.values() for write in each)
        return [write for write in writes if isinstance(write, Put) or self._mirror.revision_of(write.key)]

    def _writes_of(self, change: Change) -> dict[str, list[Put | Delete]]:
        writes: dict[str, list[Put | Delete]] = {}
        for partition, txn in change.partitions.items():
            for (table, name), record in txn.changes.items():
                key = self._layout.record(partition, table, name)
                writes[key] = layers.writes(self._layout, key, self._mirror.layers_of(key), record, self._store_limits)
                if record is None:
                    marker = Put(self._layout.deletion(table))
                    writes[marker.key] = [marker]
        return writes

    def _overlay(self, change: Change) -> None:
        for partition, txn in change.partitions.items():
            if txn.changes and partition not in self._overlays:
                self._overlays[partition] = Overlay(self._mirror.partition(partition))
            for (table, name), record in txn.changes.items():
                self._overlays[partition].set(table, name, record)
