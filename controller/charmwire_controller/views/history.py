"""The hooks that units have run, each with what woke it and what it wrote, pieced together from the journal."""

from collections.abc import Callable, Sequence

from charmwire import names
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Gate
from charmwire.v1.reports_pb2 import HookRun
from charmwire_controller.views import streams

_EFFECTS = ("bag_changed", "status_changed")


def runs(entries: Sequence[JournalEntry], is_wanted: Callable[[str], bool]) -> list[HookRun]:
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
                running[event.unit] = _begin(event, entry.time)
                found.append(running[event.unit])
            elif kind in ("hook_finished", "hook_failed"):
                run = _take(running, event) or _take(held, event)
                if run is None:  # It was skipped, or its start is no longer kept.
                    found.append(run := _begin(event, entry.time - getattr(event, kind).duration))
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
    by_id = {entry.id: entry for entry in entries}
    for run in found:
        if run.hook.endswith("-relation-changed") and (trigger := by_id.get(run.trigger.entry)):
            run.trigger_keys.extend(_keys_seen(run, trigger))
    return found


def _keys_seen(run: HookRun, trigger: JournalEntry) -> list[str]:
    for event in trigger.events:
        owner = event.bag_changed.owner
        # A hook with no remote unit is about the application's bag.
        if owner and event.relation == run.relation and run.remote_unit == (owner if names.is_unit(owner) else ""):
            return list(event.bag_changed.keys)
    return []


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
