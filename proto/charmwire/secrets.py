"""How secrets are named, and what they may hold. No message here repeats a value."""

import re
from collections.abc import Mapping

from charmwire.errors import InvalidInput, TooLarge
from charmwire.names import quote

ID_LENGTH = 20
ID_ALPHABET = "0123456789abcdefghijklmnopqrstuv"
MAX_ENCODED_SIZE = 1_000_000
MAX_TEXT_LENGTH = 4096

_DAY = 86400
ROTATIONS = {
    "never": 0,
    "hourly": 3600,
    "daily": _DAY,
    "weekly": 7 * _DAY,
    "monthly": 30 * _DAY,
    "quarterly": 91 * _DAY,
    "yearly": 365 * _DAY,
}

_URI = re.compile(rf"(?:secret:(?://(?P<model>[0-9a-f-]{{36}})/)?)?(?P<id>[0-9a-z]{{{ID_LENGTH}}})")
_KEY = re.compile(r"[a-z](?:-?[a-z0-9]){2,}")


def is_uri(text: str) -> bool:
    return _URI.fullmatch(text) is not None


def parse_uri(text: str) -> tuple[str | None, str]:
    """The model's UUID, if it is given, and the id, from ID, secret:ID or secret://MODEL-UUID/ID."""
    match = _URI.fullmatch(text)
    if match is None:
        # What stands here by mistake is most often the first KEY=VALUE.
        shown = "" if "=" in text else f" {quote(text)}"
        raise InvalidInput(f"secret URI{shown} not valid: write it like secret:9m4e2mr0ui3e8a215n4g")
    return match["model"], match["id"]


def uri(secret_id: str, model_uuid: str | None = None) -> str:
    return f"secret://{model_uuid}/{secret_id}" if model_uuid else f"secret:{secret_id}"


def check_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise InvalidInput(
            f"key {quote(key)} not valid: it must start with a letter, have at least 3 of a-z and 0-9, "
            "and have hyphens only between them"
        )
    return key


def check_values(values: Mapping[str, bytes]) -> None:
    if not values:
        raise InvalidInput("missing secret value: give at least one KEY=VALUE, or --file")
    size = sum(len(check_key(key)) + (len(value) + 2) // 3 * 4 for key, value in values.items())
    if size > MAX_ENCODED_SIZE:
        raise TooLarge(f"secret content too large: {size:,} bytes in base64, and the limit is {MAX_ENCODED_SIZE:,}")


def check_text(kind: str, text: str) -> str:
    """Return a label or a description if it is short enough."""
    if len(text) > MAX_TEXT_LENGTH:
        raise TooLarge(f"secret {kind} too long: it must have at most {MAX_TEXT_LENGTH} characters")
    if "\0" in text:
        raise InvalidInput(f"secret {kind} not valid: it must not hold a NUL character")
    return text


def check_rotation(policy: str) -> str:
    if policy not in ROTATIONS:
        raise InvalidInput(f"rotate policy {quote(policy)} not valid: choose from {', '.join(ROTATIONS)}")
    return policy
