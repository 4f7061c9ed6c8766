"""Which function answers which method, and who may call it."""

import dataclasses
import enum
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from charmwire.state.snapshot import Snapshot
from charmwire_controller.api.call import Call
from charmwire_controller.database.txn import Txn

ChangeHandler = TypeVar("ChangeHandler", bound=Callable[[Txn, Any], Message])
ReadHandler = TypeVar("ReadHandler", bound=Callable[[Snapshot, Any], Message])
UnaryHandler = TypeVar("UnaryHandler", bound=Callable[[Call, Any], Awaitable[Message]])
StreamHandler = TypeVar("StreamHandler", bound=Callable[[Call, Any], AsyncIterator[Message]])


class Access(enum.Flag):
    """The identities that may make a call."""

    OPERATOR = enum.auto()
    READER = enum.auto()
    # A machine's agent. It is confined to its model, and to its own units where the request names one in `actor`,
    # `attempt` or `unit`; a handler checks whatever else the request names.
    MACHINE = enum.auto()
    # The holder of a token that has not expired.
    TICKET = enum.auto()
    USERS = OPERATOR | READER


@dataclasses.dataclass(frozen=True)
class Route:
    # Takes the request, or an iterator of them where the client streams. Returns an awaitable or an iterator.
    handler: Callable[[Call, Any], Any]
    access: Access
    # The command that a change made by this call is put down to.
    action: str = ""


class Router:
    """Collects one module's handlers. Methods are named like "Applications.Deploy"."""

    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}

    def change(
        self, method: str, action: str = "", access: Access = Access.OPERATOR, *, once: bool = True
    ) -> Callable[[ChangeHandler], ChangeHandler]:
        """A pure function that makes one transaction in the request's model. It may be run more than once."""

        def register(handler: ChangeHandler) -> ChangeHandler:
            async def handle(call: Call, request: Message) -> Message:
                return await call.change(lambda txn: handler(txn, request), once=once)

            self.routes[method] = Route(handle, access, action)
            return handler

        return register

    def read(self, method: str, access: Access = Access.USERS) -> Callable[[ReadHandler], ReadHandler]:
        """A pure function of the request's model, as of now."""

        def register(handler: ReadHandler) -> ReadHandler:
            async def handle(call: Call, request: Message) -> Message:
                return handler(await call.read(), request)

            self.routes[method] = Route(handle, access)
            return handler

        return register

    def unary(
        self, method: str, action: str = "", access: Access = Access.OPERATOR
    ) -> Callable[[UnaryHandler], UnaryHandler]:
        """A coroutine that does its own reading and changing through the call."""

        def register(handler: UnaryHandler) -> UnaryHandler:
            self.routes[method] = Route(handler, access, action)
            return handler

        return register

    def stream(
        self, method: str, action: str = "", access: Access = Access.USERS
    ) -> Callable[[StreamHandler], StreamHandler]:
        """An async generator of replies."""

        def register(handler: StreamHandler) -> StreamHandler:
            self.routes[method] = Route(handler, access, action)
            return handler

        return register
