"""Starts the daemons that are wanted at the same moment as one brood, since most of a start is imports."""

import asyncio
import contextlib
from collections.abc import Iterator

from charmwire_host import fork_server, processes


class Nursery:
    def __init__(self, module: str) -> None:
        self._module = module
        self._expected = 0
        self._none_expected = asyncio.Event()
        # Those that wait for the expected ones, and the task that will start them.
        self._gathering: tuple[list[fork_server.Daemon], asyncio.Task[None]] | None = None

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """For the short work that comes before a `start`. Other starts wait for it."""
        self._expected += 1
        self._none_expected.clear()
        try:
            yield
        finally:
            self._expected -= 1
            if not self._expected:
                self._none_expected.set()

    async def start(self, daemon: fork_server.Daemon) -> None:
        """Start it, unless it is running."""
        if self._gathering is None:
            daemons: list[fork_server.Daemon] = []
            self._gathering = daemons, asyncio.create_task(self._start_all(daemons))
        daemons, starting = self._gathering
        daemons.append(daemon)
        if len(daemons) == fork_server.MOST:
            self._gathering = None
        with contextlib.suppress(OSError):  # Alone, it fails with its own reason, or not at all.
            await asyncio.shield(starting)
        command = processes.python_module(self._module, daemon.argument)
        await asyncio.to_thread(processes.start, command, daemon.lock, daemon.output)

    async def _start_all(self, daemons: list[fork_server.Daemon]) -> None:
        await self._none_expected.wait()
        if self._gathering and self._gathering[0] is daemons:
            self._gathering = None
        if fork_server.SUPPORTED and len(daemons) > 1:
            await asyncio.to_thread(fork_server.start, self._module, daemons)
