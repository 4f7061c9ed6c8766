"""How well each model is, from counts that are kept current once somebody has asked for them."""

import asyncio
import collections
import dataclasses
import functools
import heapq
import sys
from collections.abc import Sequence

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot, State
from charmwire.state.tables import Index
from charmwire.v1.operator_pb2 import ModelHealth
from charmwire.v1.records_pb2 import Application, Machine, Model, Presence, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Progress
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model.tracking import Tracker
from charmwire_controller.views import workload
from charmwire_controller.views.pacing import Slices

_NAMED = 5
_PAUSED = Index(Progress, lambda progress: [True] if progress.HasField("pause") else [])
_WITHDRAWN = Index(Tie, lambda tie: [True] if tie.state in (Tie.FAILING, Tie.DAMPED, Tie.LOST) else [])
_DISCONNECTED = Index(Presence, lambda presence: [] if presence.connected else [True])
_DYING = Index(Machine, lambda machine: [True] if queries.is_dying(machine) else [])
_TROUBLED = Index(Machine, lambda machine: [True] if machine.problem else [])


@dataclasses.dataclass(frozen=True)
class Counts:
    """One model's units and machines, counted as its status shows them."""

    # By application, then workload status. An application with no units is there too.
    units: dict[str, dict[str, int]]
    # By application: the units with a withdrawn value.
    withdrawn: dict[str, int]
    paused: int
    lost_machines: int
    failed_machines: int
    # The first few.
    in_error: list[str]


def summary(counts: Counts) -> ModelHealth:
    units: collections.Counter[str] = collections.Counter()
    for states in counts.units.values():
        units.update(states)
    withdrawn = sum(counts.withdrawn.values())
    troubles = [
        (level, f"{count} {noun}{'' if count == 1 else 's'} {what}")
        for level, count, noun, what in (
            (ModelHealth.FAILING, units["error"], "unit", "in error"),
            (ModelHealth.FAILING, counts.lost_machines, "machine", "lost"),
            (ModelHealth.FAILING, counts.failed_machines, "machine", "failed to start"),
            (ModelHealth.DEGRADED, units["blocked"], "unit", "blocked"),
            (ModelHealth.DEGRADED, withdrawn, "unit", "not ready"),
            (ModelHealth.DEGRADED, counts.paused, "unit", "paused"),
            (ModelHealth.BUSY, units["maintenance"], "unit", "in maintenance"),
            (ModelHealth.BUSY, units["waiting"], "unit", "waiting"),
        )
        if count
    ]
    return ModelHealth(
        level=troubles[0][0] if troubles else ModelHealth.HEALTHY,
        message=", ".join(text for _, text in troubles),
        units=units,
        paused_units=counts.paused,
        withdrawn_units=withdrawn,
        lost_machines=counts.lost_machines,
        failed_machines=counts.failed_machines,
        units_in_error=counts.in_error,
    )


class Tally:
    """One model's counts. Asking for them costs only the units that may have changed since the last time."""

    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._tracker = Tracker[str]()
        self._tracker.stale.update(name for name, _ in live.rows(Unit))
        self._states: dict[str, str] = {}
        self._counts: collections.Counter[tuple[str, str]] = collections.Counter()
        self._in_error: set[str] = set()
        self._lock = asyncio.Lock()

    def notice(self, change: RecordChange) -> None:
        if not _is_routine(change):
            self._tracker.notice(change.table, change.key, change.old, change.new)
            if change.table is Unit and change.new is None and change.key not in self._states:
                self._tracker.stale.discard(change.key)
            elif change.table is Unit:
                self._tracker.stale.add(change.key)

    async def counts(self) -> Counts:
        async with self._lock:
            slices = Slices()
            for name in list(self._tracker.stale):
                self._count(name)
                await slices.pause()
        state = self._live
        units: dict[str, dict[str, int]] = {each.name: {} for each in state.all(Application)}
        for (application, current), count in self._counts.items():
            units.setdefault(application, {})[current] = count
        withdrawn = {tie.unit for tie in state.find(_WITHDRAWN, True)}
        stopped = {name for name, _ in state.bucket(_DYING, True) if not state.has(tables.UNITS_ON_MACHINE, name)}
        return Counts(
            units=units,
            withdrawn=collections.Counter(map(names.application_of, withdrawn)),
            paused=len(state.find(_PAUSED, True)),
            lost_machines=sum(name not in stopped for name, _ in state.bucket(_DISCONNECTED, True)),
            failed_machines=sum(state.get(Presence, name) is None for name, _ in state.bucket(_TROUBLED, True)),
            in_error=heapq.nsmallest(_NAMED, self._in_error, key=lambda u: (names.application_of(u), len(u), u)),
        )

    def _count(self, name: str) -> None:
        new = self._tracker.evaluate(name, self._live, 0, functools.partial(_workload_state, name))
        old = self._states.pop(name, None)
        application = names.application_of(name)
        if old:
            self._counts[application, old] -= 1
            if not self._counts[application, old]:
                del self._counts[application, old]
        if new:
            self._states[name] = new
            self._counts[application, new] += 1
        else:
            self._tracker.forget(name)
        if new == "error":
            self._in_error.add(name)
        else:
            self._in_error.discard(name)


class Health:
    """The tallies of all models. `notice` must be given every change."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tallies: dict[str, Tally] = {}

    def notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes if self._tallies else ():
            if change.table is Model and change.new is None:
                self._tallies.pop(change.partition, None)
            elif tally := self._tallies.get(change.partition):
                tally.notice(change)

    async def counts(self, model: str) -> Counts:
        """The counts of the model with that UUID. One that has gone has none of anything."""
        live = self._database.partition(model)
        tally = self._tallies.get(model) or Tally(live)
        if live.get(Model, "model"):
            self._tallies[model] = tally
        return await tally.counts()


def _workload_state(name: str, state: State, _: float) -> str | None:
    unit = state.get(Unit, name)
    return sys.intern(workload.unit_status(state, unit).state) if unit else None


def _is_routine(change: RecordChange) -> bool:
    """Whether it is an ordinary hook's doing, which leaves the unit's workload in the state that it was."""
    old, new = change.old, change.new
    if isinstance(old, Progress) and isinstance(new, Progress):
        return old.installed == new.installed and not (old.HasField("failure") or new.HasField("failure"))
    return isinstance(old, WorkloadStatus) and isinstance(new, WorkloadStatus) and old.state == new.state
