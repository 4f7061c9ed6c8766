"""Running one process group, so that an agent which dies leaves a record of it and strands none of its daemons.

Each run has a slot of three files: a *.run says which processes are its own, and a *.out and a *.err are the named
pipes that it prints to. The process has them open for reading too, so no write can raise SIGPIPE, and because they have
names, the next agent can find them. The next run takes over the slot, unless something still holds a pipe. That gets a
`cat` to empty it, which outlives the agent and ends with the last writer.
"""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_agent.exec import groups
from charmwire_agent.uniter.interface import StopRequest
from charmwire_host import processes
from charmwire_host.workloads import Workloads

logger = logging.getLogger(__name__)

Sink = Callable[[bytes], None]
# No less than a pipe can hold, so one read empties it.
_PIPE_SIZE = 1024 * 1024
_READ_SIZE = 64 * 1024
_MAX_FREE_SLOTS = 4


class Launch(NamedTuple):
    """All that a process is started with."""

    command: Sequence[str]
    directory: Path
    environment: Mapping[str, str]
    stdout: int
    stderr: int


class Child(NamedTuple):
    """A running process that leads a session of its own."""

    pid: int
    # Its exit status, or minus the signal that killed it.
    exited: "asyncio.Future[int]"


Starter = Callable[[Launch], Awaitable[Child]]


class StatusLost(Exception):
    """A process has ended, and nothing can say how."""


async def spawn(launch: Launch, descriptors: Sequence[int] = ()) -> Child:
    """The plain `Starter`. The process also inherits the `descriptors`."""
    child = subprocess.Popen(
        launch.command,
        cwd=launch.directory,
        env=launch.environment,
        stdin=subprocess.DEVNULL,
        stdout=launch.stdout,
        stderr=launch.stderr,
        pass_fds=descriptors,
        start_new_session=True,
        umask=0o022,
    )
    return Child(child.pid, _exit_of(child))


class Spawner:
    def __init__(self, directory: Path) -> None:
        self._directory = private_files.make_private_directory(directory)
        # Making and deleting three files would cost as much as the rest of a spawn.
        self._free: list[_Slot] = []

    async def end_interrupted(self) -> None:
        """Kill what the agent before us was running. Call it before anything else runs."""
        for record in sorted(self._directory.glob("*.run")):
            for group in groups.recorded(record.read_bytes().rstrip(b"\0"), self._directory.parent):
                logger.warning("killing process group %d, which was running when the last agent died", group)
                await groups.end(group, gently=False)
        for path in sorted(self._directory.iterdir()):
            if path.is_fifo():
                close_and_drain(os.open(path, os.O_RDONLY | os.O_NONBLOCK), _discard)
            path.unlink()

    def close(self) -> None:
        while self._free:
            self._free.pop().remove()

    async def run(
        self,
        command: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        sinks: tuple[Sink, Sink],
        stop: StopRequest,
        started: Callable[[int], object],
        start: Starter = spawn,
    ) -> int | None:
        """Run the command and return its status, or None if `stop` ended it. Raises OSError if it cannot start.

        The environment's JUJU_CONTEXT_ID must be new. `sinks` take stdout and stderr, and `started` the pid.
        """
        slot = self._take_slot()
        try:
            slot.record(groups.before_start(environment))
            stdout, stderr = map(_Pipe.connect, slot.pipes, sinks)
            child = await start(Launch(command, directory, environment, stdout, stderr))
            with contextlib.suppress(OSError):  # The first line is enough to find it.
                slot.record(groups.identity(child.pid))
            started(child.pid)
            return await _wait(child, stop)
        finally:
            if slot.release() and len(self._free) < _MAX_FREE_SLOTS:
                self._free.append(slot)
            else:
                slot.remove()

    def _take_slot(self) -> "_Slot":
        while self._free:
            if (slot := self._free.pop()).is_intact():
                return slot
            slot.remove()
        return _Slot(self._directory)


class _Slot:
    """The three files of one run at a time."""

    def __init__(self, directory: Path) -> None:
        self._path = _new_path(directory, "run")
        self._recorded = 0
        with contextlib.ExitStack() as undo:
            undo.callback(_unlink, self._path)
            self.pipes = [undo.enter_context(contextlib.closing(_Pipe(directory, each))) for each in ("out", "err")]
            self._record = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            undo.callback(os.close, self._record)
            self.remove = undo.pop_all().close

    def is_intact(self) -> bool:
        return all(os.access(path, os.R_OK | os.W_OK) for path in (self._path, *(pipe.path for pipe in self.pipes)))

    def record(self, line: bytes) -> None:
        # This needs no fsync: what loses the write also ends the processes.
        self._recorded += os.pwrite(self._record, line, self._recorded)

    def release(self) -> bool:
        """Take the run's last output, and blank its record. Returns whether the slot can serve another."""
        unused = [pipe.disconnect() for pipe in self.pipes]
        try:
            os.pwrite(self._record, bytes(self._recorded), 0)
        except OSError:
            return False
        self._recorded = 0
        return all(unused)


class _Pipe:
    """A named pipe that feeds one run's sink at a time.

    We hold the process's end too, also between runs. So only output wakes us, and the event loop can go on watching.
    """

    def __init__(self, directory: Path, suffix: str) -> None:
        self._new_path = functools.partial(_new_path, directory, suffix)
        self.path = self._new_path()
        self._sink: Sink = _discard
        self._loop = asyncio.get_running_loop()
        os.mkfifo(self.path, 0o600)
        with contextlib.ExitStack() as undo:
            undo.callback(_unlink, self.path)
            self._ours = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            undo.callback(os.close, self._ours)
            self._theirs: int | None = os.open(self.path, os.O_RDWR)
            undo.pop_all()
        self._loop.add_reader(self._ours, lambda: _read(self._ours, self._sink, _READ_SIZE))

    def connect(self, sink: Sink) -> int:
        """Returns the process's end."""
        assert self._theirs is not None, "a pipe that cannot serve another run is closed"
        self._sink = sink
        return self._theirs

    def disconnect(self) -> bool:
        """Give the sink what is left. Returns whether the pipe can serve another run. If not, close it at once."""
        sink, self._sink = self._sink, _discard
        self._close_theirs()
        # A daemon may have resolved /dev/stdout to this name, and must not reach a later run by opening it.
        is_renamed = self._rename()
        # The first read is small because the usual answer is nothing, and Python allocates all that is asked for.
        for size in (_READ_SIZE, _PIPE_SIZE, _READ_SIZE):
            if not _read(self._ours, sink, size):
                return is_renamed and self._reopen()
        return False

    def _reopen(self) -> bool:
        try:
            self._theirs = os.open(self.path, os.O_RDWR)
        except OSError:
            return False
        return True

    def _close_theirs(self) -> None:
        theirs, self._theirs = self._theirs, None
        if theirs is not None:
            os.close(theirs)

    def _rename(self) -> bool:
        try:
            os.rename(self.path, path := self._new_path())
        except OSError:
            return False
        self.path = path
        return True

    def close(self) -> None:
        self._loop.remove_reader(self._ours)
        self._close_theirs()
        close_and_drain(self._ours, _discard)
        _unlink(self.path)


def _discard(_: bytes) -> None:
    """The sink for output that belongs to no run."""


def _new_path(directory: Path, suffix: str) -> str:
    return f"{directory}/{os.urandom(8).hex()}.{suffix}"


async def _wait(child: Child, stop: StopRequest) -> int | None:
    """Wait for the exit, not for the end of the output. A stop or a cancellation ends the whole group."""
    exited, stopped, woken = child.exited, False, asyncio.Event()
    exited.add_done_callback(lambda _: woken.set())
    stop.listeners.append(woken.set)
    try:
        if not stop.requested.is_set():
            await woken.wait()
        if stopped := not exited.done():
            await groups.end(child.pid, gently=True)
        status = await asyncio.shield(exited)
    except asyncio.CancelledError:
        if stopped or not exited.done():
            groups.send(child.pid, signal.SIGKILL)
        raise
    except StatusLost:
        if not stopped:
            await groups.end(child.pid, gently=False)
            raise
    finally:
        stop.listeners.remove(woken.set)
    return None if stopped else status


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _exit_of(child: "subprocess.Popen[bytes]") -> "asyncio.Future[int]":
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def wait_in_thread() -> None:
        status = child.wait()
        with contextlib.suppress(RuntimeError):  # The agent has stopped.
            loop.call_soon_threadsafe(exited.set_result, status)

    def reap(descriptor: int) -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        exited.set_result(child.wait())

    try:
        descriptor = os.pidfd_open(child.pid)
    except (AttributeError, OSError):  # An old kernel, or a Python that was built for one.
        threading.Thread(target=wait_in_thread, name=f"reap {child.pid}", daemon=True).start()
    else:
        loop.add_reader(descriptor, reap, descriptor)
    return exited


def _read(descriptor: int, sink: Sink, size: int) -> bool:
    """Returns whether anything may still write."""
    try:
        data = os.read(descriptor, size)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno != errno.EIO:  # Which is how a pseudo-terminal ends.
            raise
        return False
    if data:
        sink(data)
    return bool(data)


def close_and_drain(descriptor: int, sink: Sink) -> None:
    """Close a non-blocking descriptor, leaving a reader for whatever still writes to it."""
    try:
        if _read(descriptor, sink, _PIPE_SIZE) and _read(descriptor, sink, _READ_SIZE):
            os.set_blocking(descriptor, True)
            cat, nowhere = shutil.which("cat", path=os.defpath) or "cat", subprocess.DEVNULL
            _exit_of(
                subprocess.Popen(
                    [cat], stdin=descriptor, stdout=nowhere, stderr=nowhere, cwd="/", env={}, start_new_session=True
                )
            )
    except OSError as error:
        logger.error("cannot go on reading a daemon's output, so it may block: %s", error)
    finally:
        os.close(descriptor)


def _unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


class Daemons:
    """The processes that a unit's hooks leave running.

    `Workloads` knows them by their environment. Some servers overwrite that with their title, so we also note whatever
    is still in a hook's process group when the hook ends.
    """

    def __init__(self, unit_directory: Path) -> None:
        self._directory = unit_directory
        self._noted = unit_directory / "daemons"
        self._all_ended = False

    def note(self, group: int) -> None:
        self._all_ended = False
        if members := groups.members(group):
            with contextlib.suppress(OSError):
                self._noted.write_bytes(b"".join(map(groups.identity, [*self._still_running(), *members])))

    async def end(self) -> None:
        if self._all_ended:
            return  # Looking means reading about every process of the host.
        try:
            await asyncio.to_thread(self._end)
            self._all_ended = True
        except Refused as error:
            logger.warning("%s", error)

    def _end(self) -> None:
        leftovers = Workloads(self._directory, ancestors=self._still_running())
        processes.terminate(lambda: [*leftovers.find(), *self._still_running()], groups.GRACE)

    def _still_running(self) -> list[int]:
        try:
            lines = self._noted.read_bytes().splitlines(keepends=True)
        except OSError:
            return []
        return [pid for pid in map(groups.identified, lines) if pid]
