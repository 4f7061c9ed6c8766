"""The real machine: units/ has a directory for each unit, and commands/ is where a bare command runs."""

import asyncio
import contextlib
import logging
import os
import struct
import zlib
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.errors import Refused
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import FinishStepRequest
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire_agent.runner import environment
from charmwire_agent.runner.archives import CharmDirectory, Resources
from charmwire_agent.runner.execution import Execution, Program
from charmwire_agent.runner.process import Daemons
from charmwire_agent.runner.step import Facilities, StepRun
from charmwire_agent.uniter.interface import Job, Result, Stop
from charmwire_host import files, inventory

logger = logging.getLogger(__name__)
# The length and the checksum of what follows.
_HEADER = struct.Struct("!II")
_BLANK = bytes(4096)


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

    async def open(self, unit: Unit) -> "UnitWorkspace":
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


class UnitWorkspace:
    def __init__(self, facilities: Facilities, directory: Path, daemons: Daemons) -> None:
        self._facilities = facilities
        self._directory = directory
        self._charm = CharmDirectory(directory, facilities.archives, facilities.boot_id)
        self._daemons = daemons
        self._outcome = OutcomeFile(directory / "outcome")
        self._resources = Resources(facilities.archives, directory / "resources")

    async def load(self) -> None:
        await asyncio.to_thread(self._outcome.create)
        await self._charm.load()

    def can_inspect(self, step: Step) -> bool:
        return self._charm.holds(step.charm.digest) or step.charm.digest in self._facilities.archives

    def has_code(self, step: Step) -> bool:
        # The directory counts even before an upgrade, since a charm may make hooks of its own.
        paths = ("dispatch", f"hooks/{step.hook}")
        if any(os.path.lexists(self._charm.path / path) for path in paths):
            return True
        digest = step.charm.digest
        return not self._charm.holds(digest) and self._facilities.archives.may_hold(digest, *paths)

    def is_ready_for(self, step: Step) -> bool:
        return self._charm.holds(step.charm.digest) and step.kind not in (Step.STORAGE_ATTACHED, Step.REMOVE)

    async def run(self, job: Job) -> Result:
        run = StepRun(self._facilities, job, self._charm, self._directory / "tools", self._resources)
        result = await run.result()
        if run.process_group:
            self._daemons.note(run.process_group)
        if job.step.kind == Step.REMOVE and result.outcome.kind == Outcome.SUCCEEDED:
            # Before the commit, so that nothing of the unit still runs when the model says that it has gone.
            await self._daemons.end()
        return result

    async def save(self, finish: FinishStepRequest) -> None:
        try:
            await self._outcome.save(finish)
        except OSError as error:
            # The commit may well succeed. If we die first, the hook runs again.
            logger.error("cannot save the outcome of %s: %s", finish.attempt.unit, error)

    def saved(self) -> FinishStepRequest | None:
        return self._outcome.load()

    def forget_saved(self) -> None:
        self._outcome.clear()


class OutcomeFile:
    """Overwritten in place, so that saving most outcomes syncs one block and no metadata. A torn write is ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> None:
        if not self._path.exists():
            files.write_private(self._path, _BLANK)

    async def save(self, finish: FinishStepRequest) -> None:
        data = finish.SerializeToString()
        with self._open() as file:
            file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)
            file.flush()
            await asyncio.to_thread(getattr(os, "fdatasync", os.fsync), file.fileno())

    def load(self) -> FinishStepRequest | None:
        try:
            content = self._path.read_bytes()
            length, checksum = _HEADER.unpack_from(content)
        except (OSError, struct.error):
            return None
        data = content[_HEADER.size : _HEADER.size + length]
        return FinishStepRequest.FromString(data) if data and zlib.crc32(data) == checksum else None

    def clear(self) -> None:
        """An old outcome is harmless, since it names its attempt, but it may hold passwords."""
        with contextlib.suppress(OSError), self._open() as file:
            file.write(_BLANK)
            if os.fstat(file.fileno()).st_size > len(_BLANK):
                file.truncate()

    def _open(self) -> IO[bytes]:
        return open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")
