"""The words that `ctl status` takes, which are Juju's. A word that could also be a name picks both."""

import dataclasses
import functools
import ipaddress
import re
from collections.abc import Callable, Iterable, Sequence

from charmwire import globs
from charmwire.errors import InvalidInput
from charmwire.ports import Span
from charmwire.v1.records_pb2 import PortRange

WORKLOAD_STATES = frozenset(("active", "blocked", "error", "maintenance", "terminated", "unknown", "waiting"))
AGENT_STATES = frozenset(("allocating", "executing", "failed", "idle", "lost", "paused", "rebooting"))
MACHINE_STATES = frozenset(("down", "error", "pending", "started", "stopped"))
_STATES = WORKLOAD_STATES | AGENT_STATES | MACHINE_STATES

MAX_WORDS = 1000

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclasses.dataclass
class StatusFilter:
    """Picks whatever matches any of its words, and everything if it has none."""

    words: Sequence[str]
    # The words that can only be a name or a glob for one.
    names: list[str] = dataclasses.field(default_factory=list)
    states: set[str] = dataclasses.field(default_factory=set)
    exposure: set[bool] = dataclasses.field(default_factory=set)
    ports: list[Span] = dataclasses.field(default_factory=list)
    networks: list[_Network] = dataclasses.field(default_factory=list)

    def has_name(self, *candidates: str) -> bool:
        return not self.words or any(map(self._matches, candidates))

    @functools.cached_property
    def _matches(self) -> Callable[[str], bool]:
        return globs.matcher(self.words)

    def has_port(self, opened: Iterable[PortRange]) -> bool:
        return any(span.overlaps(Span.of(each)) for each in opened for span in self.ports)

    def has_address(self, address: str) -> bool:
        host = _network(address) if self.networks else None
        return host is not None and any(host.network_address in network for network in self.networks)


def parse(words: Sequence[str]) -> StatusFilter:
    if len(words) > MAX_WORDS:
        raise InvalidInput(f"cannot filter by more than {MAX_WORDS} words; use a glob, or an application's name")
    found = StatusFilter(words)
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        if word in _STATES:
            found.states.add(word)
        elif word in ("exposed", "not exposed"):
            found.exposure.add(word == "exposed" and before != "not")
        elif match := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?/(tcp|udp)", word):
            found.ports.append(Span(match[3], int(match[1]), int(match[2] or match[1])))
        elif network := _network(word):
            found.networks.append(network)
        elif (word, after) != ("not", "exposed"):
            found.names.append(word)
    return found


def _network(text: str) -> _Network | None:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None
