"""Starting several daemons from one process, which does their imports once and then forks.

Each ends up as `processes.start` would have left it: with its own lock, session, output and command line.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from charmwire_host import processes

# Elsewhere, system libraries are not safe to use after a fork.
SUPPORTED = sys.platform == "linux"
# It bounds the command line and the descriptors.
MOST = 50

_LOCKS_VARIABLE = "CHARMWIRE_LOCK_FDS"


class Daemon(NamedTuple):
    argument: Path
    lock: Path
    output: Path


def start(module: str, daemons: Sequence[Daemon]) -> None:
    """Start those that are not running. Returns once each has named itself in its lock, or has failed to start.

    The locks are held from the outset, so that nobody takes a daemon that is still being born for one that is absent.
    """
    with contextlib.ExitStack() as stack:
        held: dict[int, Daemon] = {}
        for daemon in daemons:
            descriptor, running = processes.acquire(daemon.lock)
            if not running:
                stack.callback(os.close, descriptor)
                held[descriptor] = daemon
        if not held:
            return
        command = processes.python_module(module, *(daemon.argument for daemon in held.values()))
        environment = processes.daemon_environment() | {_LOCKS_VARIABLE: " ".join(map(str, held))}
        processes.detach(command, next(iter(held.values())).output, environment, list(held))
    for daemon in held.values():
        processes.holder(daemon.lock)


def is_parent() -> bool:
    """Whether `start` began this process."""
    return _LOCKS_VARIABLE in os.environ


def split(daemons: Sequence[Daemon]) -> Daemon:
    """Returns in each child, with the daemon that it is. The parent only reaps them. No thread may have started."""
    held = dict(zip(map(int, os.environ.pop(_LOCKS_VARIABLE).split()), daemons, strict=True))
    for descriptor, daemon in list(held.items()):
        del held[descriptor]
        if os.fork() == 0:
            for other in held:
                os.close(other)
            _become(daemon, descriptor, len(daemons))
            return daemon
        os.close(descriptor)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _become(daemon: Daemon, lock: int, siblings: int) -> None:
    os.setsid()
    with processes.open_output(daemon.output) as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    _show_as([*sys.orig_argv[:-siblings], str(daemon.argument)])
    processes.inherit(lock)
    os.write(lock, f"{os.getpid()}\n".encode())


def _show_as(command: Sequence[str]) -> None:
    """Shorten the command line that `ps` shows. Python has its own copy, and nothing depends on this one."""
    with contextlib.suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
        line = b"\0".join(map(os.fsencode, command))
        if len(line) < end - start:
            memory.seek(start)
            memory.write(line.ljust(end - start, b"\0"))
