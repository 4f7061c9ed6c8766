"""A YAML value that remembers where it stands and how it was spelled."""

import dataclasses
import re
from typing import Any

from charmwire import names
from charmwire.errors import InvalidInput

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for words, meaning in (
        ("~ null", None),
        ("true yes on", True),
        ("false no off", False),
    )
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9_]*|0x_*[0-9a-fA-F][0-9a-fA-F_]*|0o[0-7]+|0b[01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400


def resolve(spelling: str) -> Scalar:
    """What an unquoted scalar means. As in Juju, 22:22 and dates are text."""
    if not spelling or spelling in _WORDS:
        return _WORDS.get(spelling)
    if len(spelling) > _LONGEST_NUMBER:
        return spelling
    if _INTEGER.fullmatch(spelling):
        return int(spelling.replace("_", ""), 0)
    if _OCTAL.fullmatch(spelling):
        return int(spelling, 8)
    return float(spelling) if _FLOAT.fullmatch(spelling) else spelling


def spell(value: str | int | float | bool) -> str:
    """The ordinary spelling of a scalar."""
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclasses.dataclass(frozen=True, slots=True)
class Node:
    """One value of a file. Its accessors take null for absent, and their errors name the file, line and key."""

    content: "Scalar | list[Node] | dict[str, Node]" = None
    spelling: str = ""
    source: str = ""
    line: int = 1
    key: str = ""

    @property
    def is_null(self) -> bool:
        return self.content is None

    @property
    def is_map(self) -> bool:
        return isinstance(self.content, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, list)

    @property
    def place(self) -> str:
        return f"{names.printable(self.source)}, line {self.line}" if self.source else f"line {self.line}"

    def error(self, problem: object) -> InvalidInput:
        return InvalidInput(f"{self.place}: {problem}", line=self.line)

    def __getitem__(self, key: str) -> "Node":
        """The map's entry, or a null at the map's own place."""
        return self.entries().get(key) or Node(source=self.source, line=self.line, key=key)

    def __contains__(self, key: str) -> bool:
        return key in self.entries()

    def entries(self) -> "dict[str, Node]":
        if isinstance(self.content, dict):
            return self.content
        if self.content is None or self.content == []:
            return {}
        raise self._expected('a map of "key: value" lines')

    def elements(self) -> "list[Node]":
        """The list's items. A lone scalar counts as a list of one."""
        if isinstance(self.content, list):
            return self.content
        if self.content is None or self.content == {}:
            return []
        if self.is_map:
            raise self._expected("a list")
        return [self]

    def text(self, default: str = "") -> str:
        """The scalar exactly as it was written, so 1.10 is "1.10"."""
        if self.is_map or self.is_list:
            raise self._expected("a single value")
        return default if self.is_null else self.spelling

    def texts(self) -> list[str]:
        return [element.text() for element in self.elements()]

    def count(self, default: int = 0, limit: int = 2**31 - 1) -> int:
        if self.is_null:
            return default
        if not re.fullmatch(r"\+?[0-9]{1,18}(\.0+)?", self.spelling.strip()):
            raise self._expected("a whole number, 0 or more")
        if (number := int(self.spelling.partition(".")[0])) > limit:
            raise self._expected(f"at most {limit}")
        return number

    def boolean(self, default: bool = False) -> bool:
        if self.is_null:
            return default
        meaning = {"y": True, "n": False, **_WORDS}.get(self.spelling.strip().lower())
        if not isinstance(meaning, bool):
            raise self._expected("true or false")
        return meaning

    def data(self, *, lossless: bool = False) -> Any:
        """Plain Python data, with text for keys.

        With `lossless`, a number or boolean that would not be written back the same (1.10, 010, yes) stays text,
        for a reader that knows the type which is wanted.
        """
        match self.content:
            case dict(entries):
                return {key: node.data(lossless=lossless) for key, node in entries.items()}
            case list(elements):
                return [node.data(lossless=lossless) for node in elements]
            case None:
                return None
            case scalar:
                too_big = isinstance(scalar, int) and not -(2**63) <= scalar < 2**63
                return self.spelling if lossless and (too_big or spell(scalar) != self.spelling) else scalar

    def _expected(self, what: str) -> InvalidInput:
        found = "a map" if self.is_map else "a list" if self.is_list else names.quote(self.spelling, 40)
        return self.error(f"{names.quote(self.key) if self.key else 'this'} must be {what}, not {found}")
