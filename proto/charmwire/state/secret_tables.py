"""The keys of the records that hold secrets."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

KEYS: dict[type[Message], Callable[[Any], str]] = {}
