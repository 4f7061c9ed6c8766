"""The client's end of an exec stream, and the debugging commands' use of it: banners, keys and output."""

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import click

from charmwire.client.connection import Connection, resumed
from charmwire.errors import Refused, Unavailable
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, TerminalInput, TerminalOutput
from charmwire.v1.terminals_pb2_grpc import TerminalsStub
from charmwire_cli import advice, terminal
from charmwire_cli.debug import keyboard
from charmwire_host.home import Home

# Readline turns this on, and a shell that is killed leaves it so.
_END_BRACKETED_PASTE = b"\x1b[?2004l"
_CHUNKS_AHEAD = 4


def attend(home: Home, request: OpenTerminalRequest) -> int:
    """Take the unit's hooks until Ctrl-C, or until piped input has run out. Returns the exit code for ctl."""
    with advice.attach(Connection.open(home)) as connection, RemoteTerminal(connection, request) as remote:
        try:
            with keyboard.handling(signal.SIGTERM, _interrupt):
                return remote.attend()
        except KeyboardInterrupt:
            terminal.note("", f"Detached. The hooks of {remote.unit} run by themselves again.")
            return 0


def shell(connection: Connection, request: OpenTerminalRequest) -> int:
    """Run one shell on the unit, and return its exit status once its writes are committed."""
    with RemoteTerminal(connection, request) as remote:
        return remote.shell()


def _interrupt() -> NoReturn:
    raise KeyboardInterrupt


class ExecStream:
    """One call of Terminals.Open. Iterate for its outputs. Input is dropped until a process has `started`."""

    def __init__(self, stub: Any, request: OpenTerminalRequest) -> None:
        self._inputs: queue.SimpleQueue[TerminalInput | None] = queue.SimpleQueue()
        self._inputs.put(TerminalInput(open=request))
        self._room = threading.Semaphore(_CHUNKS_AHEAD)
        self._is_closed = False
        self._call = stub.Open(self._sent())

    def __iter__(self) -> Iterator[TerminalOutput]:
        yield from self._call

    def send(self, given: TerminalInput) -> None:
        """Never blocks, so a signal handler may call it."""
        self._inputs.put(given)

    def send_all(self, chunks: Iterable[bytes]) -> None:
        """Send the whole input and its end, no faster than the process reads."""
        with contextlib.suppress(OSError):
            for data in chunks:
                self._room.acquire()
                if self._is_closed:
                    return
                self.send(TerminalInput(data=data))
        self.send(TerminalInput(end_of_input=True))

    def close(self) -> None:
        self._call.cancel()
        self._inputs.put(None)
        self._is_closed = True
        self._room.release()

    def _sent(self) -> Iterator[TerminalInput]:
        while given := self._inputs.get():
            yield given
            if given.HasField("data"):
                self._room.release()


class RemoteTerminal(contextlib.AbstractContextManager["RemoteTerminal"]):
    def __init__(self, connection: Connection, request: OpenTerminalRequest) -> None:
        self._connection = connection
        self._request = request
        # A command's input is not ours to give away when ours is a script.
        self._uses_input = keyboard.is_terminal() or not request.command
        request.term = (os.environ.get("TERM") or "dumb") if keyboard.is_terminal() else ""
        self._keyboard = keyboard.Keyboard(self._send)
        self._stream: ExecStream | None = None
        self._process = contextlib.ExitStack()
        self._running: TerminalOutput.Started | None = None
        self._is_mid_line = False

    @property
    def unit(self) -> str:
        return self._request.unit

    def __exit__(self, *exception: object) -> None:
        self._leave_process()
        self._close_stream()

    def attend(self) -> int:
        try:
            for output in resumed(self._open):
                if isinstance(output, Unavailable):
                    self._lose(output)
                elif (exited := self._take(output)) is not None and self._keyboard.has_ended:
                    return exited.status if exited.HasField("status") else 1
            raise Refused("cannot stand in for a hook with no input; use a terminal, or pipe commands in")
        finally:
            self._leave_process()

    def shell(self) -> int:
        ends = [exited for exited in map(self._take, self._open()) if exited is not None]
        return ends[-1].status if ends else 1

    def _open(self) -> Iterator[TerminalOutput]:
        self._close_stream()
        self._request.window.CopyFrom(keyboard.window())
        self._stream = ExecStream(TerminalsStub(self._connection), self._request)
        return iter(self._stream)

    def _close_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _send(self, given: TerminalInput) -> None:
        if given.end_of_input and self._request.mode == OpenTerminalRequest.HOOKS and not self._keyboard.has_typed:
            self._close_stream()  # A shell that read nothing would exit 0, and so skip the hook.
        elif self._stream is not None:
            self._stream.send(given)

    def _take(self, output: TerminalOutput) -> TerminalOutput.Exited | None:
        match output.WhichOneof("kind"):
            case "opened":
                # The leader may change, but we stay with one unit.
                self._request.unit, self._request.replaces = output.opened.unit, output.opened.id
                self._say_waiting()
            case "started":
                self._enter_process(output.started)
            case "data":
                self._write(output.data)
                self._is_mid_line = not output.data.rstrip(b"\r").removesuffix(_END_BRACKETED_PASTE).endswith(b"\n")
            case "exited":
                if (started := self._leave_process()) and self._request.mode != OpenTerminalRequest.SHELL:
                    terminal.note(_ending(started, output.exited))
                    self._say_waiting()
                return output.exited
        return None

    def _enter_process(self, started: TerminalOutput.Started) -> None:
        terminal.note(*_banner(self._request, started))
        self._running = started
        if self._uses_input:
            self._process.enter_context(self._keyboard.forwarded())
        else:
            self._send(TerminalInput(end_of_input=True))

    def _leave_process(self) -> TerminalOutput.Started | None:
        started, self._running = self._running, None
        self._process.close()
        if started and self._request.term and sys.stdout.isatty():
            with contextlib.suppress(OSError):
                self._write(_END_BRACKETED_PASTE + (b"\n" if self._is_mid_line else b""))
        self._is_mid_line = False
        return started

    def _lose(self, outage: Unavailable) -> None:
        if started := self._leave_process():
            terminal.note(f"{started.hook} was interrupted.")
        terminal.warn(f"{outage}; reconnecting")

    def _say_waiting(self) -> None:
        if self._request.mode != OpenTerminalRequest.SHELL and not self._keyboard.has_ended:
            wanted = " or ".join(self._request.hooks) or "a hook or an action"
            terminal.note(f"Waiting for {wanted} on {self.unit}. Ctrl-C detaches.")

    @staticmethod
    def _write(data: bytes) -> None:
        click.echo(data, nl=False)


def _banner(request: OpenTerminalRequest, started: TerminalOutput.Started) -> list[str]:
    hook = started.hook + (f" for {started.remote_unit}" if started.remote_unit else "")
    if request.mode == OpenTerminalRequest.CODE:
        return ["", f"Running {hook} with JUJU_DEBUG_AT={request.debug_at or 'all'}."]
    if request.mode == OpenTerminalRequest.HOOKS:
        return [
            "",
            f"This shell stands in for {hook}.",
            f"  ./{started.script:10} runs the charm's own code"
            if started.script
            else "  The charm has no code for it.",
            "  exit         ends it with the last command's status; 0 publishes its writes",
        ]
    if request.command:
        return []
    return [
        f"This shell has the context of {hook}." if hook else f"{request.unit} is not paused, so this is in no hook.",
        "`exit 0` publishes what you write in it, and `exit 1` drops that.",
    ]


def _ending(started: TerminalOutput.Started, exited: TerminalOutput.Exited) -> str:
    if not exited.HasField("status"):
        return f"{started.hook} did not finish: {exited.problem}"
    return f"{started.hook} failed with exit status {exited.status}." if exited.status else f"{started.hook} succeeded."
