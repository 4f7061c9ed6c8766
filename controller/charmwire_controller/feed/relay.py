"""Passing a terminal's bytes between a person's stream and an agent's. None of them is stored."""

import asyncio
import contextlib
from collections.abc import Iterator

from charmwire.errors import CharmwireError, Refused
from charmwire.v1.terminals_pb2 import TerminalInput, TerminalOutput, Window


class Relay:
    """Each side waits until the other has taken its message, so a flood slows its source and fills no memory."""

    def __init__(self, window: Window) -> None:
        self._window = window
        # None ends the client's stream, and an error fails it.
        self._outputs: asyncio.Queue[TerminalOutput | CharmwireError | None] = asyncio.Queue()
        # While there is a process. None ends the agent's stream.
        self._inputs: asyncio.Queue[TerminalInput | None] | None = None

    async def to_client(self, output: TerminalOutput) -> None:
        self._outputs.put_nowait(output)
        await self._outputs.join()

    def end_client(self, error: CharmwireError | None = None) -> None:
        self._outputs.put_nowait(error)

    async def next_for_client(self) -> TerminalOutput | None:
        found = await self._outputs.get()
        self._outputs.task_done()
        if isinstance(found, CharmwireError):
            raise found
        return found

    async def to_agent(self, given: TerminalInput) -> None:
        if given.HasField("window"):
            self._window = given.window
        if self._inputs is not None:
            self._inputs.put_nowait(given)
            await self._inputs.join()

    def end_agent(self) -> None:
        if self._inputs is not None:
            self._inputs.put_nowait(None)

    async def next_for_agent(self) -> TerminalInput | None:
        assert self._inputs is not None
        found = await self._inputs.get()
        self._inputs.task_done()
        return found

    @contextlib.contextmanager
    def process(self, started: TerminalOutput) -> Iterator[TerminalOutput.Exited]:
        """The client gets the yielded message at the end, as it then stands."""
        if self._inputs is not None:
            raise Refused("the terminal is in use")
        self._inputs = asyncio.Queue()
        inputs = self._inputs
        inputs.put_nowait(TerminalInput(window=self._window))
        self._outputs.put_nowait(started)
        exited = TerminalOutput.Exited(problem="its agent went away")
        try:
            yield exited
        finally:
            self._inputs = None
            self._outputs.put_nowait(TerminalOutput(exited=exited))
            while not inputs.empty():
                inputs.get_nowait()
                inputs.task_done()
