"""`ctl ssh` and `ctl scp` without an SSH server. The caller waits here, and the machine's agent calls in."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator
from typing import TypeVar

from charmwire.errors import InvalidInput, NotFound, Refused, TimedOut
from charmwire.state import queries
from charmwire.v1.hosts_pb2 import ShellInput, ShellOutput
from charmwire.v1.records_pb2 import ControllerRun, Presence
from charmwire_controller.api.call import Call, Handler, Routes
from charmwire_controller.model import machine_input, machines

T = TypeVar("T")

_TIME_TO_ANSWER = 10.0
# Messages in each direction. A reader that falls behind slows the writer down.
_BUFFER = 8


def routes(this: ControllerRun) -> Routes:
    waiting: dict[str, _Line] = {}
    return {
        "Hosts.Shell": Handler(functools.partial(_shell, this, waiting), "ssh"),
        "Hosts.ServeShell": Handler(functools.partial(_serve, waiting), "ssh"),
    }


@dataclasses.dataclass
class _Line:
    """None in a queue means that its writer has gone."""

    model: str
    machine: str
    answered: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    inputs: asyncio.Queue[ShellInput | None] = dataclasses.field(default_factory=lambda: asyncio.Queue(_BUFFER))
    outputs: asyncio.Queue[ShellOutput | None] = dataclasses.field(default_factory=lambda: asyncio.Queue(_BUFFER))


async def _shell(
    this: ControllerRun, waiting: dict[str, _Line], call: Call, inputs: AsyncIterator[ShellInput]
) -> AsyncIterator[ShellOutput]:
    first = await anext(inputs := aiter(inputs), None)
    if first is None or not first.HasField("start"):
        raise InvalidInput("a shell's first message must be `start`")
    machine = first.start.machine
    model = queries.model(await call.read()).uuid
    offer = Presence.ShellOffer(id=f"{call.database.random.getrandbits(128):032x}", run=this.run, address=this.address)
    line = waiting[offer.id] = _Line(model, machine)
    line.inputs.put_nowait(first)
    passing = asyncio.create_task(_pass(inputs, line.inputs))
    try:
        await _ring(call, line, offer)
        while output := await line.outputs.get():
            if output.HasField("refusal"):
                reason = machine_input.one_line(output.refusal, machine_input.MAX_REASON)
                raise Refused(f"cannot open a shell on machine {machine}: {reason}")
            yield output
            if output.HasField("exit_code"):
                return
        raise Refused(f"lost the shell on machine {machine}: its agent has gone")
    finally:
        waiting.pop(offer.id, None)
        passing.cancel()
        _hang_up(line.inputs)


async def _serve(
    waiting: dict[str, _Line], call: Call, outputs: AsyncIterator[ShellOutput]
) -> AsyncIterator[ShellInput]:
    first = await anext(outputs := aiter(outputs), None)
    line = waiting.get(first.offer) if first else None
    if line is None or line.answered.is_set() or line.model != call.identity.model:
        raise NotFound("nobody waits for that shell")
    if line.machine != call.identity.name:
        raise NotFound("nobody waits for that shell on this machine")
    line.answered.set()
    passing = asyncio.create_task(_pass(outputs, line.outputs))
    try:
        while given := await line.inputs.get():
            yield given
    finally:
        passing.cancel()
        _hang_up(line.outputs)


async def _ring(call: Call, line: _Line, offer: Presence.ShellOffer) -> None:
    await call.change(machines.offer_shell, line.machine, offer, once=False)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(line.answered.wait(), _TIME_TO_ANSWER)
    await call.database.transact(line.model, lambda txn: machines.withdraw_shell(txn, line.machine, offer))
    if not line.answered.is_set():
        raise TimedOut(f"cannot open a shell on machine {line.machine}: its agent does not answer; see `ctl status`")


async def _pass(source: AsyncIterator[T], queue: asyncio.Queue[T | None]) -> None:
    async for message in source:
        await queue.put(message)


def _hang_up(queue: asyncio.Queue[T | None]) -> None:
    while not queue.empty():
        queue.get_nowait()
    queue.put_nowait(None)
