"""Where a new controller listens."""

import dataclasses
import ipaddress
import re
import socket

from charmwire import names
from charmwire.errors import InvalidInput, Refused
from charmwire_host import interfaces, ports

LOOPBACK = "127.0.0.1"
_EVERYWHERE = "0.0.0.0"


@dataclasses.dataclass(frozen=True)
class Listener:
    # The address that others are told.
    host: str
    port: int
    # As in ControllerConfig.
    listen: str = ""
    fixed_port: bool = False


def choose(given: str | None) -> Listener:
    """From ADDRESS[:PORT], or on loopback if none is given."""
    if given is None:
        return Listener(LOOPBACK, ports.pick(LOOPBACK))
    match = re.fullmatch(r"([\w.-]*)(?::([0-9]{1,5}))?", given, re.ASCII)
    if not given or not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise InvalidInput(f"invalid --listen {names.quote(given)}: give an IPv4 address or a name, and perhaps :PORT")
    try:
        address = socket.gethostbyname(match[1] or _EVERYWHERE)
    except (OSError, UnicodeError):
        raise InvalidInput(f"cannot listen on {match[1]}: no address has that name") from None
    if not ports.is_free(address, 0) or ipaddress.ip_address(address).is_multicast:
        own = names.listing([*interfaces.own_addresses(), _EVERYWHERE])
        raise Refused(f"cannot listen on {address}: it is not an address of this host; choose from {own}")
    port = int(match[2] or ports.pick(address))
    if not ports.is_free(address, port):
        raise Refused(f"cannot listen on {address}:{port}: the port is taken, or needs root; choose another")
    if address == _EVERYWHERE:
        return Listener(next(iter(interfaces.own_addresses()), LOOPBACK), port, _EVERYWHERE, fixed_port=True)
    return Listener(address, port, fixed_port=True)
