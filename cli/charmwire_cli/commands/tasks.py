"""Commands that run actions and shell commands, and show or cancel them.

One `run` or `exec` is an operation, with a task for each target.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import click

from charmwire import names, values
from charmwire.errors import CharmwireError, NotFound
from charmwire.v1.operator_pb2 import ApplicationRequest, EnqueueReply, EnqueueRequest, TasksRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, TasksStub
from charmwire.v1.records_pb2 import Task
from charmwire_cli import completion, inputs, invocation, options, terminal
from charmwire_cli.commands import filter_names
from charmwire_cli.output import Output, pass_output, without_empty
from charmwire_cli.render import task_views
from charmwire_cli.session import Session, pass_session

_ACTION_WAIT = 60.0
_COMMAND_WAIT = 300.0
# We cancel a command that runs out of time, so that we know why it ended. The controller does so later if we cannot.
_BACKSTOP = 5.0

_background = click.option("--background", is_flag=True, help="Queue it and return; show-task has the results.")
_STATUSES = ("pending", "running", "completed", "failed", "cancelled", "aborted")
# The action that Juju lists a command as.
_EXEC = "juju-exec"
_wait_option = click.option("--wait", type=options.DURATION, help="Wait up to this long for the end.")
_watch_option = click.option("--watch", is_flag=True, help="Wait for the end, however long it takes.")


@click.command(epilog=options.examples("ctl actions database", "ctl actions database --schema"))
@click.argument("application", shell_complete=completion.applications)
@click.option("--schema", is_flag=True, help="Show each action's parameters, as a JSON Schema.")
@pass_output("tabular")
@pass_session
def actions(session: Session, application: str, schema: bool, output: Output) -> None:
    """List the actions that an application's charm declares."""
    reply = session.stub(ApplicationsStub).Get(ApplicationRequest(model=session.model, application=application))
    declared = sorted(reply.charm.actions.items())
    if not declared and not output.structured:
        terminal.note(f"No actions defined for {application}.")
    elif schema:
        output.show({name: {"description": each.description} | values.decode(each.schema) for name, each in declared})
    else:
        rows = [(name, " ".join(action.description.split())) for name, action in declared]
        output.show(
            {name: action.description for name, action in declared},
            lambda: terminal.table(("Action", "Description"), rows),
        )


@click.command(epilog=options.examples("ctl show-action database backup"))
@click.argument("application", shell_complete=completion.applications)
@click.argument("action")
@pass_output("yaml")
@pass_session
def show_action(session: Session, application: str, action: str, output: Output) -> None:
    """Show an action's description and parameters, as a JSON Schema."""
    reply = session.stub(ApplicationsStub).Get(ApplicationRequest(model=session.model, application=application))
    if action not in reply.charm.actions:
        raise names.not_found("action", action, reply.charm.actions)
    output.show(values.decode(reply.charm.actions[action].schema))


@click.command(
    epilog=options.examples(
        "ctl run database/leader backup",
        "ctl run database/0 database/1 backup file.name=out.gz level=9 --wait 5m",
    )
)
@click.argument(
    "arguments", nargs=-1, metavar="UNIT... ACTION [KEY=VALUE]...", shell_complete=completion.units_then_actions
)
@click.option("--params", metavar="FILE", help="Read parameters from a YAML file; - for stdin.")
@click.option("--string-args", is_flag=True, help="Send each VALUE as text instead of reading it as YAML.")
@click.option("--wait", type=options.DURATION, help="How long to wait; 0 for ever. The action goes on. Default: 60s.")
@_background
@options.utc_option
@options.no_color_option
@pass_output("plain")
@pass_session
def run(
    session: Session,
    arguments: tuple[str, ...],
    params: str | None,
    string_args: bool,
    wait: float | None,
    background: bool,
    utc: bool,
    output: Output,
) -> None:
    """Run an action on units, which may be APP/leader. Dots in a KEY nest it, and pairs override --params.

    It exits 1 if the action cannot start on one of the units, its process fails or the wait runs out. As in Juju,
    action-fail alone leaves the exit code 0.
    """
    if background and wait is not None:
        raise click.UsageError("give --background or --wait, not both")
    units, action, pairs = _split_arguments(arguments)
    parameters = values.encode(inputs.action_parameters(pairs, params, as_strings=string_args))
    reply = _enqueue(session, EnqueueRequest(model=session.model, units=units, action=action, parameters=parameters))
    if not reply.tasks:
        return
    if background:
        _show_queued(reply, output)
        _require_all_queued(reply)
        return
    if not output.structured:
        queued = ", ".join(f"task {task.id} on {task.unit}" for task in reply.tasks)
        terminal.note(f"Running operation {reply.operation}: {queued}")
    patience = _ACTION_WAIT if wait is None else wait
    tasks = task_views.watch(session, reply.tasks, patience, show_log=not output.structured, utc=utc)
    _finish(tasks, output, utc, "the action goes on: see `operations`, or stop it with `cancel-task`")
    _require_all_queued(reply)


@click.command(
    "exec",
    epilog=options.examples(
        "ctl exec --unit database/leader -- config-get port", "ctl exec --application compute 'uptime | cut -d, -f1'"
    ),
)
@click.argument("command", nargs=-1, required=True)
@click.option("-u", "--unit", multiple=True, metavar="UNIT,...", shell_complete=completion.units)
@click.option("-a", "--app", "--application", multiple=True, metavar="APP,...", shell_complete=completion.applications)
@click.option("--machine", multiple=True, metavar="MACHINE,...", shell_complete=completion.machines)
@click.option("--all", "all_", is_flag=True, help="Every machine.")
@click.option("--wait", "--timeout", type=options.DURATION, help="End it after this long; 0 for never. Default: 5m.")
@click.option(
    "--parallel/--no-parallel", default=None, help="Do not take the machine's lock, so that hooks can run beside it."
)
@click.option("-r", "--relation", default="", metavar="RELATION", help="Run in this relation's context.")
@click.option("--remote-unit", default="", metavar="UNIT", help="The remote unit of that context.")
@_background
@options.utc_option
@options.no_color_option
@options.ineffective("--execution-group", why="a machine has one lock", takes_value=True)
@options.unsupported("--operator", why="it is for Kubernetes")
@pass_output("plain")
@pass_session
def exec_(
    session: Session,
    command: tuple[str, ...],
    unit: tuple[str, ...],
    app: tuple[str, ...],
    machine: tuple[str, ...],
    all_: bool,
    wait: float | None,
    parallel: bool | None,
    relation: str,
    remote_unit: str,
    background: bool,
    utc: bool,
    output: Output,
) -> None:
    """Run a shell command on units, where hook tools work, or on machines.

    One argument goes to the shell as written; several are quoted as separate words. The command is ended if the wait
    runs out or ctl is killed.
    """
    if bool(unit or app or machine) == all_:
        raise click.UsageError("say where to run it: --all, or any of --unit, --application and --machine")
    patience = wait if wait is not None else 0 if background else _COMMAND_WAIT
    join = _join_as_juju if invocation.as_juju() else shlex.join
    request = EnqueueRequest(
        model=session.model,
        units=options.split_commas(unit),
        applications=options.split_commas(app),
        machines=options.split_commas(machine),
        all_machines=all_,
        command=command[0] if len(command) == 1 else join(command),
        parallel=invocation.as_juju() if parallel is None else parallel,
        timeout=patience + _BACKSTOP if patience and not background else patience,
        relation=relation,
        remote_unit=remote_unit,
    )
    reply = _enqueue(session, request)
    if not reply.tasks:
        return
    if background:
        _show_queued(reply, output)
        _require_all_queued(reply)
        return
    try:
        tasks = task_views.watch(session, reply.tasks, patience, show_log=False, utc=utc, cancel_on_disconnect=True)
    except KeyboardInterrupt:
        _cancel(session, reply.tasks)
        raise
    _cancel(session, tasks)
    _finish(tasks, output, utc, "the command was cancelled there; allow it longer with --wait")
    _require_all_queued(reply)


def _split_arguments(arguments: Sequence[str]) -> tuple[Sequence[str], str, Sequence[str]]:
    """Units, the action, and its parameters."""
    count = next((index for index, each in enumerate(arguments) if "/" not in each or "=" in each), len(arguments))
    if not count:
        raise click.UsageError("name a unit first, such as database/0 or database/leader")
    if count == len(arguments) or "=" in arguments[count]:
        raise click.UsageError("name an action after the units")
    return arguments[:count], arguments[count], arguments[count + 1 :]


def _enqueue(session: Session, request: EnqueueRequest) -> EnqueueReply:
    reply = session.stub(TasksStub).Enqueue(request)
    if not (reply.tasks or reply.refusals):
        reply.refusals.append("the model has no machines")
    if not reply.tasks:
        _require_all_queued(reply)
    terminal.note(*dict.fromkeys(reply.refusals))
    return reply


def _require_all_queued(reply: EnqueueReply) -> None:
    """Fail if a target was refused. Juju exits 0 then, and so does its shim."""
    if reply.refusals and not invocation.as_juju():
        # With "task failed" in it, jubilant raises the same error as it does for Juju.
        raise CharmwireError("task failed to start: " + "\n".join(dict.fromkeys(reply.refusals)))


def _cancel(session: Session, tasks: Sequence[Task]) -> None:
    if ids := [task.id for task in tasks if not task_views.has_ended(task)]:
        try:
            session.stub(TasksStub).Cancel(TasksRequest(model=session.model, ids=ids))
        except CharmwireError as error:
            terminal.warn(f"cannot cancel the command: {error}")


def _show_queued(reply: EnqueueReply, output: Output) -> None:
    queued = {task_views.target(task): {"id": str(task.id)} for task in reply.tasks}
    if output.structured:
        output.show(queued)
    terminal.note(
        f"Scheduled operation {reply.operation} with task {names.listing(str(task.id) for task in reply.tasks)}",
        f"Check on it with `show-task {reply.tasks[0].id}`",
    )


def _finish(tasks: Sequence[Task], output: Output, utc: bool, advice: str) -> None:
    ended = [task for task in tasks if task_views.has_ended(task)]
    if not output.structured:
        task_views.show_plain(ended, output, headed=len(tasks) > 1)
    elif ended:
        output.show({task_views.target(task): task_views.describe(task, utc=utc) for task in ended})
    if unfinished := [task for task in tasks if not task_views.has_ended(task)]:
        raise task_views.timed_out(unfinished, advice)
    if failed := [task for task in tasks if task_views.fails_command(task)]:
        raise CharmwireError(task_views.failure_message(failed))


@click.command(epilog=options.examples("ctl show-task 2", "ctl show-task 2 --wait 1m --format json"))
@click.argument("task_id", type=options.ID, metavar="ID")
@_wait_option
@_watch_option
@options.utc_option
@pass_output("plain")
@pass_session
def show_task(session: Session, task_id: int, wait: float | None, watch: bool, utc: bool, output: Output) -> None:
    """Show a task's status, log and results."""
    tasks = session.stub(TasksStub).List(TasksRequest(model=session.model, ids=[task_id])).tasks
    if not tasks:
        raise NotFound(f"task {task_id} not found; `operations` lists those that are kept")
    (task,) = _await(session, tasks, wait, watch, utc)
    output.show(task_views.describe(task, utc=utc))


@click.command(epilog=options.examples("ctl show-operation 1"))
@click.argument("operation", type=options.ID, metavar="ID")
@_wait_option
@_watch_option
@options.utc_option
@pass_output("yaml")
@pass_session
def show_operation(
    session: Session, operation: int, wait: float | None, watch: bool, utc: bool, output: Output
) -> None:
    """Show an operation with the results of all its tasks."""
    if not (tasks := _by_operation(session).get(operation)):
        raise NotFound(f"operation {operation} not found; `operations` lists those that are kept")
    output.show(_describe_operation(_await(session, tasks, wait, watch, utc), utc))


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

    def concerned(tasks: Sequence[Task]) -> set[str]:
        return {name for task in tasks for name in (task_views.target(task), names.application_of(task.unit))}

    def matches(tasks: Sequence[Task]) -> bool:
        return (
            (not statuses or task_views.operation_status(tasks) in statuses)
            and (not chosen or (tasks[0].action or _EXEC) in chosen)
            and (not targets or bool(targets & concerned(tasks)))
        )

    kept = _by_operation(session).values()
    filter_names.check(session, sorted(targets.difference(*map(concerned, kept))))
    found = [tasks for tasks in kept if matches(tasks)]
    found = found[: -offset or None][-(limit or 0) :]
    if not found and not output.structured:
        terminal.note("No operations match.")
        return
    header = ("ID", "Status", "Started", "Finished", "Task IDs", "Summary")
    output.show(
        {str(tasks[0].operation): _describe_operation(tasks, utc) for tasks in found},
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
    output.show({"actions": [{k: v for k, v in task_views.describe(task).items() if k in fields} for task in tasks]})


def _await(session: Session, tasks: Sequence[Task], wait: float | None, watch: bool, utc: bool) -> Sequence[Task]:
    if watch and wait is not None:
        raise click.UsageError("give --wait or --watch, not both")
    if not (watch or wait):
        return tasks
    tasks = task_views.watch(session, tasks, wait or 0, show_log=False, utc=utc)
    if unfinished := [task for task in tasks if not task_views.has_ended(task)]:
        raise task_views.timed_out(unfinished, "allow longer with --wait")
    return tasks


def _by_operation(session: Session) -> dict[int, list[Task]]:
    grouped: dict[int, list[Task]] = {}
    for task in sorted(session.stub(TasksStub).List(TasksRequest(model=session.model)).tasks, key=lambda task: task.id):
        grouped.setdefault(task.operation, []).append(task)
    return grouped


def _summary(tasks: Sequence[Task]) -> str:
    what = tasks[0].action or names.quote(tasks[0].command, 40)
    return f"{what} run on {names.listing(map(task_views.label, tasks), 4)}"


def _times(tasks: Sequence[Task]) -> dict[str, float]:
    return {
        "enqueued": tasks[0].enqueued,
        "started": min((task.started for task in tasks if task.started), default=0),
        "completed": max(task.completed for task in tasks) if all(map(task_views.has_ended, tasks)) else 0,
    }


def _row(tasks: Sequence[Task], utc: bool) -> list[object]:
    times = _times(tasks)
    span = [
        times[name] and task_views.format_time(times[name], utc=utc, form="%Y-%m-%dT%H:%M:%S")
        for name in ("started", "completed")
    ]
    ids = names.listing(str(task.id) for task in tasks).replace(", ", ",")
    return [
        tasks[0].operation,
        task_views.operation_status(tasks),
        *(each or "" for each in span),
        ids,
        _summary(tasks),
    ]


def _describe_operation(tasks: Sequence[Task], utc: bool) -> dict[str, Any]:
    first = tasks[0]
    parameters = (values.decode(first.parameters) or {}) if first.action else {"command": first.command}
    return without_empty(
        {
            "summary": _summary(tasks),
            "status": task_views.operation_status(tasks),
            "action": {"name": first.action or _EXEC, "parameters": parameters},
            "timing": {
                name: task_views.format_time(seconds, utc=utc) for name, seconds in _times(tasks).items() if seconds
            },
            "tasks": {
                str(task.id): {"host": task_views.target(task)} | task_views.describe(task, utc=utc) for task in tasks
            },
        }
    )


def _join_as_juju(words: Sequence[str]) -> str:
    """One shell command, as Juju makes it of `exec`'s arguments.

    Only a word with white space, `"`, `$` or `\\` is quoted, so suites can pass `|`, `>` and `*.log` as words.
    """
    return " ".join(_double_quoted(word) if re.search(r'[\s"$\\]', word) else word for word in words)


def _double_quoted(word: str) -> str:
    return '"' + re.sub(r'["$\\]', r"\\\g<0>", word) + '"'
