"""The unit and its surroundings: config-get, goal-state, credential-get and juju-reboot."""

import datetime
from collections.abc import Mapping

from charmwire.charm import options
from charmwire.errors import InvalidInput, PermissionDenied, Refused
from charmwire.state import queries
from charmwire.v1.agent_pb2 import GoalState
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.records_pb2 import Application
from charmwire_agent.hooktools.context import HookContext, HookResult, Part
from charmwire_agent.hooktools.tool import Call, OutOfBand, Toolbox
from charmwire_host.hookargs import output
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


def _config(application: Application, charm: Charm, call: Call) -> object:
    (key,) = call.args.operands(optional=1)
    if key and call.args.on("all"):
        raise InvalidInput("cannot use argument --all together with key")
    config = options.effective(charm, application.config)
    if key:
        return config.get(key)
    return {name: value for name, value in config.items() if value is not None or call.args.on("all")}


@toolbox.in_hook(CONFIG_GET)
async def config_get(hook: HookContext, call: Call) -> object:
    return _config(queries.application_of(hook.state, hook.unit), hook.charm, call)


@toolbox.out_of_band(CONFIG_GET)
async def config_get_now(outside: OutOfBand, call: Call) -> object:
    unit = await outside.unit()
    application, installed = queries.application_of(outside.view, unit), queries.progress(outside.view, unit).charm
    return _config(application, queries.charm(outside.view, installed if installed.digest else application.charm), call)


@toolbox.in_hook(GOAL_STATE)
async def goal_state(hook: HookContext, call: Call) -> object:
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
async def credential_get(hook: HookContext, call: Call) -> object:
    call.args.operands()
    application = queries.application_of(hook.state, hook.unit)
    if not application.trusted:
        raise PermissionDenied(
            f"cannot access cloud credentials: permission denied; run `ctl trust {application.name}`"
        )
    # There is no cloud behind the machines, so this is what Juju says of machines that it was simply given.
    cloud = {"type": "manual", "name": "localhost", "region": "default", "credential": {"auth-type": "empty"}}
    return cloud | {"endpoint": queries.facts(hook.state, hook.unit.machine).address}


class Reboot(Part):
    now = False

    def finish(self, result: HookResult) -> None:
        result.reboot, result.reboot_now = True, self.now


@toolbox.in_hook(REBOOT)
async def juju_reboot(hook: HookContext, call: Call) -> None:
    call.args.operands()
    if hook.task and hook.task.action:
        raise Refused("juju-reboot is not supported when running an action")
    reboot = hook.part(Reboot)
    if call.args.on("now"):
        reboot.now = True
        hook.run.kill()
