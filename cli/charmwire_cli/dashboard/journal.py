"""What a model's events say of the past: spans of time with their causes, and who wrote each key of each bag."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

from charmwire import conditions, names
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import Event
from charmwire.v1.records_pb2 import Gate, Task
from charmwire.v1.reports_pb2 import HookRun
from charmwire_cli.render import event_views

MOST_SPANS = 20_000
# What ended longer ago than this is not what a hook was waiting for.
QUIET = 5.0
# A machine whose next hook starts this soon never had its lock free.
_HANDOVER = 0.25
# A workload that speaks later than this after its unit's last hook was not just starting.
_LONGEST_START = 900.0
_MOST_EFFECTS = 50
# The silent step in which a unit writes its addresses to a new relation.
ENTERING = "enter-relations"
_ADDRESSES = ("private-address", "ingress-address", "egress-subnets")


class Kind(enum.StrEnum):
    HOOK = "hook"
    # An action or a command on a unit.
    TASK = "task"
    PAUSE = "pause"
    # A unit waits for its machine's agent to connect.
    MACHINE = "machine"
    # A unit's hooks are done, and its workload has yet to say that it is ready.
    WORKLOAD = "workload"
    # These two take no time: a write outside any hook, and an operator's command.
    WRITE = "write"
    COMMAND = "command"


@dataclasses.dataclass(slots=True)
class Span:
    # The cursor of its first event, so that it has the same address in every dashboard.
    id: str
    kind: Kind
    # A unit, or for a write to its bag from elsewhere an application. Empty for a command.
    lane: str
    label: str
    start: float
    end: float | None = None
    # For a hook or a task: "ok", "failed", "interrupted", "held" or "discarded".
    # For a write: "published" or "withdrawn" by a tie, or "entered" for a unit's first addresses.
    result: str = ""
    detail: str = ""
    relation: int | None = None
    # The write or command that made it due: in words, and if that is still known, its span and moment.
    cause: str = ""
    trigger: str = ""
    triggered: float = 0.0
    # The last of the spans that it had to wait for.
    after: str = ""
    # Since when it was due while other units had the machine's lock.
    lock_wait: float = 0.0
    effects: list[str] = dataclasses.field(default_factory=list)
    wrote: bool = False
    # When the controller stored a hook's end, which for one of a batch is well after it.
    committed: float = 0.0

    @property
    def until(self) -> float:
        """Its end, or its start while it has none."""
        return self.start if self.end is None else self.end

    @property
    def released(self) -> float:
        """The latest moment at which it can have held up its unit or its machine."""
        return max(self.until, self.committed)


class Author(NamedTuple):
    """The last write of a key."""

    writer: str
    action: str
    out_of_band: bool
    time: float
    span: str


class _Source(NamedTuple):
    """A journal entry that may turn out to be a hook's trigger."""

    span: Span
    time: float
    # The span that let the entry through, which for a held write is the pause.
    release: Span
    # By relation and owner.
    keys: dict[tuple[int, str], list[str]]


class Journal:
    """Folds events, which must come in commit order."""

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.latest = ""  # The cursor of the last event.
        # By relation, owner and key.
        self.authors: dict[int, dict[str, dict[str, Author]]] = {}
        # By entry and lane, since one entry can hold several units' writes. The lane "" stands for its first.
        self._sources: dict[tuple[str, str], _Source] = {}
        # By unit. A task can run while a hook is held, so they are kept apart.
        self._hooks: dict[str, Span] = {}
        self._pauses: dict[str, Span] = {}
        self._last: dict[str, Span] = {}
        self._tasks: dict[int, Span] = {}
        # The units whose workloads have written.
        self._heard: set[str] = set()
        # By machine: when its agent connected, and who last had its lock, with since when that has been in use.
        self._connected: dict[str, float] = {}
        self._locks: dict[str, tuple[Span, float]] = {}

    @property
    def is_running(self) -> bool:
        """Whether a hook or a task is, so that the picture changes with time alone."""
        return bool(self._tasks) or any(hook.end is None for hook in self._hooks.values())

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._add(event)
            self.latest = event.cursor
        _trim(self._sources)
        if _trim(self.spans):
            self._trim_authors()

    def _trim_authors(self) -> None:
        """Events do not tell a deletion from a write, so a key is forgotten together with its span."""
        for owners in self.authors.values():
            for owner, known in list(owners.items()):
                owners[owner] = {key: author for key, author in known.items() if author.span in self.spans}
                if not owners[owner]:
                    del owners[owner]

    def _add(self, event: Event) -> None:
        match event.WhichOneof("kind"):
            case "hook_started":
                self._start_hook(event)
            case "hook_finished" if not event.hook_finished.skipped:
                self._end_hook(event, "ok", duration=event.hook_finished.duration)
            case "hook_failed":
                failure = event.hook_failed
                result = "interrupted" if failure.interrupted else "failed"
                self._end_hook(event, result, failure.reason, failure.duration)
            case "paused":
                self._pause(event)
            case "resumed":
                self._resume(event)
            case "bag_changed":
                self._write(event)
            case "tie_changed":
                self._tie(event)
            case "status_changed" if hook := self._hooks.get(event.cause.actor):
                _note(hook, event)
            case "task_changed" if event.unit:
                self._task(event)
            case "presence_changed" if event.presence_changed.connected:
                self._connected[event.machine] = event.time
            case "life_changed" if event.life_changed.life == "gone":
                self._forget(event)
            case "life_changed" | "config_changed" | "charm_changed" if _is_users(event.cause):
                self._command(event)

    def _new(self, event: Event, kind: Kind, label: str, lane: str | None = None) -> Span:
        span = Span(event.cursor, kind, event.unit if lane is None else lane, label, event.time)
        span.relation = event.relation if event.HasField("relation") else None
        self.spans[span.id] = span
        return span

    def _start_hook(self, event: Event) -> None:
        self._end_hook(event, "discarded")
        started, previous = event.hook_started, self._last.get(event.unit)
        entry = started.trigger.entry
        source = self._sources.get((entry, started.remote_unit)) or self._sources.get((entry, ""))
        waits = [previous, self._wait_for_machine(event, source, is_first=previous is None)]
        hook = self._hooks[event.unit] = self._new(event, Kind.HOOK, event.hook)
        hook.detail = f"for {started.remote_unit}" if started.remote_unit else ""
        hook.cause = _describe_cause(event, source)
        due = max((each.until for each in waits if each), default=0.0)
        if source:
            hook.trigger, hook.triggered = source.span.id, source.time
            if source.time >= due:
                waits, due = [source.release], source.time
            elif previous and previous.kind == Kind.PAUSE and self._is_last_before(source, previous):
                previous.after = source.release.id  # A pause's own event does not say what made the hook due.
        blocker = max(filter(None, waits), key=lambda each: each.until, default=None)
        holder, busy_since = self._locks.get(event.machine, (None, 0.0))
        is_timed = event.hook == "update-status" and not started.trigger.actor
        is_queued = holder and holder.lane != hook.lane and hook.start - holder.released < _HANDOVER
        if holder and is_queued and holder.until > due and not is_timed:
            # Some causes, such as a wake-up, leave no event. All that is known then is that it followed the holder.
            is_known = source is not None or previous is None or due >= busy_since
            hook.after, hook.lock_wait = holder.id, max(due, busy_since) if is_known else holder.start
        elif blocker and (previous is None or hook.start - max(due, blocker.released) < QUIET) and not is_timed:
            hook.after = blocker.id
        self._take_lock(event.machine, hook)

    def _is_last_before(self, source: _Source, pause: Span) -> bool:
        other = self.spans.get(pause.after)
        return max(pause.start - QUIET, other.until if other else 0) <= source.time <= pause.start

    def _wait_for_machine(self, event: Event, source: _Source | None, *, is_first: bool) -> Span | None:
        connected = self._connected.get(event.machine, 0.0)
        if not (is_first and source and source.time < connected):
            return None
        span = Span(f"{event.cursor}.m", Kind.MACHINE, event.unit, f"machine {event.machine} starts", source.time)
        span.end, span.after = connected, source.release.id
        self.spans[span.id] = span
        return span

    def _take_lock(self, machine: str, span: Span) -> None:
        holder, since = self._locks.get(machine, (None, 0.0))
        self._locks[machine] = span, since if holder and span.start - holder.released < _HANDOVER else span.start

    def _end_hook(self, event: Event, result: str, reason: str = "", duration: float = 0.0) -> None:
        if (hook := self._hooks.pop(event.unit, None)) is None:
            return
        hook.result, hook.detail = result, ": ".join(filter(None, (hook.detail, reason)))
        if hook.end is None:
            hook.end = min(hook.start + duration, event.time) if duration else event.time
            hook.committed, self._last[event.unit] = event.time, hook

    def _pause(self, event: Event) -> None:
        if event.unit in self._pauses:  # Another breakpoint has taken it over.
            return
        if event.paused.when == Gate.AFTER and (hook := self._hooks.get(event.unit)):
            hook.result, hook.end, self._last[event.unit] = "held", event.time, hook
        pause = self._pauses[event.unit] = self._new(event, Kind.PAUSE, event_views.describe(event))
        pause.cause = f"breakpoint {event.paused.gate}"
        if (previous := self._last.get(event.unit)) and event.time - previous.released < QUIET:
            pause.after = previous.id

    def _resume(self, event: Event) -> None:
        if pause := self._pauses.pop(event.unit, None):
            pause.end, pause.detail = event.time, f"released by {event.cause.actor}"
            self._last[event.unit] = pause
        if event.resumed.rerun:
            self._end_hook(event, "discarded")

    def _write(self, event: Event) -> None:
        change = event.bag_changed
        hook = None if change.out_of_band else self._hooks.get(change.writer)
        source = self._source(
            event, hook, event.unit or (change.writer if names.is_unit(change.writer) else change.owner)
        )
        source.span.wrote = True
        if change.out_of_band and change.writer == event.unit and event.unit not in self._heard:
            self._heard.add(event.unit)
            if not source.span.result:
                self._wait_for_workload(source.span, "its first write")
        source.keys[event.relation, change.owner] = list(change.keys)
        _note(source.span, event)
        action = hook.label if hook else event.cause.action
        author = Author(change.writer, action, change.out_of_band, event.time, source.span.id)
        known = self.authors.setdefault(event.relation, {}).setdefault(change.owner, {})
        known.update(dict.fromkeys(change.keys, author))

    def _source(self, event: Event, hook: Span | None, unit: str) -> _Source:
        """The entry of a write, which is that hook's if there is one."""
        if (source := self._sources.get((event.cause.entry, unit))) is None:
            span = hook or self._outside_hooks(event, unit)
            release = self._last[span.lane] if span.result == "held" else span
            source = self._sources[event.cause.entry, unit] = _Source(span, event.time, release, {})
            self._sources.setdefault((event.cause.entry, ""), source)
        return source

    def _outside_hooks(self, event: Event, unit: str) -> Span:
        is_entering = event.cause.action == ENTERING
        label = "entered the relation" if is_entering else event_views.describe(event)
        span = self._new(event, Kind.WRITE, label, unit)
        span.end, span.result = span.start, "entered" if is_entering and not own_keys(event) else ""
        span.cause = "" if is_entering else f"{event.cause.actor} ran {event.cause.action}"
        if is_entering and (previous := self._last.get(unit)) and event.time - previous.released < QUIET:
            span.after = previous.id
        return span

    def _tie(self, event: Event) -> None:
        hook = self._hooks.get(event.unit)
        is_hooks = hook is not None and (event.cause.actor, event.cause.action) == (hook.lane, hook.label)
        span = self._source(event, hook if is_hooks else None, event.unit).span
        if span.kind == Kind.WRITE and span.result != "entered":
            span.label, span.cause = event_views.describe(event), ""
            span.result = "withdrawn" if conditions.is_withdrawn(event.tie_changed) else "published"
            if span.result == "published":
                self._wait_for_workload(span, event.tie_changed.condition)
        else:
            _note(span, event)

    def _wait_for_workload(self, write: Span, awaited: str) -> None:
        """Join a workload's word that it is ready to the unit's last hook, which is taken to have started it."""
        hook = self._hooks.get(write.lane) or self._last.get(write.lane)
        if write.after or hook is None or write.start - hook.until > _LONGEST_START:
            return
        write.after = hook.id
        if hook.end is not None:
            wait = Span(f"{write.id}.w", Kind.WORKLOAD, write.lane, "workload starts", hook.end, write.start)
            wait.detail, wait.after, write.after = f"until {awaited}", hook.id, wait.id
            self.spans[wait.id] = wait

    def _task(self, event: Event) -> None:
        number, state = event.task_changed.task, event.task_changed.state
        if state == Task.RUNNING and number not in self._tasks:
            self._tasks[number] = self._new(event, Kind.TASK, f"task {number}")
            self._take_lock(event.machine, self._tasks[number])
        elif state not in (Task.PENDING, Task.RUNNING) and (task := self._tasks.pop(number, None)):
            task.end, task.result = event.time, "ok" if state == Task.COMPLETED else "failed"

    def _command(self, event: Event) -> None:
        if event.life_changed.entity == "model":
            return
        if (source := self._sources.get((event.cause.entry, ""))) is None:
            span = self._new(event, Kind.COMMAND, event.cause.action, lane="")
            span.end, span.cause = span.start, f"run by {event.cause.actor}"
            source = self._sources[event.cause.entry, ""] = _Source(span, event.time, span, {})
        span, life = source.span, event.life_changed
        if not span.detail:
            span.detail = life.name if life.entity == "relation" else event.application
        elif (
            life.entity == "application" and life.name not in span.detail.split(", ") and not span.detail.endswith("…")
        ):
            span.detail += f", {life.name}" if len(span.detail) < 30 else ", …"
        if len(span.effects) < _MOST_EFFECTS:
            span.effects.append(f"{event_views.subject(event)} {event_views.describe(event)}")

    def _forget(self, event: Event) -> None:
        life = event.life_changed
        if life.entity == "unit":
            self._end_hook(event, "discarded")
            self._resume(event)
            for number, task in list(self._tasks.items()):
                if task.lane == life.name:
                    task.end, task.result = event.time, "failed"
                    del self._tasks[number]
            self._last.pop(life.name, None)
            self._heard.discard(life.name)
            for owners in self.authors.values():
                owners.pop(life.name, None)
        elif life.entity == "relation":
            self.authors.pop(event.relation, None)
        elif life.entity == "machine":
            self._connected.pop(life.name, None)
            self._locks.pop(life.name, None)


def own_keys(event: Event) -> list[str]:
    """The keys that an event has written, but for the addresses that every unit enters a relation with."""
    return [key for key in event.bag_changed.keys if event.cause.action != ENTERING or key not in _ADDRESSES]


def _trim(table: dict[Any, Any]) -> bool:
    """Drop the oldest, a tenth at a time so that it is seldom done, and say whether any were."""
    if len(table) <= MOST_SPANS:
        return False
    for key in list(table)[: len(table) - MOST_SPANS * 9 // 10]:
        del table[key]
    return True


def _note(span: Span, event: Event) -> None:
    if len(span.effects) < _MOST_EFFECTS:
        span.effects.append(event_views.describe(event))


def _is_users(cause: Cause) -> bool:
    actor = cause.actor
    return not (cause.model or actor == "controller" or names.is_unit(actor) or actor.startswith("machine-"))


def _describe_cause(event: Event, source: _Source | None) -> str:
    trigger: Cause = event.hook_started.trigger
    if not trigger.actor:
        return ""
    run = HookRun(trigger=trigger)
    if source and source.span.result in ("withdrawn", "published"):
        return f"{source.span.lane} {source.span.label}"
    if source and source.span.kind == Kind.HOOK:  # Whoever let a held write out, it is the hook's.
        run.trigger.actor, run.trigger.action = source.span.lane, source.span.label
    if source and event.hook.endswith("-relation-changed"):
        remote = event.hook_started.remote_unit
        for (relation, owner), keys in source.keys.items():
            if relation == event.relation and remote == (owner if names.is_unit(owner) else ""):
                run.trigger_keys.extend(keys)
    return event_views.describe_trigger(run)
