"""Daemons: starting, finding and stopping them by their lock files, and keeping their logs bounded.

A daemon holds its lock for as long as it lives, and the file names its pid. The kernel lets go of the lock when the
process dies, however it dies, so a reused pid, a zombie or a file from before a reboot never passes for a daemon.
"""

import contextlib
import fcntl
import gc
import io
import logging
import logging.handlers
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from charmwire.errors import Refused

LOCK_VARIABLE = "CHARMWIRE_LOCK_FD"
# The child writes its own pid, so that the file is right even if the starter dies at once.
_LAUNCH = 'echo $$ >"$0" && exec "$@"'
# A link in a confined machine's root to its directory. Through /proc/PID/root it tells whose a process is.
SANDBOX_LABEL = "/.machine"
OUTPUT_LIMIT = 1 << 20
_POLL = 0.01


def python_module(module: str, *arguments: str | Path) -> list[str]:
    """The command that runs one of our packages with this interpreter, and so from this process's build."""
    return [sys.executable, "-I" if sys.flags.isolated else "-P", "-m", module, *map(str, arguments)]


def start(command: Sequence[str], lock: Path, output: Path, environment: Mapping[str, str] | None = None) -> int:
    """Start a daemon that holds the lock, unless one does already, and return its pid.

    It has no terminal and does not depend on the caller's directory. What it prints is appended to `output`.
    """
    descriptor, running = acquire(lock)
    if running:
        return running
    try:
        variables = {**(daemon_environment() if environment is None else environment), LOCK_VARIABLE: str(descriptor)}
        return detach(["/bin/sh", "-c", _LAUNCH, str(lock), *command], output, variables, [descriptor])
    finally:
        os.close(descriptor)


def detach(command: Sequence[str], output: Path, environment: Mapping[str, str], descriptors: Sequence[int]) -> int:
    with open_output(output) as sink:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            cwd="/",
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,
            umask=0o022,
        )
    threading.Thread(target=child.wait, name=f"reap {child.pid}", daemon=True).start()
    return child.pid


def open_output(output: Path) -> IO[bytes]:
    with contextlib.suppress(FileNotFoundError):
        if output.stat().st_size > OUTPUT_LIMIT:
            output.replace(output.with_name(output.name + ".1"))
    return open(os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab")


def daemon_environment() -> dict[str, str]:
    """This process's environment, without what ties it to a hook, a model, a directory or a virtualenv."""
    dropped = (
        "JUJU_",
        "CHARMWIRE_TOOLS",
        "CHARMWIRE_MODEL",
        "CHARMWIRE_BACKUP_",
        "CHARMWIRE_ETCD_",
        "GRPC_ENABLE_FORK_SUPPORT",
        "GRPC_VERBOSITY",
        "OLDPWD",
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    for name in ("PATH", "PYTHONPATH", "CHARMWIRE_HOME", "TMPDIR"):
        if value := environment.get(name):
            paths = value.split(os.pathsep) if name.endswith("PATH") else [value]
            environment[name] = os.pathsep.join(os.path.abspath(os.path.expanduser(path)) for path in paths)
    if sys.prefix != sys.base_prefix and "PATH" in environment:  # A daemon runs from a build, and would not know it.
        ours = os.path.realpath(os.path.join(sys.prefix, "bin"))
        others = (path for path in environment["PATH"].split(os.pathsep) if os.path.realpath(path) != ours)
        environment["PATH"] = os.pathsep.join(others)
    return environment


def hold(lock: Path) -> None:
    """Be the daemon of this lock until the process ends. Call it first, whether `start` began the process or not."""
    if inherited := os.environ.pop(LOCK_VARIABLE, None):
        os.set_inheritable(int(inherited), False)  # Or a hook's daemon would keep the lock after our death.
        return
    descriptor, running = acquire(lock)
    if running:
        raise Refused(f"cannot run from {lock.parent}: process {running} already does")
    os.write(descriptor, f"{os.getpid()}\n".encode())


def inherit(descriptor: int) -> None:
    """Tell `hold` that this descriptor has the lock already."""
    os.environ[LOCK_VARIABLE] = str(descriptor)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Wrap a daemon's imports. What they make lives for ever, so the garbage collector need never look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def holder(lock: Path) -> int | None:
    """The pid of the live daemon that holds the lock."""
    try:
        descriptor = os.open(lock, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        deadline = time.monotonic() + 10
        while not _try_lock(descriptor, fcntl.LOCK_SH):
            if (text := os.pread(descriptor, 32, 0)).endswith(b"\n"):
                return int(text)
            if time.monotonic() > deadline:
                raise Refused(f"cannot tell which process holds {lock}: the file names none")
            time.sleep(0.001)  # It is being started.
        return None
    finally:
        os.close(descriptor)


def stop(locks: Iterable[Path], grace: float = 5.0) -> int:
    """End the daemons that hold these locks, by force after `grace` seconds. Returns how many there were."""
    running = {lock: pid for lock in locks if (pid := holder(lock))}

    def survivors() -> list[int]:
        return [pid for lock, pid in running.items() if holder(lock) == pid]

    terminate(survivors, grace)
    return len(running)


def terminate(survivors: Callable[[], list[int]], grace: float) -> None:
    """Ask each process to end and later make it, until `survivors` names none."""
    asked: set[int] = set()
    began = time.monotonic()
    while pids := survivors():
        waited = time.monotonic() - began
        if waited > grace + 10:
            raise Refused(f"cannot end process {pids[0]}: it ignores SIGKILL, or is another user's; end it yourself")
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if waited >= grace:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    os.kill(pid, signal.SIGTERM)
                    os.kill(pid, signal.SIGCONT)  # A stopped process cannot act on SIGTERM.
        asked.update(pids)
        time.sleep(_POLL + waited / 20)


async def exited(lock: Path) -> None:
    """Return once no daemon holds the lock. The wait costs nothing where the kernel has pidfds."""
    import asyncio

    loop = asyncio.get_running_loop()
    while pid := holder(lock):
        try:
            descriptor = os.pidfd_open(pid)
        except (AttributeError, OSError):
            await asyncio.sleep(0.25)
            continue
        ended = asyncio.Event()
        loop.add_reader(descriptor, ended.set)
        try:
            if holder(lock) == pid:  # Else the pid may be another process's by now.
                await ended.wait()
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)


def last_line(output: Path) -> str:
    """The last line that a daemon printed, which is where ours say why they gave up."""
    try:
        with output.open("rb") as file:
            file.seek(max(0, output.stat().st_size - 4096))
            return file.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return ""


def acquire(lock: Path, mode: int = os.O_RDWR) -> tuple[int, int | None]:
    """A descriptor that holds the emptied lock file, or else the pid of its holder."""
    descriptor = os.open(lock, mode | os.O_CREAT, 0o600)
    while not _try_lock(descriptor, fcntl.LOCK_EX):
        if running := holder(lock):
            os.close(descriptor)
            return -1, running
        time.sleep(0.001)  # Somebody was only looking.
    os.truncate(lock, 0)
    return descriptor, None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _PrivateLog(logging.handlers.RotatingFileHandler):
    """Makes each new file for its owner alone, since workloads' users may pass through a machine's directory."""

    def _open(self) -> io.TextIOWrapper:
        Path(self.baseFilename).touch(0o600)
        return super()._open()


def log_to(path: Path) -> None:
    """Send this process's logging to the file, keeping two older files of 5 MiB each."""
    handler = _PrivateLog(path, maxBytes=5 << 20, backupCount=2, encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s", handlers=[handler])
    logging.getLogger("httpx").setLevel(logging.WARNING)  # Or it logs each request, with its URL.
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # With a full disk, each line would add a traceback to the process's output.


def rotate_output(path: Path) -> None:
    """Keep only the end of a file that a running process appends to, as one older file, once it has grown large."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > OUTPUT_LIMIT:
            file.seek(-OUTPUT_LIMIT, os.SEEK_END)
            tail = file.read()
            file.truncate(0)
            older = os.open(path.with_name(f"{path.name}.1"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            with open(older, "wb") as copy:
                copy.write(tail)


async def keep_rotating(*outputs: Path, interval: float = 60.0) -> None:
    """Rotate for ever the files that are printed to rather than logged to: a daemon's own output, and etcd's log."""
    import asyncio

    while True:
        for path in outputs:
            rotate_output(path)
        await asyncio.sleep(interval)
