"""Ending a process group, and knowing one again after a restart although pids are reused."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from charmwire_host.leftovers import Leftovers

GRACE = 2.0
_POLL = 0.02


def send(group: int, number: int) -> bool:
    """Returns whether the group has any process."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def end(group: int, *, gently: bool) -> None:
    """A gentle end asks first, and insists after GRACE seconds."""
    if gently and send(group, signal.SIGTERM):
        send(group, signal.SIGCONT)
        await _emptied(group)
    if send(group, signal.SIGKILL):
        await _emptied(group)


async def _emptied(group: int) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(GRACE):
            while _is_alive(group):
                await asyncio.sleep(_POLL)


def _is_alive(group: int) -> bool:
    return bool(members(group)) if _stat("self") else send(group, 0)


def members(group: int) -> list[int]:
    """Without zombies, which stay for good in a container that has no init. Where there is no /proc, none."""
    if not (send(group, 0) and _stat("self")):
        return []
    stats = {int(pid): _stat(pid) for pid in os.listdir("/proc") if pid.isdigit()}
    return [pid for pid, stat in stats.items() if stat and int(stat[2]) == group and stat[0] != b"Z"]


def before_start(environment: Mapping[str, str]) -> bytes:
    """The first line of a run's record. It is written before there is a pid, so no process ever runs unrecorded."""
    return f"JUJU_CONTEXT_ID={environment['JUJU_CONTEXT_ID']}\n".encode()


def identity(pid: int) -> bytes:
    """A line that names this process and no later one, whatever it does to its environment. A run's second line."""
    return f"{pid} {_host_boot()} {_start_time(pid)}\n".encode()


def identified(line: bytes) -> int | None:
    """The pid in an `identity`, if that process still runs."""
    pid = line.partition(b" ")[0]
    is_live = pid.isdigit() and _stat(int(pid))[:1] not in ([], [b"Z"])
    return int(pid) if is_live and line == identity(int(pid)) else None


def recorded(record: bytes, machine: Path) -> list[int]:
    """The groups that are certainly those of the recorded run."""
    mark, *leaders = record.splitlines(keepends=True) or [b""]
    if not mark.endswith(b"\n"):
        return []
    leader = int(leaders[0].split()[0]) if leaders and leaders[0].endswith(b"\n") else None
    if leader and identified(leaders[0]):
        return [leader]
    found = set()
    for pid in Leftovers(machine).find():
        with contextlib.suppress(OSError):
            if mark.strip() in _environment(pid):
                found.add(os.getpgid(pid))
    return sorted(found & {leader} if leader else found)


def _stat(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on; none if the process or /proc is missing."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


@functools.cache
def _host_boot() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def _start_time(pid: int) -> str:
    stat = _stat(pid)
    return stat[19].decode() if stat else ""


def _environment(pid: int) -> list[bytes]:
    if _stat("self"):
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return subprocess.run(["/bin/ps", "-Eww", "-o", "command=", "-p", str(pid)], capture_output=True).stdout.split()
