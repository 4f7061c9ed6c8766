"""Between Python's plain data and the Value message."""

from collections.abc import Mapping
from typing import Any

from charmwire.errors import InvalidInput
from charmwire.v1.common_pb2 import Value, ValueList, ValueMap

# Protobuf parses 100 levels of messages, and each level here takes up to three.
MAX_DEPTH = 25


def is_repeated(field: Any) -> bool:
    """Whether a field is a list or a map. protobuf 5 says so only with `label`, and 7 only with `is_repeated`."""
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def encode(data: object, depth: int = 0) -> Value:
    if depth > MAX_DEPTH:
        raise InvalidInput(f"a value is nested more than {MAX_DEPTH} levels deep; flatten it")
    match data:
        case None:
            return Value()
        case bool():
            return Value(boolean=data)
        case int() if -(2**63) <= data < 2**63:
            return Value(integer=data)
        case int():
            raise InvalidInput("an integer does not fit in 64 bits; quote it to pass it as text")
        case float():
            return Value(number=data)
        case list() | tuple():
            return Value(list=ValueList(items=[encode(item, depth + 1) for item in data]))
        case Mapping():
            return Value(map=ValueMap(entries={text(str(key)): encode(item, depth + 1) for key, item in data.items()}))
        case _:
            return Value(text=text(str(data)))


def decode(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case None:
            return None
        case "list":
            return [decode(item) for item in value.list.items]
        case "map":
            return decode_map(value.map.entries)
        case kind:
            return getattr(value, kind)


def encode_map(data: Mapping[str, object]) -> dict[str, Value]:
    return {text(key): encode(item) for key, item in data.items()}


def decode_map(values: Mapping[str, Value]) -> dict[str, Any]:
    return {key: decode(values[key]) for key in sorted(values)}


def text(string: str) -> str:
    """The string, if a message can hold it. Arguments and file names may carry bytes that are not UTF-8."""
    try:
        string.encode()
    except UnicodeEncodeError:
        raise InvalidInput("a key or value is not UTF-8 text; encode binary data, with base64 for instance") from None
    return string
