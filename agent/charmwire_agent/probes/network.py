"""The tcp:, http: and https: probes. They use no proxy and follow no redirect."""

import asyncio
import concurrent.futures
import contextlib
import errno
import functools
import os
import re
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from charmwire.conditions import Check, Kind
from charmwire.version import __version__
from charmwire_agent.uniter.interface import Probe

T = TypeVar("T")

# How long a host's addresses are used before they are looked up again.
_LOOKUP_KEPT = 10.0
# A resolver that hangs must not use up the threads that hooks need.
_RESOLVERS = concurrent.futures.ThreadPoolExecutor(4, thread_name_prefix="resolver")
_STATUS_LINE = re.compile(rb"(?:HTTP/1\.[01] 1\d\d.*?\r\n\r\n)*+HTTP/1\.[01] ([2-9]\d\d)[ \r\n]", re.DOTALL)
_MAX_READ = 64 * 1024
# How long the rest of an answer may take. Hanging up on it would fill the workload's log with broken pipes.
_DRAIN_SECONDS = 0.2

# A family and a socket address.
_Address = tuple[int, tuple[Any, ...]]


class Turns:
    """Lets only so many checks run at once, unless none ends for `stall` seconds: those hang, and use no processor."""

    def __init__(self, count: int, stall: float) -> None:
        self._free, self._stall = asyncio.Semaphore(count), stall
        # When a check last ended in time, or began without waiting.
        self._moved = 0.0

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        loop, is_held = asyncio.get_running_loop(), False
        if not self._free.locked():
            is_held, self._moved = await self._free.acquire(), loop.time()
        try:
            while not is_held and (stalled := self._moved + self._stall) > loop.time():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(stalled):
                        is_held = await self._free.acquire()
            yield
            self._moved = loop.time()
        finally:
            if is_held:
                self._free.release()


# A handshake takes milliseconds of processor time. Many at once would all be slow, and withdraw healthy workloads.
_TLS_TURNS = Turns(8, stall=0.25)


class TcpProbe(Probe):
    def __init__(self, check: Check, unit_address: str) -> None:
        self._host, self._port = check.host or unit_address, check.port
        self._where = f"{_bracketed(check.host)}:{check.port}" if check.host else str(check.port)
        self._lookup: asyncio.Future[list[_Address]] | None = None
        self._lookup_expires = 0.0
        # The one address, and the error number that connecting to it gave at once, as it does on this machine.
        self._known: tuple[_Address, int] | None = None
        self._fixed: list[_Address] = []
        with contextlib.suppress(OSError, ValueError):
            self._fixed = _resolve(self._host, self._port, socket.AI_NUMERICHOST)

    async def check(self) -> str:
        self._known = None
        try:
            with await self._connect() as connection:
                return await self._converse(connection)
        except ssl.SSLError:
            return f"TLS failed on {self._where}"
        except (socket.gaierror, UnicodeError):
            return f"cannot resolve {self._host}"
        except OSError as error:
            return f"{os.strerror(error.errno).lower() if error.errno else 'connection lost'} on {self._where}"

    def may_have_changed(self) -> bool:
        if self._known is None:
            return True
        address, result = self._known
        try:
            with _new_socket(address) as connection:
                return _start_connecting(connection, address) != result
        except OSError:
            return True

    def close(self) -> None:
        if self._lookup:
            self._lookup.cancel()

    async def _converse(self, connection: socket.socket) -> str:
        return ""

    async def _connect(self) -> socket.socket:
        """To the first of the host's addresses that accepts."""
        result = errno.EHOSTUNREACH
        for address in self._fixed or await self._look_up():
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(_new_socket(address))
                if (result := _start_connecting(connection, address)) == errno.EINPROGRESS:
                    await _ready(connection, to_write=True)
                    result = _result_of(connection)
                elif self._fixed:
                    self._known = address, result
                if not result:
                    on_failure.pop_all()
                    return connection
        raise OSError(result, os.strerror(result))

    async def _look_up(self) -> list[_Address]:
        loop = asyncio.get_running_loop()
        if self._lookup is None or (self._lookup.done() and loop.time() > self._lookup_expires):
            self._lookup = loop.run_in_executor(_RESOLVERS, _resolve_or_none, self._host, self._port)
            self._lookup_expires = loop.time() + _LOOKUP_KEPT
        # A slow answer is kept for the next probe.
        if not (addresses := await asyncio.shield(self._lookup)):
            self._lookup_expires = min(self._lookup_expires, loop.time() + 1)
            raise socket.gaierror
        return addresses


class HttpProbe(TcpProbe):
    def __init__(self, check: Check, unit_address: str) -> None:
        super().__init__(check, unit_address)
        self._is_tls = check.kind == Kind.HTTPS
        port = "" if check.port == (443 if self._is_tls else 80) else f":{check.port}"
        self._request = (
            f"GET {check.subject} HTTP/1.1\r\nHost: {_bracketed(self._host)}{port}\r\n"
            f"User-Agent: charmwire-probe/{__version__}\r\nAccept: */*\r\nConnection: close\r\n\r\n"
        ).encode()

    def turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        return _TLS_TURNS.take() if self._is_tls else super().turn()

    async def _converse(self, connection: socket.socket) -> str:
        self._known = None  # That it accepts a connection says nothing about its answer.
        if not self._is_tls:
            return await self._get(connection)
        with _tls_context().wrap_socket(
            connection, server_hostname=self._host, do_handshake_on_connect=False
        ) as secured:
            await _when_ready(secured, secured.do_handshake)
            return await self._get(secured)

    async def _get(self, connection: socket.socket) -> str:
        """On the bare socket, since a transport would double the cost of a probe."""
        unsent, received = self._request, b""
        while unsent:
            unsent = unsent[await _when_ready(connection, functools.partial(connection.send, unsent), writes=True) :]
        receive = functools.partial(_when_ready, connection, functools.partial(connection.recv, _MAX_READ))
        while not (found := _STATUS_LINE.match(received)):
            is_http = len(received) < _MAX_READ and b"HTTP/".startswith(received[:5])
            if not (is_http and (data := await receive())):
                return f"no HTTP answer on {self._where}"
            received += data
        with contextlib.suppress(OSError):  # TimeoutError is one.
            async with asyncio.timeout(_DRAIN_SECONDS):
                left = _MAX_READ
                while left > 0 and (data := await receive()):
                    left -= len(data)
        return "" if (status := int(found[1])) < 400 else f"HTTP status {status} on {self._where}"


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """As in Kubernetes, the certificate is not checked: a probe sends no secret, and seldom uses the server's name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _resolve(host: str, port: int, flags: int = 0) -> list[_Address]:
    return [(each[0], each[4]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=flags)]


def _resolve_or_none(host: str, port: int) -> list[_Address]:
    try:
        return _resolve(host, port)
    except (OSError, ValueError):
        return []


def _new_socket(address: _Address) -> socket.socket:
    return socket.socket(address[0], socket.SOCK_STREAM | socket.SOCK_NONBLOCK)


def _start_connecting(connection: socket.socket, address: _Address) -> int:
    """An error number: 0 if it is connected already, or EINPROGRESS."""
    result = connection.connect_ex(address[1])
    return _result_of(connection) if result in (0, errno.EINPROGRESS) else result


def _result_of(connection: socket.socket) -> int:
    if result := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        return result
    try:
        peer = connection.getpeername()
    except OSError:
        return connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or errno.EINPROGRESS
    if peer == connection.getsockname():
        # With nobody listening, the kernel can connect a socket to itself. Lingering would keep the workload's port.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return errno.ECONNREFUSED
    return 0


async def _when_ready(connection: socket.socket, operation: Callable[[], T], *, writes: bool = False) -> T:
    """Try an operation on a non-blocking socket until it goes through."""
    while True:
        try:
            return operation()
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
            to_write = writes if isinstance(error, BlockingIOError) else isinstance(error, ssl.SSLWantWriteError)
        await _ready(connection, to_write=to_write)


async def _ready(connection: socket.socket, *, to_write: bool) -> None:
    loop, ready, descriptor = asyncio.get_running_loop(), asyncio.Event(), connection.fileno()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)
