"""Indexed sets of one model's records. The records are shared, so nobody changes one in place."""

import abc
import contextlib
import dataclasses
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar, cast

from google.protobuf.message import Message

from charmwire import names
from charmwire.state.tables import SEEN_IN_SCOPE, UNIT_BAGS_OF_SIDE, Index, R, key_of
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.steps_pb2 import Scope, SeenRemoteUnit

_BACKLOG_TABLES = (Bag, SeenRemoteUnit, Scope)


@dataclasses.dataclass
class RemoteUnitQueue:
    """A set of remote units that finds the one whose hook comes first in logarithmic time."""

    _ranks: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    # An entry that no longer matches `_ranks` is dropped when it comes to the top.
    _heap: list[tuple[tuple[int, int], str]] = dataclasses.field(default_factory=list, compare=False)

    def __len__(self) -> int:
        return len(self._ranks)

    def __contains__(self, member: str) -> bool:
        return member in self._ranks

    def add(self, member: str, turn: int = 0) -> None:
        """Members are ordered by `turn`, then by unit number."""
        rank = (turn, names.unit_number(member))
        if self._ranks.get(member) == rank:
            return
        self._ranks[member] = rank
        heapq.heappush(self._heap, (rank, member))
        if len(self._heap) > 2 * len(self._ranks):
            self._heap = sorted((rank, member) for member, rank in self._ranks.items())

    def discard(self, member: str) -> None:
        self._ranks.pop(member, None)

    def first(self) -> str:
        while self._ranks.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][1]


@dataclasses.dataclass
class Backlog:
    """The difference between a relation's remote units and what one unit's hooks have seen of them.

    It is updated member by member, so that choosing a hook costs nothing for those that have not changed.
    """

    known: RemoteUnitQueue = dataclasses.field(default_factory=RemoteUnitQueue)
    joined: RemoteUnitQueue = dataclasses.field(default_factory=RemoteUnitQueue)
    # The one that the charm heard of longest ago is first, so that a chatty member cannot keep out the others.
    changed: RemoteUnitQueue = dataclasses.field(default_factory=RemoteUnitQueue)
    departed: RemoteUnitQueue = dataclasses.field(default_factory=RemoteUnitQueue)
    # Moves whenever a member arrives, writes or leaves.
    activity: int = 0
    _activity_of: dict[str, int] = dataclasses.field(default_factory=dict)

    def note(self, member: str, bag: Bag | None, seen: SeenRemoteUnit | None) -> None:
        present = bag is not None and bag.present
        version = bag.version if bag else 0
        for members, belongs, turn in (
            (self.known, seen is not None, 0),
            (self.joined, present and seen is None, 0),
            (self.changed, present and seen is not None and seen.version != version, seen.turn if seen else 0),
            (self.departed, seen is not None and not present, 0),
        ):
            if belongs:
                members.add(member, turn)
            else:
                members.discard(member)
        activity = (2 * version + 1 + (not present)) if present or seen else 0
        self.activity += activity - self._activity_of.pop(member, 0)
        if activity:
            self._activity_of[member] = activity


class State(abc.ABC):
    """Records to read. Lists come in no set order, and differ in it between processes."""

    @abc.abstractmethod
    def get(self, table: type[R], key: str | int) -> R | None: ...

    @abc.abstractmethod
    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        """Every key and record of a table, for use before the next write."""

    @abc.abstractmethod
    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        """Every key and record in one bucket of an index, for use before the next write."""

    def all(self, table: type[R]) -> list[R]:
        return [record for _, record in self.rows(table)]

    def find(self, index: Index[R], bucket: object) -> list[R]:
        return [record for _, record in self.bucket(index, bucket)]

    def has(self, index: Index[R], bucket: object) -> bool:
        return next(iter(self.bucket(index, bucket)), None) is not None

    def backlog(self, unit: str, relation: int, remote_application: str) -> Backlog:
        """What the unit has yet to hear about the remote application's units."""
        members = [bag.owner for bag in self.find(UNIT_BAGS_OF_SIDE, f"{relation}/{remote_application}")]
        return self.backlog_among(unit, relation, members)

    def backlog_among(self, unit: str, relation: int, members: Iterable[str]) -> Backlog:
        backlog = Backlog()
        for member in {*members, *(seen.remote_unit for seen in self.find(SEEN_IN_SCOPE, f"{unit}/{relation}"))}:
            self._note(backlog, unit, relation, member)
        return backlog

    def _note(self, backlog: Backlog, unit: str, relation: int, member: str) -> None:
        if member != unit:
            backlog.note(
                member, self.get(Bag, f"{relation}/{member}"), self.get(SeenRemoteUnit, f"{unit}/{relation}/{member}")
            )


class Derived(Protocol):
    """Something that is worked out from a snapshot, and kept current change by change."""

    def notice(self, table: type[Message], key: str, old: Message | None, new: Message | None) -> None: ...


D = TypeVar("D", bound=Derived)


class Snapshot(State):
    """The current records. It is consistent between two awaits; `pinned` keeps one moment for longer."""

    def __init__(self) -> None:
        self._tables: dict[type[Message], dict[str, Any]] = {}
        self._indexes: dict[type[Message], dict[Index[Any], dict[object, dict[str, Any]]]] = {}
        # By relation, then remote application, then unit.
        self._backlogs: dict[int, dict[str, dict[str, Backlog]]] = {}
        self._pins: list[_Pin] = []
        self._derived: dict[object, Derived] = {}

    def get(self, table: type[R], key: str | int) -> R | None:
        rows = self._tables.get(table)
        return rows.get(str(key)) if rows else None

    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        return self._tables.get(table, {}).items()

    def count(self, table: type[Message]) -> int:
        return len(self._tables.get(table, ()))

    def is_empty(self) -> bool:
        return not any(self._tables.values())

    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        return self._buckets(index).get(bucket, {}).items()

    def find(self, index: Index[R], bucket: object) -> list[R]:
        rows = self._buckets(index).get(bucket)
        return list(rows.values()) if rows else []

    def _buckets(self, index: Index[R]) -> dict[object, dict[str, R]]:
        try:
            return self._indexes[index.table][index]
        except KeyError:
            buckets = self._indexes.setdefault(index.table, {})[index] = {}
        for key, record in self.rows(index.table):
            _update_index(index, buckets, key, None, record)
        return buckets

    def backlog(self, unit: str, relation: int, remote_application: str) -> Backlog:
        backlog = self._backlogs.get(relation, {}).get(remote_application, {}).get(unit)
        if backlog is None:
            backlog = super().backlog(unit, relation, remote_application)
            if self.get(Scope, f"{unit}/{relation}"):  # Its deletion is what drops the backlog again.
                self._backlogs.setdefault(relation, {}).setdefault(remote_application, {})[unit] = backlog
        return backlog

    def derived(self, make: Callable[["Snapshot"], D]) -> D:
        """The snapshot's one `make(self)`. Like an index, it is made when first used, and then told of each change."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast(D, self._derived[make])

    def put(self, *records: Message) -> None:
        for record in records:
            self.set(type(record), key_of(record), record)

    def set(self, table: type[R], key: str, record: R | None) -> R | None:
        """Replace or, with None, delete a record. Returns the one before."""
        rows = self._tables.setdefault(table, {})
        old: R | None = rows.get(key)
        if record is not None:
            rows[key] = record
        elif rows.pop(key, None) is None:
            return None
        place = table, key
        for pin in self._pins:
            pin.changes.setdefault(place, old)
        for index, buckets in self._indexes.get(table, {}).items():
            _update_index(index, buckets, key, old, record)
        if self._backlogs and table in _BACKLOG_TABLES:
            self._update_backlogs(record or old, deleted=record is None)
        for derived in self._derived.values():
            derived.notice(table, key, old, record)
        return old

    @contextlib.contextmanager
    def pinned(self) -> Iterator[State]:
        """The records as they are now, whatever changes later. It costs a reference for each change, not a copy."""
        pin = _Pin(self)
        self._pins.append(pin)
        try:
            yield pin
        finally:
            self._pins.remove(pin)

    def _update_backlogs(self, record: Any, deleted: bool) -> None:
        if not (sides := self._backlogs.get(record.relation)):
            return
        if isinstance(record, Bag) and names.is_unit(record.owner):
            for unit, backlog in sides.get(names.application_of(record.owner), {}).items():
                self._note(backlog, unit, record.relation, record.owner)
        elif isinstance(record, SeenRemoteUnit):
            if own := sides.get(names.application_of(record.remote_unit), {}).get(record.unit):
                self._note(own, record.unit, record.relation, record.remote_unit)
        elif isinstance(record, Scope) and deleted:
            for backlogs in sides.values():
                backlogs.pop(record.unit, None)
            if not any(sides.values()):
                del self._backlogs[record.relation]


def _update_index(index: Index[R], buckets: dict[object, dict[str, R]], key: str, old: R | None, new: R | None) -> None:
    wanted = set(index.buckets(new)) if new is not None else set()
    for name in set(index.buckets(old)) - wanted if old is not None else ():
        del buckets[name][key]
        if not buckets[name]:
            del buckets[name]
    if new is not None:
        for name in wanted:
            buckets.setdefault(name, {})[key] = new


class Overlay(State):
    """Another state with some of its records replaced or hidden."""

    def __init__(self, base: State) -> None:
        self.base = base
        # None stands for a deletion.
        self.changes: dict[tuple[type[Message], str], Message | None] = {}
        self._changed_tables: set[type[Message]] = set()
        # The changes, indexed. Most overlays are never asked for that.
        self._own: Snapshot | None = None

    def covers(self, table: type[Message], key: str) -> bool:
        return (table, key) in self.changes

    def set(self, table: type[R], key: str, record: R | None) -> None:
        self.changes[table, key] = record
        self._changed_tables.add(table)
        if self._own is not None:
            self._own.set(table, key, record)

    def get(self, table: type[R], key: str | int) -> R | None:
        place = table, str(key)
        return cast(R, self.changes[place]) if place in self.changes else self.base.get(table, key)

    def rows(self, table: type[R]) -> Iterable[tuple[str, R]]:
        below, own = self.base.rows(table), self._indexed(table)
        return below if own is None else self._merge(table, below, own.rows(table))

    def bucket(self, index: Index[R], bucket: object) -> Iterable[tuple[str, R]]:
        below, own = self.base.bucket(index, bucket), self._indexed(index.table)
        return below if own is None else self._merge(index.table, below, own.bucket(index, bucket))

    def _indexed(self, table: type[Message]) -> Snapshot | None:
        """The changes as a snapshot, or None if the table has none."""
        if table not in self._changed_tables:
            return None
        if self._own is None:
            self._own = Snapshot()
            for (each, key), record in self.changes.items():
                self._own.set(each, key, record)
        return self._own

    def _merge(
        self, table: type[R], below: Iterable[tuple[str, R]], above: Iterable[tuple[str, R]]
    ) -> Iterator[tuple[str, R]]:
        yield from (row for row in below if (table, row[0]) not in self.changes)
        yield from above


class _Pin(Overlay):
    """A snapshot with the changes since some moment undone.

    An agent has one for each of many units, so the snapshot only adds to `changes`, and the rest is done when needed.
    """

    def __init__(self, base: Snapshot) -> None:
        super().__init__(base)
        self._changed_relations: set[int] = set()
        self._taken = 0

    def backlog(self, unit: str, relation: int, remote_application: str) -> Backlog:
        """The snapshot has it ready, unless the relation has moved on. It holds only until the next await."""
        self._take_changes()
        if relation in self._changed_relations:
            return super().backlog(unit, relation, remote_application)
        return self.base.backlog(unit, relation, remote_application)

    def _indexed(self, table: type[Message]) -> Snapshot | None:
        self._take_changes()
        return super()._indexed(table)

    def _take_changes(self) -> None:
        for table, key in itertools.islice(reversed(self.changes), len(self.changes) - self._taken):
            self._changed_tables.add(table)
            if self._own is not None:
                self._own.set(table, key, self.changes[table, key])
            if table is Bag or table is SeenRemoteUnit:
                self._changed_relations.add(_relation_in_key(table, key))
        self._taken = len(self.changes)


def _relation_in_key(table: type[Message], key: str) -> int:
    """A Bag's key starts with its relation. That of a SeenRemoteUnit has a unit's name before it."""
    return int(key.split("/")[0 if table is Bag else 2])


def copy(record: R) -> R:
    duplicate = type(record)()
    duplicate.CopyFrom(record)
    return duplicate
