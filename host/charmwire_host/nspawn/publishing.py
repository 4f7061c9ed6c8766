"""A container's published ports: an nftables table of its own that forwards them from the host. Every call blocks.

The kernel does the forwarding, so it needs no controller, and a workload sees its clients' own addresses.
"""

import re
from collections.abc import Sequence

from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire_host import system


def sources(port: PublishedPort) -> list[str]:
    """Those of its networks that can reach a container, which has only IPv4."""
    return [each for each in port.cidrs if ":" not in each]


def taken_by_others(link: str) -> list[Span]:
    """The host's ports that lead to any other container, of any home."""
    noted = re.findall(r'comment "charmwire (\S+) has (\S+)"', system.run("nft", "list", "ruleset", "ip"))
    return [Span.parse(ports) for holder, ports in noted if holder != link]


def publish(link: str, address: str, ports: Sequence[PublishedPort]) -> None:
    """Forward exactly these, at once. Connections that they no longer allow are cut."""
    if ports or f"table {_table(link)}\n" in system.run("nft", "list", "tables"):
        system.run("nft", "--file", "-", input=_rules(link, address, ports))


def withdraw(link: str) -> None:
    system.run("nft", "delete", "table", *_table(link).split(), check=False)


def _table(link: str) -> str:
    return f"ip charmwire-{link}"


def _rules(link: str, address: str, ports: Sequence[PublishedPort]) -> str:
    forwarded, allowed = [], []
    for port in ports:
        inside = range(port.first, port.last + 1)
        outside = Span(port.protocol, port.host_port, port.host_port + len(inside) - 1)
        match = f"ip saddr {{ {', '.join(sources(port))} }} {port.protocol} dport"
        target = address
        if port.host_port != port.first:
            pairs = ", ".join(f"{number} : {each}" for number, each in enumerate(inside, port.host_port))
            target += f" : {port.protocol} dport map {{ {pairs} }}"
        note = f'comment "charmwire {link} has {outside}"'
        forwarded.append(f"{match} {str(outside).partition('/')[0]} dnat to {target} {note}")
        allowed.append(f"{match} {str(Span(port.protocol, port.first, port.last)).partition('/')[0]} accept")
    to_this_host = "ip daddr != 127.0.0.0/8 fib daddr type local jump forwarded"
    line = "\n"
    return f"""
        add table {_table(link)}
        delete table {_table(link)}
        table {_table(link)} {{
            chain forwarded {{
                {line.join(forwarded)}
            }}
            chain allowed {{
                {line.join(allowed)}
                meta l4proto {{ tcp, udp }} drop
            }}
            chain from_outside {{
                type nat hook prerouting priority -100
                {to_this_host}
            }}
            chain from_this_host {{
                type nat hook output priority -100
                {to_this_host}
            }}
            chain still_allowed {{
                type filter hook postrouting priority 0
                ip daddr {address} ct status dnat ct direction original jump allowed
            }}
        }}
    """
