"""A home's daemons: installing their build, starting and stopping them, and the lock that such commands take.

A controller starts its own etcd and agents.
"""

import math
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from charmwire import names
from charmwire.errors import Refused, TimedOut, Unavailable
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.records_pb2 import Machine
from charmwire_cli import advice, terminal
from charmwire_cli.admin import systemd
from charmwire_host import builds, files, ports, processes
from charmwire_host.home import ControllerDir, Home
from charmwire_host.workloads import power_off, stop_idle_inits

if TYPE_CHECKING:
    from charmwire.client.connection import Connection
import contextlib
import fcntl
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire_cli import cache

DEFAULT_TIMEOUT = 60.0


def start_controllers(
    home: Home, timeout: float = DEFAULT_TIMEOUT, leave_out: Collection[str] = ()
) -> ControllerDetails:
    """Start those that are not running, and return once they answer. Of several, it is enough that one starts."""
    home.require_controller()
    if not local_controllers(home):
        remedy = "its controller runs elsewhere" if home.registration.exists() else "run `ctl bootstrap`"
        raise Refused(f"cannot start: {home.path} has no controller of its own; {remedy}")
    local = [each for each in local_controllers(home) if each.name not in leave_out]
    launch = _Launch(home, local, timeout)
    launch.keep_trying()
    from charmwire.client.connection import Connection  # Only now, so that the controller's imports overlap with ours.

    while local and not any(map(_listens, local)):  # gRPC would wait out a back-off after each refused connection.
        launch.keep_trying()
        time.sleep(0.01)
    with Connection(
        home.client.credentials(), launch.addresses, patience=math.inf, on_outage=launch.keep_trying
    ) as connection:
        while not launch.is_done(details := show(connection)):
            launch.keep_trying()
            time.sleep(0.05)
    for name, reason in launch.failures.items():
        terminal.warn(f"cannot start controller {name}: {reason}")
    return details


class _Launch:
    def __init__(self, home: Home, local: Sequence[ControllerDir], timeout: float) -> None:
        self._home = home
        self._local = local
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._launched: list[ControllerDir] = []
        self.failures: dict[str, str] = {}

    def addresses(self) -> list[str]:
        return [each.config().address for each in self._local] or self._home.client.addresses()

    def keep_trying(self) -> None:
        # One that was running at first may have been on its way out, so each gets one launch whenever it needs it.
        for each in self._local:
            if each.name not in self.failures and not processes.holder(each.lock):
                try:
                    self._start(each)
                except Refused as error:
                    self.failures[each.name] = str(error)
        if self._local and len(self.failures) == len(self._local):
            if files.is_disk_full(self._local[0].path):  # It could not even say so.
                raise Refused(f"cannot start the controller: the disk of {self._home.path} is full; free some space")
            raise Refused(f"cannot start the controller: {self.failures[self._local[0].name]}")
        if time.monotonic() > self._deadline:
            failures = "".join(f"; controller {name} did not start: {why}" for name, why in self.failures.items())
            raise TimedOut(
                f"the controller or its store has not answered in {self._timeout:g}s{failures}; "
                f"see {self._home.controller().log}, or run `ctl doctor`"
            )

    def is_done(self, details: ControllerDetails) -> bool:
        serving = {run.controller: run.pid for run in details.controllers if not run.lost}
        return len(self._local) == 1 or all(
            each.name in self.failures or serving.get(each.name, 0) == processes.holder(each.lock)
            for each in self._launched
        )

    def _start(self, directory: ControllerDir) -> None:
        if directory in self._launched:
            raise Refused(processes.last_line(directory.output) or f"it was killed; see {directory.log}")
        directory.move_if_port_taken()  # It would itself, but by then we might be waiting on the other program.
        command = builds.current(self._home).command("charmwire_controller", "run", directory.path)
        self._launched.append(directory)
        if not systemd.start(directory):
            processes.start(command, directory.lock, directory.output)


def wait_for_agents(home: Home, timeout: float) -> int:
    """Return the number of machines once each one's present agent is connected. Other hosts are not ours to start."""
    from charmwire.client.connection import Connection

    deadline = time.monotonic() + timeout
    with advice.attach(Connection.open(home)) as connection:
        while True:
            agents = [agent for agent in show(connection).agents if agent.kind != Machine.REMOTE]
            missing = [agent for agent in agents if not _is_connected(home, agent)]
            if not missing:
                return len(agents)
            # A problem may date from before the stop, so it ends the wait no sooner than the time-out does.
            if time.monotonic() > deadline:
                machines = names.listing(f"{agent.model}:{agent.machine}" for agent in missing)
                why = next((agent.problem for agent in missing if agent.problem), "see `ctl status`")
                raise Unavailable(f"the controller runs, but these machines have not connected: {machines}; {why}")
            time.sleep(0.05)


def stop(home: Home, *, workloads: bool, discard: bool = False) -> int:
    """Stop the home's processes, and return how many. Containers that we will `discard` get no time to shut down."""
    # The controllers first, or they would start the others again.
    count = processes.stop(each.lock for each in home.controllers())
    machines = home.machines()
    if workloads:
        count += sum(1 for each in machines if processes.holder(each.lock)) + power_off(machines)
        if containers(home):
            from charmwire_host.nspawn.containers import SHUTDOWN_GRACE, power_off_all

            count += power_off_all(home, 0 if discard else SHUTDOWN_GRACE)
    else:
        count += processes.stop(each.lock for each in machines)
        stop_idle_inits(machines)
    return count + stop_members(home.controllers())


def stop_controllers(directories: Sequence[ControllerDir]) -> None:
    """Stop these controllers and their etcd members."""
    processes.stop(each.lock for each in directories)
    stop_members(directories)


def stop_members(directories: Sequence[ControllerDir]) -> int:
    """Stop etcd members one by one: a leader that is stopped with the rest waits in vain for a successor."""
    return sum(processes.stop([each.etcd_lock], grace=2.0 if len(directories) > 1 else 5.0) for each in directories)


def local_controllers(home: Home) -> list[ControllerDir]:
    """The controllers that run from this home, leaving out any folder that is only half made."""
    return [each for each in home.controllers() if each.exists()]


def containers(home: Home) -> int:
    return len(list(home.containers_root.glob("machines/*/*/")))


def may_have_machines(home: Home) -> bool:
    """Whether the home's files show any machine. A container or another host leaves an agent bundle there."""
    return bool(home.machines()) or home.runtimes_root.exists()


def show(connection: "Connection") -> ControllerDetails:
    from charmwire.v1.controller_pb2_grpc import ControllersStub

    return ControllersStub(connection).Show(ShowControllerRequest())


def _listens(directory: ControllerDir) -> bool:
    config = directory.config()
    return ports.is_open(config.host, config.port)


def _is_connected(home: Home, agent: ControllerDetails.Agent) -> bool:
    local = home.machine(agent.model_uuid, agent.machine)
    return bool(agent.pid) and (not local.exists() or processes.holder(local.lock) == agent.pid)


@contextlib.contextmanager
def lock_home(home: Home, *, create: bool = False) -> Iterator[bool]:
    """Lock the home against other lifecycle commands, and yield whether this made its directory.

    The lock is on the directory itself, so it leaves no file.
    """
    while True:
        created = create and _make_home(home)
        try:
            descriptor = os.open(home.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if not create:
                home.require_controller()
            elif isinstance(error, FileNotFoundError):
                continue
            raise unusable_home(home, error) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The command before us may have removed the directory.
            if home.path.exists() and os.path.samestat(os.fstat(descriptor), home.path.stat()):
                yield created
                return
        finally:
            os.close(descriptor)


def _make_home(home: Home) -> bool:
    try:
        home.path.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        return False
    except OSError as error:
        raise unusable_home(home, error) from None
    return True


def unusable_home(home: Home, error: OSError) -> Refused:
    return Refused(f"cannot use {home.path} as the home: {error.strerror}; set CHARMWIRE_HOME to a folder of your own")


def install_build(home: Home) -> builds.Build:
    return builds.install(home, _bytecode_cache())


def keep_bytecode(home: Home) -> None:
    """Cache the build's bytecode for later builds. uv installs none, and the daemons never run where installed."""
    with contextlib.suppress(CharmwireError, OSError):
        if (build := builds.chosen(home)) and (bytecode := _bytecode_cache()):
            builds.keep_bytecode(build, bytecode)


def _bytecode_cache() -> Path | None:
    try:
        return cache.folder("bytecode") / hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:16]
    except CharmwireError:
        return None
