"""The past statuses of a unit, an application or a machine, as far back as the journal goes."""

from collections.abc import Iterable, Iterator

from charmwire import names
from charmwire.state.snapshot import State
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Application, Machine, Task, Unit
from charmwire.v1.reports_pb2 import StatusLog, StatusLogRequest, StatusValue
from charmwire_controller.views import doing, status, workload

# An agent that starts its next hook within this long was never idle to a person's eye.
_BRIEF = 1.0


def read(
    state: State,
    entries: Iterable[JournalEntry],
    target: Unit | Application | Machine,
    request: StatusLogRequest,
    now: float,
) -> StatusLog:
    past: list[StatusLog.Entry] = []
    latest: dict[str, StatusLog.Entry] = {}
    for entry in entries:
        for kind, current, message in filter(None, (_change(target, event) for event in entry.events)):
            before = latest.get(kind)
            if before and before.status.current == "idle" and entry.time - before.status.since < _BRIEF:
                before.Clear()
            latest[kind] = _entry(kind, StatusValue(current=current, message=message, since=entry.time))
            past.append(latest[kind])
    # The present is listed even if it is derived, or older than the journal.
    for present in _present(state, target, now):
        before = latest.get(present.type)
        if not before or before.status.current != present.status.current:
            present.status.since = max(present.status.since, before.status.since if before else 0)
            past.append(present)
    past.sort(key=lambda each: each.status.since)
    wanted = [each for each in past if each.type in (request.types or (each.type,)) and each.type]
    return StatusLog(entries=[each for each in wanted if each.status.since >= request.since][-request.last :])


def _change(target: Unit | Application | Machine, event: Event) -> tuple[str, str, str] | None:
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
            return "juju-unit", "paused", doing.place(event.paused.when, event.hook)
        case "task_changed" if event.task_changed.state == Task.RUNNING:
            return "juju-unit", "executing", f"running action {event.hook or event.task_changed.task}"
        case "task_changed" if event.task_changed.state in (Task.COMPLETED, Task.FAILED, Task.ABORTED):
            return "juju-unit", "idle", ""
    return None


def _present(state: State, target: Unit | Application | Machine, now: float) -> Iterator[StatusLog.Entry]:
    if isinstance(target, Machine):
        machine = status.of_machine(state, target)
        yield _entry("machine", machine.instance)
        yield _entry("juju-machine", machine.agent)
    elif isinstance(target, Application):
        yield _entry("application", status.workload_value(workload.application_status(state, target)))
    elif (unit := status.of_unit(state, target, now)).workload.current == "error":
        # As in Juju, the log shows a failure as the agent's.
        yield _entry("juju-unit", unit.workload)
    else:
        yield _entry("workload", unit.workload)
        yield _entry("juju-unit", unit.agent)


def _entry(kind: str, value: StatusValue) -> StatusLog.Entry:
    return StatusLog.Entry(type=kind, status=value)
