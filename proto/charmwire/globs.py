"""Matching names against what a caller typed, at a cost that does not grow with the number of plain names."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from charmwire import names
from charmwire.errors import InvalidInput

MAX_GLOBS = 100
MAX_LENGTH = 200


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether a name is one of the patterns, or matches one that is a glob."""
    plain = set(patterns)
    globs = sorted(pattern for pattern in plain if is_glob(pattern))
    if not globs:
        return plain.__contains__
    if len(globs) > MAX_GLOBS:
        raise InvalidInput(f"cannot match more than {MAX_GLOBS} globs at once; give fewer, or plain names")
    if len(longest := max(globs, key=len)) > MAX_LENGTH:
        raise InvalidInput(f"invalid glob {names.quote(longest)}: it must have at most {MAX_LENGTH} characters")
    # fnmatch's expressions never go back past a `*`, so none takes exponential time.
    expression = re.compile("|".join(map(fnmatch.translate, globs)))
    return lambda name: name in plain or expression.match(name) is not None
