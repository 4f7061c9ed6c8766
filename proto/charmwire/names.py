"""Valid names of entities, how to quote them in messages, and suggestions for unknown ones."""

import bisect
import functools
import heapq
import re
from collections.abc import Iterable

from charmwire.errors import InvalidInput, NotFound

# Names end up in file names, with a prefix and a suffix.
MAX_LENGTH = 100

# From what `uname -m` prints to Debian's names, which Juju uses.
ARCHITECTURE_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}

# Comparing two names closely is slow, so a suggestion looks only at this many.
_CANDIDATES = 40

_NUMBER = r"(?:0|[1-9][0-9]*)"
_APPLICATION = r"[a-z][a-z0-9]*(?:-[0-9]*[a-z][a-z0-9]*)*"
_APPLICATION_RULE = "start with a letter, use only a-z, 0-9 and hyphens, and have a letter between any two hyphens"
_RULES = {
    "application": (_APPLICATION, _APPLICATION_RULE + " and after the last"),
    "storage": (_APPLICATION, _APPLICATION_RULE + " and after the last"),
    "storage instance": (f"{_APPLICATION}/{_NUMBER}", "look like data/0"),
    "unit": (f"{_APPLICATION}/{_NUMBER}", "look like database/0"),
    "endpoint": (r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*", "start with a letter and use only a-z, 0-9, - and _"),
    "model": (r"[a-z0-9][a-z0-9-]*", "use only a-z, 0-9 and hyphens, and not start with a hyphen"),
    "machine": (_NUMBER, "be a number"),
    "action": (r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?", "use only a-z and 0-9, with hyphens between them"),
}


def is_valid(kind: str, name: str) -> bool:
    return len(name) <= MAX_LENGTH and _pattern(kind).fullmatch(name) is not None


@functools.cache
def _pattern(kind: str) -> re.Pattern[str]:
    return re.compile(_RULES[kind][0])


def check(kind: str, name: str) -> str:
    """Return the name if it is a valid one of its kind."""
    if len(name) > MAX_LENGTH:
        raise InvalidInput(f"invalid {kind} name {quote(name)}: it must have at most {MAX_LENGTH} characters")
    if not is_valid(kind, name):
        raise InvalidInput(f"invalid {kind} name {quote(name)}: it must {_RULES[kind][1]}")
    return name


def is_number(text: str) -> bool:
    """Whether the text is a whole number as we write one: ASCII digits with no leading zero, within 64 bits."""
    return len(text) <= 20 and re.fullmatch(_NUMBER, text) is not None and int(text) < 2**64


def application_of(name: str) -> str:
    """The application that a unit's or an application's name refers to."""
    return name.partition("/")[0]


def is_unit(name: str) -> bool:
    return "/" in name


def unit_number(unit: str) -> int:
    return int(unit.rpartition("/")[2])


def unit_tag(unit: str) -> str:
    return "unit-" + unit.replace("/", "-")


def natural(name: str) -> list[tuple[str, int]]:
    """A sort key that puts a/2 before a/10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", name)]


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it cannot drive a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(text: str, limit: int = 120) -> str:
    """A user's text, fit for one line of a message."""
    ellipsis = "..." if len(text) > limit else ""
    return f'"{printable(text[:limit])}{ellipsis}"'


def listing(names: Iterable[str], limit: int = 8) -> str:
    """Some of the names, in order, for a message."""
    every = list(names)
    rest = f" and {len(every) - limit} more" if len(every) > limit else ""
    # Nearly the natural order, at a tenth of its cost.
    first = heapq.nsmallest(limit, every, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return ", ".join(map(printable, sorted(first, key=natural))) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the near one, else those that exist."""
    import difflib

    known = set(known)
    if near := difflib.get_close_matches(name[:MAX_LENGTH], _candidates(name[:MAX_LENGTH], known), n=1):
        return f"; did you mean {quote(near[0])}?"
    return f"; choose from {listing(known)}" if known else "; there are none"


def _candidates(name: str, known: Iterable[str]) -> set[str]:
    """All of a few names. Of many, those that begin or end most like this one: a typo leaves one end whole."""
    usable = [each for each in known if len(each) <= MAX_LENGTH]
    if len(usable) <= _CANDIDATES:
        return set(usable)
    ending_alike = _neighbours(name[::-1], sorted(each[::-1] for each in usable))
    return {*_neighbours(name, sorted(usable)), *(each[::-1] for each in ending_alike)}


def _neighbours(name: str, ordered: list[str]) -> list[str]:
    place, reach = bisect.bisect(ordered, name), _CANDIDATES // 4
    return ordered[max(place - reach, 0) : place + reach]


def not_found(kind: str, name: str, known: Iterable[str]) -> NotFound:
    return NotFound(f"{kind} {quote(name)} not found{suggestion(name, known)}")
