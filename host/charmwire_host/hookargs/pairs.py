"""Keys and values, from KEY=VALUE words and from the JSON or YAML of --file. Every value stays the text it was."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from charmwire import values
from charmwire.errors import InvalidInput, TooLarge
from charmwire.names import printable, quote
from charmwire_host.hookargs.flags import Arguments, BadFile, Flag

FILE = Flag("file", "Read a YAML or JSON map from this file, or from standard input with -.", "")

# Room for a full bag with its escapes. The tools' clients stop reading just past it.
MAX_FILE_BYTES = 64 * 2**20
MAX_MAP_BYTES = 16 * 2**20

_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAG = "tag:yaml.org,2002:"
_NOT_A_MAP = "it must hold one map of keys to values"


def from_words(words: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        key, equals, value = values.text(word).partition("=")
        if not key or not equals:
            raise InvalidInput(f'expected "key=value", got {quote(word)}')
        pairs[key] = value
    return pairs


def from_arguments(arguments: Arguments, files: Mapping[str, bytes]) -> dict[str, str]:
    """The pairs of --file, overridden by those of the words."""
    words, path = from_words(arguments.words), arguments.text("file")
    return from_file(path, files[path]) | words if path else words


def from_file(path: str, content: bytes) -> dict[str, str]:
    """Null is read as the empty value."""
    source = "standard input" if path == "-" else quote(path)
    check_file_size(path, content)
    try:
        text = content.decode("utf-8-sig")
        try:
            # YAML would leave JSON's escapes for an emoji as two halves.
            pairs = dict(_json_pairs(json.loads(text, parse_int=str, parse_float=str, parse_constant=str)))
        except (ValueError, RecursionError):
            pairs = dict(_yaml_pairs(text))
        if "" in pairs:
            raise BadFile("a key is empty")
        return {values.text(key): values.text(value) for key, value in pairs.items()}
    except UnicodeDecodeError:
        raise BadFile(f"cannot read {source}: it is not UTF-8 text; encode binary data, with base64") from None
    except InvalidInput as error:
        raise BadFile(f"cannot read {source}: {error}") from None


def check_file_size(path: str, content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        source = "standard input" if path == "-" else quote(path)
        raise TooLarge(f"cannot read {source}: it is over {MAX_FILE_BYTES >> 20} MiB; pass a reference to large data")


def check_size(what: str, pairs: Mapping[str, str]) -> None:
    total = 0
    for key, value in pairs.items():
        total += len(key.encode()) + len(value.encode())
        if total > MAX_MAP_BYTES:
            raise TooLarge(f"cannot store {what}: the limit is {MAX_MAP_BYTES >> 20} MiB; pass a reference instead")


def merged(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """An empty value deletes its key."""
    return {key: value for key, value in {**old, **new}.items() if value}


def _json_pairs(data: object) -> Iterator[tuple[str, str]]:
    if data is not None and not isinstance(data, dict):
        raise BadFile(_NOT_A_MAP)
    for key, value in (data or {}).items():
        if isinstance(value, dict | list):
            raise _nested(key)
        yield key, json.dumps(value) if isinstance(value, bool) else value or ""


def _yaml_pairs(text: str) -> Iterator[tuple[str, str]]:
    """From the parser's events, so that nothing is converted, and nothing nested is ever built or expanded."""
    import yaml

    anchors: dict[str, Any] = {}
    key: str | None = None
    opened = inside = False
    total = 0
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.MappingStartEvent) and not opened:
                opened = inside = True
            elif isinstance(event, yaml.MappingEndEvent):
                inside = False
            elif isinstance(event, yaml.CollectionStartEvent):
                raise BadFile(_NOT_A_MAP) if key is None else _nested(key)
            elif isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
                scalar = anchors.setdefault(event.anchor, event) if event.anchor else event
                if isinstance(scalar, yaml.AliasEvent):
                    raise BadFile(f"the alias {quote(str(scalar.anchor))} names no text")
                if isinstance(event, yaml.ScalarEvent) and event.anchor:
                    scalar = anchors[event.anchor] = event
                if (total := total + len(scalar.value)) > MAX_FILE_BYTES:
                    raise BadFile(f"its aliases expand to over {MAX_FILE_BYTES >> 20} MiB")
                if not inside:
                    if _scalar_text(scalar):
                        raise BadFile(_NOT_A_MAP)
                elif key is None:
                    key = scalar.value
                else:
                    yield key, _scalar_text(scalar)
                    key = None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadFile(f"{line}{printable(error.problem or 'it is not YAML')}") from None
    except yaml.YAMLError:
        raise BadFile("it holds a character that YAML forbids; use JSON, which can escape it") from None


def _scalar_text(scalar: Any) -> str:
    tag = (scalar.tag or "").removeprefix(_STANDARD_TAG)
    if tag not in ("", "!", "str", "int", "float", "bool", "null", "timestamp"):
        raise BadFile(f"a value has the tag {quote(tag)}; values are text")
    is_null = tag == "null" or (not tag and not scalar.style and scalar.value in _NULLS)
    return "" if is_null else str(scalar.value)


def _nested(key: str) -> BadFile:
    return BadFile(f"the value of {quote(key)} is a list or a map; values are text, so quote it")
