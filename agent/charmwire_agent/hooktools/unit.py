"""The tools about the unit itself: config, goal state, credential, status, version, log, stored state and reboot."""

import datetime
from collections.abc import Callable, Mapping

from charmwire import limits, values
from charmwire.charm import options
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Refused, TooLarge
from charmwire.names import quote
from charmwire.state import queries
from charmwire.v1.agent_pb2 import GoalState, SetStatusRequest, SetWorkloadVersionRequest
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.records_pb2 import Application, FormerConfig, UnitState, WorkloadStatus
from charmwire_agent.hooktools.context import HookContext, HookResult, OutOfBand, Toolbox, ToolCall, ToolState, readable
from charmwire_agent.hooktools.leadership import Leadership
from charmwire_host.hookargs import output, pairs
from charmwire_host.hookargs.flags import Flag, Spec

toolbox = Toolbox()

CONFIG_GET = Spec(
    "config-get",
    "[KEY]",
    "Print the application's config, or one value of it.",
    (Flag("a all", "Include the options that have no value."), *output.FORMATS),
)
GOAL_STATE = Spec(
    "goal-state", "", "Print the units and related applications that are wanted.", output.STRUCTURED_FORMATS
)
CREDENTIAL_GET = Spec("credential-get", "", "Print the cloud, to a trusted application.", output.FORMATS)
REBOOT = Spec(
    "juju-reboot",
    "",
    "Reboot the machine when the hook succeeds. One without systemd, or a local one, restarts only its agent.",
    (Flag("now", "Kill the hook and reboot at once. The hook runs again afterwards."),),
)
_STATES = ("maintenance", "blocked", "waiting", "active")
_LEVELS = {level: level for level in ("TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")} | {"WARN": "WARNING"}
_APPLICATION = Flag("application", "The application's status. Only for the leader.")
STATUS_SET = Spec("status-set", f"{'|'.join(_STATES)} [MESSAGE]", "Set the workload's status.", (_APPLICATION,))
STATUS_GET = Spec(
    "status-get",
    "",
    "Print the workload's status.",
    (_APPLICATION, Flag("include-data", "Add the message and the status data."), *output.FORMATS),
)
VERSION_SET = Spec("application-version-set", "VERSION", "Record the workload's version.")
LOG = Spec(
    "juju-log",
    "WORD ...",
    "Write a message to the model's log.",
    (Flag("l log-level", "The level.", "INFO"), Flag("debug", "Log at DEBUG."), output.IGNORED_FORMAT),
)
MAX_KEY_BYTES = 256
MAX_VALUE_BYTES = 64 * 2**10
STATE_GET = Spec(
    "state-get",
    "[KEY|-]",
    "Print the unit's stored state, or one value of it.",
    (Flag("strict", "Fail if the key is missing."), *output.FORMATS),
)
STATE_SET = Spec("state-set", "[KEY=VALUE ...]", "Store values for the unit when the hook succeeds.", (pairs.FILE,))
STATE_DELETE = Spec("state-delete", "KEY", "Delete a stored value when the hook succeeds.")


def _config(seen: Application | FormerConfig, charm: Charm, call: ToolCall) -> object:
    (key,) = call.args.operands(optional=1)
    if key and call.args.on("all"):
        raise InvalidInput("cannot use argument --all together with key")
    config = options.effective(charm, seen.config)
    if key:
        return config.get(key)
    return {name: value for name, value in config.items() if value is not None or call.args.on("all")}


@toolbox.in_hook(CONFIG_GET)
async def config_get(hook: HookContext, call: ToolCall) -> object:
    return _config(queries.config_of(hook.state, hook.unit), hook.charm, call)


@toolbox.out_of_band(CONFIG_GET)
async def config_get_out_of_band(outside: OutOfBand, call: ToolCall) -> object:
    unit = await outside.unit()
    application, installed = queries.application_of(outside.view, unit), queries.progress(outside.view, unit).charm
    charm = queries.charm(outside.view, installed if installed.digest else application.charm)
    return _config(queries.config_of(outside.view, unit), charm, call)


@toolbox.in_hook(GOAL_STATE)
async def goal_state(hook: HookContext, call: ToolCall) -> object:
    call.args.operands()
    goal = await hook.link.agent.GetGoalState(hook.attempt)
    relations = {endpoint: _goals(related.members) for endpoint, related in goal.relations.items()}
    return {"units": _goals(goal.units), "relations": relations}


def _goals(entries: Mapping[str, GoalState.Entry]) -> dict[str, dict[str, str]]:
    return {
        name: {
            "status": entry.status,
            "since": f"{datetime.datetime.fromtimestamp(entry.since, datetime.UTC):%Y-%m-%d %H:%M:%SZ}",
        }
        for name, entry in entries.items()
    }


@toolbox.in_hook(CREDENTIAL_GET)
async def credential_get(hook: HookContext, call: ToolCall) -> object:
    call.args.operands()
    application = queries.application_of(hook.state, hook.unit)
    if not queries.config_of(hook.state, hook.unit).trusted:
        raise PermissionDenied(
            f"cannot access cloud credentials: permission denied; run `ctl trust {application.name}`"
        )
    # There is no cloud behind the machines, so this is what Juju says of machines that it was simply given.
    cloud = {"type": "manual", "name": "localhost", "region": "default", "credential": {"auth-type": "empty"}}
    return cloud | {"endpoint": queries.facts(hook.state, hook.unit.machine).address}


class Reboot(ToolState):
    now = False

    def finish(self, result: HookResult) -> None:
        result.reboot, result.reboot_now = True, self.now


@toolbox.in_hook(REBOOT)
async def juju_reboot(hook: HookContext, call: ToolCall) -> None:
    call.args.operands()
    if hook.task and hook.task.action:
        raise Refused("juju-reboot is not supported when running an action")
    reboot = hook.tool_state(Reboot)
    if call.args.on("now"):
        reboot.now = True
        hook.runner.kill()


@toolbox.in_hook(STATUS_SET)
async def status_set(hook: HookContext, call: ToolCall) -> None:
    state, message = call.args.operands("status", optional=1)
    if state not in _STATES:
        raise InvalidInput(f"invalid status {quote(state)}, expected one of [{' '.join(_STATES)}]")
    if application := call.args.on("application"):
        await hook.tool_state(Leadership).require("set the application's status")
    request = SetStatusRequest(
        attempt=hook.attempt, application=application, state=state, message=readable(message), start=hook.start
    )
    await hook.link.agent.SetStatus(request)


@toolbox.in_hook(STATUS_GET)
async def status_get(hook: HookContext, call: ToolCall) -> object:
    call.args.operands()
    if application := call.args.on("application"):
        await hook.tool_state(Leadership).require("get the application's status")
    reply = await hook.link.agent.GetStatus(hook.attempt)
    with_data = call.args.on("include-data")

    def describe(status: WorkloadStatus) -> dict[str, object]:
        data = {"message": status.message, "status-data": {}} if with_data else {}
        return {"status": status.state or "unknown", **data}

    described = describe(reply.application if application else reply.unit)
    if not with_data and call.args.text("format") == "smart":
        return described["status"]
    if application:
        units = {"units": {name: describe(status) for name, status in reply.units.items()}}
        # Juju nests the units, while ops' hookcmds.status_get() looks for them at the top.
        return {"application-status": described | units} | (units if call.args.text("format") == "json" else {})
    return described


@toolbox.in_hook(VERSION_SET)
async def application_version_set(hook: HookContext, call: ToolCall) -> None:
    (version,) = call.args.operands("version")
    await hook.link.agent.SetWorkloadVersion(SetWorkloadVersionRequest(attempt=hook.attempt, version=readable(version)))


@toolbox.in_hook(LOG)
async def juju_log(hook: HookContext, call: ToolCall) -> None:
    _log(hook.runner.log, call)


@toolbox.out_of_band(LOG)
async def juju_log_out_of_band(outside: OutOfBand, call: ToolCall) -> None:
    _log(outside.log, call)


def _log(log: Callable[[str, str], None], call: ToolCall) -> None:
    if not call.args.words:
        raise InvalidInput("no message specified")
    level = "DEBUG" if call.args.on("debug") else _LEVELS.get(call.args.text("log-level").upper(), "INFO")
    log(level, readable(" ".join(call.args.words)))


class StoredState(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self._stored = dict((hook.state.get(UnitState, hook.unit.name) or UnitState()).values)
        self.values = dict(self._stored)

    def finish(self, result: HookResult) -> None:
        result.writes.state.update({key: text for key, text in self.values.items() if self._stored.get(key) != text})
        result.writes.state_deleted.extend(sorted(self._stored.keys() - self.values.keys()))


@toolbox.in_hook(STATE_GET)
async def state_get(hook: HookContext, call: ToolCall) -> object:
    (key,) = call.args.operands(optional=1)
    stored = hook.tool_state(StoredState).values
    if key in ("", "-"):
        return dict(stored) or None
    if key not in stored and call.args.on("strict"):
        raise NotFound(f"{quote(key)} not found")
    return stored.get(key, "")


@toolbox.in_hook(STATE_SET)
async def state_set(hook: HookContext, call: ToolCall) -> None:
    new = pairs.from_arguments(call.args, call.files)
    for key, value in new.items():
        if len(key.encode()) > MAX_KEY_BYTES:
            raise TooLarge(f"cannot store {quote(key)}: a key may have at most {MAX_KEY_BYTES} bytes")
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise TooLarge(f"cannot store {quote(key)}: a value may have at most {MAX_VALUE_BYTES >> 10} KiB")
    stored = hook.tool_state(StoredState).values
    limits.check_map_size("the unit's state", stored | new)
    stored.update(new)


@toolbox.in_hook(STATE_DELETE)
async def state_delete(hook: HookContext, call: ToolCall) -> None:
    (key,) = call.args.operands("key")
    hook.tool_state(StoredState).values.pop(values.text(key), None)
