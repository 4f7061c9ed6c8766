"""What the audit trail says of a request: its names, numbers, flags and keys. Text is left out unless it is listed."""

import heapq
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
    shown = [names.printable(word[:_LONGEST_ITEM]) for word, _ in zip(words, range(_MOST_ITEMS), strict=False) if word]
    return ",".join([*shown, f"+{count - _MOST_ITEMS}"] if shown and count > _MOST_ITEMS else shown)
