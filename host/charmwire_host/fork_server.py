"""A fork server: one process does the imports of several daemons once, then forks each of them.

Most of a daemon's start is imports. Each child ends up as `processes.start` would have left it, with its own lock,
session and output. It shares the server's command line, so its lock file, and not `ps`, tells which one it is.
`ForkServer` is the starter's side; the module that it runs calls `is_server` and `fork_daemons`.
"""

import asyncio
import contextlib
import functools
import json
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from charmwire_host import processes

# Bounds the descriptors in one message.
_MAX_BATCH = 50
# The descriptor of the server's socket. It is sent one byte with the daemons' locks, then JSON of each one's argument
# and output file.
_SOCKET_VARIABLE = "CHARMWIRE_FORK_SOCKET"


class Daemon(NamedTuple):
    argument: Path
    lock: Path
    output: Path


class ForkServer:
    """Starts daemons of one module. Those that are asked for at the same moment are forked from one process."""

    def __init__(self, module: str, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        """`folder` holds all the daemons' directories. It is the server's argument, only for `ps`."""
        self._command = functools.partial(processes.python_module, module)
        self._folder = folder
        self._environment = processes.daemon_environment() if environment is None else environment
        self._preparing = self._preparing_new = 0
        self._all_prepared = asyncio.Event()
        # The daemons that wait for those being prepared, and the task that will start them.
        self._batch: tuple[list[Daemon], asyncio.Task[None]] | None = None

    @contextlib.contextmanager
    def preparing(self, *, is_new: bool) -> Iterator[None]:
        """Wrap the short work that comes before each `start`. Other starts wait for it, to share a batch.

        A daemon that `is_new` cannot be running. Two of those will need a server, so it does its imports meanwhile.
        """
        self._preparing += 1
        self._preparing_new += is_new
        if self._preparing_new > 1 and self._batch is None:
            self._open_batch(launch_early=True)
        self._all_prepared.clear()
        try:
            yield
        finally:
            self._preparing -= 1
            self._preparing_new -= is_new
            if not self._preparing:
                self._all_prepared.set()

    async def start(self, daemon: Daemon) -> None:
        """Start the daemon, unless it is running."""
        daemons, starting = self._batch or self._open_batch(launch_early=False)
        daemons.append(daemon)
        if len(daemons) == _MAX_BATCH:
            self._batch = None
        await asyncio.shield(starting)
        # If the server has failed, the daemon now starts alone, and fails with its own reason or not at all.
        command = self._command(daemon.argument)
        await asyncio.to_thread(processes.start, command, daemon.lock, daemon.output, self._environment)

    def _open_batch(self, *, launch_early: bool) -> tuple[list[Daemon], asyncio.Task[None]]:
        daemons: list[Daemon] = []
        self._batch = daemons, asyncio.create_task(self._start_batch(daemons, launch_early))
        return self._batch

    async def _start_batch(self, daemons: list[Daemon], launch_early: bool) -> None:
        server = None
        if launch_early:
            with contextlib.suppress(OSError):
                server = await asyncio.to_thread(self._launch)
        with server or contextlib.nullcontext(), contextlib.suppress(OSError):
            await self._all_prepared.wait()
            if self._batch and self._batch[0] is daemons:
                self._batch = None
            if len(daemons) > 1:
                await asyncio.to_thread(self._fork, daemons, server)

    def _launch(self) -> socket.socket:
        """Start a server. If its socket is closed with nothing sent, it ends."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            environment = {**self._environment, _SOCKET_VARIABLE: str(theirs.fileno())}
            processes.detach(self._command(self._folder), Path(os.devnull), environment, [theirs.fileno()])
            on_failure.pop_all()
        return ours

    def _fork(self, daemons: Sequence[Daemon], server: socket.socket | None) -> None:
        """Start the daemons that are not running. Returns once each has named itself in its lock, or has failed.

        The locks are held from here on, so that nobody takes a daemon that is still starting for one that is absent.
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
            with server or self._launch() as connection:
                socket.send_fds(connection, [b"\0"], list(held))
                connection.sendall(json.dumps([(str(d.argument), str(d.output)) for d in held.values()]).encode())
        for daemon in held.values():
            processes.holder(daemon.lock)


def is_server() -> bool:
    """Whether a `ForkServer` began this process."""
    return _SOCKET_VARIABLE in os.environ


def fork_daemons() -> str:
    """Fork the batch, and return in each child with its argument. The server only reaps them.

    No thread may have started.
    """
    batch = _receive_batch()
    while batch:
        lock, argument, output = batch.pop(0)
        if os.fork() == 0:
            for siblings_lock, _, _ in batch:
                os.close(siblings_lock)
            _become_daemon(lock, Path(output))
            return argument
        os.close(lock)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _receive_batch() -> list[tuple[int, str, str]]:
    """For each daemon, the descriptor of its lock, its argument and its output file."""
    with socket.socket(fileno=int(os.environ.pop(_SOCKET_VARIABLE))) as connection, connection.makefile("rb") as rest:
        _, locks, _, _ = socket.recv_fds(connection, 1, _MAX_BATCH)
        paths = json.load(rest) if locks else []
    return [(lock, argument, output) for lock, (argument, output) in zip(locks, paths, strict=True)]


def _become_daemon(lock: int, output: Path) -> None:
    os.setsid()
    with processes.open_output(output) as sink:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(sink.fileno(), stream.fileno())
    processes.inherit(lock)
    os.write(lock, f"{os.getpid()}\n".encode())
