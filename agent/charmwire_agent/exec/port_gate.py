"""Lets only the networks of `expose --to-cidrs` through to a published port, where the provider's proxy cannot.

The proxy begins each connection with a line of the PROXY protocol, version 1, naming the client and the host's port.
"""

import asyncio
import contextlib
import functools
import ipaddress
import logging
from collections.abc import Sequence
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


async def _admit(view: View, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
        async with asyncio.timeout(_TIME_TO_CONNECT):
            header = await reader.readline()
            published = (view.state.get(Publication, view.machine) or Publication()).ports
            if (port := destination(header, published)) is None:
                return
            replies, requests = await asyncio.open_connection(view.facts.address, port)
        with contextlib.closing(requests):
            await asyncio.gather(_copy(reader, requests), _copy(replies, writer))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while data := await source.read(_CHUNK):
        sink.write(data)
        await sink.drain()
    sink.write_eof()
