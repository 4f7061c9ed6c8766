"""Tasks as Juju prints them, and following them to their end."""

import base64
import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from charmwire import names, values
from charmwire.client.connection import resumed
from charmwire.errors import TimedOut, Unavailable
from charmwire.v1.operator_pb2 import TasksRequest
from charmwire.v1.operator_pb2_grpc import TasksStub
from charmwire.v1.records_pb2 import Task
from charmwire_cli import terminal
from charmwire_cli.output import Output, to_yaml, without_empty
from charmwire_cli.session import Session


def has_ended(task: Task) -> bool:
    return task.state not in (Task.PENDING, Task.RUNNING)


def status(task: Task) -> str:
    return "aborting" if task.aborting and not has_ended(task) else Task.State.Name(task.state).lower()


def target(task: Task) -> str:
    return task.unit or task.machine


def label(task: Task) -> str:
    return task.unit or f"machine {task.machine}"


def fails_command(task: Task) -> bool:
    """Whether the task makes `run` or `exec` exit 1. As in Juju, `action-fail` with exit code 0 does not."""
    if task.result.HasField("return_code") and task.state in (Task.COMPLETED, Task.FAILED):
        return task.result.return_code != 0
    return has_ended(task) and task.state != Task.COMPLETED


def failure_message(tasks: Sequence[Task]) -> str:
    """The error for failed tasks. jubilant looks for "task failed" and "timed out" in it, so it quotes no charm."""

    def outcome(task: Task) -> str:
        how = f"return code {task.result.return_code}" if task.result.return_code else f"status {status(task)}"
        return f"id {task.id} on {label(task)} with {how}"

    return f"task failed: {', '.join(map(outcome, tasks))}; `show-task {tasks[0].id}` has the details"


def action_results(task: Task) -> dict[str, Any]:
    """What `action-set` gave."""
    return dict(values.decode(task.result.values) or {})


def describe(task: Task, *, utc: bool = False) -> dict[str, Any]:
    results = action_results(task)
    if task.result.HasField("return_code"):
        results["return-code"] = task.result.return_code
    for name, data in (("stdout", task.result.stdout), ("stderr", task.result.stderr)):
        try:
            results |= without_empty({name: data.decode()})
        except UnicodeDecodeError:
            results |= {name: base64.b64encode(data).decode(), f"{name}-encoding": "base64"}
    times = {"enqueued": task.enqueued, "started": task.started, "completed": task.completed}
    return without_empty(
        {
            "id": str(task.id),
            "log": [f"{format_time(line.time, utc=utc)} {line.text}" for line in task.log],
            "message": task.result.message,
            "results": results,
            "status": status(task),
            "timing": {name: format_time(seconds, utc=utc) for name, seconds in times.items() if seconds},
            "unit" if task.unit else "machine": target(task),
        }
    )


def operation_status(tasks: Sequence[Task]) -> str:
    states = {task.state for task in tasks}
    if not all(map(has_ended, tasks)):
        return "pending" if states == {Task.PENDING} else "running"
    gravest = next(state for state in (Task.FAILED, Task.ABORTED, Task.CANCELLED, Task.COMPLETED) if state in states)
    return Task.State.Name(gravest).lower()


def format_time(seconds: float, *, utc: bool = False, form: str = "%Y-%m-%d %H:%M:%S %z %Z") -> str:
    if utc:
        return time.strftime(form.replace("%Z", "UTC"), time.gmtime(seconds))
    return time.strftime(form, time.localtime(seconds))


def watch(
    session: Session,
    tasks: Iterable[Task],
    wait: float,
    *,
    show_log: bool,
    utc: bool,
    cancel_on_disconnect: bool = False,
) -> list[Task]:
    """The tasks as they are when all have ended, or after `wait` seconds (0 for no limit)."""
    latest = {task.id: task for task in tasks}
    request = TasksRequest(model=session.model, ids=latest, cancel_on_disconnect=cancel_on_disconnect)
    deadline = time.monotonic() + (wait or math.inf)
    shown: set[tuple[int, float, str]] = set()

    def open_stream() -> Iterator[Task]:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOut
        return session.stub(TasksStub).Watch(request, timeout=left)

    with contextlib.suppress(TimedOut):
        for task in resumed(open_stream):
            if isinstance(task, Unavailable):
                continue
            latest[task.id] = task
            for line in task.log if show_log else ():
                if (task.id, line.time, line.text) not in shown:
                    shown.add((task.id, line.time, line.text))
                    source = f" {label(task)}:" if len(latest) > 1 else ""
                    clock = format_time(line.time, utc=utc, form="%H:%M:%S")
                    terminal.note(*f"{clock}{source} {line.text}".splitlines())
    return list(latest.values())


def show_plain(tasks: Sequence[Task], output: Output, *, headed: bool) -> None:
    """Results and output on stdout, and the process's stderr on ours."""
    for task in tasks:
        text = to_yaml(found).encode() if (found := action_results(task)) else b""
        text += task.result.stdout
        if headed:
            text = f"{label(task)}:\n".encode() + text
            if not text.endswith(b"\n"):
                text += b"\n"
        output.write_bytes(text)
        if errors := task.result.stderr:
            terminal.relay(errors if errors.endswith(b"\n") else errors + b"\n", err=True)
        if task.result.message:
            terminal.note(*f"Task {task.id} {status(task)}: {task.result.message}".splitlines())


def timed_out(unfinished: Sequence[Task], advice: str) -> TimedOut:
    return TimedOut(f"timed out waiting for results from {names.listing(map(label, unfinished))}; {advice}")
