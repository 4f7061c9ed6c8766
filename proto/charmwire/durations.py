"""Durations as people write them: 30s, 2.5s, 1h30m."""

import functools
import re

from charmwire.errors import InvalidInput
from charmwire.names import quote

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = rf"({_NUMBER})(ms|s|m|h|d)"
_LONGEST = 100 * 365 * 86400


@functools.lru_cache(maxsize=64)  # Choosing any step reads a model's settings.
def parse(text: str) -> float:
    """The seconds that the text stands for. A bare number is seconds."""
    spelled = text + "s" if re.fullmatch(_NUMBER, text) else text
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise InvalidInput(f"invalid duration {quote(text)}: write it like 30s, 2.5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelled))
    if seconds > _LONGEST:
        raise InvalidInput(f"invalid duration {quote(text)}: it must be under 100 years")
    return seconds


def describe(seconds: float) -> str:
    """A short, rounded form that `parse` reads back."""
    seconds = max(seconds, 0)
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)
