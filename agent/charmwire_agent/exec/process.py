"""Running one process group, so that an agent which dies leaves a record of it and strands none of its daemons.

Each run has three files while it lasts: NAME.run says which processes are its own, and NAME.out and NAME.err are the
named pipes that it prints to. The process has them open for reading too, so no write can raise SIGPIPE, and because
they have names, the next agent can find them. Whatever still holds one when the run ends gets a `cat` that empties it,
which outlives the agent and ends with the last writer.
"""

import asyncio
import contextlib
import errno
import logging
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_agent.exec import groups
from charmwire_host import processes
from charmwire_host.workloads import Workloads

logger = logging.getLogger(__name__)

Sink = Callable[[bytes], None]
# No less than a pipe can hold, so one read empties it.
_PIPE_SIZE = 1024 * 1024
_READ_SIZE = 64 * 1024


class Spawner:
    def __init__(self, directory: Path) -> None:
        self._directory = private_files.make_private_directory(directory)

    async def end_interrupted(self) -> None:
        """Kill what the agent before us was running. Call it before anything else runs."""
        for record in sorted(self._directory.glob("*.run")):
            for group in groups.recorded(record.read_bytes(), self._directory.parent):
                logger.warning("killing process group %d, which was running when the last agent died", group)
                await groups.end(group, gently=False)
        for path in sorted(self._directory.iterdir()):
            if path.is_fifo():
                close_and_drain(os.open(path, os.O_RDONLY | os.O_NONBLOCK), lambda _: None)
            path.unlink()

    async def run(
        self,
        command: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        sinks: tuple[Sink, Sink],
        stop: asyncio.Event,
        started: Callable[[int], object],
    ) -> int | None:
        """Run the command and return its status, or None if `stop` ended it. Raises OSError if it cannot start.

        The environment's JUJU_CONTEXT_ID must be new. `sinks` take stdout and stderr, and `started` the pid.
        """
        stem = f"{self._directory}/{os.urandom(8).hex()}"
        with contextlib.ExitStack() as after_exit:
            with contextlib.ExitStack() as after_start:
                stdout = _pipe(f"{stem}.out", sinks[0], after_exit, after_start)
                stderr = _pipe(f"{stem}.err", sinks[1], after_exit, after_start)
                record = after_start.enter_context(open(f"{stem}.run", "xb", buffering=0))
                after_exit.callback(_unlink, f"{stem}.run")
                # Nothing here needs an fsync: what loses these writes also ends the processes.
                record.write(groups.before_start(environment))
                child = subprocess.Popen(
                    command,
                    cwd=directory,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                    umask=0o022,
                )
                with contextlib.suppress(OSError):  # The first line is enough to find it.
                    record.write(groups.identity(child.pid))
            started(child.pid)
            return await _wait(child, stop)


async def _wait(child: "subprocess.Popen[bytes]", stop: asyncio.Event) -> int | None:
    """Wait for the exit, not for the end of the output. A stop or a cancellation ends the whole group."""
    exited, stopped = _exit_of(child), False
    asked: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([exited, asked], return_when=asyncio.FIRST_COMPLETED)
        if stopped := not exited.done():
            await groups.end(child.pid, gently=True)
        status = await asyncio.shield(exited)
    except asyncio.CancelledError:
        if stopped or not exited.done():
            groups.send(child.pid, signal.SIGKILL)
        raise
    finally:
        asked.cancel()
    return None if stopped else status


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


def _pipe(path: str, sink: Sink, after_exit: contextlib.ExitStack, after_start: contextlib.ExitStack) -> int:
    """Feed the sink from a new named pipe, and return the process's end of it."""
    loop = asyncio.get_running_loop()
    os.mkfifo(path, 0o600)
    after_exit.callback(_unlink, path)
    ours = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    after_exit.callback(close_and_drain, ours, sink)
    theirs = os.open(path, os.O_RDWR)
    after_start.callback(os.close, theirs)

    def read() -> None:
        if not _read(ours, sink, _READ_SIZE):
            loop.remove_reader(ours)

    loop.add_reader(ours, read)
    after_exit.callback(loop.remove_reader, ours)
    return theirs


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
