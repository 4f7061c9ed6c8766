"""The agent's end of an exec stream: one process's input and output, relayed by the controller to a client."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import NoReturn

from charmwire.errors import CharmwireError
from charmwire.v1.terminals_pb2 import TerminalInput, TerminalOutput
from charmwire.v1.terminals_pb2_grpc import TerminalsStub
from charmwire_agent.connection.link import Link
from charmwire_agent.exec.pty import PseudoTerminal

# More reads than a terminal's buffer takes, yet a daemon that keeps printing cannot hold us.
_LAST_READS = 64


class ExecStream:
    def __init__(self, link: Link, address: str, started: TerminalOutput.Started, *, buffered_inputs: int = 0) -> None:
        """An empty `address` is the controller in use. `buffered_inputs` bounds `inputs`, unless it is 0."""
        self.inputs: asyncio.Queue[TerminalInput] = asyncio.Queue(buffered_inputs)
        self._outputs: asyncio.Queue[TerminalOutput | None] = asyncio.Queue()
        self._outputs.put_nowait(TerminalOutput(started=started))
        self._call: AsyncGenerator[TerminalInput, None] = link.stub(TerminalsStub).Serve(self._sent(), address=address)
        self._has_exited = False

    async def connect(self) -> TerminalInput | None:
        """The controller's first message, or None if it ended the stream."""
        return await anext(self._call, None)

    async def receive(self, on_lost: Callable[[], object] = lambda: None) -> None:
        """Fill `inputs` until the stream ends. `on_lost` is called if that is before `report_exit`."""
        with contextlib.suppress(CharmwireError):
            async for given in self._call:
                if not self._has_exited:
                    await self.inputs.put(given)
        if not self._has_exited:
            on_lost()

    async def send(self, output: TerminalOutput) -> None:
        """Waits until gRPC has taken it, so a slow client slows the process."""
        self._outputs.put_nowait(output)
        await self._outputs.join()

    async def send_from(self, pty: PseudoTerminal) -> NoReturn:
        while True:
            await self.send(TerminalOutput(data=await pty.read()))

    def report_exit(self, exited: TerminalOutput.Exited, pty: PseudoTerminal | None = None) -> None:
        """Send what the terminal still holds, and how the process ended. The controller then ends the stream."""
        self._has_exited = True
        while not self.inputs.empty():  # So that `receive` is not left waiting for room.
            self.inputs.get_nowait()
        for _ in range(_LAST_READS):
            if not (pty and (data := pty.read_now())):
                break
            self._outputs.put_nowait(TerminalOutput(data=data))
        self._outputs.put_nowait(TerminalOutput(exited=exited))
        self._outputs.put_nowait(None)

    async def aclose(self) -> None:
        self._outputs.put_nowait(None)  # gRPC goes on reading `_sent` after the call has ended.
        await self._call.aclose()

    async def _sent(self) -> AsyncIterator[TerminalOutput]:
        while output := await self._outputs.get():
            self._outputs.task_done()
            yield output


async def cancel(*tasks: asyncio.Task[None]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
