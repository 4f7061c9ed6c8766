"""The Controllers service: what the control plane says about itself, and which controllers there are to be."""

import functools

from charmwire import machine_kinds, names
from charmwire.errors import PermissionDenied, Reason, Refused, Unavailable
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.controller_pb2 import (
    ControllerDetails,
    ControllerJoinSecrets,
    EnableHaReply,
    EnableHaRequest,
    GetKitRequest,
    MemberProblem,
    ShowControllerRequest,
    UpgradeAgentRequest,
)
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun, Identity, Machine, Presence
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.db.txn import Txn
from charmwire_controller.ha import election, members
from charmwire_controller.ha.membership import ControllerCluster
from charmwire_controller.model import controller_settings, lookup
from charmwire_controller.views import redaction
from charmwire_host import join_secrets
from charmwire_host.home import ControllerDir


def routes(this: ControllerRun, directory: ControllerDir, cluster: ControllerCluster) -> Routes:
    return {
        "Controllers.Show": Handler(functools.partial(_show, cluster)),
        "Controllers.GetSettings": Read(lambda shared, _: controller_settings.get(shared)),
        "Controllers.Configure": Write(controller_settings.configure, "controller-config"),
        "Controllers.UpgradeAgent": Handler(functools.partial(_upgrade_agent, this), "upgrade"),
        "Controllers.EnableHa": Handler(functools.partial(_enable_ha, directory, cluster), "enable-ha"),
        "Controllers.GetKit": Handler(functools.partial(_get_kit, directory), "enable-ha"),
        "Controllers.ReportProblem": Handler(_report_problem),
    }


async def _show(cluster: ControllerCluster, call: ApiCall, request: ShowControllerRequest) -> ControllerDetails:
    shared = await call.read()
    details = cluster.describe()
    details.now = call.database.now()
    details.controllers.extend(sorted(shared.all(ControllerRun), key=lambda run: names.natural(run.controller)))
    runs = {run.run for run in details.controllers if not run.lost}
    details.seats.extend(members.in_order(shared))
    details.keeper = (election.primary(shared) or ControllerRun()).controller
    for state in call.readable_models():
        model = queries.model(state)
        details.models.append(model if call.level_on(model.uuid) >= Access.WRITE else redaction.model(model))
        for machine in sorted(state.all(Machine), key=lambda each: names.natural(each.name)):
            presence = state.get(Presence, machine.name) or Presence()
            details.agents.add(
                model=model.name,
                model_uuid=model.uuid,
                machine=machine.name,
                pid=presence.facts.pid if presence.connected and presence.run in runs else 0,
                problem=machine.problem,
                kind=machine_kinds.api_kind(machine.traits),
                traits=machine.traits,
                build=presence.facts.build,
            )
    return redaction.controller(details) if call.identity.kind == Identity.USER else details


async def _upgrade_agent(this: ControllerRun, call: ApiCall, request: UpgradeAgentRequest) -> Machine:
    if request.build != this.build:
        raise Unavailable(f"this controller runs build {this.build}, and not the one asked for")

    def work(txn: Txn) -> Machine:
        with txn.edit(lookup.machine(txn, request.machine)) as machine:
            machine.build = this.build
        return machine

    return await call.change(work, once=False)


async def _enable_ha(
    directory: ControllerDir, cluster: ControllerCluster, call: ApiCall, request: EnableHaRequest
) -> EnableHaReply:
    config = directory.config()
    if config.store == "embedded":
        raise Refused(
            "cannot enable high availability: controllers cannot share the embedded store", Reason.STORE_EMBEDDED
        )
    if request.machines and (config.host.startswith("127.") or config.host == "localhost"):
        raise Refused("cannot put controllers on other hosts: this one listens only on loopback", Reason.LOOPBACK_ONLY)
    return await call.change(lambda shared: members.enable(shared, request, directory.name, cluster.down()))


async def _get_kit(directory: ControllerDir, call: ApiCall, request: GetKitRequest) -> ControllerJoinSecrets:
    await call.read()
    shared = call.database.partition(SHARED)
    _member_of(shared, call.identity)
    if not (shared.get(ControllerMember, directory.name) or ControllerMember()).joined:
        raise Unavailable("this controller is not ready for others yet")
    return join_secrets.pack(directory)


async def _report_problem(call: ApiCall, request: MemberProblem) -> Notes:
    def work(txn: Txn) -> Notes:
        with txn.shared.edit(_member_of(txn.shared, call.identity)) as member:
            member.problem = names.printable(request.problem)[:500]
        return Notes()

    return await call.change(work, once=False)


def _member_of(shared: State, machine: Identity) -> ControllerMember:
    for member in shared.all(ControllerMember):
        if (member.model, member.machine) == (machine.model, machine.name) and not member.retiring:
            return member
    raise PermissionDenied(f"permission denied: machine {machine.name} is not to run a controller")
