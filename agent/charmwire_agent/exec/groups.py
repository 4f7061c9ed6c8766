"""Ending a process group, and knowing one again after a restart although pids are reused."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping
from pathlib import Path

from charmwire_host import system, workloads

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
            while members(group):
                await asyncio.sleep(_POLL)


def members(group: int) -> list[int]:
    """The group's live processes. The usual answer, none, costs one system call."""
    return workloads.group_members(group) if send(group, 0) else []


def before_start(environment: Mapping[str, str]) -> bytes:
    """The first line of a run's record. It is written before there is a pid, so no process ever runs unrecorded."""
    return f"JUJU_CONTEXT_ID={environment['JUJU_CONTEXT_ID']}\n".encode()


def identity(pid: int) -> bytes:
    """A line that names this process and no later one, whatever it does to its environment. A run's second line."""
    return f"{pid} {system.boot_id()} {workloads.start_time(pid)}\n".encode()


def identified(line: bytes) -> int | None:
    """The pid in an `identity`, if that process still runs."""
    pid = line.partition(b" ")[0]
    is_live = pid.isdigit() and workloads.start_time(int(pid))
    return int(pid) if is_live and line == identity(int(pid)) else None


def recorded(record: bytes, machine: Path) -> list[int]:
    """The groups that are certainly those of the recorded run."""
    mark, *leaders = record.splitlines(keepends=True) or [b""]
    if not mark.endswith(b"\n"):
        return []
    leader = int(leaders[0].split()[0]) if leaders and leaders[0].endswith(b"\n") else None
    if leader and identified(leaders[0]):
        return [leader]
    variable, _, context = os.fsdecode(mark.strip()).partition("=")
    found = set()
    for pid in workloads.Workloads(machine).find():
        with contextlib.suppress(OSError):
            if workloads.environment(pid).get(variable) == context:
                found.add(os.getpgid(pid))
    return sorted(found & {leader} if leader else found)
