"""Source networks: those that `expose` lets in, and those that a unit's traffic comes from."""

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


def parse_egress(texts: Iterable[str]) -> list[str]:
    """Each network once, in its usual spelling, from `--via` or the setting egress-subnets."""
    found = list(dict.fromkeys(map(_network, texts)))
    if len(found) > MAX_CIDRS:
        raise InvalidInput(f"cannot take more than {MAX_CIDRS} egress subnets; give fewer and wider ones")
    if everybody := next((each for each in found if each in EVERYBODY), None):
        raise InvalidInput(f"CIDR {quote(everybody)} not allowed: name the networks that the traffic comes from")
    return found


def is_network(text: str) -> bool:
    try:
        return _network(text) == text
    except InvalidInput:
        return False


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
