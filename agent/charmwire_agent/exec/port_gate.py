"""Lets only the networks of `expose --to-cidrs` through to a published port, where the provider's proxy cannot.

The proxy begins each connection with a line of the PROXY protocol, version 1, naming the client and the host's port.
"""

import asyncio
import contextlib
import functools
import ipaddress
import logging
from collections.abc import Callable, Sequence
from typing import NoReturn

from charmwire import ports
from charmwire.v1.exposure_pb2 import Publication, PublishedPort
from charmwire_agent.connection.view import View

logger = logging.getLogger(__name__)

_CHUNK = 64 << 10
_TIME_TO_CONNECT = 10.0
_RETRY_PAUSE = 30.0


async def serve(view: View) -> NoReturn:
    while True:
        try:
            server = await asyncio.start_server(functools.partial(_admit, view), *ports.GATE)
        except OSError as error:
            logger.warning("ports that are exposed to only some networks stay closed: %s", error)
            await asyncio.sleep(_RETRY_PAUSE)
        else:
            with contextlib.closing(server):
                await asyncio.Future()


def destination(header: bytes, published: Sequence[PublishedPort]) -> int | None:
    """The machine's port that the connection may go on to, if any."""
    try:
        _, _, source, _, _, number = header.decode().split()
        client, host_port = ipaddress.ip_address(source), int(number)
    except ValueError:
        return None
    client = getattr(client, "ipv4_mapped", None) or client
    for each in published:
        is_meant = (
            each.protocol == "tcp" and each.host_port and 0 <= host_port - each.host_port <= each.last - each.first
        )
        if is_meant and any(client in ipaddress.ip_network(network) for network in each.cidrs):
            return each.first + host_port - each.host_port
    return None


class _Client:
    """A connection is judged again whenever the record changes, so narrowing the networks cuts it."""

    def __init__(self, view: View, header: bytes) -> None:
        self._view = view
        self._header = header
        self._judged_by = view.state.get(Publication, view.machine)
        self.port = destination(header, (self._judged_by or Publication()).ports)

    def is_allowed(self) -> bool:
        if (record := self._view.state.get(Publication, self._view.machine)) is not self._judged_by:
            if destination(self._header, (record or Publication()).ports) != self.port:
                return False
            self._judged_by = record
        return True


async def _admit(view: View, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
        async with asyncio.timeout(_TIME_TO_CONNECT):
            client = _Client(view, await reader.readline())
            if client.port is None:
                return
            replies, requests = await asyncio.open_connection(view.facts.address, client.port)
        with contextlib.closing(requests):
            await asyncio.gather(_copy(reader, requests, client.is_allowed), _copy(replies, writer, client.is_allowed))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_allowed: Callable[[], bool]) -> None:
    while data := await source.read(_CHUNK):
        if not is_allowed():
            raise ConnectionAbortedError
        sink.write(data)
        await sink.drain()
    if not sink.is_closing():
        sink.write_eof()
