"""The calls that bring other hosts in. They sign certificates and read the home, so they are apart from the core."""

import asyncio
from collections.abc import Callable

from charmwire import names
from charmwire.client import tls
from charmwire.errors import PermissionDenied
from charmwire.state.snapshot import Snapshot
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
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Route, Router
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lookup, machines, storage, tickets
from charmwire_host import agent_runtime
from charmwire_host.home import Home


def routes(authority: tls.Credentials, home: Home, other_addresses: Callable[[], list[str]]) -> dict[str, Route]:
    """`other_addresses` are where this controller listens besides the address in its record. It may block."""
    router = Router()

    @router.unary("Hosts.Invite", "add-machine")
    async def invite(call: Call, request: InviteRequest) -> Invitation:
        others = await asyncio.to_thread(other_addresses)
        # The journal keeps this reply, so it is the ticket's record and not its key.
        ticket = await call.change(lambda txn: machines.invite(txn, request))
        issued = tls.issue(authority, ticket.id)
        return Invitation(
            machine=ticket.name,
            ticket=issued.certificate + issued.key + issued.ca,
            addresses=dict.fromkeys([*tickets.addresses(call.database.partition(SHARED)), *others]),
            expires=ticket.expires,
        )

    @router.unary("Hosts.GetInstaller")
    async def get_installer(call: Call, request: InstallerRequest) -> Installer:
        return Installer(content=await asyncio.to_thread(lambda: agent_runtime.of_kit(agent_runtime.ensure(home))))

    @router.read("Hosts.Find")
    def find(state: Snapshot, request: FindMachineRequest) -> Machine:
        target = request.target
        return lookup.machine(
            state, target if names.is_valid("machine", target) else lookup.unit(state, target).machine
        )

    @router.unary("Hosts.ForgetStorage", "remove-storage")
    async def forget_storage(call: Call, request: ForgetStorageRequest) -> Notes:
        def work(txn: Txn) -> Notes:
            if instance := txn.get(Storage, request.name):
                if instance.machine != call.identity.name or not storage.is_vacated(txn, instance):
                    raise PermissionDenied(f"permission denied: {instance.name} is not this machine's to delete")
                storage.forget(txn, instance)
            return Notes()

        return await call.change(work)

    return router.routes
