"""The real machine: units/ has a directory for each unit, and commands/ is where a bare command runs."""

import asyncio
import logging
import os
from pathlib import Path

from charmwire import names
from charmwire.errors import Refused
from charmwire.state.snapshot import State
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire_agent.runner import environment
from charmwire_agent.runner.daemons import Daemons
from charmwire_agent.runner.execution import Execution, Program
from charmwire_agent.runner.facilities import Facilities
from charmwire_agent.runner.workspace import UnitWorkspace
from charmwire_agent.uniter.interface import Stop
from charmwire_host import files, inventory

logger = logging.getLogger(__name__)


class MachineHost:
    def __init__(self, facilities: Facilities) -> None:
        self._facilities = facilities
        self._units = files.make_private_directory(facilities.machine.path / inventory.UNITS)
        self._commands = files.make_private_directory(facilities.machine.path / "commands")
        self._daemons: dict[Path, Daemons] = {}

    def units(self) -> list[str]:
        return inventory.unit_names(self._facilities.machine.path)

    def inventory(self) -> Inventory:
        return inventory.take(self._facilities.machine.path)

    async def open(self, unit: Unit) -> UnitWorkspace:
        directory = self._directory(unit.name)
        owner = directory / inventory.UNIT_ID
        try:
            if owner.exists() and owner.read_text() not in ("", str(unit.id)):
                await self._delete(directory)  # It was an earlier holder's of the name.
            files.make_private_directory(directory)
            if not owner.exists() or not owner.read_text():  # So that a full disk keeps no existing unit from opening.
                owner.write_text(str(unit.id))
            daemons = self._daemons[directory] = Daemons(directory)
            workspace = UnitWorkspace(self._facilities, directory, daemons)
            await workspace.load()
            self._facilities.tools.install(unit, directory / "tools")
        except OSError as error:
            raise Refused(f"cannot set up {directory}: {error.strerror}") from None
        return workspace

    async def remove(self, unit: str) -> None:
        try:
            await self._delete(self._directory(unit))
            await asyncio.to_thread(self._facilities.mounts.release, unit)
        except (Refused, OSError) as error:
            logger.warning("cannot delete the files of %s: %s", unit, error)

    async def fetch(self, digest: str) -> None:
        await self._facilities.archives.fetch(digest)

    def collect(self, state: State) -> None:
        self._facilities.archives.collect(state)

    async def run_command(self, task: Task, stop: Stop) -> TaskResult:
        search_path = self._facilities.search_path.default
        variables = {
            **environment.SYSTEM,
            **await self._facilities.proxies.prepare(),
            "PATH": search_path,
            "HOME": str(self._commands),
            "JUJU_MACHINE_ID": task.machine,
            # It has no context and no tools. These two are how its processes are recognised.
            "JUJU_CONTEXT_ID": f"task-{task.id}-{os.urandom(8).hex()}",
            "CHARMWIRE_TOOLS": str(self._commands),
        }
        execution = Execution(capture=True)
        program = Program.of_shell(task.command, self._commands, search_path)
        await execution.run(self._facilities.spawner, program, variables, stop)
        return execution.task_result(is_action=False)

    def _directory(self, unit: str) -> Path:
        return self._units / names.unit_tag(unit)

    async def _delete(self, directory: Path) -> None:
        await self._daemons.pop(directory, Daemons(directory)).end()
        self._facilities.tools.remove(directory / "tools")
        for mount in await asyncio.to_thread(files.remove_tree, directory):
            logger.warning("%s is a mount point, and stays with all that it holds", mount)
