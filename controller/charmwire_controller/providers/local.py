"""Local machines: host machines whose agent, and so all that it starts, runs in a sandbox."""

import asyncio
import collections
import compileall
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from charmwire import machine_kinds, settings
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire.state import tables
from charmwire.v1.controller_pb2 import ControllerSettings
from charmwire.v1.records_pb2 import Model, Storage, Unit
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import controller_settings
from charmwire_controller.providers.base import Context, MachineSpec
from charmwire_controller.providers.host import AGENT, HostProvider
from charmwire_host import builds, fork_server, processes, system, workloads
from charmwire_host.confinement import init, sandbox, views
from charmwire_host.confinement.views import Mount
from charmwire_host.machine_dir import MachineDir

# A running agent renews its certificate well before this.
_OLD_CERTIFICATE = 30 * 24 * 3600.0


class LocalProvider(HostProvider):
    traits = machine_kinds.traits(machine_kinds.LOCAL)
    confined = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Nothing else of ours: a process keeps the environment that it was started with, and so do its forks.
        self._environment = {
            "PATH": processes.daemon_environment().get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "CHARMWIRE_HOME": str(self._home.path),
        }
        self._fork_server = fork_server.ForkServer(AGENT, self._home.machines_root, self._environment)
        # By model and machine: set when what that running machine is to see may have changed.
        self._stale: dict[tuple[str, str], asyncio.Event] = {}
        self._subscription = contextlib.ExitStack()
        # By directory. A thread goes on when the call that waits for it is cancelled.
        self._locks: dict[Path, threading.Lock] = collections.defaultdict(threading.Lock)
        # By directory: what a machine was granted as it booted, until that is first compared with the records.
        self._booted_with: dict[Path, Sequence[Mount]] = {}

    @classmethod
    def problem(cls) -> str:
        return (reason := sandbox.problem()) and f"this host cannot confine it: {reason}"

    async def start(self, spec: MachineSpec) -> None:
        with self._preparing(spec):
            directory = await asyncio.to_thread(self._prepare, spec)
            granted = self._granted(spec.model, spec.name)
            must_boot = await asyncio.to_thread(self._resume, directory, granted)
        if must_boot:
            await self._fork_server.start(fork_server.Daemon(directory.path, directory.lock, directory.output))

    async def stopped(self, model: str, name: str) -> str:
        """Meanwhile, storage and shared folders come and go in the machine as the records say."""
        waits = [asyncio.create_task(each) for each in (super().stopped(model, name), self._follow(model, name))]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        finally:
            for task in waits:
                task.cancel()
            await asyncio.gather(*waits, return_exceptions=True)

    def _prepare(self, spec: MachineSpec) -> MachineDir:
        directory = self._home.machine(spec.model, spec.name)
        if directory.is_confined and not os.path.lexists(directory.path / directory.settings.name):
            # Its directory has been deleted, and its sandbox still holds on to the old one.
            directory.settings.unlink(missing_ok=True)
            workloads.power_off([directory])
        return super()._prepare(spec)

    def _renew(self, spec: MachineSpec, directory: MachineDir) -> None:
        """Issue new credentials rather than read the old, which may be anything by now."""
        with contextlib.suppress(OSError):  # Its agent will say what is wrong with them.
            if directory.access.certificate_age() > _OLD_CERTIFICATE:
                spec.issue().save(directory.access.path)

    def _destroy(self, directory: MachineDir) -> None:
        with self._locks[directory.path]:
            super()._destroy(directory)
        del self._locks[directory.path]
        self._booted_with.pop(directory.path, None)

    def _granted(self, model: str, name: str) -> list[Mount]:
        """The machine's storage, and the model's shared folders."""
        database = self.context.database
        state = database.partition(model)
        granted = [
            views.writable(self._home.storage(model) / instance.name)
            for unit in state.find(tables.UNITS_ON_MACHINE, name)
            for instance in state.find(tables.STORAGE_OF_UNIT, unit.name)
        ]
        record = state.get(Model, "model")
        if record and controller_settings.allows_host(database.partition(tables.SHARED)):
            shared = settings.shared_folders(settings.text(record, "shared-folders"))
            granted += [Mount(path, path, writable) for path, writable in shared.items()]
        return sorted(granted)

    def _resume(self, directory: MachineDir, granted: Sequence[Mount]) -> bool:
        """Start the agent if the machine is on. Otherwise get it ready to boot, and return True."""
        with self._locks[directory.path]:
            self._booted_with.pop(directory.path, None)
            if processes.holder(directory.lock):
                return False
            if self._update(directory, granted):
                _compile_agent()
                with contextlib.suppress(OSError):
                    init.start_agent(directory, processes.python_module(AGENT, directory.path), self._environment)
                    return False
            processes.stop([directory.init_lock])
            if directory.view.exists() and workloads.Workloads(directory.path).find():
                workloads.power_off([directory])  # No agent in a new sandbox could stop them.
            view = self._view(directory, granted)
            _require_shared(granted)
            init.prepare_boot(directory, view)
            self._booted_with[directory.path] = granted
            return True

    async def _follow(self, model: str, name: str) -> NoReturn:
        directory = self._home.machine(model, name)
        applied = self._booted_with.pop(directory.path, None)
        with self._watching(model, name) as stale:
            while True:
                if (granted := self._granted(model, name)) != applied:
                    await asyncio.to_thread(self._grant, directory, granted)
                    applied = granted
                await stale.wait()
                stale.clear()

    def _grant(self, directory: MachineDir, granted: Sequence[Mount]) -> None:
        with self._locks[directory.path]:
            if directory.exists() and self._view(directory, granted) != views.decode(directory.view.read_text()):
                init.wait_for_boot(directory)
                if not self._update(directory, granted):
                    processes.stop([directory.init_lock, directory.lock])  # It boots again, with the new view.
            _require_shared(granted)

    def _update(self, directory: MachineDir, granted: Sequence[Mount]) -> bool:
        """Bring the view of a machine up to date. Returns False if it is off, or its init does not answer."""
        if not processes.holder(directory.init_lock):
            return False
        old, new = views.decode(directory.view.read_text()), self._view(directory, granted)
        if old != new:
            try:
                init.change_view(directory, old, new)
            except (OSError, Refused):
                return False
            private_files.write_private(directory.view, views.encode(new))
        return True

    def _view(self, directory: MachineDir, granted: Sequence[Mount]) -> list[Mount]:
        for mount in granted:
            if Path(mount.source).is_relative_to(self._home.storage_root):
                os.makedirs(mount.source, exist_ok=True)
        own = [
            *(Mount(path, str(directory.temporary), writable=True) for path in views.TEMPORARY),
            views.writable(directory.path),
            Mount(str(directory.path / "access"), str(directory.access.path), writable=True),
            Mount(str(self._home.storage(directory.path.parent.name))),
            *map(views.readable, self._code),
        ]
        present = [mount for mount in granted if os.path.isdir(mount.source)]
        search_path = os.pathsep.join([self._environment["PATH"], os.path.dirname(system.base_interpreter())])
        return views.compose([*own, *present], search_path, hidden=[self._home.path])

    @functools.cached_property
    def _code(self) -> set[str]:
        """Where agents run from: every build, so that an upgrade changes nothing in the view."""
        if builds.running():
            return {str(self._home.builds_root), os.path.realpath(self._home.builds_root)}
        return {sys.prefix, *filter(os.path.isdir, sys.path)}

    @contextlib.contextmanager
    def _watching(self, model: str, name: str) -> Iterator[asyncio.Event]:
        """One subscription serves all machines, so that a change costs no more when there are many."""
        if not self._stale:
            self._subscription.enter_context(self.context.database.subscribed(self._notice))
        try:
            yield self._stale.setdefault((model, name), asyncio.Event())
        finally:
            del self._stale[model, name]
            if not self._stale:
                self._subscription.close()

    def _notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.table in (Storage, Unit):
                records = (each for each in (change.old, change.new) if isinstance(each, Storage | Unit))
                keys = [(change.partition, record.machine) for record in records]
            elif change.table in (Model, ControllerSettings):
                keys = [key for key in self._stale if change.partition in (key[0], tables.SHARED)]
            else:
                continue
            for key in keys:
                if stale := self._stale.get(key):
                    stale.set()


def _require_shared(granted: Sequence[Mount]) -> None:
    for mount in granted:
        if not os.path.isdir(mount.source):
            raise Refused(f"{mount.source} is not a folder; make it, or take it out of the model's shared-folders")


@functools.cache
def _compile_agent() -> None:
    """An agent that starts in a sandbox cannot save its bytecode, and would compile its code at every start."""
    if build := builds.running():
        compileall.compile_dir(build.packages / AGENT, quiet=2)
