"""The link's transport in production: gRPC under mutual TLS, and the renewal of the agent's certificate."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from charmwire.client import tls, wire
from charmwire.client.home import AccessDir
from charmwire.client.tls import Credentials
from charmwire.errors import CharmwireError, Unavailable
from charmwire.v1.enrolment_pb2 import CertificateRequest
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub
from charmwire_agent.connection.link import Link, Method

logger = logging.getLogger(__name__)
_RENEW_AFTER = 7 * 24 * 3600.0
_CHECK_INTERVAL = 3600.0


class GrpcTransport:
    def __init__(
        self, credentials: Credentials, has_others: Callable[[], bool] = lambda: False, sockets: Path | None = None
    ) -> None:
        """`has_others` says whether there is more than one controller to call.

        A controller whose address names a socket in `sockets` is called there: a container cannot reach its host's
        loopback.
        """
        self._sockets = sockets
        self._has_others = has_others
        self._credentials = wire.channel_credentials(credentials)
        # By address, and by whether there were others when it was made.
        self._channels: dict[tuple[str, bool], grpc.aio.Channel] = {}

    def use(self, credentials: Credentials) -> None:
        """For later connections. The calls that are under way keep their channels, which close when they end."""
        self._credentials = wire.channel_credentials(credentials)
        self._channels = {}

    async def unary(self, address: str, method: Method, request_id: str, request: Message) -> Any:
        send = self._channel(address).unary_unary(method.path, method.serialize, method.parse)
        with _translated(address):
            return await send(request, metadata=((wire.REQUEST_ID, request_id),))

    async def stream(
        self, address: str, method: Method, request_id: str, request: Message | AsyncIterator[Message]
    ) -> AsyncGenerator[Any, None]:
        channel = self._channel(address)
        bind: Any = channel.unary_stream if isinstance(request, Message) else channel.stream_stream
        call = bind(method.path, method.serialize, method.parse)(request, metadata=((wire.REQUEST_ID, request_id),))
        try:
            while True:
                with _translated(address):
                    reply = await call.read()
                if reply is grpc.aio.EOF:
                    return
                yield reply
        finally:
            call.cancel()

    async def disconnect(self, address: str) -> None:
        for has_others in (False, True):
            if channel := self._channels.pop((address, has_others), None):
                await channel.close(None)

    async def aclose(self) -> None:
        for address, _ in list(self._channels):
            await self.disconnect(address)

    def _channel(self, address: str) -> grpc.aio.Channel:
        if (key := (address, self._has_others())) not in self._channels:
            options = wire.channel_options(has_others=key[1])
            local = self._sockets and self._sockets / address
            target = f"unix:{local}" if local and local.exists() else address
            self._channels[key] = grpc.aio.secure_channel(target, self._credentials, options)
        return self._channels[key]


@contextlib.contextmanager
def _translated(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise wire.error_of(failure, address) from None
    except asyncio.CancelledError:
        # This is also how gRPC tells of a call whose channel was closed under it.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Unavailable(f"cannot reach the controller at {address}: the connection was dropped") from None


async def renew_certificate(link: Link, access: AccessDir, use: Callable[[tls.Credentials], None]) -> NoReturn:
    """Renew the certificate weekly. It lasts a year, so a machine may be off for nearly that long.

    `use` is given the credentials for later connections.
    """
    while True:
        try:
            if access.certificate_age() > _RENEW_AFTER:
                request = CertificateRequest(request=tls.signing_request(access.credentials().key))
                renewed = await link.stub(EnrolmentStub).Renew(request)
                access.renew(renewed.authority, renewed.certificate)
                use(access.credentials())
                logger.info("renewed the certificate")
        except (CharmwireError, OSError) as error:
            logger.warning("cannot renew the certificate, and will try again in an hour: %s", error)
        await asyncio.sleep(_CHECK_INTERVAL)
