"""The watched keys in memory, as indexed records. It shows whole changes only, and does no I/O."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire_controller.db import layers
from charmwire_controller.db.layout import Layout
from charmwire_controller.store.base import Commit, Entry


class RecordChange(NamedTuple):
    partition: str
    table: type[Message]
    key: str
    # None where the record was not there before, or is not there now.
    old: Message | None
    new: Message | None


Listener = Callable[[Sequence[RecordChange]], None]


class Mirror:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # The revision that the records show.
        self.revision = 0
        # The revision heard of. It is ahead while a staged change is being rolled forward.
        self.heard = 0
        # The pointer to that change.
        self.pointer: Entry | None = None
        self._partitions: dict[str, Snapshot] = {}
        self._revisions: dict[str, int] = {}
        self._layers: dict[str, bytes] = {}
        # Values and revisions that are heard of but not shown yet. None stands for a deletion.
        self._held: dict[str, tuple[bytes | None, int]] = {}
        self._listeners: dict[object, Listener] = {}

    def partition(self, name: str) -> Snapshot:
        return self._partitions.get(name) or Snapshot()

    def models(self) -> list[str]:
        return sorted(name for name in self._partitions if name != SHARED)

    def revision_of(self, key: str) -> int:
        """When a watched key was last written, or 0 if it is absent."""
        return self._revisions.get(key, 0)

    def layers_of(self, key: str) -> list[bytes]:
        """What is stored beneath a record's key, from the bottom up. A small record has nothing there."""
        present = itertools.takewhile(self._layers.__contains__, layers.keys(self._layout, key))
        return [self._layers[each] for each in present]

    @contextlib.contextmanager
    def subscribed(self, listener: Listener) -> Iterator[None]:
        subscription = object()
        self._listeners[subscription] = listener
        try:
            yield
        finally:
            del self._listeners[subscription]

    def apply(self, commit: Commit) -> None:
        for key, value in commit.values.items():
            self._held[key] = (value, commit.revision)
        self._hear(commit.revision)

    def replace(self, entries: Iterable[Entry], revision: int) -> None:
        """Take a full listing. Listeners are told how it differs from what was there."""
        self._held = dict.fromkeys(self._revisions, (None, revision))
        self._held.update((entry.key, (entry.value, entry.revision)) for entry in entries)
        self._hear(revision)

    def _hear(self, revision: int) -> None:
        self.heard = revision
        token, since = self._held.get(self._layout.pointer, (None, 0))
        self.pointer = None if token is None else Entry(self._layout.pointer, token, since)
        if self.pointer is None:
            self._show()

    def _show(self) -> None:
        held, self._held = self._held, {}
        # Layers first, since the records of the same commit are made of them.
        for key, (value, _) in held.items():
            if value is None:
                self._layers.pop(key, None)
            elif key.startswith(self._layout.layers):
                self._layers[key] = value
        changes = [change for key, (value, revision) in held.items() if (change := self._set(key, value, revision))]
        for name in {change.partition for change in changes if change.new is None}:
            if self._partitions[name].is_empty():
                del self._partitions[name]
        self.revision = self.heard
        if changes:
            for listener in list(self._listeners.values()):
                listener(changes)

    def _set(self, key: str, value: bytes | None, revision: int) -> RecordChange | None:
        if value is None:
            self._revisions.pop(key, None)
        else:
            self._revisions[key] = revision
        if (place := self._layout.parse(key)) is None:
            return None
        partition, table, name = place
        if value is not None and layers.is_patched(value):
            value = layers.assemble(self.layers_of(key), value)
        snapshot = self.partition(partition)
        old, new = snapshot.get(table, name), None if value is None else table.FromString(value)
        if old == new:
            return None
        self._partitions[partition] = snapshot
        snapshot.set(table, name, new)
        return RecordChange(partition, table, name, old, new)
