"""What the control plane says about itself."""

import functools

from charmwire import names
from charmwire.errors import Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest, UpgradeAgentRequest
from charmwire.v1.records_pb2 import ControllerRun, Machine, Model, Presence
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.db.txn import Txn
from charmwire_controller.ha import election, members
from charmwire_controller.ha.membership import ControllerCluster
from charmwire_controller.model import lookup
from charmwire_controller.views import redaction


def routes(this: ControllerRun, cluster: ControllerCluster) -> Routes:
    return {
        "Controllers.Show": Handler(functools.partial(_show, cluster)),
        "Controllers.UpgradeAgent": Handler(functools.partial(_upgrade_agent, this), "upgrade"),
    }


async def _show(cluster: ControllerCluster, call: Call, request: ShowControllerRequest) -> ControllerDetails:
    shared = await call.read()
    details = cluster.describe()
    details.now = call.database.now()
    details.controllers.extend(sorted(shared.all(ControllerRun), key=lambda run: names.natural(run.controller)))
    runs = {run.run for run in details.controllers if not run.lost}
    details.seats.extend(members.in_order(shared))
    details.keeper = (election.primary(shared) or ControllerRun()).controller
    for state in map(call.database.partition, call.database.models()):
        if (model := state.get(Model, "model")) is None:
            continue
        details.models.append(model if call.may_write else redaction.model(model))
        for machine in sorted(state.all(Machine), key=lambda each: names.natural(each.name)):
            presence = state.get(Presence, machine.name) or Presence()
            details.agents.add(
                model=model.name,
                model_uuid=model.uuid,
                machine=machine.name,
                pid=presence.facts.pid if presence.connected and presence.run in runs else 0,
                problem=machine.problem,
                kind=machine.kind,
                build=presence.facts.build,
            )
    return details


async def _upgrade_agent(this: ControllerRun, call: Call, request: UpgradeAgentRequest) -> Machine:
    if request.build != this.build:
        raise Unavailable(f"this controller runs build {this.build}, and not the one asked for")

    def work(txn: Txn) -> Machine:
        with txn.edit(lookup.machine(txn, request.machine)) as machine:
            machine.build = this.build
        return machine

    return await call.change(work, once=False)
