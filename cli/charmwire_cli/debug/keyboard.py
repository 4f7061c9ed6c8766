"""Forwarding our standard input and window size to a remote process."""

import contextlib
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator

from charmwire.v1.terminals_pb2 import TerminalInput, Window
from charmwire_cli.render import screen

_READ_SIZE = 4096


def is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def window() -> Window:
    columns, rows = screen.size(sys.stdin) if is_terminal() else (0, 0)
    return Window(rows=rows, columns=columns)


class Keyboard:
    """Reads only while there is a process, so that in between Ctrl-C is ours and typed-ahead keys keep."""

    def __init__(self, send: Callable[[TerminalInput], None]) -> None:
        self.has_typed = False
        self.has_ended = False
        self._send = send

    @contextlib.contextmanager
    def forwarded(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if is_terminal():
                undo.enter_context(raw(self._send))
            stop, stopper = os.pipe()
            reader = threading.Thread(target=self._read, args=[stop], name="keyboard", daemon=True)
            reader.start()
            undo.callback(os.close, stop)
            undo.callback(reader.join)
            undo.callback(os.close, stopper)
            yield

    def _read(self, stop: int) -> None:
        with contextlib.suppress(OSError):  # The terminal has hung up, or there is no input at all.
            while True:
                if stop in select.select([0, stop], [], [])[0]:
                    return
                if not (data := os.read(0, _READ_SIZE)):
                    break
                self.has_typed = True
                self._send(TerminalInput(data=data))
        self.has_ended = True
        self._send(TerminalInput(end_of_input=True))


@contextlib.contextmanager
def handling(number: signal.Signals, handler: Callable[[], object]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def raw(send: Callable[[TerminalInput], None]) -> Iterator[None]:
    """Put our terminal in raw mode, and send its size now and whenever that changes."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        with handling(signal.SIGWINCH, lambda: send(TerminalInput(window=window()))):
            send(TerminalInput(window=window()))
            yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)
