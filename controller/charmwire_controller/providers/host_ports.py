"""Choosing the host's ports at which a provider publishes a machine's."""

import itertools
import socket
from collections.abc import Callable, Collection, Iterable

from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort

# Below the ports that Linux gives to outgoing connections.
SPARE = range(20000, 32768)


def span(port: PublishedPort) -> Span:
    """The host's ports that it has."""
    return _from(port, port.host_port)


def assign(
    wanted: Iterable[PublishedPort], host: str, taken: Collection[Span], is_free: Callable[[Span], bool]
) -> list[PublishedPort]:
    """Copies with their `host` and `host_port`, or a `problem`.

    Each keeps the port that it had, or else gets its own number, or else a spare one.
    """
    found = [PublishedPort.FromString(each.SerializeToString()) for each in wanted]
    used = list(taken)
    for port in sorted(found, key=lambda each: not each.host_port):
        size = port.last - port.first + 1
        starts = itertools.chain(filter(None, [port.host_port, port.first]), SPARE[: 1 - size or None : size])
        candidates = (_from(port, start) for start in starts)
        chosen = next((each for each in candidates if not any(map(each.overlaps, used)) and is_free(each)), None)
        if chosen:
            port.host, port.host_port = host, chosen.first
            used.append(chosen)
        else:
            port.host, port.host_port, port.problem = "", 0, f"the host has no {size} free ports in a row"
    return found


def is_unused_here(ports: Span) -> bool:
    """Whether no program of this host listens on any of them. A charm must never take over the host's own."""
    for port in range(ports.first, ports.last + 1):
        with socket.socket(type=socket.SOCK_STREAM if ports.protocol == "tcp" else socket.SOCK_DGRAM) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, ports.protocol == "tcp")
            try:
                probe.bind(("", port))
            except OSError:
                return False
    return True


def _from(port: PublishedPort, start: int) -> Span:
    return Span(port.protocol, start, start + port.last - port.first)
