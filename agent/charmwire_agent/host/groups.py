"""Ending a process group, and knowing one again after a restart although pids are reused."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from charmwire.leftovers import Leftovers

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
    if not send(group, 0):
        return False
    if not _stat("self"):
        return True
    # In a container with no init, the dead stay in their group as zombies.
    stats = map(_stat, filter(str.isdigit, os.listdir("/proc")))
    return any(stat and int(stat[2]) == group and stat[0] != b"Z" for stat in stats)


def before_start(environment: Mapping[str, str]) -> bytes:
    """The first line of a run's record. It is written before there is a pid, so no process ever runs unrecorded."""
    return f"JUJU_CONTEXT_ID={environment['JUJU_CONTEXT_ID']}\n".encode()


def after_start(pid: int, boot_id: str) -> bytes:
    """The second line. It names the leader even if that has replaced its environment."""
    return f"{pid} {boot_id} {_start_time(pid)}\n".encode()


def recorded(record: bytes, boot_id: str, machine: Path) -> list[int]:
    """The groups that are certainly those of the recorded run."""
    mark, *leaders = record.splitlines(keepends=True) or [b""]
    if not mark.endswith(b"\n"):
        return []
    leader = int(leaders[0].split()[0]) if leaders and leaders[0].endswith(b"\n") else None
    if leader and _start_time(leader) and leaders[0] == after_start(leader, boot_id):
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


def _start_time(pid: int) -> str:
    stat = _stat(pid)
    return stat[19].decode() if stat else ""


def _environment(pid: int) -> list[bytes]:
    if _stat("self"):
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return subprocess.run(["/bin/ps", "-Eww", "-o", "command=", "-p", str(pid)], capture_output=True).stdout.split()
