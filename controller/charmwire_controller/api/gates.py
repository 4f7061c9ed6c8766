"""The Gates service: breakpoints, and the debuggers that attach to them."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from charmwire.errors import Unavailable
from charmwire.uniter.reservations import LEASE
from charmwire.v1.gates_pb2 import AttachRequest, BreakRequest, GateList
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession, Gate
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.views import redaction
from charmwire_host.supervision import wait_for_event


def routes(this: ControllerRun, connections: Connections) -> Routes:
    return {
        "Gates.Break": Handler(_break, "break"),
        "Gates.Unbreak": Write(breakpoints.remove, "unbreak"),
        "Gates.Continue": Write(breakpoints.resume_requested, "continue"),
        "Gates.List": Handler(_list_gates),
        "Gates.Attach": Handler(functools.partial(_attach, this, connections), "debug"),
    }


async def _break(call: ApiCall, request: BreakRequest) -> Gate:
    """Returns once no hook can start past the breakpoint, not even one that was reserved before it."""
    gate = await call.change(breakpoints.add, request)
    if earlier := breakpoints.reserved_past(call.current(), gate, call.database.now()):
        # Their agents start them or give them back in a moment. Only one that is cut off makes us wait for the lease.
        with contextlib.suppress(TimeoutError), call.watch([Progress]) as changed:
            async with asyncio.timeout(LEASE):
                while earlier & breakpoints.reserved_past(call.current(), gate, call.database.now()):
                    await wait_for_event(changed, None)
    return gate


async def _list_gates(call: ApiCall, _: ModelRequest) -> GateList:
    found = breakpoints.listing(await call.read())
    return found if call.may_write else redaction.gates(found)


async def _attach(
    this: ControllerRun, connections: Connections, call: ApiCall, request: AttachRequest
) -> AsyncIterator[DebuggerSession]:
    token = request.id or f"{call.database.random.getrandbits(128):032x}"
    attachment = DebuggerSession(id=token, controller=this.controller, run=this.run)
    with connections.debugger(token):
        yield await call.change(lambda txn: breakpoints.attach(txn, attachment, again=bool(request.id)), once=False)
        async for state in call.follow([DebuggerSession]):
            if not state.get(DebuggerSession, token):
                raise Unavailable("the attachment has ended, and its breakpoints have been removed")
