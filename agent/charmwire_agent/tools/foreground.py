"""Telling a process that a hook is blocked on from one that it left in the background.

Both descend from the hook and share its environment and its process group, so only the kernel knows the difference.
Any doubt counts as background: a wrong refusal would break a workload, while a missed one leaves a hook waiting
as its author asked.
"""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

_PROC = Path("/proc")


def awaited_by(pid: int, hooks: Collection[int]) -> bool | None:
    """Whether one of the hooks can do nothing until the process exits. None if the process is not of their family."""
    try:
        line = [pid]
        while line[-1] not in hooks:
            line.append(int(_status(line[-1])["PPid"]))
            if line[-1] <= 1:
                return None
    except (OSError, KeyError):
        return None
    try:
        # A parent that was switched to in between may have been seen half in one wait and half in the next.
        before = [_activity(parent) for parent in line[1:]]
        blocked = all(_waits_only_for(parent, child) for child, parent in itertools.pairwise(line))
        return blocked and before == [_activity(parent) for parent in line[1:]]
    except (OSError, LookupError):
        return False


def _status(pid: int) -> dict[str, str]:
    lines = (_PROC / f"{pid}/status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _activity(pid: int) -> tuple[str, ...]:
    status = _status(pid)
    return status["State"], status["voluntary_ctxt_switches"], status["nonvoluntary_ctxt_switches"]


def _waits_only_for(parent: int, child: int) -> bool:
    status = _status(parent)
    if status["Threads"] != "1" or not status["State"].startswith("S"):
        return False
    sleeps_in = (_PROC / f"{parent}/wchan").read_text()
    if sleeps_in == "do_wait":
        return (_PROC / f"{parent}/task/{parent}/children").read_text().split() == [str(child)]
    return sleeps_in.endswith("pipe_read") and _reads_output(parent, child)


def _reads_output(parent: int, child: int) -> bool:
    """As in `$(...)`: the parent's pending read is of the pipe that is the child's standard output."""
    descriptor = int((_PROC / f"{parent}/syscall").read_text().split()[1], 16)
    read, written = (os.readlink(_PROC / path) for path in (f"{parent}/fd/{descriptor}", f"{child}/fd/1"))
    return read == written and read.startswith("pipe:")
