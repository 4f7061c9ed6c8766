"""A model's status, kept current from the records that change and shared by all who watch it.

Each unit, application, machine, relation and storage instance is a cell, built by the same function as in
`status.of_model`. One more cell holds all the rest.
"""

import asyncio
import bisect
import collections
import contextlib
import functools
import math
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any

from google.protobuf.message import Message

from charmwire import names, status_deltas, status_filters
from charmwire.errors import NotFound
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot, State, copy
from charmwire.v1.records_pb2 import Application, Leadership, Machine, Model, Relation, Storage, Unit
from charmwire.v1.reports_pb2 import ApplicationStatus, ModelStatus, StatusDelta, UnitStatus
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model.tracking import Reading, Tracker
from charmwire_controller.views import status, workload
from charmwire_controller.views.pacing import REST_FACTOR, Pace, Slices

# A reader may be behind by as many entries as the status has, and so many more.
SLACK = 200
# A watcher hears of a change this much later, so that the hook which it wakes goes first and a burst is one delta.
GATHER = 0.015
_LONGEST_REST = 0.5
_COPIED_AT_ONCE = 500

# A list of the status, and the name or id of an entry.
Cell = tuple[str, Any]
# In the order of evaluation: a cell depends only on those of earlier lists.
_LISTS: dict[type[Message], str] = {
    Unit: "units",
    Application: "applications",
    Machine: "machines",
    Relation: "relations",
    Storage: "storage",
}
_FRAME = ("frame", "")
# No status shows these, they change often, and every unit of an application reads their record.
_UNSHOWN: dict[type[Message], str] = {Leadership: "hold_until", Application: "next_unit"}


class Projection:
    """One model's status under one filter. It has no task of its own: whoever needs it current brings it up to date."""

    def __init__(self, live: Snapshot, clock: Callable[[], float], patterns: Sequence[str] = ()) -> None:
        self._live, self._clock = live, clock
        self._wanted = status_filters.parse(patterns)
        self._tracker = Tracker[Cell]()
        self._tracker.stale.add(_FRAME)
        self._is_listed = False
        self._entries: dict[str, dict[Any, Any]] = {name: {} for name in _LISTS.values()}
        self._orders: dict[Cell, Any] = {}
        self._frame = ModelStatus()
        self._rankings = _Rankings(functools.partial(self._tracker.invalidate, "ranking"))
        self._lock = asyncio.Lock()
        # The changes that have come during an update, which works on the moment before them.
        self._deferred: list[RecordChange] | None = None
        # What watchers have yet to be sent. An update that is cancelled leaves its part to the next.
        self._unsent: dict[Cell, None] = {}
        self._sent_frame = ModelStatus()
        self._whole: StatusDelta | None = None
        self._now = self._rested = 0.0
        self._queues: list[_Queue] = []

    def notice(self, change: RecordChange) -> None:
        """Take a change to one of the model's records."""
        if self._deferred is not None:
            self._deferred.append(change)
            return
        if _is_unshown(change):
            return
        self._tracker.notice(change.table, change.key, change.old, change.new)
        if change.old is None and change.new is not None and change.table in _LISTS:
            self._tracker.stale.add(_cell_of(change.new))
        if self._tracker.stale:
            self._wake_watchers()

    async def current(self) -> ModelStatus:
        """The whole status, as of one moment that is no earlier than this call. It is shared: do not change it."""
        async with self._lock:
            await self._update()
            return (await self._assemble()).changed

    async def deltas(self) -> AsyncGenerator[StatusDelta, None]:
        """The whole status, then each change. A reader that falls far behind is given the whole again."""
        with self._queue() as queue:
            while True:
                if queue.has_overflowed:
                    yield await self._start_over(queue)
                elif queue.deltas:
                    yield queue.take()
                else:
                    await self._await_change(queue)

    async def wholes(self, interval: float) -> AsyncGenerator[ModelStatus, None]:
        """The whole status, now and after changes. Sending it is each reader's own cost, so each keeps a pace."""
        pace = Pace(interval)
        with self._queue() as queue:
            yield (await self._start_over(queue)).changed
            while True:
                while queue.is_empty():
                    await self._await_change(queue)
                with pace.look():
                    whole = await self._start_over(queue)
                yield whole.changed
                await pace.rest()

    @contextlib.contextmanager
    def _queue(self) -> Iterator["_Queue"]:
        queue = _Queue()
        self._queues.append(queue)
        try:
            yield queue
        finally:
            self._queues.remove(queue)

    async def _start_over(self, queue: "_Queue") -> StatusDelta:
        async with self._lock:
            await self._update()
            queue.reset()
            return await self._assemble()

    async def _await_change(self, queue: "_Queue") -> None:
        """Return when the empty queue may have something new."""
        if self._is_behind():
            loop = asyncio.get_running_loop()
            await asyncio.sleep(max(GATHER, self._rested - loop.time()))
            async with self._lock:
                if queue.is_empty() and self._is_behind():  # Or another watcher has just done it.
                    await self._update()
            return
        queue.stirred.clear()
        due = max(self._tracker.next_expiry() - self._clock(), GATHER)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(due if due < math.inf else None):
                await queue.stirred.wait()

    def _is_behind(self) -> bool:
        return bool(self._tracker.stale or self._unsent) or self._tracker.next_expiry() <= self._clock()

    async def _update(self) -> None:
        if self._live.get(Model, "model") is None:
            raise NotFound("the model has been destroyed")
        slices, is_first, now = Slices(), not self._is_listed, self._clock()
        self._tracker.advance(now)
        self._deferred = []
        try:
            with self._live.pinned() as state:
                if is_first:
                    await self._list_cells(slices, state)
                for name in (*_LISTS.values(), _FRAME[0]):
                    for cell in [each for each in self._tracker.stale if each[0] == name]:
                        self._evaluate(cell, state, now)
                        await slices.pause()
            self._now = now
            await self._publish(slices)
        finally:
            deferred, self._deferred = self._deferred, None
            for change in deferred:
                self.notice(change)
            self._wake_watchers()  # Even with nothing to send, since the next expiry may have moved.
        rest = 0 if is_first else min(slices.worked * REST_FACTOR, _LONGEST_REST)
        self._rested = asyncio.get_running_loop().time() + rest

    async def _list_cells(self, slices: Slices, state: State) -> None:
        for table in _LISTS:
            self._tracker.stale.update(map(_cell_of, state.all(table)))
            await slices.pause()
        self._is_listed = True

    def _evaluate(self, cell: Cell, state: State, now: float) -> None:
        name, key = cell
        if cell == _FRAME:
            frame = self._tracker.evaluate(cell, state, now, lambda state, _: status.frame(state, self._wanted))
            if frame != self._frame:
                self._frame, self._unsent[cell], self._whole = frame, None, None
            return
        entry = self._tracker.evaluate(cell, state, now, functools.partial(self._build, name, key))
        if entry is None and not _exists(state, cell):
            self._tracker.forget(cell)
        entries = self._entries[name]
        if entry == entries.get(key):
            return
        self._unsent[cell], self._whole = None, None
        if name == "applications" and (entry is None or key not in entries):
            self._tracker.invalidate("application", key)
        if entry is None:
            del entries[key], self._orders[cell]
        else:
            if key not in entries:
                self._orders[cell] = names.unit_number(key) if name == "units" else status_deltas.order(key)
            entries[key] = entry

    def _build(self, name: str, key: Any, state: Reading, now: float) -> Message | None:
        """One entry, or None if it has gone or is filtered out."""
        wanted = self._wanted
        if name == "units":
            return self._build_unit(key, state, now)
        if name == "applications":
            return self._build_application(key, state)
        if name == "machines":
            if (machine := state.get(Machine, key)) and status.shows_machine(wanted, state, machine, now):
                return status.of_machine(state, machine)
        elif name == "storage":
            if (storage := state.get(Storage, key)) and status.shows_storage(wanted, state, storage, now):
                return status.of_storage(state, storage)
        elif relation := state.get(Relation, key):
            for end in relation.ends:
                state.depend_on("application", end.application)
            if status.shows_relation(wanted, relation, self._entries["applications"]):
                return status.of_relation(state, relation)
        return None

    def _build_unit(self, name: str, state: State, now: float) -> UnitStatus | None:
        unit = state.get(Unit, name)
        if unit is None:
            self._rankings.put(name, {})
            return None
        shown = status.of_unit(state, unit, now) if status.shows_unit(self._wanted, state, unit, now) else None
        current = shown.workload.current if shown else workload.unit_status(state, unit).state
        ranks: dict[object, tuple[Any, ...]] = {unit.application_id: (workload.STATES.index(current), unit.id)}
        if shown:
            number = names.unit_number(name)
            ranks[f"principal {names.application_of(unit.principal)}"] = (number,)
            if shown.workload_version:
                ranks["version"] = (not shown.leader, number, shown.workload_version)
            if queries.facts(state, unit.machine).base:
                ranks["base"] = (number,)
        self._rankings.put(name, ranks)
        return shown

    def _build_application(self, name: str, state: Reading) -> ApplicationStatus | None:
        """It is built from only the few units that decide its fields, so that its cost does not grow with them."""
        state.depend_on("ranking", name)
        firsts = {aspect: queries.need(state, Unit, unit) for aspect, unit in self._rankings.firsts(name).items()}
        holders = sorted(state.find(tables.APPLICATIONS_NAMED, name), key=lambda each: each.id)
        shown = [
            workload.application_status(state, each, [firsts[each.id]] if each.id in firsts else []) for each in holders
        ]
        samples = {unit.name: unit for aspect, unit in firsts.items() if isinstance(aspect, str)}
        if not samples and not any(map(functools.partial(status.picks_application, self._wanted), holders, shown)):
            return None
        units = [samples[each] for each in sorted(samples, key=names.unit_number)]
        statuses = [self._entries["units"][unit.name] for unit in units]
        return status.of_application(state, holders[-1], shown[-1], units, statuses)

    async def _publish(self, slices: Slices) -> None:
        """Give every watcher the one delta that covers all that is unsent."""
        if self._unsent and not all(queue.has_overflowed for queue in self._queues):
            delta = status_deltas.between(self._sent_frame, self._frame)
            delta.changed.now = self._now
            for name, key in [cell for cell in self._unsent if cell != _FRAME]:
                entry = self._entries[name].get(key)
                if name == "units" and entry is None:
                    delta.removed_units.append(key)
                elif name == "units":
                    delta.units.append(self._entries[name][key])
                elif entry is None:
                    getattr(delta.removed, name).add(**{status_deltas.LISTS[name]: key})
                else:
                    getattr(delta.changed, name).append(entry)
                await slices.pause()
            for queue in self._queues:
                queue.put(delta, len(self._unsent), limit=len(self._orders) + SLACK)
        self._unsent, self._sent_frame = {}, self._frame

    def _wake_watchers(self) -> None:
        for queue in self._queues:
            queue.stirred.set()

    async def _assemble(self) -> StatusDelta:
        if self._whole is None:
            slices, delta = Slices(), StatusDelta(full=True, changed=self._frame)
            whole = delta.changed
            units = collections.defaultdict(list)
            for name in self._sorted("units"):
                units[names.application_of(name)].append(self._entries["units"][name])
            for name in list(_LISTS.values())[1:]:
                await _extend(slices, getattr(whole, name), [self._entries[name][key] for key in self._sorted(name)])
            for application in whole.applications:
                await _extend(slices, application.units, units[application.name])
            self._whole = delta
        self._whole.changed.now = self._now
        return self._whole

    def _sorted(self, name: str) -> list[Any]:
        return sorted(self._entries[name], key=lambda key: self._orders[name, key])


class _Rankings:
    """For each application, its units in order under each of several aspects. A unit need not be under all of them."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._lists: dict[str, dict[object, list[tuple[Any, ...]]]] = {}
        self._places: dict[str, dict[object, tuple[Any, ...]]] = {}

    def put(self, unit: str, ranks: dict[object, tuple[Any, ...]]) -> None:
        places = {aspect: (*rank, unit) for aspect, rank in ranks.items()}
        if places == self._places.get(unit, {}):
            return
        application = names.application_of(unit)
        lists = self._lists.setdefault(application, {})
        for aspect, place in self._places.pop(unit, {}).items():
            del lists[aspect][bisect.bisect_left(lists[aspect], place)]
            if not lists[aspect]:
                del lists[aspect]
        for aspect, place in places.items():
            bisect.insort(lists.setdefault(aspect, []), place)
        if places:
            self._places[unit] = places
        if not lists:
            del self._lists[application]
        self._changed(application)

    def firsts(self, application: str) -> dict[object, str]:
        return {aspect: places[0][-1] for aspect, places in self._lists.get(application, {}).items()}


class _Queue:
    """The deltas that one watcher has yet to take. It starts overflowed, since its reader needs everything."""

    def __init__(self) -> None:
        self.deltas: collections.deque[tuple[StatusDelta, int]] = collections.deque()
        self.has_overflowed = True
        self.stirred = asyncio.Event()
        self._entries = 0

    def is_empty(self) -> bool:
        return not (self.deltas or self.has_overflowed)

    def put(self, delta: StatusDelta, entries: int, limit: int) -> None:
        if self.has_overflowed or (self.deltas and self._entries + entries > limit):
            self.reset()
            self.has_overflowed = True
        else:
            self.deltas.append((delta, entries))
            self._entries += entries

    def take(self) -> StatusDelta:
        delta, entries = self.deltas.popleft()
        self._entries -= entries
        return delta

    def reset(self) -> None:
        self.deltas.clear()
        self.has_overflowed, self._entries = False, 0


class Projections:
    """The projections that are in use. Each is dropped when its last user leaves."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[tuple[str, tuple[str, ...]], tuple[Projection, contextlib.ExitStack]] = {}
        self._users: collections.Counter[tuple[str, tuple[str, ...]]] = collections.Counter()

    async def status(self, model: str, patterns: Sequence[str]) -> ModelStatus:
        """The status as of this moment, from the projection if somebody is watching, else from scratch."""
        if (model, tuple(patterns)) not in self._open:
            return await status.of_live_model(self._database.partition(model), self._database.now(), patterns)
        with self.open(model, patterns) as projection:
            return await projection.current()

    @contextlib.contextmanager
    def open(self, model: str, patterns: Sequence[str]) -> Iterator[Projection]:
        key = (model, tuple(patterns))
        if key not in self._open:
            projection = Projection(self._database.partition(model), self._database.now, key[1])

            def notice(changes: Sequence[RecordChange]) -> None:
                for change in changes:
                    if change.partition == model:
                        projection.notice(change)

            subscription = contextlib.ExitStack()
            subscription.enter_context(self._database.subscribed(notice))
            self._open[key] = (projection, subscription)
        self._users[key] += 1
        try:
            yield self._open[key][0]
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._open.pop(key)[1].close()


def _cell_of(record: Any) -> Cell:
    return (_LISTS[type(record)], record.id if isinstance(record, Relation) else record.name)


def _exists(state: State, cell: Cell) -> bool:
    name, key = cell
    if name == "applications":
        return state.has(tables.APPLICATIONS_NAMED, key)
    return any(state.get(table, key) for table, listed in _LISTS.items() if listed == name)


def _is_unshown(change: RecordChange) -> bool:
    if change.table not in _UNSHOWN or change.old is None or change.new is None:
        return False
    field, old = _UNSHOWN[change.table], copy(change.old)
    setattr(old, field, getattr(change.new, field))
    return old == change.new


async def _extend(slices: Slices, entries: Any, more: Sequence[Message]) -> None:
    for start in range(0, len(more), _COPIED_AT_ONCE):
        entries.extend(more[start : start + _COPIED_AT_ONCE])
        await slices.pause()
