"""A pseudo-terminal for one process."""

import asyncio
import contextlib
import fcntl
import os
import signal
import struct
import termios
from collections.abc import Sequence

from charmwire.v1.terminals_pb2 import Window
from charmwire_agent.exec import groups, process

_READ_SIZE = 32 * 1024
END_OF_FILE = b"\x04"
_END_OF_FILE_PAUSE = 0.1
_LARGEST_SIDE = 0xFFFF


class PseudoTerminal:
    def __init__(self, *, interactive: bool) -> None:
        # We keep the process's end open too: without one, reads fail before it has started.
        self._ours, self._theirs = os.openpty()
        self.is_open = True
        os.set_blocking(self._ours, False)
        if not interactive:
            modes = termios.tcgetattr(self._theirs)
            modes[1] &= ~termios.OPOST
            modes[3] &= ~termios.ECHO
            termios.tcsetattr(self._theirs, termios.TCSANOW, modes)

    def wrap(self, command: Sequence[str], *, ignore_hangup: bool) -> list[str]:
        """The command on this terminal. A session's leader that opens one makes it its controlling terminal."""
        script = 'exec "$@" <>"$0" >&0 2>&0'
        if ignore_hangup:
            script = f"trap '' HUP; {script}"
        return ["/bin/sh", "-c", script, os.ttyname(self._theirs), *command]

    def give_to(self, user_id: int) -> None:
        os.fchown(self._theirs, user_id, -1)

    def resize(self, window: Window) -> None:
        rows, columns = (min(side, _LARGEST_SIDE) for side in (window.rows or 24, window.columns or 80))
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read_now(self) -> bytes:
        try:
            return os.read(self._ours, _READ_SIZE) if self.is_open else b""
        except BlockingIOError:
            return b""

    async def read(self) -> bytes:
        while not (data := self.read_now()):
            await self._ready(writing=False)
        return data

    async def write(self, data: bytes) -> None:
        while data:
            await self._ready(writing=True)
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(self._ours, data) :]

    async def end_input(self) -> None:
        """Send end-of-file until cancelled, since on a terminal it lasts for only one read."""
        while True:
            await self.write(END_OF_FILE)
            await asyncio.sleep(_END_OF_FILE_PAUSE)

    def hang_up(self) -> None:
        """Kill the foreground job and close. A shell's jobs have groups of their own, which outlive the shell's."""
        if self.is_open:
            with contextlib.suppress(OSError):
                if (foreground := os.tcgetpgrp(self._ours)) > 1:
                    groups.send(foreground, signal.SIGKILL)
            self.is_open = False
            os.close(self._theirs)
            os.close(self._ours)

    def close(self) -> None:
        """Close, leaving a reader for any daemon that goes on printing."""
        if self.is_open:
            self.is_open = False
            os.close(self._theirs)
            process.close_and_drain(self._ours, lambda _: None)

    async def _ready(self, *, writing: bool) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        (loop.add_writer if writing else loop.add_reader)(self._ours, ready.set)
        try:
            await ready.wait()
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(self._ours)
