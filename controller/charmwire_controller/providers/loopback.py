"""An address of its own for each local machine, where the system has more than 127.0.0.1."""

import ipaddress
import itertools
import zlib
from collections.abc import Container

_LOOPBACK = ipaddress.IPv4Network("127.0.0.0/8")


def choose(network: str, model: str, machine: str, taken: Container[str]) -> str:
    """The first free address from a place in the home's network that depends on the model and the machine's number.

    So a model's machines count upwards, and a new one does not get the address of one that has just gone. A home with
    more machines than its network holds spills into the addresses above it.
    """
    own = ipaddress.IPv4Network(network)
    first, size = int(own.network_address), own.num_addresses
    start = zlib.crc32(model.encode()) + int(machine)
    inside = (first + (start + step) % size for step in range(size))
    for number in itertools.chain(inside, range(first + size, int(_LOOPBACK.broadcast_address))):
        # Some programs refuse an address that ends like a network's or a broadcast's.
        if number % 256 not in (0, 255) and (address := str(ipaddress.IPv4Address(number))) not in taken:
            return address
    return "127.0.0.1"
