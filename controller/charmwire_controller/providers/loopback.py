"""An address of its own for each local machine, where the system has more than 127.0.0.1."""

import ipaddress
import itertools
import zlib
from collections.abc import Container, Iterator

_LOOPBACK = ipaddress.IPv4Network("127.0.0.0/8")


def choose(network: str, model: str, machine: str, taken: Container[str]) -> str:
    """The first free address from a place in the home's network that depends on the model and the machine's number.

    So a model's machines count upwards, and a new one does not get the address of one that has just gone. A home with
    more machines than its network holds spills into the addresses above it.
    """
    own = ipaddress.IPv4Network(network)
    inside = list(_usable(int(own.network_address), int(own.broadcast_address)))
    start = (zlib.crc32(model.encode()) + int(machine)) % len(inside)
    above = _usable(int(own.broadcast_address), int(_LOOPBACK.broadcast_address))
    candidates = (str(ipaddress.IPv4Address(each)) for each in itertools.chain(inside[start:], inside[:start], above))
    return next((address for address in candidates if address not in taken), "127.0.0.1")


def _usable(first: int, last: int) -> Iterator[int]:
    """Some programs refuse an address that ends like a network's or a broadcast's."""
    return (number for number in range(first, last) if number % 256 not in (0, 255))
