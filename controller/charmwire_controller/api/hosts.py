"""The Hosts service: bringing other hosts in as machines."""

import asyncio
import functools

from charmwire import names
from charmwire.client import tls
from charmwire.errors import PermissionDenied
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.hosts_pb2 import (
    FindMachineRequest,
    ForgetStorageRequest,
    Installer,
    InstallerRequest,
    Invitation,
    InviteRequest,
)
from charmwire.v1.records_pb2 import Machine, Storage
from charmwire_controller import certificates
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lookup, machines, storage
from charmwire_host import agent_runtime
from charmwire_host.home import ControllerConfig, Home


def routes(authority: tls.Credentials, home: Home, config: ControllerConfig) -> Routes:
    return {
        "Hosts.Invite": Handler(functools.partial(_invite, authority, config), "add-machine"),
        "Hosts.GetInstaller": Handler(functools.partial(_get_installer, home)),
        "Hosts.Find": Handler(_find, "ssh"),
        "Hosts.ForgetStorage": Handler(_forget_storage, "remove-storage"),
    }


async def _invite(
    authority: tls.Credentials, config: ControllerConfig, call: ApiCall, request: InviteRequest
) -> Invitation:
    # The journal keeps this reply, so it is the ticket's record and not its key.
    ticket = await call.change(machines.invite, request)
    return await certificates.invitation(authority, config, call.database.partition(SHARED), ticket)


async def _get_installer(home: Home, call: ApiCall, request: InstallerRequest) -> Installer:
    return Installer(content=await asyncio.to_thread(lambda: agent_runtime.installer(agent_runtime.ensure(home))))


async def _find(call: ApiCall, request: FindMachineRequest) -> Machine:
    state, target = await call.read(), request.target
    machine = lookup.machine(state, target if names.is_valid("machine", target) else lookup.unit(state, target).machine)
    # With OpenSSH, this is all that we see of a shell. Any other has its entry from Terminals.Open.
    call.audit.is_recorded = not machine.HasField("ssh")
    return machine


async def _forget_storage(call: ApiCall, request: ForgetStorageRequest) -> Notes:
    def work(txn: Txn) -> Notes:
        if instance := txn.get(Storage, request.name):
            if instance.machine != call.identity.name or not storage.is_vacated(txn, instance):
                raise PermissionDenied(f"permission denied: {instance.name} is not this machine's to delete")
            storage.forget(txn, instance)
        return Notes()

    return await call.change(work)
