"""Actions and commands that have been queued. One `run` or `exec` is an operation, with a task for each target."""

from collections.abc import Sequence
from typing import Any

import click

from charmwire import names, values
from charmwire.errors import NotFound
from charmwire.v1.operator_pb2 import TasksRequest
from charmwire.v1.operator_pb2_grpc import TasksStub
from charmwire.v1.records_pb2 import Task
from charmwire_cli import options, terminal
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.session import Session, pass_session
from charmwire_cli.tasks import results, watching

_STATUSES = ("pending", "running", "completed", "failed", "cancelled", "aborted")
# The action that Juju lists a command as.
_EXEC = "juju-exec"

_wait = click.option("--wait", type=options.DURATION, help="Wait up to this long for the end.")
_watch = click.option("--watch", is_flag=True, help="Wait for the end, however long it takes.")


@click.command(epilog=options.examples("ctl show-task 2", "ctl show-task 2 --wait 1m --format json"))
@click.argument("task_id", type=options.ID, metavar="ID")
@_wait
@_watch
@options.utc_option
@pass_output("plain")
@pass_session
def show_task(session: Session, task_id: int, wait: float | None, watch: bool, utc: bool, output: Output) -> None:
    """Show a task's status, log and results."""
    tasks = session.stub(TasksStub).List(TasksRequest(model=session.model, ids=[task_id])).tasks
    if not tasks:
        raise NotFound(f"task {task_id} not found; `operations` lists those that are kept")
    (task,) = _await(session, tasks, wait, watch, utc)
    output.show(results.describe(task, utc=utc))


@click.command(epilog=options.examples("ctl show-operation 1"))
@click.argument("operation", type=options.ID, metavar="ID")
@_wait
@_watch
@options.utc_option
@pass_output("yaml")
@pass_session
def show_operation(
    session: Session, operation: int, wait: float | None, watch: bool, utc: bool, output: Output
) -> None:
    """Show an operation with the results of all its tasks."""
    if not (tasks := _by_operation(session).get(operation)):
        raise NotFound(f"operation {operation} not found; `operations` lists those that are kept")
    output.show(_describe(_await(session, tasks, wait, watch, utc), utc))


@click.command(epilog=options.examples("ctl operations", "ctl operations --apps database --status failed"))
@click.option("--actions", multiple=True, metavar="ACTION,...")
@click.option("--apps", "--applications", multiple=True, metavar="APP,...")
@click.option("--units", multiple=True, metavar="UNIT,...")
@click.option("--machines", multiple=True, metavar="MACHINE,...")
@click.option("--status", multiple=True, metavar="STATUS,...", help=f"Any of {', '.join(_STATUSES)}.")
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the newest N; 0 for all.")
@click.option("--offset", type=options.COUNT, default=0, metavar="N", help="Leave out the newest N first.")
@options.utc_option
@pass_output("plain")
@pass_session
def operations(
    session: Session,
    actions: tuple[str, ...],
    apps: tuple[str, ...],
    units: tuple[str, ...],
    machines: tuple[str, ...],
    status: tuple[str, ...],
    limit: int | None,
    offset: int,
    utc: bool,
    output: Output,
) -> None:
    """List the operations that are kept, oldest first."""
    statuses, chosen = options.split_commas(status), options.split_commas(actions)
    targets = set(options.split_commas([*apps, *units, *machines]))
    for each in statuses:
        if each not in _STATUSES:
            raise click.UsageError(f"unknown status {names.quote(each)}{names.suggestion(each, _STATUSES)}")

    def matches(tasks: Sequence[Task]) -> bool:
        concerned = {name for task in tasks for name in (results.target(task), names.application_of(task.unit))}
        return (
            (not statuses or results.operation_status(tasks) in statuses)
            and (not chosen or (tasks[0].action or _EXEC) in chosen)
            and (not targets or bool(targets & concerned))
        )

    found = [tasks for tasks in _by_operation(session).values() if matches(tasks)]
    found = found[: -offset or None][-(limit or 0) :]
    if not found and not output.structured:
        terminal.note("No operations match.")
        return
    header = ("ID", "Status", "Started", "Finished", "Task IDs", "Summary")
    output.show(
        {str(tasks[0].operation): _describe(tasks, utc) for tasks in found},
        lambda: terminal.table(header, (_row(tasks, utc) for tasks in found)),
    )


@click.command(epilog=options.examples("ctl cancel-task 2 3"))
@click.argument("ids", nargs=-1, required=True, type=options.ID, metavar="ID...")
@pass_output("yaml")
@pass_session
def cancel_task(session: Session, ids: tuple[int, ...], output: Output) -> None:
    """Cancel tasks. A pending one never starts, and a running one is ended."""
    tasks = session.stub(TasksStub).Cancel(TasksRequest(model=session.model, ids=ids)).tasks
    fields = ("id", "status", "unit", "machine")
    output.show({"actions": [{k: v for k, v in results.describe(task).items() if k in fields} for task in tasks]})


def _await(session: Session, tasks: Sequence[Task], wait: float | None, watch: bool, utc: bool) -> Sequence[Task]:
    if watch and wait is not None:
        raise click.UsageError("give --wait or --watch, not both")
    if not (watch or wait):
        return tasks
    tasks = watching.watch(session, tasks, wait or 0, show_log=False, utc=utc)
    if unfinished := [task for task in tasks if not results.has_ended(task)]:
        raise watching.timed_out(unfinished, "allow longer with --wait")
    return tasks


def _by_operation(session: Session) -> dict[int, list[Task]]:
    grouped: dict[int, list[Task]] = {}
    for task in sorted(session.stub(TasksStub).List(TasksRequest(model=session.model)).tasks, key=lambda task: task.id):
        grouped.setdefault(task.operation, []).append(task)
    return grouped


def _summary(tasks: Sequence[Task]) -> str:
    what = tasks[0].action or names.quote(tasks[0].command, 40)
    return f"{what} run on {names.listing(map(results.label, tasks), 4)}"


def _times(tasks: Sequence[Task]) -> dict[str, float]:
    return {
        "enqueued": tasks[0].enqueued,
        "started": min((task.started for task in tasks if task.started), default=0),
        "completed": max(task.completed for task in tasks) if all(map(results.has_ended, tasks)) else 0,
    }


def _row(tasks: Sequence[Task], utc: bool) -> list[object]:
    times = _times(tasks)
    span = [
        times[name] and results.moment(times[name], utc=utc, form="%Y-%m-%dT%H:%M:%S")
        for name in ("started", "completed")
    ]
    ids = names.listing(str(task.id) for task in tasks).replace(", ", ",")
    return [tasks[0].operation, results.operation_status(tasks), *(each or "" for each in span), ids, _summary(tasks)]


def _describe(tasks: Sequence[Task], utc: bool) -> dict[str, Any]:
    first = tasks[0]
    parameters = (values.decode(first.parameters) or {}) if first.action else {"command": first.command}
    return without_empty(
        {
            "summary": _summary(tasks),
            "status": results.operation_status(tasks),
            "action": {"name": first.action or _EXEC, "parameters": parameters},
            "timing": {name: results.moment(seconds, utc=utc) for name, seconds in _times(tasks).items() if seconds},
            "tasks": {str(task.id): {"host": results.target(task)} | results.describe(task, utc=utc) for task in tasks},
        }
    )
