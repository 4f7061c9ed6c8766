"""Keys and values, from KEY=VALUE words and from the JSON or YAML of --file. Every value stays the text it was."""

import json
from collections.abc import Iterable, Iterator, Mapping

from charmwire import values
from charmwire.errors import InvalidInput, TooLarge
from charmwire.names import quote
from charmwire_host.hookargs.flags import Arguments, BadFile, Flag

FILE = Flag("file", "Read a YAML or JSON map from this file, or from standard input with -.", "")

# Room for a full bag with its escapes. The tools' clients stop reading just past it.
MAX_FILE_BYTES = 64 * 2**20
MAX_YAML_KEYS = 1_000_000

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
        raise BadFile(f"cannot read {source}: {error}", **error.facts) from None


def check_file_size(path: str, content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        source = "standard input" if path == "-" else quote(path)
        raise TooLarge(f"cannot read {source}: it is over {MAX_FILE_BYTES >> 20} MiB; pass a reference to large data")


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
    from charmwire.charm import yaml_files  # Most calls need no YAML, which is slow to import.

    limits = yaml_files.Limits(MAX_FILE_BYTES, 2 * MAX_YAML_KEYS + 1)
    documents = yaml_files.parse_all(text, "", warnings=[], limits=limits)
    if len(documents) > 1 or not all(document.is_map for document in documents):
        raise BadFile(_NOT_A_MAP)
    for document in documents:
        for key, node in document.entries().items():
            if node.is_map or node.is_list:
                raise _nested(key)
            yield key, node.text()


def _nested(key: str) -> BadFile:
    return BadFile(f"the value of {quote(key)} is a list or a map; values are text, so quote it")
