"""A secret's values as ctl and the hook tools take them: KEY=TEXT, KEY#base64=DATA, KEY#file=PATH, or a file of those.

No error here repeats a value, or text that may be one.
"""

import base64
from collections.abc import Callable, Iterator, Sequence

from charmwire import secrets
from charmwire.errors import InvalidInput
from charmwire.names import printable
from charmwire_host.hookargs import pairs
from charmwire_host.hookargs.flags import BadFile


def parse(arguments: Sequence[str], file: str | None, read: Callable[[str], bytes]) -> dict[str, bytes]:
    """The file's values, overridden by the arguments'. `read` gives the content of a path."""
    given = [*(_file_pairs(read(file), printable(file)) if file else ()), *_argument_pairs(arguments)]
    values = dict(_decode(key, text, read) for key, text in given)
    if values or file:
        secrets.check_values(values)
    return values


def paths(arguments: Sequence[str]) -> list[str]:
    """The files that the arguments name."""
    return [text for key, text in _argument_pairs(arguments) if key.endswith("#file")]


def _argument_pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for position, argument in enumerate(arguments, 1):
        key, equals, text = argument.partition("=")
        if not (key and equals):
            raise InvalidInput(f"value {position} is not KEY=VALUE; quote a value that has spaces")
        yield key, text


def _file_pairs(content: bytes, source: str) -> list[tuple[str, str]]:
    try:
        return list(pairs.from_file("-", content).items())
    except BadFile as error:
        # The parser's own words may quote a value.
        line = error.facts.get("line")
        raise BadFile(
            f"cannot read {source}{f', line {line}' if line else ''}: "
            "it must be YAML or JSON that maps each key to text; quote the values"
        ) from None


def _decode(spelled_key: str, text: str, read: Callable[[str], bytes]) -> tuple[str, bytes]:
    key, _, encoding = spelled_key.rpartition("#")
    if encoding == "file" and key:
        return secrets.check_key(key), read(text)
    if encoding == "base64" and key:
        try:
            return secrets.check_key(key), base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise InvalidInput(f"the value of {key} is not base64; encode it, or drop #base64") from None
    try:
        return secrets.check_key(spelled_key), text.encode(errors="surrogateescape")
    except UnicodeError:
        raise InvalidInput(f"the value of {spelled_key} is not text; give it with #base64 or #file") from None
