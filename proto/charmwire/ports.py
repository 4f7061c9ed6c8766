"""Ranges of ports: their spelling, such as 80/tcp, 1000-2000/udp or icmp, and when two overlap."""

import re
from typing import NamedTuple

from charmwire.errors import InvalidInput
from charmwire.names import quote
from charmwire.v1.records_pb2 import PortRange

# Where, inside a machine, its agent takes the connections whose source is to be checked.
GATE = ("127.0.0.1", 17069)


class Span(NamedTuple):
    """A PortRange without its endpoint, fit to be a key."""

    protocol: str
    first: int = 0
    last: int = 0

    @classmethod
    def of(cls, ports: PortRange) -> "Span":
        return cls(ports.protocol, ports.first, ports.last)

    @classmethod
    def parse(cls, text: str) -> "Span":
        if text.lower() == "icmp":
            return cls("icmp")
        if match := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp))?", text.lower()):
            span = cls(match[3] or "tcp", int(match[1]), int(match[2] or match[1]))
            if span.is_valid:
                return span
        raise InvalidInput(
            f"invalid port range {quote(text)}: write it like 80, 80/tcp, 1000-2000/udp or icmp, within 1-65535"
        )

    @property
    def is_valid(self) -> bool:
        return self.protocol == "icmp" or (self.protocol in ("tcp", "udp") and 1 <= self.first <= self.last <= 65535)

    def __str__(self) -> str:
        if self.protocol == "icmp":
            return "icmp"
        numbers = str(self.first) if self.first == self.last else f"{self.first}-{self.last}"
        return f"{numbers}/{self.protocol}"

    def order(self) -> tuple[bool, str, int]:
        """The sort key of `opened-ports`, which lists icmp last."""
        return self.protocol == "icmp", self.protocol, self.first

    def overlaps(self, other: "Span") -> bool:
        return self.protocol == other.protocol != "icmp" and self.first <= other.last and other.first <= self.last
