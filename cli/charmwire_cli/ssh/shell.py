"""A command or a connection on a machine, by way of the controller and the machine's agent."""

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from charmwire.errors import Unavailable
from charmwire.v1.hosts_pb2 import FindMachineRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.records_pb2 import Machine
from charmwire.v1.terminals_pb2 import OpenTerminalRequest
from charmwire.v1.terminals_pb2_grpc import TerminalsStub
from charmwire_cli.debug import keyboard
from charmwire_cli.debug.remote_terminal import ExecStream
from charmwire_cli.session import Session

CHUNK = 256 << 10

Sink = Callable[[bytes], object]


@dataclasses.dataclass(frozen=True)
class Target:
    session: Session
    machine: Machine
    user: str

    @classmethod
    def find(cls, session: Session, text: str) -> "Target":
        """From [USER@]TARGET."""
        user, _, name = text.rpartition("@")
        return cls(session, session.stub(HostsStub).Find(FindMachineRequest(model=session.model, target=name)), user)

    def run(
        self,
        command: str,
        stdin: Iterable[bytes],
        stdout: Sink,
        stderr: Sink,
        *,
        terminal: bool = False,
        copy: str = "",
    ) -> int:
        """Returns its exit code. `stdin` is read by another thread, which may outlive the call."""
        request = OpenTerminalRequest(
            model=self.session.model,
            mode=OpenTerminalRequest.MACHINE,
            machine=self.machine.name,
            user=self.user,
            command=command,
            term=(os.environ.get("TERM") or "dumb") if terminal else "",
            window=keyboard.window(),
            copy=copy,
        )
        return self._stream(request, stdin, stdout, stderr)

    def connect(self, port: int, sent: Iterable[bytes], received: Sink) -> bool:
        """Make one TCP connection to a port of the machine. Returns whether the other side ended it in good order."""
        request = OpenTerminalRequest(
            model=self.session.model,
            mode=OpenTerminalRequest.MACHINE,
            machine=self.machine.name,
            port=port,
            command="false",  # An agent that knows no `port` must not give the connection's bytes to a shell.
        )
        return self._stream(request, sent, received, len) == 0

    def _stream(self, request: OpenTerminalRequest, stdin: Iterable[bytes], stdout: Sink, stderr: Sink) -> int:
        with contextlib.ExitStack() as undo:
            stream = undo.enter_context(contextlib.closing(ExecStream(self.session.stub(TerminalsStub), request)))
            if request.term and keyboard.is_terminal():
                undo.enter_context(keyboard.raw(stream.send))
            for output in stream:
                match output.WhichOneof("kind"):
                    case "started":
                        threading.Thread(target=stream.send_all, args=[stdin], name="input", daemon=True).start()
                    case "data":
                        stdout(output.data)
                    case "stderr":
                        stderr(output.stderr)
                    case "exited":
                        return output.exited.status
        raise Unavailable(f"lost the connection to machine {self.machine.name}: the controller ended it")


def chunks_of(descriptor: int) -> Iterator[bytes]:
    return iter(lambda: os.read(descriptor, CHUNK), b"")


def to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def to_stderr(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()
