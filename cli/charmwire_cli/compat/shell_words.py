"""How Juju makes one shell command of `exec`'s arguments."""

import re
from collections.abc import Sequence


def joined(words: Sequence[str]) -> str:
    """Only a word with white space, `"`, `$` or `\\` is quoted, so suites can pass `|`, `>` and `*.log` as words."""
    return " ".join(_quoted(word) if re.search(r'[\s"$\\]', word) else word for word in words)


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["$\\]', r"\\\g<0>", word) + '"'
