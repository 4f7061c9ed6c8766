"""What the audit trail says of a request: its names, numbers, flags and keys. Text is left out unless it is listed."""

import heapq
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message

from charmwire import names, values
from charmwire.v1.bundles_pb2 import Plan
from charmwire.v1.operator_pb2 import Added, DeployReply, EnqueueReply

# The text fields that name things. Any other may be a value or a command line, and so may hold a secret.
_NAMING = frozenset(
    "action alias application applications attach_storage base channel charm copy digest endpoints hook hooks "  # noqa: SIM905
    "machine machines machines_model models name names offers owner placement placements relation replace reset "
    "secret source target to_cidrs unit units url user".split()
)
# The messages whose own fields are worth telling.
_PARTS = frozenset({"actor", "open", "bundle"})
_NOISE = frozenset({"unit_id", "lifetime", "timeout", "cancel_on_disconnect"})
# Those of `grant` and `revoke`, whose items may each be of another model.
ACROSS_MODELS = ("models", "offers")
_MOST_ITEMS = 20
_LONGEST_ITEM = 100


def of_request(request: Message) -> dict[str, str]:
    return {name.replace("_", "-"): text for name, text in _fields(request) if text}


def of_reply(reply: Message) -> dict[str, str]:
    """The names that the controller chose, by which more can be looked up."""
    match reply:
        case DeployReply():
            return {"application": reply.application.name}
        case Added() if reply.names:
            return {"added": _listed(reply.names, len(reply.names))}
        case EnqueueReply():
            return {"operation": str(reply.operation)}
        case Plan():
            return {"change": str(reply.change)}
    return {}


def model_in(item: str) -> str:
    """The model's name or UUID in one item of the details that are `ACROSS_MODELS`."""
    return re.split("[/:]", item)[-1].partition(".")[0]


def _fields(message: Message) -> Iterator[tuple[str, str]]:
    for field, value in message.ListFields():
        if field.name in _PARTS and field.message_type:
            yield from _fields(value)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            yield f"{field.name}_keys", _listed(heapq.nsmallest(_MOST_ITEMS, map(str, value)), len(value))
        elif field.name not in _NOISE:
            items = value if values.is_repeated(field) else [value]
            yield field.name, _listed((_word(field, item) for item in items), len(items))


def _word(field: Any, item: Any) -> str:
    if isinstance(item, Message):
        return str(getattr(item, "name", ""))
    if isinstance(item, str | bytes):
        return str(item) if field.name in _NAMING else ""
    if field.enum_type and item in field.enum_type.values_by_number:
        return str(field.enum_type.values_by_number[item].name.lower())
    return str(item).lower()


def _listed(words: Iterable[str], count: int) -> str:
    """Each word ends at any "=": when a name is left out of a command, the first KEY=VALUE takes its place."""
    cut = ("".join(word[:_LONGEST_ITEM].partition("=")[:2]) for word in itertools.islice(words, _MOST_ITEMS))
    shown = [names.printable(word) for word in cut if word]
    return ",".join([*shown, f"+{count - _MOST_ITEMS}"] if shown and count > _MOST_ITEMS else shown)
