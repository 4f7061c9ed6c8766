import pytest

from charmwire.v1.exposure_pb2 import PublishedPort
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
