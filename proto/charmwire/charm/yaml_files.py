"""Reading and writing YAML: safe, bounded, and with errors that name the file and line."""

import codecs
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from charmwire import names
from charmwire.charm.yaml_nodes import Node, Scalar, resolve
from charmwire.errors import InvalidInput, TooLarge

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 50
# With every alias counted as all that it stands for.
MAX_VALUES = 200_000

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The content of a file that a user named."""
    shown = names.printable(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InvalidInput(f"cannot read {shown}: {reason.lower()}; check the path") from None
    if len(data) > limit:
        raise TooLarge(f"cannot read {shown}: it is larger than {limit // 2**20} MiB; make it smaller")
    return data


def decode(data: bytes, source: str) -> str:
    """The text of a file in UTF-8, or in UTF-16 or UTF-32 as Windows saves them."""
    unmarked = "utf-16-le" if data[1:2] == b"\0" else "utf-16-be" if data[:1] == b"\0" else "utf-8"
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        place = Node(source=source, line=data.count(b"\n", 0, error.start) + 1)
        raise place.error("this is not UTF-8 text; save the file as UTF-8") from None


def parse_all(content: bytes | str, source: str, warnings: list[str] | None = None) -> list[Node]:
    """Every document that is not empty.

    A repeated key is an error. Given `warnings`, it is noted there and the last one wins, as Juju has it in charms.
    """
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{names.printable(source)} is larger than {MAX_BYTES // 2**20} MiB; make it smaller")
    text = decode(content, source) if isinstance(content, bytes) else content.lstrip("\ufeff")
    # Joining files that each start with a byte order mark leaves marks at the start of lines.
    text = text.replace("\n\ufeff", "\n")
    if found := _FORBIDDEN.search(text):
        place = Node(source=source, line=text.count("\n", 0, found.start()) + 1)
        raise place.error(f"YAML cannot hold the character {names.quote(found[0])}; remove it")
    try:
        documents = list(_Composer(yaml.parse(text, Loader=_PARSER), source, warnings).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    return [document for document in documents if not document.is_null]


def parse(content: bytes | str, source: str, warnings: list[str] | None = None) -> Node:
    """The only document, which is null if the file is empty."""
    documents = parse_all(content, source, warnings)
    if len(documents) > 1:
        raise documents[1].error('a second YAML document starts here; remove it or the "---" before it')
    return documents[0] if documents else Node(source=source)


def read(path: Path) -> Node:
    return parse(read_bytes(path), str(path))


def load(content: bytes | str, source: str, *, lossless: bool = False) -> Any:
    """The only document as plain data. See `Node.data` for `lossless`."""
    return parse(content, source).data(lossless=lossless)


def dump(data: object, *, sort_keys: bool = False) -> str:
    """YAML that we, PyYAML and Juju all read back as `data`. A Node in it keeps its spelling."""
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=sort_keys, allow_unicode=True, width=2**20)
    return text.removesuffix("...\n") if text.count("\n") == 2 and text.endswith("\n...\n") else text


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InvalidInput:
    index = error.problem_mark.line if error.problem_mark else 0
    lines = text.splitlines()
    problem = names.printable(error.problem or "invalid syntax")
    if error.context and error.context_mark and error.context_mark.line != index:
        problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if index < len(lines) and re.match(r" *\t", lines[index]):
        remedy = "indent with spaces, not tabs"
    elif index < len(lines) and lines[index].startswith("```"):
        remedy = "remove the Markdown fence"
    elif "\xa0" in "".join(lines[max(index - 1, 0) : index + 1]):
        remedy = "replace the no-break spaces with ordinary ones"
    else:
        remedy = "check the indentation and quotes"
    return Node(source=source, line=index + 1).error(f"invalid YAML: {problem}; {remedy}")


@dataclasses.dataclass(frozen=True)
class _Anchor:
    node: Node
    values: int
    characters: int
    height: int


class _Composer:
    """Builds Nodes from the parser's events, because PyYAML's own composer has no limits and forgets spellings."""

    def __init__(self, events: Iterator[yaml.Event], source: str, warnings: list[str] | None) -> None:
        self._events = events
        self._source = source
        self._warnings = warnings
        self._anchors: dict[str, _Anchor] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int, key: Node | None = None) -> Node:
        # An entry stands on its key's line, where a person looks for it.
        line, label = (key.line, key.spelling) if key else (event.start_mark.line + 1, "")
        here = Node(source=self._source, line=line, key=label)
        if isinstance(event, yaml.AliasEvent):
            if not (anchor := self._anchors.get(event.anchor or "")):
                raise here.error(f"no anchor is named {names.quote(event.anchor or '')}; quote text that starts with *")
            self._spend(here, anchor.values, anchor.characters, depth + anchor.height)
            return Node(anchor.node.content, anchor.node.spelling, self._source, line, label)

        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        spelling = event.value if isinstance(event, yaml.ScalarEvent) else ""
        self._spend(here, 1, len(spelling), depth)
        content: Scalar | list[Node] | dict[str, Node]
        if isinstance(event, yaml.ScalarEvent):
            content = _scalar(event, here)
        elif isinstance(event, yaml.SequenceStartEvent):
            content = [self._node(child, depth + 1) for child in self._children()]
        else:
            content = self._map(depth + 1)
        node = Node(content, spelling, self._source, line, label)
        if event.anchor:
            spent = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = _Anchor(node, *spent)
        self._deepest = max(deepest, self._deepest)
        return node

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _map(self, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for event in self._children():
            key = self._node(event, depth)
            if key.is_map or key.is_list:
                raise key.error("a key must be text; quote it, or fill in the template")
            node = self._node(next(self._events), depth, key)
            if key.spelling == "<<" and not getattr(event, "style", None):
                for other in reversed(node.elements() if node.is_list else [node]):
                    merged |= other.entries()
                continue
            if first := own.get(key.spelling):
                problem = f"{names.quote(key.spelling)} is already on line {first.line}"
                if self._warnings is None:
                    raise key.error(f"{problem}; remove one of the two")
                self._warnings.append(f"{key.place}: {problem}; the last one counts")
            own[key.spelling] = node
        return merged | own

    def _spend(self, here: Node, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise here.error(f"this is nested more than {MAX_DEPTH} levels deep; flatten it")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES // 2**20} MiB"
            raise here.error(f"with its aliases expanded, the file holds more than {limits}; make it smaller")


def _scalar(event: yaml.ScalarEvent, here: Node) -> Scalar:
    if event.tag is None:
        return event.value if event.style else resolve(event.value)
    kind = event.tag.removeprefix(_STANDARD_TAG)
    if kind in ("!", "str", "timestamp", "python/unicode", "python/str"):
        return event.value
    if kind in ("int", "float", "bool", "null"):
        return resolve(event.value)
    tag = names.quote(event.tag.replace(_STANDARD_TAG, "!!"))
    raise here.error(f"the YAML tag {tag} is not supported; quote text that starts with !")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def _text(self, text: str) -> yaml.Node:
        style = None
        if re.search("[\x85\u2028\u2029]", text):  # Line ends to YAML, unless they are escaped.
            style = '"'
        elif "\n" in text:
            style = "|"
        elif resolve(text) != text or re.fullmatch(r"[yYnN]|[-+]?[0-9][0-9_]*", text):  # Juju reads these too.
            style = "'"
        return self.represent_scalar(_STANDARD_TAG + "str", text, style)

    def _node(self, node: Node) -> yaml.Node:
        if isinstance(node.content, bool | int | float):
            tag = self.resolve(yaml.ScalarNode, node.spelling, (True, False))  # type: ignore[no-untyped-call]
            return self.represent_scalar(tag, node.spelling)
        return self.represent_data(node.content)


_Dumper.add_representer(str, _Dumper._text)
_Dumper.add_representer(Node, _Dumper._node)
