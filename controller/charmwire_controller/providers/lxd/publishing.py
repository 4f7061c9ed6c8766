"""Published ports as proxy devices, which LXD keeps working without a controller.

A proxy cannot tell sources apart. For a port that is not for everybody it leads to the agent's gate, and names each
client there by the PROXY protocol.
"""

import zlib
from collections.abc import Collection, Sequence
from urllib.parse import quote, urlsplit

from charmwire import cidrs, ports
from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire_controller.providers import host_ports
from charmwire_controller.providers.lxd import plans, volumes
from charmwire_controller.providers.lxd.client import ApiError, Client, Json
from charmwire_host import interfaces

_MOST_TRIES = 20


async def publish(
    client: Client, instance: Json, address: str, wanted: Sequence[PublishedPort], taken: Collection[Span]
) -> list[PublishedPort]:
    """`address` is the instance's own. Only LXD knows which of its host's ports are free, so we try them."""
    host, used = await _host_of(client, instance) if wanted else "", list(taken)
    is_vm = instance["type"] == plans.VIRTUAL_MACHINE
    while True:
        # A virtual machine's are forwarded by NAT, which would take a port from a program that listens on it.
        found = host_ports.assign(wanted, host, used, lambda span: not is_vm or span.first in host_ports.SPARE)
        for port in found:
            if problem := _problem(port, is_vm):
                port.host, port.host_port, port.problem = "", 0, problem
        by_device = {device_name(port): port for port in found if port.host_port}
        devices = {name: device(port, address, nat=is_vm) for name, port in by_device.items()}

        def change(record: Json, devices: plans.Devices = devices) -> bool:
            if is_vm and devices:
                _fix_address(record, address)
            return plans.replace_devices(record, plans.PORT_DEVICE, devices)

        try:
            await client.edit(f"/1.0/instances/{instance['name']}", change)
        except ApiError as error:
            busy = [host_ports.span(port) for name, port in by_device.items() if name in str(error)]
            if not busy or "address already in use" not in str(error) or len(used) > len(taken) + _MOST_TRIES:
                raise
            used += busy
        else:
            return found


def device_name(port: PublishedPort) -> str:
    """It changes with the sources, so that LXD restarts the proxy and cuts the connections that it had."""
    return f"{plans.PORT_DEVICE}{port.protocol}-{port.host_port}-{zlib.crc32(' '.join(port.cidrs).encode()):08x}"


def device(port: PublishedPort, address: str, *, nat: bool) -> dict[str, str]:
    listen = f"{port.protocol}:{port.host if nat else '0.0.0.0'}:{_numbers(host_ports.span(port))}"
    if not _is_for_everybody(port):
        return {"type": "proxy", "listen": listen, "connect": "tcp:{}:{}".format(*ports.GATE), "proxy_protocol": "true"}
    connect = f"{port.protocol}:{address}:{_numbers(Span(port.protocol, port.first, port.last))}"
    return {"type": "proxy", "listen": listen, "connect": connect} | ({"nat": "true"} if nat else {})


def _problem(port: PublishedPort, is_vm: bool) -> str:
    if _is_for_everybody(port) or (port.protocol == "tcp" and not is_vm):
        return ""
    what = "a virtual machine's port" if is_vm else "a UDP port"
    return f"LXD cannot limit {what} to some networks, so it stays closed; expose it to everybody, or not at all"


def _is_for_everybody(port: PublishedPort) -> bool:
    return set(port.cidrs) >= set(cidrs.EVERYBODY)


def _numbers(span: Span) -> str:
    return str(span).partition("/")[0]


def _fix_address(record: Json, address: str) -> None:
    """NAT needs an address that LXD has promised, and not only leased."""
    for name, each in sorted(record["expanded_devices"].items()):
        if each["type"] == "nic":
            record["devices"][name] = {"ipv4.address": address, **each}
            return


async def _host_of(client: Client, instance: Json) -> str:
    """The address of the host that runs the instance."""
    if member := volumes.member_of(instance):
        return urlsplit((await client.get(f"/1.0/cluster/members/{quote(member)}"))["url"]).hostname or ""
    if client.remote.socket:
        return next(iter(interfaces.own_addresses()), "127.0.0.1")
    return urlsplit(client.remote.address).hostname or ""
