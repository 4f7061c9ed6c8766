"""A charm's options and actions as the fields of forms, and what was typed into those as values."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from charmwire import names, values
from charmwire.charm import options
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Action, Option
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import GetApplicationReply
from charmwire_cli.dashboard.feeds import Row

# None stands for the default.
Edits = Mapping[str, str | None]


def spell(value: object) -> str | None:
    """Text as it is and the rest as JSON, since the page's numbers have only 53 bits."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def option_rows(reply: GetApplicationReply) -> dict[str, Row]:
    current = options.effective(reply.charm, reply.application.config)
    return {
        name: {
            "name": name,
            "type": Option.Type.Name(option.type).lower(),
            "description": option.description.strip(),
            "default": spell(values.decode(option.default)),
            "value": spell(current[name]),
            "isSet": name in reply.application.config,
        }
        for name, option in reply.charm.options.items()
    }


def preview(reply: GetApplicationReply, edits: Edits) -> list[Row]:
    """The options whose values the charm would see change, converted as the controller will convert them."""
    config = dict(reply.application.config)
    before = options.effective(reply.charm, config)
    for name, text in edits.items():
        converted = options.convert(reply.charm, name, values.encode(text))
        config = {**config, name: converted} if text is not None else {k: v for k, v in config.items() if k != name}
    after = options.effective(reply.charm, config)
    return [
        {"key": name, "old": spell(before[name]), "new": spell(after[name])}
        for name in after
        if before[name] != after[name]
    ]


def action_row(name: str, action: Action) -> Row:
    fields = [
        {
            "name": ".".join(path),
            "type": _type_of(schema),
            "description": str(schema.get("description") or "").strip(),
            "default": spell(schema.get("default")),
            "required": is_required,
            "choices": _choices(schema),
        }
        for path, schema, is_required in _leaves(values.decode(action.schema), ())
    ]
    return {"name": name, "description": action.description, "fields": fields}


def parameters(action: Action, typed: Mapping[str, str]) -> Value:
    """An action's parameters from its form. A field that was left empty is not given."""
    given: dict[str, Any] = {}
    leaves = {".".join(path): (path, schema) for path, schema, _ in _leaves(values.decode(action.schema), ())}
    for name, text in typed.items():
        if name not in leaves:
            raise InvalidInput(f"the action has no parameter {names.quote(name)}; its charm may have been refreshed")
        if text:
            (*parents, last), schema = leaves[name]
            place = given
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = _parse(name, schema, text)
    return values.encode(given)


def _leaves(schema: Any, path: tuple[str, ...], needed: bool = True) -> Iterator[tuple[tuple[str, ...], Row, bool]]:
    """Each parameter, with those of a nested object in its place. The required ones come first."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not (isinstance(properties, dict) and properties):
        if path:
            yield path, schema if isinstance(schema, dict) else {}, needed
        return
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    for name in sorted(properties, key=lambda each: (each not in required, each)):
        yield from _leaves(properties[name], (*path, name), needed and name in required)


def _type_of(schema: Row) -> str:
    return schema["type"] if isinstance(schema.get("type"), str) else "any"


def _choices(schema: Row) -> list[str]:
    if isinstance(schema.get("enum"), list):
        return [spell(each) or "" for each in schema["enum"] if each is not None]
    return ["true", "false"] if _type_of(schema) == "boolean" else []


def _parse(name: str, schema: Row, text: str) -> object:
    # A choice such as "1" may be text, although its schema names no type.
    if (kind := _type_of(schema)) == "string" or (isinstance(schema.get("enum"), list) and text in schema["enum"]):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if kind == "any":
            return text
        example = {"array": '["a", "b"]', "object": '{"a": 1}', "boolean": "true"}.get(kind, "3")
        raise InvalidInput(f"parameter {names.quote(name)} must be of type {kind}, such as {example}") from None
