"""The source networks that `expose` lets in."""

import ipaddress
from collections.abc import Iterable

from charmwire.errors import InvalidInput
from charmwire.names import quote

EVERYBODY = ("0.0.0.0/0", "::/0")
MAX_CIDRS = 256


def parse(texts: Iterable[str]) -> list[str]:
    """Each network once, in its usual spelling. None at all is everybody."""
    found = list(dict.fromkeys(map(_network, texts)))
    if len(found) > MAX_CIDRS:
        raise InvalidInput(f"cannot expose an endpoint to more than {MAX_CIDRS} networks; give fewer and wider ones")
    return found or list(EVERYBODY)


def merged(cidrs: Iterable[str]) -> list[str]:
    """The fewest networks that hold the same addresses, IPv4 first."""
    networks = [ipaddress.ip_network(each) for each in cidrs]
    old = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv4Network))
    new = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv6Network))
    return [*map(str, old), *map(str, new)]


def _network(text: str) -> str:
    try:
        if "%" in text:
            raise ValueError("a zone is no part of a network")
        given = ipaddress.ip_interface(text.strip())
    except ValueError:
        raise InvalidInput(f"invalid CIDR {quote(text)}: write a network like 10.0.0.0/24 or 2001:db8::/32") from None
    if given.ip != given.network.network_address:
        raise InvalidInput(
            f"invalid CIDR {quote(text)}: write {given.network} for the whole network, or {given.ip} for one address"
        )
    return str(given.network)
