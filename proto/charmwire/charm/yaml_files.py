"""Reading and writing YAML: safe, bounded, and with errors that name the file and line."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from charmwire import names
from charmwire.charm.yaml_nodes import Node, Scalar, resolve
from charmwire.errors import InvalidInput, TooLarge

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
# Text to PyYAML, but a boolean or a number to Juju's reader.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?(?:0o[0-7]+|[0-9][0-9_]*\.?[0-9_]*(?:[eE][-+]?[0-9]+)?)")
_NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"


class Limits(NamedTuple):
    """The most that one file may hold, with every alias counted as all that it stands for."""

    size: int
    values: int


_FILE_LIMITS = Limits(MAX_BYTES, MAX_VALUES)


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
    """The text of a UTF-8 file, without its byte order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Node(source=source, line=error.object.count(b"\n", 0, error.start) + 1).error(_NOT_UTF8) from None


def yaml_text(content: bytes | str, source: str) -> str:
    """The text of a YAML file as PyYAML's reader decodes it: UTF-8, or UTF-16 with a byte order mark."""
    try:
        text: str = yaml.reader.Reader(content).prefix(len(content)).removesuffix("\0")
    except yaml.reader.ReaderError as error:
        if error.encoding != "unicode":  # The reader's word for text that it could decode.
            assert isinstance(content, bytes)
            raise Node(source=source, line=content.count(b"\n", 0, error.position) + 1).error(_NOT_UTF8) from None
        readable = content if isinstance(content, str) else content.decode(errors="replace")
        place = Node(source=source, line=readable.count("\n", 0, error.position) + 1)
        remedy = "remove it" if error.character else "remove it, or save the file as UTF-8"
        raise place.error(f"YAML cannot hold the character {names.quote(chr(error.character))}; {remedy}") from None
    # Joining files that each start with a byte order mark leaves marks at the start of lines.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def parse_all(
    content: bytes | str, source: str, warnings: list[str] | None = None, limits: Limits = _FILE_LIMITS
) -> list[Node]:
    """Every document that is not empty.

    A repeated key is an error. Given `warnings`, it is noted there and the last one wins, as Juju has it in charms.
    """
    if len(content) > limits.size:
        raise TooLarge(f"{names.printable(source)} is larger than {limits.size // 2**20} MiB; make it smaller")
    text = yaml_text(content, source)
    try:
        documents = list(_Composer(yaml.parse(text, Loader=_PARSER), source, warnings, limits).documents())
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


def dump(data: object, *, sort_keys: bool = False, for_hook: bool = False) -> str:
    """YAML that we, PyYAML and Juju all read back as `data`. A Node in it keeps its spelling.

    With `for_hook` it is written as Juju's hook tools write it, by libyaml and with double quotes.
    """
    dumper = _HookDumper if for_hook else _Dumper
    text: str = yaml.dump(data, Dumper=dumper, sort_keys=sort_keys, allow_unicode=True, width=2**31 - 1)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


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

    def __init__(self, events: Iterator[yaml.Event], source: str, warnings: list[str] | None, limits: Limits) -> None:
        self._limits = limits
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
        if self._values > self._limits.values or self._characters > self._limits.size:
            limits = f"{self._limits.values:,} values or {self._limits.size // 2**20} MiB"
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


class _Representer(yaml.representer.SafeRepresenter, yaml.resolver.Resolver):
    quote = "'"

    def ignore_aliases(self, data: object) -> bool:
        return True

    def _text(self, text: str) -> yaml.Node:
        style = None
        if re.search("[\x85\u2028\u2029]", text):  # Line ends to YAML, unless they are escaped.
            style = '"'
        elif "\n" in text:
            style = "|"
        elif self._plain_tag(text) != _STANDARD_TAG + "str" or resolve(text) != text or _AMBIGUOUS.fullmatch(text):
            style = self.quote
        return self.represent_scalar(_STANDARD_TAG + "str", text, style)

    def _node(self, node: Node) -> yaml.Node:
        if isinstance(node.content, bool | int | float):
            return self.represent_scalar(self._plain_tag(node.spelling), node.spelling)
        return self.represent_data(node.content)

    def _plain_tag(self, spelling: str) -> str:
        """The type that PyYAML reads the text as, if it is not quoted."""
        return str(self.resolve(yaml.ScalarNode, spelling, (True, False)))  # type: ignore[no-untyped-call]


_Representer.add_representer(str, _Representer._text)
_Representer.add_representer(Node, _Representer._node)


class _Dumper(yaml.SafeDumper, _Representer):
    pass


class _HookDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper), _Representer):  # type: ignore[misc]
    quote = '"'
