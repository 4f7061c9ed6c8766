"""Tasks as Juju prints them."""

import base64
import time
from collections.abc import Sequence
from typing import Any

from charmwire import values
from charmwire.v1.records_pb2 import Task
from charmwire_cli.output import without_empty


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
    """jubilant looks for "task failed" and "timed out" in this, so it holds no text of the charm's."""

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
            "log": [f"{moment(line.time, utc=utc)} {line.text}" for line in task.log],
            "message": task.result.message,
            "results": results,
            "status": status(task),
            "timing": {name: moment(seconds, utc=utc) for name, seconds in times.items() if seconds},
            "unit" if task.unit else "machine": target(task),
        }
    )


def operation_status(tasks: Sequence[Task]) -> str:
    states = {task.state for task in tasks}
    if not all(map(has_ended, tasks)):
        return "pending" if states == {Task.PENDING} else "running"
    gravest = next(state for state in (Task.FAILED, Task.ABORTED, Task.CANCELLED, Task.COMPLETED) if state in states)
    return Task.State.Name(gravest).lower()


def moment(seconds: float, *, utc: bool = False, form: str = "%Y-%m-%d %H:%M:%S %z %Z") -> str:
    if utc:
        return time.strftime(form.replace("%Z", "UTC"), time.gmtime(seconds))
    return time.strftime(form, time.localtime(seconds))
