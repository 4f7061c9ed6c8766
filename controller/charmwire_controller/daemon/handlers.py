"""The dispatcher's methods as gRPC handlers: who calls, with which request id, and which status an error becomes."""

import asyncio
import contextlib
import logging
import re
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory

from charmwire.client import compatibility, wire
from charmwire.errors import CharmwireError, InvalidInput, Unavailable
from charmwire.version import __version__
from charmwire_controller.api.dispatcher import Dispatcher

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

# Even at 12 bytes a character once it is percent-encoded, this fits the metadata that our clients accept.
_MESSAGE_LIMIT = 256 << 10
_STARTUP_WAIT = 3.0
# With these, a client of any version can still see what runs, and save it.
_FOR_ANY_VERSION = ("Controllers.Show", "Backups.Create")
_HANDLER_KINDS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


def by_service(api: Dispatcher, started: asyncio.Event) -> dict[str, dict[str, Any]]:
    """The handlers by full service name and method. A call that comes before `started` is set waits for it briefly."""
    services: dict[str, dict[str, Any]] = {}
    for route in api.methods():
        method = descriptor_pool.Default().FindMethodByName(f"charmwire.v1.{route}")
        services.setdefault(method.containing_service.full_name, {})[method.name] = _HANDLER_KINDS[
            method.client_streaming, method.server_streaming
        ](
            _handler(api, started, route, method.server_streaming),
            request_deserializer=message_factory.GetMessageClass(method.input_type).FromString,
            response_serializer=message_factory.GetMessageClass(method.output_type).SerializeToString,
        )
    return services


def _handler(
    api: Dispatcher, started: asyncio.Event, route: str, streams: bool
) -> Callable[[Any, Context], Awaitable[Any]]:
    async def handle(request: Any, context: Context) -> Any:
        try:
            if not started.is_set():
                await _wait_for_start(started)
            metadata = dict(context.invocation_metadata() or ())
            if (version := metadata.get(wire.CLIENT_VERSION)) and route not in _FOR_ANY_VERSION:
                compatibility.check_client(str(version), __version__)
            call = route, _identity(context), _request_id(metadata.get(wire.REQUEST_ID)), request, _address(context)
            if not streams:
                reply = await api.unary(*call)
                if any(key == wire.CONTROLLERS for key, _ in context.invocation_metadata() or ()):
                    addresses = api.controller_addresses()
                    context.set_trailing_metadata(((wire.CONTROLLERS, " ".join(addresses)),))
                return reply
            async with contextlib.aclosing(api.stream(*call)) as replies:
                async for reply in replies:
                    try:
                        await context.write(reply)
                    except grpc.aio.BaseError:  # The caller has gone.
                        break
            return None
        except Exception as error:
            code, message, trailers = _status_of(error, route)
        return await context.abort(code, message, trailers)

    return handle


def _status_of(error: BaseException, route: str) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """The status code, message and trailing metadata for an error."""
    while isinstance(error, BaseExceptionGroup) and all(isinstance(each, CharmwireError) for each in error.exceptions):
        error = error.exceptions[0]
    if isinstance(error, CharmwireError):
        message = str(error).encode(errors="backslashreplace").decode()
        if len(message) > _MESSAGE_LIMIT:
            message = f"{message[:_MESSAGE_LIMIT]}..."
        return grpc.StatusCode[error.code], message, wire.error_metadata(error)
    logger.error("%s failed", route, exc_info=error)
    # The exception's own text could hold anything, a secret included.
    message = f"the controller failed in {route}; this is a bug, and controller.log has details"
    return grpc.StatusCode.INTERNAL, message, wire.error_metadata(CharmwireError(message, "INTERNAL"))


async def _wait_for_start(started: asyncio.Event) -> None:
    try:
        await asyncio.wait_for(started.wait(), _STARTUP_WAIT)
    except TimeoutError:
        raise Unavailable("the controller is starting, and its store has not answered yet") from None


def _identity(context: Context) -> str:
    """TLS has already checked that our CA signed the certificate."""
    return next(iter(context.auth_context().get("x509_common_name", ())), b"").decode(errors="replace")


def _address(context: Context) -> str:
    """From gRPC's "ipv4:10.0.0.5:40312" or "ipv6:%5B::1%5D:40312"."""
    return urllib.parse.unquote(context.peer().partition(":")[2])


def _request_id(given: str | bytes | None) -> str:
    if given is None:
        return wire.new_request_id()
    if not isinstance(given, str) or not re.fullmatch("[0-9a-f]{32}", given):
        raise InvalidInput(f"invalid {wire.REQUEST_ID}: it must be 32 lower-case hexadecimal digits")
    return given
