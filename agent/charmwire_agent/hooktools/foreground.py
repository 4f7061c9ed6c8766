"""Telling a process that a hook is blocked on from one that it left in the background.

Both descend from the hook and share its environment and its process group, so only the kernel knows the difference.
Any doubt counts as background: a wrong refusal would break a workload, while a missed one leaves a hook waiting
as its author asked.
"""

import itertools
import os
import signal
import struct
from collections.abc import Collection
from pathlib import Path

_PROC = Path("/proc")
_SHELLS = ("sh", "dash", "bash")
_OUTPUTS = (1, 2)
_POLL_ENTRY = struct.Struct("ihh")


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
        blocked = all(_waits_for(parent, child) for child, parent in itertools.pairwise(line))
        return blocked and before == [_activity(parent) for parent in line[1:]]
    except (OSError, LookupError, ValueError, OverflowError, struct.error):
        return False


def _status(pid: int) -> dict[str, str]:
    lines = (_PROC / f"{pid}/status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _activity(pid: int) -> tuple[str, ...]:
    status = _status(pid)
    return status["State"], status["voluntary_ctxt_switches"], status["nonvoluntary_ctxt_switches"]


def _waits_for(parent: int, child: int) -> bool:
    status = _status(parent)
    if status["Threads"] != "1" or not status["State"].startswith("S"):
        return False
    sleeps_in = (_PROC / f"{parent}/wchan").read_text()
    if sleeps_in == "do_wait" or "sigsuspend" in sleeps_in:
        if (_PROC / f"{parent}/task/{parent}/children").read_text().split() == [str(child)]:
            return True
        return sleeps_in == "do_wait" and (_is_foreground_job(parent, child) or _call_arguments(parent)[0] == child)
    if sleeps_in.endswith("pipe_read"):
        return _are_outputs_of(child, parent, _call_arguments(parent)[:1])
    return "poll" in sleeps_in and _are_outputs_of(child, parent, _polled(parent))


def _is_foreground_job(parent: int, child: int) -> bool:
    """A shell waits for any child. But it starts those after `&` with SIGQUIT ignored, or in a group of their own."""
    if Path(os.readlink(_PROC / f"{parent}/exe")).name not in _SHELLS:
        return False
    status = _status(child)
    handled = int(status["SigIgn"], 16) | int(status["SigCgt"], 16)
    return not handled & 1 << (signal.SIGQUIT - 1) and os.getpgid(child) == os.getpgid(parent)


def _call_arguments(pid: int) -> list[int]:
    """Of the system call that the process sleeps in."""
    return [int(word, 16) for word in (_PROC / f"{pid}/syscall").read_text().split()[1:]]


def _polled(pid: int) -> list[int]:
    """The descriptors of a pending poll(), as when Python's `subprocess.run` captures two streams."""
    address, count = _call_arguments(pid)[:2]
    if count > len(_OUTPUTS):
        return []
    with (_PROC / f"{pid}/mem").open("rb", buffering=0) as memory:
        entries = os.pread(memory.fileno(), count * _POLL_ENTRY.size, address)
    return [descriptor for descriptor, _, _ in _POLL_ENTRY.iter_unpack(entries)]


def _are_outputs_of(child: int, parent: int, descriptors: Collection[int]) -> bool:
    """As in `$(...)`: all that the parent is reading are pipes from the child."""
    read = {os.readlink(_PROC / f"{parent}/fd/{descriptor}") for descriptor in descriptors}
    written = {os.readlink(_PROC / f"{child}/fd/{descriptor}") for descriptor in _OUTPUTS}
    return bool(read) and read <= written and all(name.startswith("pipe:") for name in read)
