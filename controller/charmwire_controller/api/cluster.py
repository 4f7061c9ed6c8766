"""The calls that change which controllers there are."""

import functools

from charmwire import names
from charmwire.errors import PermissionDenied, Refused, Unavailable
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.controller_pb2 import (
    ControllerJoinSecrets,
    EnableHaReply,
    EnableHaRequest,
    GetKitRequest,
    MemberProblem,
)
from charmwire.v1.records_pb2 import ControllerMember, Identity
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.db.txn import Txn
from charmwire_controller.ha import members
from charmwire_controller.ha.membership import ControllerCluster
from charmwire_host import join_secrets
from charmwire_host.home import ControllerDir


def routes(directory: ControllerDir, cluster: ControllerCluster) -> Routes:
    return {
        "Controllers.EnableHa": Handler(functools.partial(_enable_ha, directory, cluster), "enable-ha"),
        "Controllers.GetKit": Handler(functools.partial(_get_kit, directory)),
        "Controllers.ReportProblem": Handler(_report_problem),
    }


async def _enable_ha(
    directory: ControllerDir, cluster: ControllerCluster, call: Call, request: EnableHaRequest
) -> EnableHaReply:
    config = directory.config()
    if config.store == "embedded":
        raise Refused(
            "cannot enable high availability: controllers cannot share the embedded store; move to etcd with "
            "`ctl create-backup --filename F`, `ctl stop`, then `ctl bootstrap --restore F --store etcd`"
        )
    if request.machines and (config.host.startswith("127.") or config.host == "localhost"):
        raise Refused(
            "cannot put controllers on other hosts: this one listens only on loopback; move to an address with "
            "`ctl create-backup --filename F`, `ctl stop`, then `ctl bootstrap --restore F --listen ADDRESS`"
        )
    return await call.change(lambda shared: members.enable(shared, request, directory.name, cluster.down()))


async def _get_kit(directory: ControllerDir, call: Call, request: GetKitRequest) -> ControllerJoinSecrets:
    await call.read()
    shared = call.database.partition(SHARED)
    _member_of(shared, call.identity)
    if not (shared.get(ControllerMember, directory.name) or ControllerMember()).joined:
        raise Unavailable("this controller is not ready for others yet")
    return join_secrets.pack(directory)


async def _report_problem(call: Call, request: MemberProblem) -> Notes:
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
