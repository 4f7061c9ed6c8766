"""Running the controller that `ctl enable-ha --to` has put on this machine."""

import asyncio
import contextlib
import logging
from typing import NoReturn

from charmwire.client import private_files
from charmwire.errors import CharmwireError, Unavailable
from charmwire.v1.records_pb2 import Machine
from charmwire_agent.connection import wakeups
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View
from charmwire_host import builds, processes
from charmwire_host.home import ControllerDir, Home
from charmwire_host.machine_dir import MachineDir
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_PAUSE = 1.0
# A controller that has run for this long is not in a crash loop.
_STEADY = 10.0
_CALL_TIMEOUT = 10.0


class ControllerSupervisor:
    """The controller outlives the agent, and is started from disk with no records: it may be what the quorum lacks."""

    def __init__(self, machine: MachineDir, link: Link, view: View) -> None:
        self._machine = machine
        self._link = link
        self._view = view
        self._started: float | None = None
        self._reported = ""

    async def run(self) -> NoReturn:
        changed = asyncio.Event()
        with self._view.watching(wakeups.MACHINE, changed):
            while True:
                try:
                    await self._reconcile()
                except Unavailable as error:
                    logger.info("cannot set up this machine's controller yet: %s", error)
                except (CharmwireError, OSError) as error:
                    await self._report(str(error))
                is_host = self._wanted() or Home(self._machine.path).controllers()
                await wait_for_event(changed, _PAUSE if is_host else None)

    def _wanted(self) -> str | None:
        """The name of the controller that should be here, if any. None until we have heard."""
        machine = self._view.state.get(Machine, self._view.machine)
        return machine.controller if machine else None

    async def _reconcile(self) -> None:
        home, wanted = Home(self._machine.path), self._wanted()
        for directory in home.controllers():
            if wanted is not None and directory.name != wanted:
                await asyncio.to_thread(directory.take_down)
        if wanted and not home.controller(wanted).exists():
            await self._install(home.controller(wanted))
        for directory in (each for each in home.controllers() if each.exists()):
            await self._keep_running(directory)

    async def _install(self, directory: ControllerDir) -> None:
        from charmwire.v1.controller_pb2 import GetKitRequest
        from charmwire.v1.controller_pb2_grpc import ControllersStub
        from charmwire_host import join_secrets

        secrets = await self._link.stub(ControllersStub).GetKit(GetKitRequest(), timeout=_CALL_TIMEOUT)
        await asyncio.to_thread(join_secrets.install, secrets, directory, self._view.facts.address)

    async def _keep_running(self, directory: ControllerDir) -> None:
        build, now = directory.path / "build", asyncio.get_running_loop().time()
        if processes.holder(directory.lock):
            # After an upgrade of the agent, its controller follows.
            if not self._view.connected or (build.exists() and build.read_text() == builds.running_name()):
                return
            await asyncio.to_thread(processes.stop, [directory.lock])
        is_crash_looping = self._started is not None and now - self._started < _STEADY
        reason = processes.last_line(directory.output)
        private_files.write_private(build, builds.running_name())
        command = processes.python_module("charmwire_controller", "run", directory.path)
        processes.start(command, directory.lock, directory.output)
        self._started = now
        if is_crash_looping and reason:
            await self._report(f"it keeps stopping: {reason}")

    async def _report(self, problem: str) -> None:
        from charmwire.v1.controller_pb2 import MemberProblem
        from charmwire.v1.controller_pb2_grpc import ControllersStub

        if problem != self._reported:
            logger.warning("cannot run this machine's controller: %s", problem)
            with contextlib.suppress(CharmwireError):
                await self._link.stub(ControllersStub).ReportProblem(MemberProblem(problem=problem), timeout=_PAUSE)
                self._reported = problem


def remove_controllers(machine: MachineDir) -> None:
    """Delete the controllers of a machine that has been removed, so that no key of the control plane stays on it."""
    for directory in Home(machine.path).controllers():
        directory.take_down()
