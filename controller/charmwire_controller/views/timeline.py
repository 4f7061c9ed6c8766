"""What the journal says of the past: the hooks that ran, feedback loops among them, and earlier statuses."""

import asyncio
import collections
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence

from charmwire import names
from charmwire.state import queries
from charmwire.state.snapshot import State, copy
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Application, Gate, Machine, Relation, Task, Unit
from charmwire.v1.reports_pb2 import (
    FeedbackLoop,
    HistoryRequest,
    HookHistory,
    HookRun,
    StatusLog,
    StatusLogRequest,
    StatusValue,
)
from charmwire_controller.db import ledgers
from charmwire_controller.db.history import Reader
from charmwire_controller.views import conditions, status, streams, workload

_EFFECTS = ("bag_changed", "status_changed")
# One answer is made of at most this many of its subject's entries, the newest.
MOST_ENTRIES = 50_000
_FIRST_ENTRIES = 500
# More than this are gone through on a thread, so that the event loop gets its turns.
_QUICK_ENTRIES = 2000

Journal = Reader[JournalEntry]
# Another model's name and journal by its UUID, if the caller may read them.
OtherJournals = Callable[[str], Awaitable[tuple[str, Journal] | None]]


async def _newest_entries(
    journal: Journal, subjects: Collection[str], *, at_once: bool
) -> AsyncIterator[list[JournalEntry]]:
    """More and more of the subjects' newest entries, in commit order, until the caller has enough."""
    found: list[JournalEntry] = []
    step = _FIRST_ENTRIES
    async for page in journal.pages(about=subjects, newest_first=True):
        found += page
        if len(found) >= MOST_ENTRIES:
            break
        if len(found) >= step and not at_once:
            step = 4 * len(found)
            yield found[::-1]
    yield found[:MOST_ENTRIES][::-1]


async def hook_history(journal: Journal, target: str, request: HistoryRequest) -> HookHistory | None:
    """The runs and the ties' changes of a unit or an application's units. None if the journal has no run of theirs."""

    def is_wanted(unit: str) -> bool:
        return target in (unit, names.application_of(unit))

    async for entries in _newest_entries(journal, [target], at_once=not request.last):
        is_quick = len(entries) <= _QUICK_ENTRIES
        runs = hook_runs(entries, is_wanted) if is_quick else await asyncio.to_thread(hook_runs, entries, is_wanted)
        shown = [run for run in runs if request.skipped or run.result != HookRun.SKIPPED][-request.last :]
        # A run that began before the oldest entry would lack its effects.
        if len(shown) == request.last > 0 and min(run.started for run in shown) > entries[0].time:
            break
    if not runs:
        return None
    _add_triggers(shown, await journal.find({run.trigger.entry for run in shown} - {"", *(e.id for e in entries)}))
    since = shown[0].started if request.last and shown else 0
    return HookHistory(runs=shown, tie_changes=tie_changes(entries, is_wanted, since))


async def follow_triggers(runs: Sequence[HookRun], others: OtherJournals) -> None:
    """Replace each stand-in among the runs' causes with who really acted, where the caller may know that."""
    for model in sorted({run.trigger.model for run in runs} - {""}):
        if (other := await others(model)) is None:
            continue
        crossed = [run for run in runs if run.trigger.model == model]
        entries = await other[1].find({run.trigger.remote_entry for run in crossed} - {""})
        for run in crossed:
            if entry := entries.get(run.trigger.remote_entry):
                run.trigger.actor, run.trigger.model_name = entry.cause.actor, other[0]
                for tie in _tie_changes(entry):
                    is_its_unit = tie.unit.partition("/")[2] == run.remote_unit.partition("/")[2]
                    if is_its_unit and set() < set(run.trigger_keys) <= set(tie.tie_changed.keys):
                        run.trigger_tie.CopyFrom(tie)


def hook_runs(entries: Sequence[JournalEntry], is_wanted: Callable[[str], bool]) -> list[HookRun]:
    """The runs of the wanted units, oldest first. The entries must be in commit order."""
    found: list[HookRun] = []
    # By unit. An action can run while a hook is held, so the two are kept apart.
    running: dict[str, HookRun] = {}
    held: dict[str, HookRun] = {}
    for entry in entries:
        ended: dict[str, HookRun] = {}
        for event in (each for each in entry.events if each.unit and is_wanted(each.unit)):
            kind = event.WhichOneof("kind")
            if kind == "hook_started":
                _discard(running.pop(event.unit, None))
                ended.pop(event.unit, None)  # Of a series of hooks in one entry, only the last has effects.
                running[event.unit] = _begin(event, event.time or entry.time)
                found.append(running[event.unit])
            elif kind in ("hook_finished", "hook_failed"):
                run = _take(running, event) or _take(held, event)
                if run is None:  # It was skipped, or its start is no longer kept.
                    found.append(run := _begin(event, (event.time or entry.time) - getattr(event, kind).duration))
                ended[event.unit] = _end(run, event)
            elif kind == "paused" and event.paused.when == Gate.AFTER and (run := _take(running, event)):
                run.result, run.duration = HookRun.HELD, entry.time - run.started
                held[event.unit] = run
            elif kind == "resumed" and event.resumed.rerun:
                _discard(held.pop(event.unit, None))
            elif kind == "life_changed" and (event.life_changed.entity, event.life_changed.life) == ("unit", "gone"):
                _discard(running.pop(event.unit, None))
                _discard(held.pop(event.unit, None))
        for index, event in enumerate(entry.events):
            author = _author(entry, event)
            if event.WhichOneof("kind") in _EFFECTS and (run := ended.get(author) or running.get(author)):
                run.effects.append(streams.event_at(entry, index))
    _add_triggers(found, {entry.id: entry for entry in entries})
    return found


def _add_triggers(runs: Iterable[HookRun], entries: Mapping[str, JournalEntry]) -> None:
    """Say what made each run due, if its trigger is among the entries. One large entry may have triggered them all."""
    by_trigger = collections.defaultdict(list)
    for run in runs:
        by_trigger[run.trigger.entry].append(run)
    for key in by_trigger.keys() & entries.keys():
        ties, keys = list(_tie_changes(entries[key])), _keys_written(entries[key])
        for run in by_trigger[key]:
            if run.hook.endswith("-relation-changed"):
                run.trigger_keys.extend(keys.get((run.relation, run.remote_unit), ()))
            if tie := next((each for each in ties if _explains(each, run)), None):
                run.trigger_tie.CopyFrom(tie)


def tie_changes(entries: Iterable[JournalEntry], is_wanted: Callable[[str], bool], since: float) -> list[Event]:
    return [each for entry in entries if entry.time >= since for each in _tie_changes(entry) if is_wanted(each.unit)]


def _tie_changes(entry: JournalEntry) -> Iterator[Event]:
    return (streams.event_at(entry, index) for index, each in enumerate(entry.events) if each.HasField("tie_changed"))


def _explains(change: Event, run: HookRun) -> bool:
    """Whether a tie's change in the run's trigger is all that made the hook due."""
    if run.hook == "update-status":
        return change.unit == run.unit
    return change.unit == run.remote_unit and set() < set(run.trigger_keys) <= set(change.tie_changed.keys)


def _keys_written(entry: JournalEntry) -> dict[tuple[int, str], Sequence[str]]:
    """By relation and unit. An application's bag has no unit, like the hooks that it makes due."""
    return {
        (event.relation, owner if names.is_unit(owner) else ""): event.bag_changed.keys
        for event in reversed(entry.events)
        if (owner := event.bag_changed.owner)
    }


def _begin(event: Event, time: float) -> HookRun:
    details = getattr(event, event.WhichOneof("kind") or "")
    run = HookRun(unit=event.unit, hook=event.hook, started=time, remote_unit=details.remote_unit)
    run.trigger.CopyFrom(details.trigger)
    if event.HasField("relation"):
        run.relation = event.relation
    return run


def _end(run: HookRun, event: Event) -> HookRun:
    if event.HasField("hook_finished"):
        run.result = HookRun.SKIPPED if event.hook_finished.skipped else HookRun.SUCCEEDED
        run.duration = run.duration or event.hook_finished.duration
    else:
        run.result = HookRun.INTERRUPTED if event.hook_failed.interrupted else HookRun.FAILED
        run.duration, run.reason = event.hook_failed.duration, event.hook_failed.reason
    return run


def _take(open_runs: dict[str, HookRun], event: Event) -> HookRun | None:
    run = open_runs.get(event.unit)
    return open_runs.pop(event.unit) if run and run.hook == event.hook else None


def _discard(run: HookRun | None) -> None:
    if run:
        run.result = HookRun.DISCARDED


def _author(entry: JournalEntry, event: Event) -> str:
    """The unit whose hook made the change, if one did."""
    if event.HasField("bag_changed"):
        return "" if event.bag_changed.out_of_band else event.bag_changed.writer
    cause = event.cause if event.HasField("cause") else entry.cause
    return "" if cause.out_of_band else cause.actor


# A handshake takes a few rounds. One unit writing the same relation this often in one chain of wake-ups is a loop.
ROUNDS = 5
# A loop that has been still for this long is over.
RECENT = 60.0
_LONGEST_CHAIN = 200


@dataclasses.dataclass(frozen=True)
class _Write:
    """What one hook published."""

    unit: str
    time: float
    keys_by_relation: dict[int, set[str]]
    # The journal entry that woke the hook, and the UUID of its model if that is another than the hook's.
    trigger: str
    trigger_model: str


async def read_loops(
    journal: Journal, state: State, subjects: Collection[str], now: float, others: OtherJournals | None = None
) -> list[FeedbackLoop]:
    """The loops of these units, and of these applications' units. It reads their last minute and what led up to it."""

    def is_wanted(unit: str) -> bool:
        return unit in subjects or names.application_of(unit) in subjects

    latest: dict[tuple[str, int], JournalEntry] = {}
    async for page in journal.pages(about=subjects, since=now - RECENT, newest_first=True):
        for entry in page:
            if (write := _write_of(entry)) and is_wanted(write.unit):
                for relation in write.keys_by_relation:
                    latest.setdefault((write.unit, relation), entry)
    own, found = queries.model(state).uuid, {entry.id: entry for entry in latest.values()}
    causes = [(own, entry) for entry in found.values()]
    for _ in range(_LONGEST_CHAIN):
        wanted: dict[str, set[str]] = {}
        for model, entry in causes:
            if (write := _write_of(entry)) and write.trigger and write.trigger not in found:
                wanted.setdefault(write.trigger_model or model, set()).add(write.trigger)
        causes = []
        for model, ids in sorted(wanted.items()):
            if model == own:
                causes += [(own, entry) for entry in (await journal.find(ids)).values()]
            elif others and (other := await others(model)):
                causes += [(model, _labelled(entry, other[0])) for entry in (await other[1].find(ids)).values()]
        if not causes:
            break
        found |= {entry.id: entry for _, entry in causes}
    return feedback_loops(state, sorted(found.values(), key=lambda entry: entry.time), is_wanted, now)


def _labelled(entry: JournalEntry, model: str) -> JournalEntry:
    """Another model's entry, whose units and relations can then be taken for none of this model's."""
    marked = copy(entry)
    for event in marked.events:
        event.unit, event.relation = f"{model}.{event.unit}", event.relation + 2**63
        if event.HasField("bag_changed"):
            event.bag_changed.writer = f"{model}.{event.bag_changed.writer}"
    return marked


def feedback_loops(
    state: State, entries: Iterable[JournalEntry], is_wanted: Callable[[str], bool], now: float
) -> list[FeedbackLoop]:
    """The loops that a wanted unit has lately been part of. The entries must be in commit order."""
    writes = {entry.id: write for entry in entries if (write := _write_of(entry))}
    latest = {(w.unit, relation): w for w in writes.values() if is_wanted(w.unit) for relation in w.keys_by_relation}
    loops: dict[int, FeedbackLoop] = {}
    for (unit, relation_id), last in latest.items():
        relation = state.get(Relation, relation_id)
        if relation is None or relation_id in loops or now - last.time > RECENT:
            continue
        chain = list(_chain(writes, last))
        rounds = collections.Counter((write.unit, each) for write in chain for each in write.keys_by_relation)
        if rounds[unit, relation_id] >= ROUNDS:
            loops[relation_id] = FeedbackLoop(
                relation=relation_id,
                relation_name=queries.relation_name(relation),
                units=sorted({name for (name, _), count in rounds.items() if count > 1}, key=names.natural),
                keys=_repeated_keys(chain, relation_id),
                length=len(chain),
                age=now - last.time,
            )
    return [loops[relation_id] for relation_id in sorted(loops)]


def _write_of(entry: JournalEntry) -> _Write | None:
    finish = next((event for event in reversed(entry.events) if event.HasField("hook_finished")), None)
    keys: dict[int, set[str]] = {}
    for event in entry.events:
        if finish and event.bag_changed.writer == finish.unit:
            keys.setdefault(event.relation, set()).update(event.bag_changed.keys)
    if not (finish and keys):
        return None
    trigger = finish.hook_finished.trigger
    return _Write(finish.unit, entry.time, keys, trigger.remote_entry or trigger.entry, trigger.model)


def _chain(writes: dict[str, _Write], last: _Write) -> Iterator[_Write]:
    """The write, the one that woke its hook, and so on back."""
    write: _Write | None = last
    for _ in range(_LONGEST_CHAIN):
        if write is None:
            return
        yield write
        write = writes.get(write.trigger)


def _repeated_keys(chain: list[_Write], relation: int) -> list[str]:
    counts = collections.Counter(key for write in chain for key in write.keys_by_relation.get(relation, ()))
    return sorted(key for key, count in counts.items() if count > 1)


# An agent that starts its next hook within this long was never idle to a person's eye.
_BRIEF = 1.0


async def read_status_log(
    journal: Journal, state: State, target: Unit | Application | Machine, request: StatusLogRequest, now: float
) -> StatusLog:
    subject = target.name
    if not isinstance(target, Unit):
        subject = (ledgers.machine_subject if isinstance(target, Machine) else ledgers.application_status_subject)(
            subject
        )
    async for entries in _newest_entries(journal, [subject], at_once=not (request.last or request.since)):
        log = status_log(state, entries, target, request, now)
        is_full = len(log.entries) == request.last > 0
        if entries and entries[0].time < (log.entries[0].status.since if is_full else request.since):
            break
    return log


def status_log(
    state: State,
    entries: Iterable[JournalEntry],
    target: Unit | Application | Machine,
    request: StatusLogRequest,
    now: float,
) -> StatusLog:
    past: list[StatusLog.Entry] = []
    latest: dict[str, StatusLog.Entry] = {}
    for entry in entries:
        for event in entry.events:
            if (change := _status_change(target, event)) is None:
                continue
            (kind, current, message), time = change, event.time or entry.time
            before = latest.get(kind)
            if before and before.status.current == "idle" and time - before.status.since < _BRIEF:
                before.Clear()
            latest[kind] = _status_entry(kind, StatusValue(current=current, message=message, since=time))
            past.append(latest[kind])
    # The present is listed even if it is derived, or older than the journal.
    for present in _present_statuses(state, target, now):
        before = latest.get(present.type)
        if not before or before.status.current != present.status.current:
            present.status.since = max(present.status.since, before.status.since if before else 0)
            past.append(present)
    past.sort(key=lambda each: each.status.since)
    wanted = [each for each in past if each.type in (request.types or (each.type,)) and each.type]
    return StatusLog(entries=[each for each in wanted if each.status.since >= request.since][-request.last :])


def _status_change(target: Unit | Application | Machine, event: Event) -> tuple[str, str, str] | None:
    if isinstance(target, Unit):
        return _unit_change(event) if event.unit == target.name else None
    if isinstance(target, Machine):
        if event.machine == target.name and event.HasField("presence_changed"):
            return "juju-machine", "started" if event.presence_changed.connected else "down", ""
    elif event.application == target.name and event.HasField("status_changed") and not names.is_unit(event.unit):
        return "application", event.status_changed.state, event.status_changed.message
    return None


def _unit_change(event: Event) -> tuple[str, str, str] | None:
    match event.WhichOneof("kind"):
        case "status_changed":
            return "workload", event.status_changed.state, event.status_changed.message
        case "hook_started":
            return "juju-unit", "executing", f"running {event.hook} hook"
        case "hook_finished" if not event.hook_finished.skipped:
            return "juju-unit", "idle", ""
        case "hook_failed" if not event.hook_failed.interrupted:
            return "juju-unit", "error", workload.failure_message(event.hook)
        case "paused":
            return "juju-unit", "paused", conditions.gate_position(event.paused.when, event.hook)
        case "task_changed" if event.task_changed.state == Task.RUNNING:
            return "juju-unit", "executing", f"running action {event.hook or event.task_changed.task}"
        case "task_changed" if event.task_changed.state in (Task.COMPLETED, Task.FAILED, Task.ABORTED):
            return "juju-unit", "idle", ""
    return None


def _present_statuses(state: State, target: Unit | Application | Machine, now: float) -> Iterator[StatusLog.Entry]:
    if isinstance(target, Machine):
        machine = status.of_machine(state, target)
        yield _status_entry("machine", machine.instance)
        yield _status_entry("juju-machine", machine.agent)
    elif isinstance(target, Application):
        yield _status_entry("application", status.workload_value(workload.application_status(state, target)))
    elif (unit := status.of_unit(state, target, now)).workload.current == "error":
        # As in Juju, the log shows a failure as the agent's.
        yield _status_entry("juju-unit", unit.workload)
    else:
        yield _status_entry("workload", unit.workload)
        yield _status_entry("juju-unit", unit.agent)


def _status_entry(kind: str, value: StatusValue) -> StatusLog.Entry:
    return StatusLog.Entry(type=kind, status=value)
