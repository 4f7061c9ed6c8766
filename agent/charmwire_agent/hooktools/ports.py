"""Port ranges: their spelling, and what opening and closing one does to a unit's list."""

import dataclasses
import re
from collections.abc import Collection

from charmwire.errors import InvalidInput
from charmwire.names import quote

ALL_ENDPOINTS = ""


@dataclasses.dataclass(frozen=True)
class Span:
    """A PortRange without its endpoint, fit to be a key."""

    protocol: str
    first: int = 0
    last: int = 0

    @classmethod
    def parse(cls, text: str) -> "Span":
        if text.lower() == "icmp":
            return cls("icmp")
        if match := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp))?", text.lower()):
            span = cls(match[3] or "tcp", int(match[1]), int(match[2] or match[1]))
            if 1 <= span.first <= span.last <= 65535:
                return span
        raise InvalidInput(
            f"invalid port range {quote(text)}: write it like 80, 80/tcp, 1000-2000/udp or icmp, within 1-65535"
        )

    def __str__(self) -> str:
        if self.protocol == "icmp":
            return "icmp"
        return f"{self.first}{f'-{self.last}' * (self.last != self.first)}/{self.protocol}"

    def order(self) -> tuple[bool, str, int]:
        return self.protocol == "icmp", self.protocol, self.first

    def overlaps(self, other: "Span") -> bool:
        return self.protocol == other.protocol != "icmp" and self.first <= other.last and other.first <= self.last


def after_opening(open_for: set[str], endpoints: Collection[str]) -> set[str]:
    """The endpoints that a span is open for. Naming none means all."""
    return {ALL_ENDPOINTS} if not endpoints or ALL_ENDPOINTS in open_for else open_for | set(endpoints)


def after_closing(open_for: set[str], endpoints: Collection[str], declared: Collection[str]) -> set[str]:
    if not endpoints:
        return set()
    return set(declared if ALL_ENDPOINTS in open_for else open_for) - set(endpoints)
