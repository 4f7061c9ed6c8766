"""The provider of the kind `lxd`. A model's instances and volumes are all on the server of its setting lxd-remote."""

import asyncio
from collections.abc import Collection, Sequence

from charmwire import machine_kinds, settings
from charmwire.errors import Refused
from charmwire.ports import Span
from charmwire.state import queries
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire.v1.records_pb2 import Machine, Model, Presence
from charmwire_controller.model import models
from charmwire_controller.providers.base import Context, MachineSpec, Provider
from charmwire_controller.providers.lxd import agents, plans, publishing, remotes, volumes
from charmwire_controller.providers.lxd.client import Client
from charmwire_controller.providers.lxd.server import Server

_POLL = 1.0


class LxdProvider(Provider):
    traits = machine_kinds.traits(machine_kinds.LXD)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._servers: dict[str, Server] = {}
        # The remote that each model last used, which its records no longer say once it has gone.
        self._used: dict[str, str] = {}

    @classmethod
    def problem(cls) -> str:
        return remotes.local_problem()

    async def prepare(self, spec: MachineSpec) -> None:
        """All of the work is here, where a removal can cut it short: LXD finishes by itself what it has begun."""
        server = self._server(spec.model)
        addresses = await server.addresses_for(spec.constraints, await spec.addresses())
        if not spec.instance_id:
            await server.create(spec, await self._host_of(server, spec), lambda: self._begin(spec.model, server))
        await server.boot(spec.model, spec.name, addresses)
        await agents.ensure(server.client, self.context.home, spec, addresses)

    async def start(self, spec: MachineSpec) -> str:
        return plans.name_for(spec.model, spec.name)

    async def stopped(self, model: str, name: str) -> str:
        """Its own systemd looks after the agent, and while that is connected the instance surely runs."""
        server = self._server(model)
        while True:
            await asyncio.sleep(_POLL)
            if (self.context.database.partition(model).get(Presence, name) or Presence()).connected:
                await server.client.ping()
            elif (await server.need(model, name))["status"] != "Running":
                await server.client.wait_for_operations(plans.name_for(model, name))  # It may be rebooting.
                return "its instance was stopped"

    async def destroy(self, model: str, name: str) -> None:
        if self._model(model).uses_lxd:
            await self._server(model).delete(model, name)

    async def instances(self, model: str) -> list[str]:
        return await self._server(model).machines(model)

    async def publish(
        self, model: str, name: str, wanted: Sequence[PublishedPort], taken: Collection[Span]
    ) -> list[PublishedPort]:
        if not self._model(model).uses_lxd or not (instance := await (server := self._server(model)).find(model, name)):
            return []
        address = queries.facts(self.context.database.partition(model), name).address
        return await publishing.publish(server.client, instance, address, wanted, taken)

    async def attach_volume(self, model: str, name: str, size_mib: int, machine: str) -> None:
        server = self._server(model)
        await volumes.attach(server.client, model, name, size_mib, await server.need(model, machine))

    async def detach_volume(self, model: str, name: str) -> None:
        if self._model(model).uses_lxd:
            await volumes.detach(self._server(model).client, model, name)

    async def destroy_storage(self, model: str, name: str) -> None:
        if self._model(model).uses_lxd:
            await volumes.delete(self._server(model).client, model, name)

    async def tidy(self, model: str) -> None:
        """Delete the instances that the records did not know, as when they are newer than a restored backup."""
        if remote := self._used.pop(model, None):
            for name in await self._servers[remote].machines(model):
                await self._servers[remote].delete(model, name)

    async def _begin(self, model: str, server: Server) -> None:
        await agents.installer(self.context.home)  # By which `destroy-controller --force` knows to look for instances.
        await self.context.database.transact(model, lambda txn: models.begin_using_lxd(txn, server.client.remote.name))

    def _model(self, model: str) -> Model:
        return self.context.database.partition(model).get(Model, "model") or Model()

    def _server(self, model: str) -> Server:
        name = settings.text(self._model(model), "lxd-remote")
        remote = remotes.server(name)
        if name not in self._servers or self._servers[name].client.remote != remote:
            self._servers[name] = Server(Client(remote))
        if self._model(model).uses_lxd:
            self._used[model] = name
        return self._servers[name]

    async def _host_of(self, server: Server, spec: MachineSpec) -> dict[str, str]:
        """The cluster member that lxd:N asks for, by the reason."""
        state = self.context.database.partition(spec.model)
        if (other := state.get(Machine, spec.beside)) is None:
            return {}
        if other.traits.manual:
            if not (member := queries.facts(state, other.name).hostname):
                raise Refused(f"machine {other.name}, which is to hold it, has not joined yet")
        elif other.provider == machine_kinds.LXD and (await server.client.environment())["server_clustered"]:
            if (instance := await server.find(spec.model, other.name)) is None:
                raise Refused(f"machine {other.name}, which it is to be beside, has no instance yet")
            member = volumes.member_of(instance)
        else:
            return {}
        return {f"machine {other.name}": member}
