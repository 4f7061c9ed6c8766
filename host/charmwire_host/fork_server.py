"""A fork server: one process does the imports of several daemons once, then forks each of them.

Most of a daemon's start is imports. Each child ends up as `processes.start` would have left it, with its own lock,
session and output. It shares the server's command line, so its lock file, and not `ps`, tells which one it is.
`ForkServer` is the starter's side; the module that it runs calls `is_server` and `fork_daemons`.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from charmwire_host import processes

# Bounds a server's environment and descriptors.
_MAX_BATCH = 50
# JSON: for each daemon, the descriptor of its lock, its argument and its output file.
_BATCH_VARIABLE = "CHARMWIRE_FORK_BATCH"


class Daemon(NamedTuple):
    argument: Path
    lock: Path
    output: Path


class ForkServer:
    """Starts daemons of one module. Those that are asked for at the same moment are forked from one process."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        self._module = module
        self._environment = processes.daemon_environment() if environment is None else environment
        self._preparing = 0
        self._all_prepared = asyncio.Event()
        # The daemons that wait for those being prepared, and the task that will start them.
        self._batch: tuple[list[Daemon], asyncio.Task[None]] | None = None

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """Wrap the short work that comes before each `start`. Other starts wait for it, to share a batch."""
        self._preparing += 1
        self._all_prepared.clear()
        try:
            yield
        finally:
            self._preparing -= 1
            if not self._preparing:
                self._all_prepared.set()

    async def start(self, daemon: Daemon) -> None:
        """Start the daemon, unless it is running."""
        if self._batch is None:
            daemons: list[Daemon] = []
            self._batch = daemons, asyncio.create_task(self._start_batch(daemons))
        daemons, starting = self._batch
        daemons.append(daemon)
        if len(daemons) == _MAX_BATCH:
            self._batch = None
        with contextlib.suppress(OSError):  # Started alone below, it fails with its own reason, or not at all.
            await asyncio.shield(starting)
        command = processes.python_module(self._module, daemon.argument)
        await asyncio.to_thread(processes.start, command, daemon.lock, daemon.output, self._environment)

    async def _start_batch(self, daemons: list[Daemon]) -> None:
        await self._all_prepared.wait()
        if self._batch and self._batch[0] is daemons:
            self._batch = None
        if len(daemons) > 1:
            await asyncio.to_thread(_run_server, self._module, self._environment, daemons)


def _run_server(module: str, environment: Mapping[str, str], daemons: Sequence[Daemon]) -> None:
    """Start the daemons that are not running. Returns once each has named itself in its lock, or has failed to start.

    The locks are held from the outset, so that nobody takes a daemon that is still starting for one that is absent.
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
        batch = [(descriptor, str(daemon.argument), str(daemon.output)) for descriptor, daemon in held.items()]
        # Only for `ps`: the folder that holds them all is true of every child.
        command = processes.python_module(module, os.path.commonpath([daemon.argument for daemon in held.values()]))
        environment = {**environment, _BATCH_VARIABLE: json.dumps(batch)}
        processes.detach(command, next(iter(held.values())).output, environment, list(held))
    for daemon in held.values():
        processes.holder(daemon.lock)


def is_server() -> bool:
    """Whether a `ForkServer` began this process."""
    return _BATCH_VARIABLE in os.environ


def fork_daemons() -> str:
    """Fork the batch, and return in each child with its argument. The server only reaps them.

    No thread may have started.
    """
    batch: list[tuple[int, str, str]] = json.loads(os.environ.pop(_BATCH_VARIABLE))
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


def _become_daemon(lock: int, output: Path) -> None:
    os.setsid()
    with processes.open_output(output) as sink:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(sink.fileno(), stream.fileno())
    processes.inherit(lock)
    os.write(lock, f"{os.getpid()}\n".encode())
