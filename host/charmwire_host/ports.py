"""Choosing ports that a daemon can keep across restarts."""

import random
import socket
from collections.abc import Collection
from pathlib import Path

from charmwire.errors import Refused

_CANDIDATES = range(20000, 32768)


def is_free(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # As our servers do.
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True


def is_open(host: str, port: int) -> bool:
    """Whether something accepts connections there."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def pick(host: str, avoid: Collection[int] = ()) -> int:
    """A free port that the kernel will not give to an outgoing connection while its daemon is down."""
    ephemeral = _ephemeral()
    candidates = [port for port in _CANDIDATES if port not in ephemeral] or _CANDIDATES
    for port in random.SystemRandom().choices(candidates, k=200):
        if port not in avoid and is_free(host, port):
            return port
    raise Refused(f"cannot find a free port on {host}; check that this host has that address, and that it is up")


def _ephemeral() -> range:
    try:
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except (OSError, ValueError):
        first, last = 49152, 65535
    return range(first, last + 1)
