"""Finding and ending the processes that hooks leave running, on a machine that shares its host."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil

from charmwire_host import processes, public_tools
from charmwire_host.machine_dir import MachineDir

_MARK = "CHARMWIRE_TOOLS"


@dataclasses.dataclass(frozen=True)
class ProcessInfo:
    pid: int
    parent: int
    # Its `start_time`, which tells it from a later process with the same pid.
    started: str
    # Only looked up for a process that has `tools`.
    has_terminal: bool
    # The CHARMWIRE_TOOLS that it was started with, or the private directory that that stands in for.
    tools: str = ""
    # The directory of the confined machine that it is in.
    sandbox: str = ""


class Workloads:
    """The processes whose CHARMWIRE_TOOLS is in a unit's or a machine's directory, and their descendants.

    All that runs in a confined machine counts for that machine, whatever it has done to its environment.
    An operator may set that variable too, so a process at a terminal counts only by descent, and the caller and its
    ancestors never do. Making this object takes a first look, which remembers processes that are orphaned later.
    """

    def __init__(self, *directories: Path, ancestors: Iterable[int] = ()) -> None:
        """Take a first look. Whatever now descends from `ancestors` counts too."""
        self._directories = directories
        self._known: set[tuple[int, str]] = set()
        self.find(ancestors)

    def find(self, ancestors: Iterable[int] = ()) -> list[int]:
        found = select(list(_table()), self._directories, self._known, ancestors, os.getpid())
        self._known = {(each.pid, each.started) for each in found}
        return [each.pid for each in found]

    def end(self, grace: float = 3.0) -> int:
        """Block until they have all ended, by force after `grace` seconds. Returns how many there were."""
        count = len(self.find())
        processes.terminate(self.find, grace)
        return count


def power_off(machines: Sequence[MachineDir]) -> int:
    """End the machines' agents and then their workloads. Returns how many of the latter there were."""
    if not machines:
        return 0
    agents = [pid for machine in machines if (pid := processes.holder(machine.lock))]
    workloads = Workloads(*(machine.path for machine in machines), ancestors=agents)
    processes.stop(machine.lock for machine in machines)
    # Before the workloads go: if we are interrupted, a needless `start` hook is better than a missing one.
    for machine in machines:
        if machine.exists():
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, PermissionError):  # It has been wrecked.
                machine.power_cycle()
    processes.stop(machine.init_lock for machine in machines)
    count = workloads.end()
    public_tools.remove_all(machine.path for machine in machines)
    return count


def stop_idle_inits(machines: Sequence[MachineDir]) -> None:
    """End the init of each confined machine in which nothing else runs."""
    inits = {processes.holder(machine.init_lock) for machine in machines} - {None}
    busy = {each.sandbox for each in _table() if each.pid not in inits} if inits else set()
    processes.stop(machine.init_lock for machine in machines if str(machine.path) not in busy)


def select(
    table: list[ProcessInfo],
    directories: Iterable[Path],
    known: set[tuple[int, str]],
    ancestors: Iterable[int],
    caller: int,
) -> list[ProcessInfo]:
    """The workloads in a process table: those marked, `known` or below `ancestors`, and all their descendants."""
    parents = {each.pid: each.parent for each in table}
    spared = set()
    while caller and caller not in spared:
        spared.add(caller)
        caller = parents.get(caller, 0)
    prefixes = tuple(f"{directory}/" for directory in directories)
    children: dict[int, list[ProcessInfo]] = {}
    pending = []
    for each in table:
        children.setdefault(each.parent, []).append(each)
        is_marked = not each.has_terminal and f"{each.tools}/".startswith(prefixes)
        if is_marked or f"{each.sandbox}/" in prefixes or (each.pid, each.started) in known:
            pending.append(each)
    pending += [child for pid in ancestors for child in children.get(pid, [])]
    found: dict[int, ProcessInfo] = {}
    while pending:
        each = pending.pop()
        if each.pid not in found and each.pid not in spared:
            found[each.pid] = each
            pending += children.get(each.pid, [])
    return list(found.values())


def start_time(pid: int) -> str:
    """When a live process started, in clock ticks since boot. Empty if it has ended, or is a zombie."""
    # Not by psutil, which takes ten times as long. Every hook's start asks this.
    try:
        fields = _stat(pid)
    except OSError:
        return ""
    return "" if fields[0] in b"ZX" else fields[19].decode()


def fingerprint(pid: int, boot_id: str) -> str:
    """What tells a live process from any other that has had or will have its pid. Empty if it has ended.

    The `boot_id` is the machine's and not the kernel's, so that it changes too when a local machine reboots.
    """
    started = start_time(pid)
    return started and f"{boot_id} {started}"


def group_members(group: int) -> list[int]:
    """The live processes of a process group. Zombies are left out: they stay for good in a container with no init."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and _is_live(psutil.Process(pid)):
                members.append(pid)
    return members


def environment(pid: int) -> dict[str, str]:
    """The environment that a process was started with. Empty if it has ended, or is another user's."""
    try:
        return psutil.Process(pid).environ()
    except (OSError, psutil.Error):
        return {}


def _table() -> Iterator[ProcessInfo]:
    """Every live process."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                if _is_live(process):
                    tools = public_tools.origin(environment(pid).get(_MARK, ""))
                    has_terminal = bool(tools) and _has_terminal(pid)
                    yield ProcessInfo(pid, process.ppid(), start_time(pid), has_terminal, tools, _sandbox(pid))


def _sandbox(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/root{processes.SANDBOX_LABEL}")
    except OSError:
        return ""


def _is_live(process: psutil.Process) -> bool:
    return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(4096).rpartition(b")")[2].split()


def _has_terminal(pid: int) -> bool:
    # psutil lists the host's terminals only once, so to a daemon every shell that is opened later would have none.
    return _stat(pid)[4] != b"0"
