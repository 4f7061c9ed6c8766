"""The Gates service: breakpoints, and the debuggers that attach to them."""

import functools
from collections.abc import AsyncIterator

from charmwire.errors import Unavailable
from charmwire.v1.gates_pb2 import AttachRequest, GateList
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.views import redaction


def routes(this: ControllerRun, connections: Connections) -> Routes:
    return {
        "Gates.Break": Write(breakpoints.add, "break"),
        "Gates.Unbreak": Write(breakpoints.remove, "unbreak"),
        "Gates.Continue": Write(breakpoints.resume_requested, "continue"),
        "Gates.List": Handler(_list_gates),
        "Gates.Attach": Handler(functools.partial(_attach, this, connections), "debug"),
    }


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
