"""Warm starts: a Python charm's hook is forked from a process that has already imported `ops`.

A unit's first hook runs its `dispatch` with warm_site/ on its PYTHONPATH, and leaves that process behind. Later hooks
are asked of it; warm_site/charmwire_warm.py has the protocol. Whenever it does not deliver, the hook starts cold.
"""

import asyncio
import contextlib
import fcntl
import functools
import logging
import os
import re
import signal
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from charmwire.charm import dispatch
from charmwire_agent.exec import groups, process
from charmwire_agent.exec.process import Child, Launch, StatusLost

logger = logging.getLogger(__name__)

IDLE_SECONDS = 5.0
# On one machine. Each takes about 20 MB.
MAX_PROCESSES = 10
# How long a warm process has to fork a hook, and to report its end.
PATIENCE = 2.0

# Resolved, since an upgrade moves a link on the way while this agent still runs.
_SITE = str(Path(__file__).resolve().with_name("warm_site"))
# The variables that a hook is sent. It inherits the rest, so those must be the same.
_PER_HOOK = ("JUJU_", "CHARMWIRE_REASON")
# Makes room in /proc/PID/environ for a hook whose variables are longer than the first one's.
_PADDING = "." * 1024
_PLAIN_SHEBANG = re.compile(r"#! ?(/usr/bin/env |/usr/bin/|/usr/local/bin/)python3(\.\d+)? *\n")
_LONGEST_SCRIPT = 4096
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")


class _Origin(NamedTuple):
    """What a warm process was started from. A hook can be forked from it only if all of this is still the same."""

    script: str
    entrypoint: str
    shebang: str
    variables: Mapping[str, str]


class WarmStarts:
    """A machine's warm processes: at most one for each charm directory, and so for each unit."""

    def __init__(self) -> None:
        self._processes: dict[Path, _WarmProcess] = {}
        # The directories whose charms turned out not to suit.
        self._unsuited: set[Path] = set()

    async def start(self, launch: Launch) -> Child:
        """Start a charm's `dispatch`, warm if possible."""
        charm = launch.directory
        origin = None if charm in self._unsuited else _origin(launch)
        child = None
        try:
            if (warm := self._processes.get(charm)) and warm.origin == origin and (child := await warm.fork(launch)):
                return self._in_use(charm, warm, child)
        finally:
            if not child:
                self.drop(charm)
        if not origin or len(self._processes) >= MAX_PROCESSES:
            return await process.spawn(launch)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            warm = self._processes[charm] = _WarmProcess(origin, ours)
            command = ["/bin/sh", "-c", dispatch.with_python_path(origin.script, _SITE), *launch.command]
            setting = {"CHARMWIRE_WARM_START": f"{theirs.fileno()} {origin.entrypoint} {_PADDING}"}
            first = launch._replace(command=command, environment={**launch.environment, **setting})
            try:
                return self._in_use(charm, warm, await process.spawn(first, [theirs.fileno()]))
            except BaseException:
                self.drop(charm)
                raise

    def drop(self, charm: Path) -> None:
        """End the directory's warm process, if it has one."""
        if warm := self._processes.pop(charm, None):
            warm.close()

    def forget(self, charm: Path) -> None:
        """Drop all that is known about the charm in a directory, which is about to be replaced or deleted."""
        self.drop(charm)
        self._unsuited.discard(charm)

    def close(self) -> None:
        for charm in list(self._processes):
            self.drop(charm)

    def _in_use(self, charm: Path, warm: "_WarmProcess", child: Child) -> Child:
        def ended(_: object) -> None:
            if self._processes.get(charm) is not warm:
                return
            if warm.is_usable():
                warm.expire_with(functools.partial(self.drop, charm))
                return
            if warm.obstacle:
                logger.info("the hooks in %s start cold, because %s", charm, warm.obstacle)
                self._unsuited.add(charm)
            self.drop(charm)

        child.exited.add_done_callback(ended)
        return child


class _WarmProcess:
    def __init__(self, origin: _Origin, control: socket.socket) -> None:
        self.origin = origin
        # Why the first hook left none behind, if that is the charm's doing.
        self.obstacle = ""
        self._control = control
        self._control.setblocking(False)
        self._group = 0
        self._is_spoilt = False
        self._hook: asyncio.Task[int] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def is_usable(self) -> bool:
        return self._is_alive() and not self._is_spoilt

    def _is_alive(self) -> bool:
        """Whether it or its child still holds their end of the socket, and so whether their group is still theirs."""
        try:
            while message := self._control.recv(1024):
                kind, _, text = message.decode(errors="replace").partition(" ")
                if kind == "warm":
                    self._group = int(text)
                elif kind == "cold":
                    self.obstacle = text
                else:
                    self._is_spoilt = True  # A child has ended that was not yet a hook.
        except BlockingIOError:
            return bool(self._group)
        except OSError:
            pass
        return False

    def expire_with(self, drop: Callable[[], None]) -> None:
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, drop)

    def close(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        if self._hook and not self._hook.done():  # It has been killed, and its status is on the way.
            self._hook.add_done_callback(lambda _: self.close())
            return
        if self._is_alive():
            groups.send(self._group, signal.SIGKILL)
        self._control.close()

    async def fork(self, launch: Launch) -> Child | None:
        """The running hook, or None if none of it has run. Once this is closed, none of it ever will."""
        if self._expiry:
            self._expiry.cancel()
        own = [f"{name}={value}" for name, value in launch.environment.items() if name.startswith(_PER_HOOK)]
        if any("\0" in variable for variable in own) or not self.is_usable():
            return None
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_started:
            socket.send_fds(self._control, [os.fsencode("\0".join(own))], [launch.stdout, launch.stderr])
            if (pid := await self._receive(b"pid")) is not None:
                pidfd = os.pidfd_open(pid)
                unless_started.callback(os.close, pidfd)
                self._control.send(b"go")
                unless_started.pop_all()
                self._hook = asyncio.create_task(self._exit_status(pid, pidfd))
                return Child(pid, self._hook)
        return None

    async def _exit_status(self, pid: int, pidfd: int) -> int:
        try:
            await process.readable(pidfd)
            if (status := await self._receive(b"exit")) is None:
                self._is_spoilt = True
                if (status := _status_from_kernel(pid, pidfd)) is None:
                    status = await self._receive(b"exit")  # It may have come round just now.
        finally:
            os.close(pidfd)
        if status is None:
            raise StatusLost
        return os.waitstatus_to_exitcode(status)

    async def _receive(self, kind: bytes) -> int | None:
        """The number in the next message, unless that is of another kind or does not come in time."""
        with contextlib.suppress(TimeoutError):  # If it was we who stalled, the message is there all the same.
            async with asyncio.timeout(PATIENCE):
                await process.readable(self._control.fileno())
        try:
            found, _, number = self._control.recv(64).partition(b" ")
        except OSError:
            return None
        return int(number) if found == kind else None


def _status_from_kernel(pid: int, pidfd: int) -> int | None:
    """The wait status of an ended hook whose parent has died or hangs."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        # It has yet to be reaped. A reader who may not look is shown 0 as its wait channel, and as its status.
        if fields[0] == b"Z" and fields[32] != b"0":
            return int(fields[49])
    with contextlib.suppress(OSError):  # From Linux 6.15 on, a pidfd keeps it.
        known, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
        if known & _PIDFD_INFO_EXIT:
            return int(status)
    return None


def _origin(launch: Launch) -> _Origin | None:
    """None unless the charm's dispatch, as it is on disk now, does nothing but start Python."""
    script = _start_of_program(launch.command[0])
    if len(script) == _LONGEST_SCRIPT or not (start := dispatch.recognise(script)) or not _is_supported():
        return None
    shebang = ""
    if start.uses_shebang:
        if not (found := _PLAIN_SHEBANG.match(_start_of_program(f"{launch.directory}/{start.entrypoint}"))):
            return None
        shebang = found[0]
    variables = {name: value for name, value in launch.environment.items() if not name.startswith(_PER_HOOK)}
    return _Origin(script, start.entrypoint, shebang, variables)


def _start_of_program(path: str) -> str:
    """Empty unless it is a file that can be run."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fsdecode(os.pread(descriptor, _LONGEST_SCRIPT, 0)) if os.access(path, os.X_OK) else ""
        finally:
            os.close(descriptor)
    except OSError:
        return ""


@functools.cache
def _is_supported() -> bool:
    """Only a pidfd can wait for a process that is not our child, and PYTHONPATH cannot hold a colon."""
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return os.pathsep not in _SITE
