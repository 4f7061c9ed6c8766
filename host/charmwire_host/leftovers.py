"""The processes that hooks leave running on a machine that shares its host."""

import contextlib
import dataclasses
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from charmwire_host import processes
from charmwire_host.machine_dir import MachineDir

_MARK = b"CHARMWIRE_TOOLS="


@dataclasses.dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    # Tells it from a later process with the same pid.
    started: str
    has_terminal: bool
    # The CHARMWIRE_TOOLS that it was started with.
    tools: str = ""


class Leftovers:
    """The processes whose CHARMWIRE_TOOLS is in a unit's or a machine's directory, and their descendants.

    An operator may set that variable too, so a process at a terminal counts only by descent, and the caller and its
    ancestors never do. Making this object takes a first look, which remembers processes that are orphaned later.
    """

    def __init__(self, *directories: Path, ancestors: Iterable[int] = ()) -> None:
        """Whatever now descends from `ancestors` counts too."""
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
    workloads = Leftovers(*(machine.path for machine in machines), ancestors=agents)
    processes.stop(machine.lock for machine in machines)
    # Before the workloads go: if we are interrupted, a needless `start` hook is better than a missing one.
    for machine in machines:
        if machine.exists():
            machine.power_cycle()
    return workloads.end()


def select(
    table: list[Process],
    directories: Iterable[Path],
    known: set[tuple[int, str]],
    ancestors: Iterable[int],
    caller: int,
) -> list[Process]:
    parents = {each.pid: each.parent for each in table}
    spared = set()
    while caller and caller not in spared:
        spared.add(caller)
        caller = parents.get(caller, 0)
    prefixes = tuple(f"{directory}/" for directory in directories)
    children: dict[int, list[Process]] = {}
    pending = []
    for each in table:
        children.setdefault(each.parent, []).append(each)
        is_marked = not each.has_terminal and f"{each.tools}/".startswith(prefixes)
        if is_marked or (each.pid, each.started) in known:
            pending.append(each)
    pending += [child for pid in ancestors for child in children.get(pid, [])]
    found: dict[int, Process] = {}
    while pending:
        each = pending.pop()
        if each.pid not in found and each.pid not in spared:
            found[each.pid] = each
            pending += children.get(each.pid, [])
    return list(found.values())


def _table() -> Iterator[Process]:
    """Every process that has not ended."""
    if not os.path.exists("/proc/self/stat"):
        yield from _table_from_ps()
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            continue
        if fields and fields[0] not in (b"Z", b"X"):
            yield Process(int(pid), int(fields[1]), fields[19].decode(), fields[4] != b"0", _tools_of(pid))


def _tools_of(pid: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return os.fsdecode((b"\0" + file.read()).partition(b"\0" + _MARK)[2].partition(b"\0")[0])
    return ""


def _table_from_ps() -> Iterator[Process]:
    """macOS has no /proc. Its ps runs the environment together, so `tools` has a tail, which a prefix test ignores."""
    command = ["/bin/ps", "-axEww", "-o", "pid=,ppid=,state=,tty=,lstart=,command="]
    for line in subprocess.run(command, capture_output=True, env={"LC_ALL": "C"}).stdout.splitlines():
        fields = line.split(None, 9)
        if len(fields) == 10 and fields[0].isdigit() and not fields[2].startswith(b"Z"):
            tools = os.fsdecode(fields[9].partition(b" " + _MARK)[2])
            yield Process(int(fields[0]), int(fields[1]), b" ".join(fields[4:9]).decode(), fields[3] != b"??", tools)
