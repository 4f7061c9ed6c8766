"""Running actions and shell commands."""

import shlex
from collections.abc import Sequence

import click

from charmwire import names, values
from charmwire.errors import CharmwireError
from charmwire.v1.operator_pb2 import ApplicationRequest, EnqueueReply, EnqueueRequest, TasksRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, TasksStub
from charmwire.v1.records_pb2 import Task
from charmwire_cli import completion, inputs, invocation, options, terminal
from charmwire_cli.compat import shell_words
from charmwire_cli.output import Output, pass_output
from charmwire_cli.session import Session, pass_session
from charmwire_cli.tasks import results, watching

_ACTION_WAIT = 60.0
_COMMAND_WAIT = 300.0
# We cancel a command that runs out of time, so that we know why it ended. The controller does so later if we cannot.
_BACKSTOP = 5.0

_background = click.option("--background", is_flag=True, help="Queue it and return; show-task has the results.")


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
    units, action, pairs = split_arguments(arguments)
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
    tasks = watching.watch(session, reply.tasks, patience, show_log=not output.structured, utc=utc)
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
    join = shell_words.joined if invocation.as_juju() else shlex.join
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
        tasks = watching.watch(session, reply.tasks, patience, show_log=False, utc=utc, cancel_on_disconnect=True)
    except KeyboardInterrupt:
        _cancel(session, reply.tasks)
        raise
    _cancel(session, tasks)
    _finish(tasks, output, utc, "the command was cancelled there; allow it longer with --wait")
    _require_all_queued(reply)


def split_arguments(arguments: Sequence[str]) -> tuple[Sequence[str], str, Sequence[str]]:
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
    if ids := [task.id for task in tasks if not results.has_ended(task)]:
        try:
            session.stub(TasksStub).Cancel(TasksRequest(model=session.model, ids=ids))
        except CharmwireError as error:
            terminal.warn(f"cannot cancel the command: {error}")


def _show_queued(reply: EnqueueReply, output: Output) -> None:
    queued = {results.target(task): {"id": str(task.id)} for task in reply.tasks}
    if output.structured:
        output.show(queued)
    terminal.note(
        f"Scheduled operation {reply.operation} with task {names.listing(str(task.id) for task in reply.tasks)}",
        f"Check on it with `show-task {reply.tasks[0].id}`",
    )


def _finish(tasks: Sequence[Task], output: Output, utc: bool, advice: str) -> None:
    ended = [task for task in tasks if results.has_ended(task)]
    if not output.structured:
        watching.show_plain(ended, output, headed=len(tasks) > 1)
    elif ended:
        output.show({results.target(task): results.describe(task, utc=utc) for task in ended})
    if unfinished := [task for task in tasks if not results.has_ended(task)]:
        raise watching.timed_out(unfinished, advice)
    if failed := [task for task in tasks if results.fails_command(task)]:
        raise CharmwireError(results.failure_message(failed))
