"""This host's network interfaces and addresses."""

import contextlib
import ipaddress
import json
import socket
from typing import Any

from charmwire.v1.records_pb2 import NetworkInterface
from charmwire_host import system


def ask_ip(*words: str) -> list[dict[str, Any]]:
    """The answer of iproute2's `ip`, which is empty where there is none."""
    try:
        return list(json.loads(system.run("ip", "-json", *words, check=False)))
    except ValueError:
        return []


def survey() -> list[NetworkInterface]:
    """Those that are up and have an address that other hosts could use."""
    found = []
    for link in ask_ip("address", "show", "up"):
        usable = [each for each in link.get("addr_info", ()) if each.get("scope") == "global"]
        if addresses := [f"{each['local']}/{each['prefixlen']}" for each in usable]:
            mac = link.get("address", "") if link.get("link_type") == "ether" else ""
            found.append(NetworkInterface(name=link["ifname"], mac_address=mac, addresses=addresses))
    return found


def own_addresses() -> list[str]:
    """This host's IPv4 addresses, the default route's first. Those on containers' bridges are private to them."""
    uplinks = [route.get("dev") for route in ask_ip("route", "show", "default")]
    links = sorted(survey(), key=lambda link: link.name not in uplinks)
    addresses = (each for link in links if not link.name.startswith("cw-") for each in link.addresses)
    return [str(each.ip) for each in map(ipaddress.ip_interface, addresses) if each.version == 4]


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def source_towards(address: str) -> str:
    """The address of ours that HOST:PORT would see, or "" if there is no route. Nothing is sent."""
    with contextlib.suppress(OSError, ValueError):
        family, kind, _, _, target = socket.getaddrinfo(*split(address), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
