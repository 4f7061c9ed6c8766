"""Events, hook runs and their causes, as words and as plain data."""

from typing import Any

from google.protobuf.message import Message

from charmwire import conditions, durations, names, values
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.events_pb2 import Event
from charmwire.v1.records_pb2 import Gate, Task
from charmwire.v1.reports_pb2 import FeedbackLoop, HookRun
from charmwire_cli.render import times

# The silent step in which a unit becomes visible in its new relations.
_ENTERING = "enter-relations"
_TIMES = ("time", "started")


def plain(message: Message) -> dict[str, Any]:
    """A message with Juju's spelling of keys. Empty text and lists are left out; false and 0 are not."""
    data = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            continue
        found = (
            [_plain_value(field, item) for item in value] if values.is_repeated(field) else _plain_value(field, value)
        )
        if found not in ("", [], {}):
            data[_spelled(field.name)] = found
    return data


def _plain_value(field: Any, value: Any) -> Any:
    if isinstance(value, Event):
        return document(value)
    if isinstance(value, Cause) and not value.actor:
        return {}
    if isinstance(value, Message):
        return plain(value)
    if field.enum_type:
        return _spelled(field.enum_type.values_by_number[value].name)
    if isinstance(value, float):
        return times.iso(value) if field.name in _TIMES else round(value, 3)
    return value


def _spelled(name: str) -> str:
    return name.lower().replace("_", "-")


def document(event: Event) -> dict[str, Any]:
    """One flat object: the event's own fields, its kind, and the fields of that kind."""
    kind = _spelled(event.WhichOneof("kind") or "unknown")
    data = plain(event)
    details = data.pop(kind, {})
    return {"cursor": data.pop("cursor"), "time": data.pop("time"), "kind": kind, **data, **details}


def line(event: Event, utc: bool = False, *, with_actor: bool = False) -> str:
    actor = f"{event.cause.actor or '-':10}  " if with_actor else ""
    return names.printable(f"{times.precise_clock(event.time, utc)}  {actor}{subject(event):12}  {describe(event)}")


def subject(event: Event) -> str:
    if event.HasField("life_changed"):
        entity, name = event.life_changed.entity, event.life_changed.name
        if entity == "relation" and event.HasField("relation"):
            return f"relation {event.relation}"
        return name if entity in ("unit", "application") else f"{entity} {name}"
    return event.unit or event.application or (f"machine {event.machine}" if event.machine else "model")


def describe(event: Event) -> str:
    match event.WhichOneof("kind"):
        case "hook_started":
            return f"{event.hook} started{_with(event.hook_started.remote_unit)}"
        case "hook_finished" if event.hook_finished.skipped:
            return f"{event.hook} skipped{_with(event.hook_finished.remote_unit)}"
        case "hook_finished":
            return f"{event.hook} finished in {durations.describe(event.hook_finished.duration)}"
        case "hook_failed":
            failure = event.hook_failed
            verb = "was interrupted" if failure.interrupted else "failed"
            return f"{event.hook} {verb} after {durations.describe(failure.duration)}: {failure.reason}".rstrip(": ")
        case "paused":
            return (
                f"paused {_spelled(Gate.When.Name(event.paused.when)).replace('on-error', 'after failed')} {event.hook}"
            )
        case "resumed":
            return f"resumed to rerun {event.hook}" if event.resumed.rerun else "resumed"
        case "bag_changed":
            bag = event.bag_changed
            where = f"{'' if names.is_unit(bag.owner) else 'application data of '}{bag.endpoint}:{event.relation}"
            return f"wrote {names.listing(bag.keys)} to {where}{' out of band' if bag.out_of_band else ''}"
        case "tie_changed":
            tie = event.tie_changed
            keys = names.listing(tie.keys, 4)
            if conditions.is_withdrawn(tie):
                return f"withdrew {keys}: {tie.reason} (tied to {tie.condition})"
            return f"published {keys} (tied to {tie.condition})"
        case "status_changed":
            status = event.status_changed
            text = f"{'' if event.unit else 'application '}status {status.state}"
            return f"{text}: {status.message}" if status.message else text
        case "leader_changed":
            return "is the leader" if event.unit else "has no leader"
        case "life_changed":
            life = event.life_changed
            word = {"alive": "added", "dying": "is dying", "gone": "is gone"}.get(life.life, life.life)
            return f"{word} ({life.name})" if life.entity == "relation" else word
        case "config_changed":
            return f"config changed: {names.listing(event.config_changed.keys)}"
        case "charm_changed":
            return f"charm is now revision {event.charm_changed.revision}"
        case "presence_changed":
            return "agent connected" if event.presence_changed.connected else "agent lost"
        case "task_changed":
            return f"task {event.task_changed.task} {Task.State.Name(event.task_changed.state).lower()}"
    return "an event that this version of ctl does not know"


def describe_trigger(run: HookRun) -> str:
    return (f"in model {run.trigger.model_name}, " if run.trigger.model_name else "") + _trigger_text(run)


def _trigger_text(run: HookRun) -> str:
    cause = run.trigger
    if cause.action == _ENTERING:
        return f"{cause.actor} entered the relation"
    if run.HasField("trigger_tie"):
        return f"{run.trigger_tie.unit} {describe(run.trigger_tie)}"
    if run.trigger_keys:
        how = "out of band" if cause.out_of_band else f"in {cause.action}"
        return f"{cause.actor} wrote {names.listing(run.trigger_keys, 4)} {how}"
    if not cause.action:
        return cause.actor
    return f"{cause.actor} ran {cause.action}{' out of band' if cause.out_of_band else ''}"


def describe_loop(loop: FeedbackLoop) -> list[str]:
    keys = f" of {names.listing(loop.keys, 4)}" if loop.keys else ""
    return [
        f"Loop: {names.listing(loop.units, 4)} keep triggering each other",
        f"  on relation {loop.relation} ({loop.relation_name})",
        f"  {loop.length} writes{keys} in a row, the last {durations.describe(loop.age)} ago",
        "  a hook that writes a new value whenever it runs wakes the other side for ever",
    ]


def _with(remote_unit: str) -> str:
    return f" for {remote_unit}" if remote_unit else ""
