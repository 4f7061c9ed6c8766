"""The action-* tools."""

from typing import Any

from charmwire import limits, names, values
from charmwire.errors import InvalidInput, Refused, TooLarge
from charmwire.v1.agent_pb2 import LogTaskRequest
from charmwire.v1.records_pb2 import TaskResult
from charmwire_agent.hooktools.context import HookContext, HookResult, Toolbox, ToolCall, ToolState, readable
from charmwire_host.hookargs import output, pairs
from charmwire_host.hookargs.flags import Spec

toolbox = Toolbox()

_RESERVED = ("stdout", "stderr", "stdout-encoding", "stderr-encoding")

GET = Spec("action-get", "[KEY[.KEY...]]", "Print the action's parameters, or one of them.", output.FORMATS)
SET = Spec("action-set", "KEY[.KEY...]=VALUE ...", "Add to the action's results. Dots nest.")
FAIL = Spec("action-fail", "[MESSAGE]", "Mark the action as failed, without stopping it.")
LOG = Spec("action-log", "WORD ...", "Record the action's progress.")


class RunningAction(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        if not (hook.task and hook.task.action):
            raise Refused("not running an action")
        self.parameters = values.decode(hook.task.parameters) or {}
        self.result = TaskResult()

    def finish(self, result: HookResult) -> None:
        result.task.CopyFrom(self.result)


@toolbox.in_hook(GET)
async def action_get(hook: HookContext, call: ToolCall) -> object:
    (path,) = call.args.operands(optional=1)
    found = hook.tool_state(RunningAction).parameters
    for key in path.split(".") if path else ():
        found = found.get(key) if isinstance(found, dict) else None
    return found


@toolbox.in_hook(SET)
async def action_set(hook: HookContext, call: ToolCall) -> None:
    new = pairs.from_words(call.args.words)
    for path in new:
        _check_key(path)
    result = hook.tool_state(RunningAction).result
    tree: dict[str, Any] = values.decode(result.values) or {}
    for path, text in new.items():
        *parents, leaf = path.split(".")
        branch = tree
        for key in parents:
            if not isinstance(branch.get(key), dict):
                branch[key] = {}
            branch = branch[key]
        branch[leaf] = text
    encoded = values.encode(tree)
    if encoded.ByteSize() > limits.MAX_MAP_BYTES:
        raise TooLarge(f"cannot store the results: the limit is {limits.MAX_MAP_BYTES >> 20} MiB; write them to a file")
    result.values.CopyFrom(encoded)


def _check_key(path: str) -> None:
    if path.partition(".")[0] in _RESERVED:
        raise InvalidInput(f"cannot set reserved action key {names.quote(path)}")
    if not all(names.is_valid("action", key) for key in path.split(".")):
        raise InvalidInput(
            f"key {names.quote(path)} must start and end with lowercase alphanumeric, "
            "and contain only lowercase alphanumeric, hyphens and periods"
        )


@toolbox.in_hook(FAIL)
async def action_fail(hook: HookContext, call: ToolCall) -> None:
    (message,) = call.args.operands(optional=1)
    result = hook.tool_state(RunningAction).result
    result.failed = True
    result.message = (
        readable(message) if call.args.words else "action failed without reason given, check action for errors"
    )


@toolbox.in_hook(LOG)
async def action_log(hook: HookContext, call: ToolCall) -> None:
    if not call.args.words:
        raise InvalidInput("no message specified")
    hook.tool_state(RunningAction)
    await hook.link.agent.LogTask(LogTaskRequest(attempt=hook.attempt, text=readable(" ".join(call.args.words))))
