"""The calls about breakpoints."""

from collections.abc import AsyncIterator

from charmwire.errors import Unavailable
from charmwire.v1.gates_pb2 import AttachRequest, GateList
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import DebuggerSession
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Router
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.views import redaction

router = Router()

router.change("Gates.Break", "break")(breakpoints.add)
router.change("Gates.Unbreak", "unbreak")(breakpoints.remove)
router.change("Gates.Continue", "continue")(breakpoints.resume_requested)


@router.unary("Gates.List")
async def list_gates(call: Call, _: ModelRequest) -> GateList:
    found = breakpoints.listing(await call.read())
    return found if call.may_write else redaction.gates(found)


@router.stream("Gates.Attach", "debug")
async def attach(call: Call, request: AttachRequest) -> AsyncIterator[DebuggerSession]:
    core = call.core
    token = request.id or f"{call.database.random.getrandbits(128):032x}"
    attachment = DebuggerSession(id=token, controller=core.this.controller, run=core.this.run)
    core.attachments.append(token)
    try:
        yield await call.change(lambda txn: breakpoints.attach(txn, attachment, again=bool(request.id)), once=False)
        async for state in call.follow([DebuggerSession]):
            if not state.get(DebuggerSession, token):
                raise Unavailable("the attachment has ended, and its breakpoints have been removed")
    finally:
        core.attachments.remove(token)
        core.stream_ended.set()
