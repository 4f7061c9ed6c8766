"""The agent's link to the controllers: the generated stubs, with request ids, retries and failover added.

    reply = await link.agent.SetStatus(request)             # Retries an outage without end.
    reply = await link.stub(RelationDataStub).Set(request, timeout=60)
    async for chunk in link.stub(ArchivesStub).Download(request): ...

Failures are the classes of `charmwire.errors`. A stream is not retried: its reader knows where to resume.
"""

import asyncio
import contextlib
import dataclasses
import functools
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Protocol

from google.protobuf.message import Message

from charmwire import durations
from charmwire.client import wire
from charmwire.errors import Unavailable
from charmwire.v1.agent_pb2_grpc import AgentStub
from charmwire_host.supervision import wait_for_event


@dataclasses.dataclass(frozen=True)
class Method:
    path: str
    serialize: Callable[[Any], bytes]
    parse: Callable[[bytes], Any]

    @property
    def name(self) -> str:
        """Such as "Agent.TakeSteps"."""
        return self.path.rpartition(".")[2].replace("/", ".")


class Transport(Protocol):
    """One try at one controller. It raises only the classes of `charmwire.errors`."""

    async def unary(self, address: str, method: Method, request_id: str, request: Message) -> Any: ...

    def stream(
        self, address: str, method: Method, request_id: str, request: Message | AsyncIterator[Message]
    ) -> AsyncGenerator[Any, None]: ...

    async def disconnect(self, address: str) -> None:
        """Drop the connection, so that the next call makes a new one."""


class Link:
    def __init__(self, transport: Transport, addresses: Iterable[str], rng: random.Random | None = None) -> None:
        # The first one is in use.
        self.addresses = list(addresses)
        self._transport = transport
        self._random = rng or random.SystemRandom()
        self._stubs: dict[object, Any] = {}
        self._in_flight: dict[asyncio.Timeout, str] = {}
        self._pausing: list[asyncio.Event] = []
        # How many unary calls have been made for hooks and workloads, which is all but those that carry steps or logs.
        self.side_calls = 0
        self.agent = self.stub(AgentStub)

    def stub(self, service: Callable[[Any], object]) -> Any:
        """A generated stub whose calls go over this link. A unary call also takes `timeout`, in seconds."""
        if service not in self._stubs:
            self._stubs[service] = service(_Channel(self))
        return self._stubs[service]

    def new_id(self) -> str:
        return f"{self._random.getrandbits(128):032x}"

    def learn(self, addresses: Sequence[str]) -> bool:
        """Take the controllers' own list of their addresses. Returns whether that was news."""
        learned = list(dict.fromkeys([self.addresses[0], *addresses]))
        news = bool(addresses) and set(learned) != set(self.addresses)
        if news:
            self.addresses = learned
        return news

    def reconnected(self) -> None:
        """A controller answers again, so the calls that are waiting to retry need wait no longer."""
        for event in self._pausing:
            event.set()

    async def abandon(self, address: str) -> None:
        """Give up on a controller that has fallen silent. The calls that hang on it go to the next one."""
        self._move_on(address)
        for limit, target in self._in_flight.items():
            if target == address and not limit.expired():
                limit.reschedule(0)
        await self._transport.disconnect(address)

    async def pause(self, failures: int) -> None:
        """Wait before another try: not at all while an address is untried, and never for long."""
        delay = wire.retry_delay(failures, len(self.addresses), self._random)
        event = asyncio.Event()
        self._pausing.append(event)
        try:
            await wait_for_event(event, delay)
        finally:
            self._pausing.remove(event)

    async def call(
        self,
        method: Method,
        request: Message,
        *,
        timeout: float | None = None,
        request_id: str | None = None,
        address: str = "",
    ) -> Any:
        """Raises Unavailable only when the timeout has passed. The request may then have been applied, or not.

        With `address`, it is one try at that controller instead of the one in use.
        """
        self.side_calls += not method.path.endswith((".Agent/TakeSteps", ".Agent/Log"))
        request_id, failures, why = request_id or self.new_id(), 0, "no reply"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if address:
                    return await self._try(address, method, request_id, request)
                while True:
                    try:
                        return await self._try(self.addresses[0], method, request_id, request)
                    except Unavailable as error:
                        failures, why = failures + 1, str(error)
                    await self.pause(failures)
        raise Unavailable(f"the controller did not answer within {durations.describe(timeout or 0)}: {why}")

    async def stream(
        self, method: Method, request: Message | AsyncIterator[Message], *, address: str = ""
    ) -> AsyncGenerator[Any, None]:
        """With `address`, to that controller instead of the one in use."""
        address = address or self.addresses[0]
        try:
            async with contextlib.aclosing(self._transport.stream(address, method, self.new_id(), request)) as replies:
                async for reply in replies:
                    yield reply
        except Unavailable:
            self._move_on(address)
            raise

    async def _try(self, address: str, method: Method, request_id: str, request: Message) -> Any:
        try:
            async with asyncio.timeout(None) as limit:
                self._in_flight[limit] = address
                try:
                    return await self._transport.unary(address, method, request_id, request)
                finally:
                    del self._in_flight[limit]
        except TimeoutError:
            raise Unavailable(f"the controller at {address} fell silent") from None
        except Unavailable:
            self._move_on(address)
            raise

    def _move_on(self, address: str) -> None:
        if self.addresses[0] == address:
            self.addresses = wire.failover_order(self.addresses, address)


class _Channel:
    """As much of a gRPC channel as a generated stub uses."""

    def __init__(self, link: Link) -> None:
        self.unary_unary = self.stream_unary = functools.partial(self._bind, link.call)
        self.unary_stream = self.stream_stream = functools.partial(self._bind, link.stream)

    @staticmethod
    def _bind(send: Any, path: str, request_serializer: Any, response_deserializer: Any, **_: object) -> Any:
        return functools.partial(send, Method(path, request_serializer, response_deserializer))
