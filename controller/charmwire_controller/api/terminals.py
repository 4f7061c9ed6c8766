"""The Terminals service: relays an exec stream between a client and a process on a machine. No bytes are stored.

The client opens its stream and waits, and the machine's agent calls in. The agent hears of a debugging session from a
Terminal record, and of `ctl ssh` from an offer in its Presence.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from charmwire.errors import CharmwireError, InvalidInput, NotFound, Reason, Refused, TimedOut, Unavailable
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import ControllerRun, Model, Presence, Task, Unit
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal, TerminalInput, TerminalOutput
from charmwire_controller.api import access
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.connections import Connections
from charmwire_controller.model import machine_input, machines, tasks
from charmwire_controller.model.hooks import terminals

_TIME_TO_ANSWER = 10.0


def routes(this: ControllerRun, connections: Connections) -> Routes:
    service = _Terminals(this, connections)
    return {"Terminals.Open": Handler(service.open, "debug"), "Terminals.Serve": Handler(service.serve, "debug")}


class _Terminals:
    def __init__(self, this: ControllerRun, connections: Connections) -> None:
        self._this = this
        self._connections = connections
        # By the id of each Terminal or offer whose client is connected here.
        self._relays: dict[str, _Relay] = {}

    async def open(self, call: ApiCall, inputs: AsyncIterator[TerminalInput]) -> AsyncIterator[TerminalOutput]:
        first = await anext(inputs := aiter(inputs), None)
        if first is None or not first.HasField("open"):
            raise InvalidInput("a terminal's first message must be `open`")
        request, token = first.open, f"{call.database.random.getrandbits(128):032x}"
        is_machine = request.mode == OpenTerminalRequest.MACHINE
        if request.port > (65535 if is_machine else 0):
            raise InvalidInput(f"invalid port {request.port}: only a MACHINE's terminal takes one, up to 65535")
        # Before anything is stored, since an agent may answer that at once.
        relay = self._relays[token] = _Relay(first if is_machine else TerminalInput(window=request.window))
        with contextlib.ExitStack() as undo:
            undo.callback(self._relays.pop, token)
            undo.callback(relay.end_agent)
            undo.callback(asyncio.create_task(relay.from_client(inputs)).cancel)
            if is_machine:
                await self._offer_shell(call, relay, token, request.machine)
            else:
                undo.enter_context(self._connections.debugger(token))
                terminal = await call.change(terminals.add, request, token, self._this, once=False)
                undo.callback(asyncio.create_task(_end_when_over(call, relay, terminal)).cancel)
                yield TerminalOutput(opened=terminal)
            while output := await relay.next_for_client():
                if is_machine and output.HasField("exited"):
                    yield _checked_exit(output, request)
                    return
                yield output

    async def serve(self, call: ApiCall, outputs: AsyncIterator[TerminalOutput]) -> AsyncIterator[TerminalInput]:
        first = await anext(outputs := aiter(outputs), None)
        if first is None or not first.HasField("started"):
            raise InvalidInput("a process's first message must be `started`")
        relay = await self._relay_for_agent(call, first.started.terminal)
        for field in ("hook", "remote_unit", "script"):
            setattr(first.started, field, machine_input.one_line(getattr(first.started, field)))
        with relay.process(first) as exited:
            receiving = asyncio.create_task(relay.from_agent(outputs, exited))
            try:
                while given := await relay.next_for_agent():
                    yield given
            finally:
                receiving.cancel()

    async def _offer_shell(self, call: ApiCall, relay: "_Relay", token: str, machine: str) -> None:
        """Ask the machine's agent to call, and wait until it has."""
        model = queries.model(await call.read()).uuid
        relay.offered_to = (model, machine)
        offer = Presence.ShellOffer(id=token, run=self._this.run, address=self._this.address)
        await call.change(machines.offer_shell, machine, offer, once=False)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(relay.answered.wait(), _TIME_TO_ANSWER)
        await call.database.transact(model, lambda txn: machines.withdraw_shell(txn, machine, offer))
        if not relay.answered.is_set():
            raise TimedOut(
                f"cannot open a shell on machine {machine}: its agent does not answer",
                Reason.MACHINE_DISCONNECTED,
                machine=machine,
            )

    async def _relay_for_agent(self, call: ApiCall, token: str) -> "_Relay":
        """The relay, if it is the calling machine's to serve. An offer is served only once."""
        relay = self._relays.get(token)
        if relay and relay.offered_to == (call.identity.model, call.identity.name) and not relay.answered.is_set():
            return relay
        if terminal := (await call.read()).get(Terminal, token):
            access.confine(call.identity, call.current(), access.Target("", units=[terminal.unit]))
        if terminal is None or (relay := self._relays.get(token)) is None:
            raise NotFound("the terminal has been closed")
        return relay


def _checked_exit(output: TerminalOutput, request: OpenTerminalRequest) -> TerminalOutput:
    """Raises unless the machine's shell or connection ran to its own end."""
    what = f"connection to port {request.port}" if request.port else "shell"
    if output.exited.refused:
        raise Refused(f"cannot open a {what} on machine {request.machine}: {output.exited.problem}")
    if not output.exited.HasField("status"):
        raise Refused(f"lost the {what} on machine {request.machine}: its agent has gone")
    return output


async def _end_when_over(call: ApiCall, relay: "_Relay", terminal: Terminal) -> None:
    try:
        async for state in call.follow([Model, Task, Terminal, Unit]):
            if _is_over(state, terminal):
                break
    except CharmwireError as error:
        relay.end_client(error)
    else:
        relay.end_client()


def _is_over(state: State, terminal: Terminal) -> bool:
    """Whether a debugger's shell has been committed. Raises if the session has ended badly."""
    if (unit := state.get(Unit, terminal.unit)) is None or unit.id != terminal.unit_id:
        raise NotFound(f"unit {terminal.unit} has been removed")
    if not state.get(Terminal, terminal.id):
        raise Unavailable(f"the terminal of {terminal.unit} has been closed")
    if not terminal.task or tasks.is_open(task := tasks.find(state, terminal.task)):
        return False
    if task.state != Task.COMPLETED:
        raise Refused(f"the shell on {terminal.unit} did not finish: {machine_input.one_line(task.result.message)}")
    return True


class _Relay:
    """Each side waits until the other has taken its message, so a flood slows its source and fills no memory."""

    def __init__(self, first_input: TerminalInput) -> None:
        """`first_input` is what each process is sent first: the window, or a machine shell's request."""
        # For a machine's shell, the model's UUID and the machine.
        self.offered_to: tuple[str, str] | None = None
        self.answered = asyncio.Event()
        self._first_input = first_input
        # None ends the client's stream, and an error fails it.
        self._outputs: asyncio.Queue[TerminalOutput | CharmwireError | None] = asyncio.Queue()
        # While there is a process. None ends the agent's stream.
        self._inputs: asyncio.Queue[TerminalInput | None] | None = None

    async def from_client(self, inputs: AsyncIterator[TerminalInput]) -> None:
        async for given in inputs:
            if given.HasField("window"):
                first = self._first_input
                (first.open.window if first.HasField("open") else first.window).CopyFrom(given.window)
            if self._inputs is not None:
                self._inputs.put_nowait(given)
                await self._inputs.join()

    async def from_agent(self, outputs: AsyncIterator[TerminalOutput], exited: TerminalOutput.Exited) -> None:
        """Relay one process's output, and copy how it ended to `exited`."""
        try:
            async for output in outputs:
                if output.HasField("exited"):
                    exited.CopyFrom(output.exited)
                    exited.problem = machine_input.one_line(exited.problem, machine_input.MAX_REASON)
                    return
                if output.WhichOneof("kind") in ("data", "stderr"):
                    self._outputs.put_nowait(output)
                    await self._outputs.join()
        finally:
            if not ((task := asyncio.current_task()) and task.cancelling()):  # The next process may have the relay.
                self.end_agent()

    async def next_for_client(self) -> TerminalOutput | None:
        found = await self._outputs.get()
        self._outputs.task_done()
        if isinstance(found, CharmwireError):
            raise found
        return found

    async def next_for_agent(self) -> TerminalInput | None:
        assert self._inputs is not None
        found = await self._inputs.get()
        self._inputs.task_done()
        return found

    def end_client(self, error: CharmwireError | None = None) -> None:
        self._outputs.put_nowait(error)

    def end_agent(self) -> None:
        if self._inputs is not None:
            self._inputs.put_nowait(None)

    @contextlib.contextmanager
    def process(self, started: TerminalOutput) -> Iterator[TerminalOutput.Exited]:
        """Attach one process. At the end the client is sent the yielded message, as it then stands."""
        if self._inputs is not None:
            raise Refused("the terminal is in use")
        self._inputs = inputs = asyncio.Queue[TerminalInput | None]()
        inputs.put_nowait(self._first_input)
        self._outputs.put_nowait(started)
        self.answered.set()
        exited = TerminalOutput.Exited(problem="its agent went away")
        try:
            yield exited
        finally:
            self._inputs = None
            self._outputs.put_nowait(TerminalOutput(exited=exited))
            while not inputs.empty():
                inputs.get_nowait()
                inputs.task_done()
