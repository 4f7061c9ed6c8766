"""A command on a machine, by way of the controller and the machine's agent."""

import contextlib
import dataclasses
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from charmwire.errors import Unavailable
from charmwire.v1.hosts_pb2 import FindMachineRequest, ShellInput
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.records_pb2 import Machine
from charmwire_cli.debug import keyboard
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

    def run(self, command: str, stdin: Iterable[bytes], stdout: Sink, stderr: Sink, *, terminal: bool = False) -> int:
        """Returns its exit code. `stdin` is read by another thread, which may outlive the call."""
        start = ShellInput.Start(model=self.session.model, machine=self.machine.name, command=command, user=self.user)
        if terminal:
            start.terminal.CopyFrom(_terminal())
        inputs: queue.Queue[ShellInput | None] = queue.Queue(4)
        inputs.put(ShellInput(start=start))

        def feed() -> None:
            with contextlib.suppress(OSError):
                for data in stdin:
                    inputs.put(ShellInput(stdin=data))
            inputs.put(ShellInput(stdin=b""))

        def offer(given: ShellInput | None) -> None:
            with contextlib.suppress(queue.Full):
                inputs.put_nowait(given)

        with contextlib.ExitStack() as undo:
            if terminal and keyboard.is_terminal():
                undo.enter_context(keyboard.raw())
                undo.enter_context(keyboard.handling(signal.SIGWINCH, lambda: offer(ShellInput(resize=_terminal()))))
            threading.Thread(target=feed, name="input", daemon=True).start()
            outputs = self.session.stub(HostsStub).Shell(iter(inputs.get, None))
            undo.callback(offer, None)
            undo.callback(outputs.cancel)
            for output in outputs:
                if output.HasField("exit_code"):
                    return int(output.exit_code)
                stdout(output.stdout) if output.HasField("stdout") else stderr(output.stderr)
        raise Unavailable(f"lost the shell on machine {self.machine.name}: the controller ended it")


def chunks_of(descriptor: int) -> Iterator[bytes]:
    return iter(lambda: os.read(descriptor, CHUNK), b"")


def to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def to_stderr(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()


def _terminal() -> ShellInput.Terminal:
    window = keyboard.window()
    return ShellInput.Terminal(kind=os.environ.get("TERM", ""), rows=window.rows, columns=window.columns)
