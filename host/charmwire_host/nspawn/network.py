"""A home's private bridge, and the host's NAT for it. It exists while the home has containers. Every call blocks."""

import contextlib
import dataclasses
import fcntl
import hashlib
import ipaddress
import itertools
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import files, interfaces, system
from charmwire_host.home import Home
from charmwire_host.nspawn import mirrors

_RANGES = ("10.128.0.0/9", "172.16.0.0/12", "192.168.0.0/16")
_PREFIX = 22
_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
_HOST_LOCK = "/run/charmwire-network.lock"
# Present exactly while forwarding is on because of us, so that the last home to go knows to turn it off.
_GUARD = "charmwire-forwarding"


@dataclasses.dataclass(frozen=True)
class Network:
    bridge: str
    subnet: str
    mtu: int

    def address(self, slot: int) -> str:
        """Slot 1 is the host's."""
        return str(ipaddress.IPv4Network(self.subnet)[slot])

    def interface(self, slot: int) -> str:
        return f"{self.address(slot)}/{_PREFIX}"

    def mac_address(self, slot: int) -> str:
        """It follows from the address, so that neighbours' ARP caches outlive a container's restart."""
        return "02:63:" + ipaddress.IPv4Address(self.address(slot)).packed.hex(":")


def short_id(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:10]


def choose_subnet(seed: str, taken: Collection[ipaddress.IPv4Network], earlier: str = "") -> str:
    """The earlier one if it is still free, so that machines keep their addresses."""
    candidates = [ipaddress.IPv4Network(earlier)] if earlier else []
    for private in _RANGES:
        subnets = list(ipaddress.IPv4Network(private).subnets(new_prefix=_PREFIX))
        start = zlib.crc32(seed.encode()) % len(subnets)
        candidates += subnets[start:] + subnets[:start]
    for subnet in candidates:
        if not any(map(subnet.overlaps, taken)):
            return str(subnet)
    raise Refused(f"cannot find a subnet for containers: this host's routes cover {', '.join(_RANGES)}; free a /22")


def choose_slot(model: str, machine: str, taken: Collection[int]) -> int:
    """A model's machines count upwards, so a new one does not get the address of one that has just gone."""
    slots = [slot for slot in range(2, 2 ** (32 - _PREFIX)) if slot % 256 not in (0, 255)]
    start = (zlib.crc32(model.encode()) + int(machine)) % len(slots)
    for slot in itertools.chain(slots[start:], slots[:start]):
        if slot not in taken:
            return slot
    raise Refused(f"cannot add a container: a controller has room for {len(slots)}; remove some")


def bring_up(home: Home) -> Network:
    """Safe to repeat, and it mends whatever a reboot or a firewall's reload took away."""
    bridge, saved = _bridge(home), home.containers_root / "network.json"
    with host_lock():
        earlier = files.load_settings(saved, Network) if saved.exists() else None
        uplinks, links = interfaces.uplinks(), interfaces.mtus()
        mtu = min((links[name] for name in uplinks if name in links), default=1500)
        network = Network(bridge, choose_subnet(bridge, list(_in_use(bridge)), earlier.subnet if earlier else ""), mtu)
        if network != earlier:
            files.save_settings(saved, network)
        steps = [f"address replace {network.interface(1)} broadcast + dev {bridge}", f"link set {bridge} mtu {mtu} up"]
        if bridge not in links:
            steps.insert(0, f"link add {bridge} address {network.mac_address(1)} type bridge")
        elif earlier and earlier.subnet != network.subnet:
            steps.insert(0, f"address flush dev {bridge}")
        system.run("ip", "-batch", "-", input="\n".join(steps) + "\n")
        system.run("nft", "--file", "-", input=_rules(network))
        _turn_on_forwarding(uplinks)
        _pass_closed_iptables(bridge, wanted=True)
    return network


def current(home: Home) -> Network:
    """As `bring_up` last made it."""
    return files.load_settings(home.containers_root / "network.json", Network)


def take_down(home: Home) -> None:
    bridge, saved = _bridge(home), home.containers_root / "network.json"
    if not saved.exists():
        return
    with host_lock():
        system.run("ip", "link", "delete", bridge, check=False)
        system.run("nft", "delete", "table", "ip", f"charmwire-{bridge}", check=False)
        _pass_closed_iptables(bridge, wanted=False)
        others = any(name.startswith("cw-") for name in interfaces.mtus())
        if not others and _is_guarded():
            _FORWARDING.write_text("0")
            system.run("nft", "delete", "table", "ip", _GUARD)
        saved.unlink()


def _bridge(home: Home) -> str:
    return f"cw-{short_id(home.path)}"


def _in_use(bridge: str) -> Iterator[ipaddress.IPv4Network]:
    """What the host routes elsewhere, and its name servers. A VPN's halves of the default route claim nothing."""
    routes = [route for route in interfaces.routes("table", "all") if route.get("dev") != bridge]
    servers = re.findall(r"^nameserver\s+(\S+)", mirrors.resolvers(), re.MULTILINE)
    for text in (*(route.get("dst", "") for route in routes), *servers):
        with contextlib.suppress(ValueError):
            if (network := ipaddress.IPv4Network(text, strict=False)).prefixlen > 1:
                yield network


def _rules(network: Network) -> str:
    table, bridge = f"ip charmwire-{network.bridge}", f'"{network.bridge}"'
    return f"""
        add table {table}
        delete table {table}
        table {table} {{
            chain outwards {{
                type nat hook postrouting priority 100
                ip saddr {network.subnet} ip daddr != {{ {network.subnet}, 224.0.0.0/3 }} masquerade
                ip saddr {network.subnet} oifname {bridge} ct status dnat masquerade
            }}
            chain inwards {{
                type filter hook forward priority 0
                ct status dnat accept
                oifname {bridge} iifname != {bridge} ct state new drop
            }}
        }}
    """


def _turn_on_forwarding(uplinks: Iterable[str]) -> None:
    """A host that was no router must not become one for its neighbours, who reach only published ports."""
    if _FORWARDING.read_text().strip() != "0" and not _is_guarded():
        return
    drops = "".join(f'iifname "{name}" ct state new drop\n' for name in sorted(uplinks))
    chain = f'type filter hook forward priority 0\noifname "cw-*" ct status dnat accept\n{drops}'
    guard = f"add table ip {_GUARD}\ndelete table ip {_GUARD}\ntable ip {_GUARD} {{\nchain guard {{\n{chain}}}\n}}\n"
    system.run("nft", "--file", "-", input=guard)
    _FORWARDING.write_text("1")


def _is_guarded() -> bool:
    return f"table ip {_GUARD}\n" in system.run("nft", "list", "tables", check=False)


def _pass_closed_iptables(bridge: str, *, wanted: bool) -> None:
    """Docker and ufw make iptables drop forwarded packets, which no table of ours can overrule."""
    listed = system.run("iptables", "--wait", "--list-rules", "FORWARD", check=False).splitlines()
    for direction in ("-i", "-o"):
        rule = ("FORWARD", direction, bridge, "-j", "ACCEPT")
        present = " ".join(("-A", *rule)) in listed
        if wanted and not present and "-P FORWARD DROP" in listed:
            system.run("iptables", "--wait", "--insert", *rule)
        elif present and not wanted:
            system.run("iptables", "--wait", "--delete", *rule)


@contextlib.contextmanager
def host_lock() -> Iterator[None]:
    """Held by whichever home is changing the host's network."""
    with open(_HOST_LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
