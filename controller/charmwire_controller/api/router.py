"""Which function answers which method. `access.RULES` says who may call it."""

import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from charmwire.state.snapshot import Snapshot
from charmwire_controller.api.call import Call
from charmwire_controller.db.txn import Txn

ChangeHandler = TypeVar("ChangeHandler", bound=Callable[[Txn, Any], Message])
ReadHandler = TypeVar("ReadHandler", bound=Callable[[Snapshot, Any], Message])
UnaryHandler = TypeVar("UnaryHandler", bound=Callable[[Call, Any], Awaitable[Message]])
StreamHandler = TypeVar("StreamHandler", bound=Callable[[Call, Any], AsyncIterator[Message]])


@dataclasses.dataclass(frozen=True)
class Route:
    # Takes the request, or an iterator of them where the client streams. Returns an awaitable or an iterator.
    handler: Callable[[Call, Any], Any]
    # The command that a change made by this call is put down to.
    action: str = ""


class Router:
    """Collects one module's handlers. Methods are named like "Applications.Deploy"."""

    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}

    def change(self, method: str, action: str = "", *, once: bool = True) -> Callable[[ChangeHandler], ChangeHandler]:
        """A pure function that makes one transaction in the request's model. It may be run more than once."""

        def register(handler: ChangeHandler) -> ChangeHandler:
            async def handle(call: Call, request: Message) -> Message:
                return await call.change(lambda txn: handler(txn, request), once=once)

            self.routes[method] = Route(handle, action)
            return handler

        return register

    def read(self, method: str) -> Callable[[ReadHandler], ReadHandler]:
        """A pure function of the request's model, as of now."""

        def register(handler: ReadHandler) -> ReadHandler:
            async def handle(call: Call, request: Message) -> Message:
                return handler(await call.read(), request)

            self.routes[method] = Route(handle)
            return handler

        return register

    def unary(self, method: str, action: str = "") -> Callable[[UnaryHandler], UnaryHandler]:
        """A coroutine that does its own reading and changing through the call."""

        def register(handler: UnaryHandler) -> UnaryHandler:
            self.routes[method] = Route(handler, action)
            return handler

        return register

    def stream(self, method: str, action: str = "") -> Callable[[StreamHandler], StreamHandler]:
        """An async generator of replies."""

        def register(handler: StreamHandler) -> StreamHandler:
            self.routes[method] = Route(handler, action)
            return handler

        return register
