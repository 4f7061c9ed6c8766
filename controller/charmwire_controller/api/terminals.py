"""The calls that join a person's terminal to a process on a unit's machine."""

import asyncio
import functools
from collections.abc import AsyncIterator

from charmwire.errors import CharmwireError, InvalidInput, NotFound, Refused, Unavailable
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import ControllerRun, Model, Task, Unit
from charmwire.v1.terminals_pb2 import Terminal, TerminalInput, TerminalOutput
from charmwire_controller.api import access
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.connections import Connections
from charmwire_controller.feed.relay import Relay
from charmwire_controller.model import machine_input, tasks
from charmwire_controller.model.hooks import terminals


def routes(this: ControllerRun, connections: Connections) -> Routes:
    # By the id of each Terminal whose client is connected here.
    relays: dict[str, Relay] = {}
    return {
        "Terminals.Open": Handler(functools.partial(_open_terminal, this, connections, relays), "debug"),
        "Terminals.Serve": Handler(functools.partial(_serve, relays), "debug"),
    }


async def _open_terminal(
    this: ControllerRun,
    connections: Connections,
    relays: dict[str, Relay],
    call: Call,
    inputs: AsyncIterator[TerminalInput],
) -> AsyncIterator[TerminalOutput]:
    inputs = aiter(inputs)
    first = await anext(inputs, None)
    if first is None or not first.HasField("open"):
        raise InvalidInput("a terminal's first message must be `open`")
    request, token = first.open, f"{call.database.random.getrandbits(128):032x}"
    # Before the record is stored, since an agent may answer that at once.
    relay = relays[token] = Relay(request.window)
    helpers: list[asyncio.Task[None]] = []
    with connections.debugger(token):
        try:
            terminal = await call.change(terminals.add, request, token, this, once=False)
            helpers += map(asyncio.create_task, (_pass_input(relay, inputs), _end_when_over(call, relay, terminal)))
            yield TerminalOutput(opened=terminal)
            while output := await relay.next_for_client():
                yield output
        finally:
            for helper in helpers:
                helper.cancel()
            relay.end_agent()
            del relays[token]


async def _pass_input(relay: Relay, inputs: AsyncIterator[TerminalInput]) -> None:
    async for given in inputs:
        await relay.to_agent(given)


async def _end_when_over(call: Call, relay: Relay, terminal: Terminal) -> None:
    try:
        async for state in call.follow([Model, Task, Terminal, Unit]):
            if _is_over(state, terminal):
                break
    except CharmwireError as error:
        relay.end_client(error)
    else:
        relay.end_client()


def _is_over(state: State, terminal: Terminal) -> bool:
    """Raises if it has ended badly."""
    if (unit := state.get(Unit, terminal.unit)) is None or unit.id != terminal.unit_id:
        raise NotFound(f"unit {terminal.unit} has been removed")
    if not state.get(Terminal, terminal.id):
        raise Unavailable(f"the terminal of {terminal.unit} has been closed")
    if not terminal.task or tasks.is_open(task := tasks.find(state, terminal.task)):
        return False
    if task.state != Task.COMPLETED:
        raise Refused(f"the shell on {terminal.unit} did not finish: {machine_input.one_line(task.result.message)}")
    return True


async def _serve(
    relays: dict[str, Relay], call: Call, outputs: AsyncIterator[TerminalOutput]
) -> AsyncIterator[TerminalInput]:
    outputs = aiter(outputs)
    first = await anext(outputs, None)
    if first is None or not first.HasField("started"):
        raise InvalidInput("a process's first message must be `started`")
    if terminal := (await call.read()).get(Terminal, first.started.terminal):
        access.confine(call.identity, call.current(), access.Target("", units=[terminal.unit]))
    if terminal is None or (relay := relays.get(terminal.id)) is None:
        raise NotFound("the terminal has been closed")
    for field in ("hook", "remote_unit", "script"):
        setattr(first.started, field, machine_input.one_line(getattr(first.started, field)))
    with relay.process(first) as exited:
        passing = asyncio.create_task(_pass_output(relay, outputs, exited))
        try:
            while given := await relay.next_for_agent():
                yield given
        finally:
            passing.cancel()


async def _pass_output(relay: Relay, outputs: AsyncIterator[TerminalOutput], exited: TerminalOutput.Exited) -> None:
    try:
        async for output in outputs:
            if output.HasField("exited"):
                exited.CopyFrom(output.exited)
                exited.problem = machine_input.one_line(exited.problem, machine_input.MAX_REASON)
                return
            await relay.to_client(TerminalOutput(data=output.data))
    finally:
        if not ((task := asyncio.current_task()) and task.cancelling()):  # The next process may have the relay.
            relay.end_agent()
