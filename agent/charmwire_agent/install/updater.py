"""Keeps a container or a remote host in step with its Machine record: its build, its storage and its removal."""

import asyncio
import logging
import os
from pathlib import Path
from typing import NoReturn

from charmwire.errors import CharmwireError, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.hosts_pb2 import ForgetStorageRequest, InstallerRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.records_pb2 import Machine, Storage
from charmwire_agent.connection import wakeups
from charmwire_agent.install import system
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_host import agent_runtime, files
from charmwire_host.machine_dir import MachineConfig, MachineDir
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_RETRY_PAUSE = 5.0


def is_removed(state: State, name: str) -> bool:
    """Whether the controller has said that nothing more is to run here."""
    machine = state.get(Machine, name)
    if machine is None or machine.controller:  # Its member of the store must leave the quorum first.
        return False
    return queries.is_dying(machine) and not state.has(tables.UNITS_ON_MACHINE, name)


class MachineUpdater:
    def __init__(self, agent: MachineAgent, machine: MachineDir, config: MachineConfig) -> None:
        self._agent = agent
        self._machine = machine
        self._config = config
        self._traits = system.traits(config)
        self._state = agent.view.state
        self._hosts = agent.link.stub(HostsStub)

    async def run(self) -> NoReturn:
        wake = asyncio.Event()
        with self._agent.view.watching(wakeups.MACHINE, wake):
            await self._agent.view.ready.wait()
            while True:
                wake.clear()
                try:
                    await self._reconcile()
                except (CharmwireError, OSError) as error:
                    logger.warning("%s; will try again", error)
                    await asyncio.sleep(_RETRY_PAUSE)
                else:
                    await wait_for_event(wake, None)

    async def _reconcile(self) -> None:
        if self._agent.stopping.is_set():
            return
        if self._traits.manual:
            while gone := [each for each in self._state.all(Storage) if queries.is_dying(each) and not each.unit]:
                await asyncio.to_thread(files.remove_tree, Path(self._config.storage_root, gone[0].name))
                await self._hosts.ForgetStorage(ForgetStorageRequest(name=gone[0].name))
                await asyncio.sleep(0.02)  # For the view to show it.
            if is_removed(self._state, self._config.name):
                self._agent.stop()
                return
        wanted = (self._state.get(Machine, self._config.name) or Machine()).build
        if wanted not in ("", self._agent.view.facts.build) and not self._agent.draining.is_set():
            await self._upgrade_to(os.path.basename(wanted))

    async def _upgrade_to(self, build: str) -> None:
        runtimes = self._machine.runtimes
        if self._traits.outside_home and not (runtimes / build).exists():
            reply = await self._hosts.GetInstaller(InstallerRequest())
            await asyncio.to_thread(agent_runtime.prune, runtimes, {self._machine.runtime.resolve().name})
            await asyncio.to_thread(agent_runtime.unpack, reply.content, runtimes)
        if not (runtimes / build).exists():
            raise Refused(f"cannot move to build {build}: the controller that answered has another")
        self._machine.use_runtime(build)
        logger.info("will restart from build %s", build)
        self._agent.draining.set()
