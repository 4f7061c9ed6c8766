import asyncio
import contextlib
import functools
import types

import pytest

from charmwire.state.snapshot import Snapshot
from charmwire.v1.exposure_pb2 import Publication, PublishedPort
from charmwire.v1.records_pb2 import AgentFacts
from charmwire_agent.exec import port_gate

PUBLISHED = [
    PublishedPort(protocol="tcp", first=80, last=81, host_port=20000, cidrs=["10.1.0.0/16", "fd00::/8"]),
    PublishedPort(protocol="udp", first=53, last=53, host_port=53, cidrs=["10.0.0.0/8"]),
    PublishedPort(protocol="tcp", first=9, last=9, cidrs=["10.0.0.0/8"], problem="not published"),
]
CASES = {
    "an allowed client": ("PROXY TCP4 10.1.2.3 10.0.0.1 5555 20000", 80),
    "the end of a range": ("PROXY TCP4 10.1.2.3 10.0.0.1 5555 20001", 81),
    "IPv6": ("PROXY TCP6 fd00::1 fd00::2 5555 20000", 80),
    "IPv4 on an IPv6 socket": ("PROXY TCP6 ::ffff:10.1.2.3 ::1 5555 20000", 80),
    "another network": ("PROXY TCP4 10.2.2.3 10.0.0.1 5555 20000", None),
    "past the range": ("PROXY TCP4 10.1.2.3 10.0.0.1 5555 20002", None),
    "a UDP port's number": ("PROXY TCP4 10.1.2.3 10.0.0.1 5555 53", None),
    "a port that is not published": ("PROXY TCP4 10.1.2.3 10.0.0.1 5555 0", None),
    "no header": ("GET / HTTP/1.1", None),
}


@pytest.mark.parametrize(("header", "port"), CASES.values(), ids=CASES.keys())
def test_where_a_connection_may_go(header, port):
    assert port_gate.destination(f"{header}\r\n".encode(), PUBLISHED) == port


async def test_narrowing_the_networks_cuts_a_connection_that_was_let_in():
    async def echo(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(100):
                writer.write(data)

    def allow(cidr):
        port = PublishedPort(protocol="tcp", first=number, last=number, host_port=20000, cidrs=[cidr])
        view.state.put(Publication(machine="0", ports=[port]))

    view = types.SimpleNamespace(state=Snapshot(), machine="0", facts=AgentFacts(address="127.0.0.1"))
    async with (
        await asyncio.start_server(echo, "127.0.0.1", 0) as workload,
        await asyncio.start_server(functools.partial(port_gate._admit, view), "127.0.0.1", 0) as gate,
    ):
        number = workload.sockets[0].getsockname()[1]
        allow("10.1.0.0/16")
        reader, writer = await asyncio.open_connection(*gate.sockets[0].getsockname())
        with contextlib.closing(writer):
            writer.write(b"PROXY TCP4 10.1.2.3 10.0.0.1 5555 20000\r\nfirst\n")
            assert await reader.readline() == b"first\n"
            allow("10.2.0.0/16")
            writer.write(b"second\n")
            assert await reader.read() == b""
