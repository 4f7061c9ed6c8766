"""How a workload reaches its own charm: unit-wake, and juju-exec with its older name juju-run."""

import contextlib
import dataclasses
import itertools
import re
from typing import cast

from charmwire import names, values
from charmwire.errors import InvalidInput, NotFound, Refused, Unavailable
from charmwire.v1.operator_pb2 import EnqueueRequest, TasksRequest
from charmwire.v1.operator_pb2_grpc import TasksStub
from charmwire.v1.records_pb2 import Task, Unit
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire_agent.connection.link import Link
from charmwire_agent.hooktools.context import HookContext, NotInHook, OutOfBand, Toolbox, ToolCall
from charmwire_host.hookargs import relations
from charmwire_host.hookargs.flags import Arguments, Flag, Spec

toolbox = Toolbox()

WAKE = Spec(
    "unit-wake",
    "",
    "Have the unit's update-status hook run. Repeated requests become one.",
    (Flag("after", "Wait this long first, such as 30s.", ""), relations.TIMEOUT),
)
EXEC = Spec(
    "juju-exec",
    "[UNIT] COMMANDS",
    "Run shell commands as a hook of the unit, and pass on their output and exit code.",
    (
        Flag("u unit", "Another unit of this machine to run them as.", ""),
        dataclasses.replace(relations.RELATION, help="Run them as a hook of this relation."),
        Flag("remote-unit", "With -r, the hook's remote unit. By default the other side's, if it has only one.", ""),
        Flag("remote-app", "With -r, the other side's application; no remote unit is then assumed.", ""),
        Flag("force-remote-unit", "Take --remote-unit as it is, even if that unit is not in the relation."),
        Flag("no-context", "Run them on the machine, as no unit and with no hook tools."),
        Flag("timeout", "Cancel them if they have not ended after this long. By default, never.", ""),
    ),
    "They wait their turn among the machine's hooks, so a running hook cannot call this.",
)
RUN = dataclasses.replace(EXEC, name="juju-run")


@toolbox.in_hook(WAKE)
async def unit_wake(hook: HookContext, call: ToolCall) -> None:
    request = _wake_request(Actor(unit=hook.unit.name, unit_id=hook.unit.id), call.args)
    await hook.link.stub(RelationDataStub).Wake(request, timeout=call.hook_timeout)


@toolbox.out_of_band(WAKE)
async def unit_wake_out_of_band(outside: OutOfBand, call: ToolCall) -> None:
    await call.ask(outside.link.stub(RelationDataStub).Wake, _wake_request(outside.actor, call.args), writes=True)


def _wake_request(actor: Actor, args: Arguments) -> WakeRequest:
    args.operands()
    return WakeRequest(actor=actor, after=args.seconds("after"))


def _not_in_a_hook(call: ToolCall) -> NotInHook:
    return NotInHook(
        f"cannot use {call.args.spec.name} inside a running hook, which it would wait for; "
        f"run the commands directly, or detach them with `setsid -f $CHARMWIRE_TOOLS/{call.args.spec.name} ...`"
    )


@toolbox.in_hook(EXEC)
@toolbox.in_hook(RUN)
async def juju_exec(hook: HookContext, call: ToolCall) -> None:
    raise _not_in_a_hook(call)


@toolbox.out_of_band(EXEC)
@toolbox.out_of_band(RUN)
async def juju_exec_out_of_band(outside: OutOfBand, call: ToolCall) -> None:
    request = _exec_request(outside, call.args)
    call.caller.limit_wait_in_hook(_not_in_a_hook(call))
    reply = await call.ask(outside.link.stub(TasksStub).Enqueue, request, writes=True)
    if not reply.tasks:
        raise NotFound("; ".join(reply.refusals))
    task = await _ended(outside.link, reply.tasks[0].id)
    await call.caller.print(task.result.stdout)
    await call.caller.print_error(task.result.stderr)
    code = task.result.return_code
    if task.state != Task.COMPLETED and (code == 0 or task.state != Task.FAILED):
        raise Refused(f"the commands did not finish: {task.result.message or Task.State.Name(task.state).lower()}")
    call.exit_code = code if code >= 0 else 128 - code


def _exec_request(outside: OutOfBand, args: Arguments) -> EnqueueRequest:
    args.operands("commands", optional=0 if args.text("unit") else 1)
    unit, command = args.words if len(args.words) == 2 else (args.text("unit"), args.words[0])
    if not command.strip():
        raise InvalidInput("no commands specified")
    request = EnqueueRequest(
        command=values.text(command),
        relation=relations.reference(args),
        remote_unit=args.text("remote-unit") and names.check("unit", args.text("remote-unit")),
        remote_application=args.text("remote-app") and names.check("application", args.text("remote-app")),
        force_remote_unit=args.on("force-remote-unit"),
        timeout=args.seconds("timeout"),
    )
    if (request.remote_unit or request.remote_application) and not request.relation:
        raise InvalidInput(f"--remote-{'unit' if request.remote_unit else 'app'} needs a relation; name one with -r")
    if not args.on("no-context"):
        request.units.append(_unit_name(unit or outside.actor.unit))
    elif unit or request.relation:
        raise InvalidInput("cannot use --no-context with a unit or a relation; give only the commands, as one argument")
    elif own := outside.view.get(Unit, outside.actor.unit):
        request.machines.append(own.machine)
    else:
        raise NotFound(f"cannot find the machine of {outside.actor.unit}: its agent has not heard of that unit")
    return request


def _unit_name(name_or_tag: str) -> str:
    unit = re.sub(r"^unit-(.+)-([0-9]+)$", r"\1/\2", name_or_tag)
    if not names.is_valid("unit", unit):
        raise InvalidInput(f"invalid unit name {names.quote(unit)}; quote the commands as one argument")
    return unit


async def _ended(link: Link, task_id: int) -> Task:
    """Watch the task to its end. If the caller is killed the stream closes, which cancels the task."""
    request = TasksRequest(ids=[task_id], cancel_on_disconnect=True)
    failures = itertools.count(1)
    while True:
        with contextlib.suppress(Unavailable):
            async with contextlib.aclosing(link.stub(TasksStub).Watch(request)) as changes:
                async for task in changes:
                    if task.state not in (Task.PENDING, Task.RUNNING):
                        return cast(Task, task)
        await link.pause(next(failures))
