"""This host's network interfaces and addresses."""

import contextlib
import ipaddress
import json
import socket
from typing import Any

from charmwire.v1.records_pb2 import NetworkInterface
from charmwire_host import system


def routes(*selectors: str) -> list[dict[str, Any]]:
    """The IPv4 routes that `ip route show` lists, or none without iproute2. psutil cannot list routes."""
    try:
        return list(json.loads(system.run("ip", "-json", "-4", "route", "show", *selectors, check=False)))
    except ValueError:
        return []


def uplinks() -> set[str]:
    """The interfaces that have a default route."""
    return {route["dev"] for route in routes("default") if "dev" in route}


def mtus() -> dict[str, int]:
    """The MTU of every interface, up or down, by name."""
    import psutil

    return {name: status.mtu for name, status in psutil.net_if_stats().items()}


def survey() -> list[NetworkInterface]:
    """The interfaces that are up and have an address that other hosts could use."""
    import psutil

    up = [name for name, status in psutil.net_if_stats().items() if "up" in status.flags.split(",")]
    found = {name: NetworkInterface(name=name) for name in sorted(up, key=socket.if_nametoindex)}
    for label, addresses in psutil.net_if_addrs().items():
        # An alias, such as eth0:1, is listed apart from its interface.
        if (interface := found.get(label.partition(":")[0])) is None:
            continue
        for each in addresses:
            if each.family == psutil.AF_LINK:
                is_ethernet = each.address.count(":") == 5 and each.address != "00:00:00:00:00:00"
                interface.mac_address = each.address if is_ethernet else ""
            elif each.netmask:
                address = ipaddress.ip_address(each.address)
                if not (address.is_loopback or address.is_link_local):
                    interface.addresses.append(f"{address}/{int(ipaddress.ip_address(each.netmask)).bit_count()}")
    return [interface for interface in found.values() if interface.addresses]


def own_addresses() -> list[str]:
    """This host's IPv4 addresses, the default route's first. Those on containers' bridges are private to them."""
    default = uplinks()
    links = sorted(survey(), key=lambda link: link.name not in default)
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
