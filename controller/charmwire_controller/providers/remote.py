"""Machines that this controller cannot touch: other hosts, and the home's own as seen from a controller elsewhere."""

import asyncio
import contextlib
from collections.abc import Callable

from charmwire import machine_kinds
from charmwire.errors import Refused, Unavailable
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerMember, Machine, MachineTraits, Presence, Storage
from charmwire_controller.providers.base import MachineSpec, Provider
from charmwire_host.supervision import wait_for_event

# How long a connected agent gets to see that it is to go, and to clear its units away.
_TIME_TO_LEAVE = 15.0
_TIME_TO_LEAVE_BY_FORCE = 2.0


class RemoteProvider(Provider):
    """Other hosts. The controller never calls them: each one's agent follows its Machine record."""

    traits = machine_kinds.traits(machine_kinds.REMOTE)

    async def start(self, spec: MachineSpec) -> None:
        """The host's own systemd, or the loop that stands in for it, keeps the agent running."""

    async def stopped(self, model: str, name: str) -> str:
        """Never returns: a host that is away shows as a lost agent, and there is nothing that we could start."""
        return await asyncio.Future[str]()

    async def destroy(self, model: str, name: str) -> None:
        """An agent that hears of its removal uninstalls itself. One that is out of reach is not waited for."""

        def is_forced(state: State) -> bool:
            return (state.get(Machine, name) or Machine()).removal.forced

        def has_left(state: State) -> bool:
            return not (state.get(Presence, name) or Presence()).connected

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_LEAVE):
                await self._until(model, lambda state: has_left(state) or is_forced(state))
                await asyncio.wait_for(self._until(model, has_left), _TIME_TO_LEAVE_BY_FORCE)

    async def instances(self, model: str) -> list[str]:
        """None: the hosts are the operator's, and only the records know of them."""
        return []

    async def destroy_storage(self, model: str, name: str) -> None:
        """The agent deletes the files and then the record. Without its machine, the files are no longer ours."""
        await self._until(
            model, lambda state: not (storage := state.get(Storage, name)) or not state.get(Machine, storage.machine)
        )

    async def _until(self, model: str, condition: Callable[[State], bool]) -> None:
        changed = asyncio.Event()
        with self.context.database.subscribed(lambda _: changed.set(), partition=model):
            while not condition(self.context.database.partition(model)):
                await wait_for_event(changed, None)


class UnreachableProvider(Provider):
    """The home's machines, to a controller on another host. They wait for the home's controller, or went with it."""

    traits = MachineTraits()

    async def start(self, spec: MachineSpec) -> None:
        if not self._home_has_controller():
            raise Refused("no controller is left on the host for it; use `ctl add-machine ssh:USER@HOST` or `--join`")

    async def stopped(self, model: str, name: str) -> str:
        return await asyncio.Future[str]()

    async def destroy(self, model: str, name: str) -> None:
        if self._home_has_controller():
            raise Unavailable("the controller on its host is down")

    async def destroy_storage(self, model: str, name: str) -> None:
        await self.destroy(model, name)

    async def instances(self, model: str) -> list[str]:
        return []

    def _home_has_controller(self) -> bool:
        return any(not member.machine for member in self.context.database.partition(SHARED).all(ControllerMember))
