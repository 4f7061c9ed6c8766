"""What a unit says about itself, all of which takes effect at once: its status, its version and its log."""

from collections.abc import Callable

from charmwire.errors import InvalidInput
from charmwire.names import quote
from charmwire.v1.agent_pb2 import SetStatusRequest, SetWorkloadVersionRequest
from charmwire.v1.records_pb2 import WorkloadStatus
from charmwire_agent.hooktools.context import HookContext
from charmwire_agent.hooktools.leadership import Leadership
from charmwire_agent.hooktools.tool import Call, OutOfBand, Toolbox, readable
from charmwire_host.hookargs import output
from charmwire_host.hookargs.flags import Flag, Spec

toolbox = Toolbox()

_STATES = ("maintenance", "blocked", "waiting", "active")
_LEVELS = {level: level for level in ("TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")} | {"WARN": "WARNING"}
_APPLICATION = Flag("application", "The application's status. Only for the leader.")

SET = Spec("status-set", f"{'|'.join(_STATES)} [MESSAGE]", "Set the workload's status.", (_APPLICATION,))
GET = Spec(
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


@toolbox.in_hook(SET)
async def status_set(hook: HookContext, call: Call) -> None:
    state, message = call.args.operands("status", optional=1)
    if state not in _STATES:
        raise InvalidInput(f"invalid status {quote(state)}, expected one of [{' '.join(_STATES)}]")
    if application := call.args.on("application"):
        await hook.part(Leadership).require("set the application's status")
    await hook.link.agent.SetStatus(
        SetStatusRequest(attempt=hook.attempt, application=application, state=state, message=readable(message))
    )


@toolbox.in_hook(GET)
async def status_get(hook: HookContext, call: Call) -> object:
    call.args.operands()
    if application := call.args.on("application"):
        await hook.part(Leadership).require("get the application's status")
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
async def application_version_set(hook: HookContext, call: Call) -> None:
    (version,) = call.args.operands("version")
    await hook.link.agent.SetWorkloadVersion(SetWorkloadVersionRequest(attempt=hook.attempt, version=readable(version)))


@toolbox.in_hook(LOG)
async def juju_log(hook: HookContext, call: Call) -> None:
    _log(hook.log, call)


@toolbox.out_of_band(LOG)
async def juju_log_now(outside: OutOfBand, call: Call) -> None:
    _log(outside.log, call)


def _log(log: Callable[[str, str], None], call: Call) -> None:
    if not call.args.words:
        raise InvalidInput("no message specified")
    level = "DEBUG" if call.args.on("debug") else _LEVELS.get(call.args.text("log-level").upper(), "INFO")
    log(level, readable(" ".join(call.args.words)))
