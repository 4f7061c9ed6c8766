"""Moving a home's controllers, and then every agent, to this installation. Each step is skipped if it is done."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from charmwire import names
from charmwire.client import compatibility, private_files
from charmwire.client.connection import Connection
from charmwire.errors import CharmwireError, Refused, TimedOut, Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails, UpgradeAgentRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire.version import __version__
from charmwire_cli import advice, terminal
from charmwire_cli.admin import backups, lifecycle
from charmwire_cli.admin.doctor.host import privileged_containers
from charmwire_host import builds, processes
from charmwire_host.builds import Build
from charmwire_host.home import ControllerDir, Home

Agent = ControllerDetails.Agent

# After the first, which shows that the new build works.
_AGENTS_AT_ONCE = 8
_BACKUPS_KEPT = 3
# For a process to come back, once nothing holds it up.
_RESTART = 60.0
# The first controller of a new series may have the whole store to copy.
_MIGRATION = 600.0
# It also has a build to download.
_REMOTE_RESTART = 300.0
_IMPORTS = "import charmwire_controller.daemon.serving, charmwire_agent.daemon"


@dataclasses.dataclass(frozen=True)
class UpgradeOptions:
    # None for no backup, and empty for one that is not encrypted.
    passphrase: str | None
    # How long a local agent's running hook may hold up its restart.
    hook_wait: float


def upgrade(home: Home, options: UpgradeOptions) -> None:
    with lifecycle.lock_home(home):
        home.require_controller()
        if not lifecycle.local_controllers(home):
            raise Refused(f"cannot upgrade from {home.path}: it has no controller; run this in the controller's home")
        if old := builds.chosen(home):
            compatibility.check_upgrade(old.manifest().version, __version__)
        new = lifecycle.install_build(home)
        with advice.attach(Connection.open(home, patience=_RESTART, wait=True)) as connection:
            is_new = old is None or old.name != new.name
            if is_new:
                _prepare(home, connection, old, new, options)
            restarted = _roll_controllers(home, connection, old, new)
            moved = _Agents(home, connection, new.name, options.hook_wait).roll()
        if is_new or restarted or moved:
            terminal.note(f"Everything runs build {new.name}")
        else:
            terminal.note(f"Everything already runs build {new.name}")
        for finding in privileged_containers(home):
            terminal.warn(f"{finding.text}; {finding.remedy}")
        lifecycle.keep_bytecode(home)
        if is_new:  # The old one stays until the next upgrade, for tools that workloads started from it.
            builds.prune(home, [old.name] if old else [])


def _prepare(home: Home, connection: Connection, old: Build | None, new: Build, options: UpgradeOptions) -> None:
    trial = subprocess.run([new.interpreter, "-I", "-c", _IMPORTS], capture_output=True, text=True, errors="replace")
    if trial.returncode:
        reason = trial.stderr.strip().rpartition("\n")[2]
        raise Refused(f"cannot upgrade: the new build does not load ({reason}); install charmwire again")
    if options.passphrase is not None:
        try:
            if home.is_stopped():
                lifecycle.start_controllers(home)
            for run in lifecycle.show(connection).controllers:
                compatibility.check_upgrade(run.version, __version__)
            _refuse_if_agents_lag(lifecycle.show(connection).agents)
            terminal.note(f"Saved a backup in {_back_up(home, connection, options.passphrase)}")
        except (Unavailable, TimedOut) as error:
            raise Unavailable(f"cannot take a backup: {error}; --no-backup upgrades without one") from None
    builds.make_current(home, new)


def _refuse_if_agents_lag(agents: Sequence[Agent]) -> None:
    lagging = [each for each in agents if each.pid and not compatibility.are_neighbours(each.build, __version__)]
    if lagging:
        raise Refused(
            f"cannot upgrade to {__version__}: {_names(lagging)} would be left two series behind; "
            "finish the last upgrade first, with the charmwire that began it"
        )


def _back_up(home: Home, connection: Connection, passphrase: str) -> Path:
    folder = private_files.make_private_directory(home.backups_root)
    path = folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.backup"
    backups.create(connection, path, passphrase)
    for older in sorted(folder.glob("*.backup"))[:-_BACKUPS_KEPT]:
        older.unlink()
    return path


def _roll_controllers(home: Home, connection: Connection, old: Build | None, new: Build) -> int:
    """Restart the home's controllers on the new build, and return how many restarts that took.

    Within a series they go one at a time, each serving again before the next stops. Their etcd members keep running.
    """
    local = lifecycle.local_controllers(home)
    # Another series may have another store format, which the controllers of the old one cannot share.
    at_once = old is not None and compatibility.release(old.name)[:2] != compatibility.release(new.name)[:2]
    count = 0
    for directory in local:
        if at_once and not count:
            group = local
        elif processes.holder(directory.lock) and _build_of(connection, directory) == new.name:
            continue
        else:
            group = [directory]
        terminal.note(*(f"Restarting controller {each.name}" for each in group))
        processes.stop(each.lock for each in group)
        try:
            lifecycle.start_controllers(home, _MIGRATION if at_once else lifecycle.DEFAULT_TIMEOUT)
            _wait_for_controller(connection, directory)
        except CharmwireError as error:
            if count or old is None or old.name == new.name or not old.interpreter.exists():
                raise
            _roll_back(home, group, old, new, str(error))
        count += 1
    return count


def _roll_back(home: Home, group: Sequence[ControllerDir], old: Build, new: Build, reason: str) -> NoReturn:
    processes.stop(each.lock for each in group)
    # Whether this worked shows when the old build starts. One that is too broken for it has migrated nothing.
    with contextlib.suppress(subprocess.TimeoutExpired):
        undo = new.command("charmwire_controller", "undo-migration", group[0].path)
        subprocess.run(undo, stdin=subprocess.DEVNULL, capture_output=True, timeout=_RESTART)
    builds.make_current(home, old)
    try:
        lifecycle.start_controllers(home)
    except CharmwireError as error:
        processes.stop(each.lock for each in group)
        builds.make_current(home, new)
        raise Refused(
            f"cannot upgrade ({reason}), and build {old.name} does not start either ({error}); run `ctl upgrade` "
            f"again, or install charmwire {old.manifest().version} and restore the newest of {home.backups_root}"
        ) from None
    raise Refused(f"cannot upgrade, so build {old.name} runs again: {reason}")


def _build_of(connection: Connection, directory: ControllerDir) -> str:
    """The build that a controller runs, or "" until its present process has registered."""
    runs = lifecycle.show(connection).controllers
    pid = processes.holder(directory.lock)
    return next((run.build for run in runs if (run.controller, run.pid) == (directory.name, pid)), "")


def _wait_for_controller(connection: Connection, directory: ControllerDir) -> None:
    def is_back() -> bool:
        if not processes.holder(directory.lock):
            raise Refused(f"controller {directory.name} stopped: {processes.last_line(directory.output)}")
        return bool(_build_of(connection, directory))

    if not _wait(is_back, _RESTART):
        raise TimedOut(f"controller {directory.name} has not come back; see {directory.log}")


@dataclasses.dataclass
class _Agents:
    home: Home
    connection: Connection
    build: str
    hook_wait: float

    def roll(self) -> int:
        """Restart the agents on the new build, and return how many. Raises if any is left on another build."""
        # They are reconnecting to the restarted controllers.
        _wait(lambda: all(each.pid for each in self._behind()), 15.0 if self._behind() else 0)
        waiting = [each for each in self._behind() if each.pid or self._local_pid(each)]
        count = len(waiting)
        hosts = {(member.model, member.machine) for member in lifecycle.show(self.connection).seats}
        # Those that keep a controller go first and singly, so that a quorum stays.
        waiting.sort(key=lambda each: (each.model_uuid, each.machine) not in hosts)
        singly = max(1, sum((each.model_uuid, each.machine) in hosts for each in waiting))
        batches = [[each] for each in waiting[:singly]]
        batches += [waiting[start : start + _AGENTS_AT_ONCE] for start in range(singly, count, _AGENTS_AT_ONCE)]
        for batch in batches:
            self._restart(batch)
        self._defer_disconnected()
        return count

    def _behind(self) -> list[Agent]:
        """The agents on another build. One that has never connected has none, and starts on the controller's."""
        return [each for each in lifecycle.show(self.connection).agents if each.build not in ("", self.build)]

    def _local_pid(self, agent: Agent) -> int | None:
        is_local = not agent.traits.own_system
        return processes.holder(self.home.machine(agent.model_uuid, agent.machine).lock) if is_local else None

    def _restart(self, batch: Sequence[Agent]) -> None:
        terminal.note(f"Restarting the {'agents' if len(batch) > 1 else 'agent'} of {_names(batch)}")
        pids = [self._local_pid(each) for each in batch]
        for agent, pid in zip(batch, pids, strict=True):
            if agent.traits.own_system:
                self._ask(agent)
            elif pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGUSR1)  # It stops once nothing runs, and its controller starts it again.

        def lingering() -> list[int]:
            return [pid for agent, pid in zip(batch, pids, strict=True) if pid and self._local_pid(agent) == pid]

        if not _wait(lambda: not lingering(), self.hook_wait):
            terminal.warn("a hook or an action is still running, and is interrupted; a hook then runs again")
            processes.terminate(lingering, grace=5)
        wanted = {(each.model_uuid, each.machine) for each in batch}
        patience = _REMOTE_RESTART if any(each.traits.own_system for each in batch) else _RESTART
        if not _wait(lambda: not self._missing(wanted), patience):
            raise TimedOut(
                f"{_names(self._missing(wanted))} has not come back on the new build, so the upgrade stops here; "
                "see `ctl status` and `ctl doctor`, and run `ctl upgrade` again"
            )

    def _missing(self, wanted: set[tuple[str, str]]) -> list[Agent]:
        details = lifecycle.show(self.connection)
        stale = {run.controller for run in details.controllers if run.build != self.build}
        hosts = {(member.model, member.machine) for member in details.seats if member.name in stale}
        ours = [each for each in details.agents if (each.model_uuid, each.machine) in wanted]
        return [each for each in ours if each.build != self.build or (each.model_uuid, each.machine) in hosts]

    def _ask(self, agent: Agent) -> None:
        request = UpgradeAgentRequest(model=agent.model_uuid, machine=agent.machine, build=self.build)
        ControllersStub(self.connection).UpgradeAgent(request)

    def _defer_disconnected(self) -> None:
        if away := self._behind():
            for agent in (each for each in away if each.traits.own_system):
                self._ask(agent)
            raise Unavailable(
                f"the upgrade is done but for {_names(away)}, whose agents are not connected; "
                "they move to the new build when they come back, and `ctl upgrade` then confirms it"
            )


def _names(agents: Sequence[Agent]) -> str:
    noun = "machines" if len(agents) > 1 else "machine"
    return f"{noun} {names.listing(f'{each.model}:{each.machine}' for each in agents)}"


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.1)
    return True
