"""Actions: their declarations, and the parameters of one run."""

import itertools
from collections.abc import Iterable
from typing import Any

from charmwire import names, values
from charmwire.charm.yaml_nodes import Node, resolve
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Action
from charmwire.v1.common_pb2 import Value

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_BOUNDS = ("minimum", "maximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems")
_NOT_SCHEMA = ("params", "parallel", "execution-group", "description")

# Of the parameters of one run, and of an action's schema. Every item of a list or a map is one.
MAX_VALUES = 20_000
_PROBLEMS_SHOWN = 5

_Path = tuple[str, ...]


def declared(name: str, node: Node) -> Action:
    """The action that an entry of actions.yaml declares."""
    _refuse_references(node["params"])
    description = node["description"].text("No description").strip()
    schema = {
        "type": "object",
        "title": name,
        "description": description,
        "properties": _properties(node["params"]),
        **{key: entry.data() for key, entry in node.entries().items() if key not in _NOT_SCHEMA and not entry.is_null},
    }
    if "required" in schema:
        schema["required"] = node["required"].texts()
    try:
        encoded = values.encode(schema)
    except InvalidInput as error:
        raise node.error(error) from None
    return Action(
        description=description,
        schema=encoded,
        parallel=node["parallel"].boolean(),
        execution_group=node["execution-group"].text(),
    )


def parameters(action: Action, given: Value) -> Value:
    """The parameters as the charm will see them: checked against the schema, with defaults filled in."""
    from charmwire.charm import schemas  # Its libraries are slow to import.

    if _is_too_large(given):
        raise InvalidInput(f"the parameters hold more than {MAX_VALUES} values; pass a long list as one string")
    if _is_too_large(action.schema):
        raise InvalidInput(f"the action's schema holds more than {MAX_VALUES} values; shorten the charm's actions.yaml")
    schema = values.decode(action.schema) or {}
    data = values.decode(given)
    if not isinstance(data := {} if data is None else data, dict):
        raise InvalidInput("validation failed: the parameters must be a map of names to values")
    filled = set(_fill_defaults(schema, data, ()))

    def was_given(error: Any) -> bool:
        path = tuple(error.absolute_path)
        return not any(path[:length] in filled for length in range(1, len(path) + 1))

    # Juju checks only what was given, and real charms have defaults that break their own schemas.
    errors = itertools.islice(filter(was_given, schemas.Check(schema).errors(data)), _PROBLEMS_SHOWN)
    if problems := sorted(set(map(_describe, errors))):
        raise InvalidInput(f"validation failed: {'; '.join(problems)}")
    return values.encode(data)


def _is_too_large(value: Value) -> bool:
    pending, count = [value], 0
    while pending:
        each = pending.pop()
        count += len(each.list.items) + len(each.map.entries)
        if count > MAX_VALUES:
            return True
        pending += [*each.list.items, *each.map.entries.values()]
    return False


def _properties(params: Node) -> dict[str, Any]:
    properties = {}
    for name, node in params.entries().items():
        schema = {key: entry.data() for key, entry in node.entries().items()}
        for kind in node["type"].elements():
            if kind.text("null") not in _TYPES:
                raise kind.error(f"unknown type {names.quote(kind.text())}{names.suggestion(kind.text(), _TYPES)}")
        if node["type"].is_null:
            schema.pop("type", None)
        elif schema["type"] == "string":
            # For a string, 1.10 and yes mean what they spell.
            if node["default"].spelling and not node["default"].is_null:
                schema["default"] = node["default"].text()
            if node["enum"].is_list:
                schema["enum"] = node["enum"].texts()
        elif schema["type"] in ("integer", "number"):
            schema |= _unquoted(node, ["default"])
        schema |= _unquoted(node, _BOUNDS)
        if "properties" in node:
            schema["properties"] = _properties(node["properties"])
        if not node["required"].is_list:  # Draft 3's `required: true`, which draft 4 gives no meaning.
            schema.pop("required", None)
        properties[name] = schema
    return properties


def _unquoted(node: Node, keys: Iterable[str]) -> dict[str, object]:
    """Those of the entries that are numbers, even if written in quotes."""
    meanings = {key: resolve(node[key].spelling) for key in keys}
    return {key: meaning for key, meaning in meanings.items() if type(meaning) in (int, float)}


def _refuse_references(node: Node) -> None:
    for child in node.entries().values() if node.is_map else node.elements() if node.is_list else ():
        if child.key in ("$ref", "$schema"):
            raise child.error(f"an action's parameters cannot use {child.key}; write the schema out")
        _refuse_references(child)


def _fill_defaults(schema: dict[str, Any], data: dict[str, Any], path: _Path) -> list[_Path]:
    """Add the defaults that `data` lacks, and say where."""
    filled = []
    properties = schema.get("properties")
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(inner, dict):
            continue
        if name in data:
            if isinstance(data[name], dict):
                filled += _fill_defaults(inner, data[name], (*path, name))
            continue
        nested: dict[str, Any] = {}
        if "default" in inner or _fill_defaults(inner, nested, ()):
            data[name] = inner.get("default", nested)
            filled.append((*path, name))
    return filled


def _describe(error: Any) -> str:
    """One problem in Juju's form, without the value, which may be a password."""
    place = ".".join(["(root)", *map(str, error.absolute_path)])
    rule = error.validator_value
    match error.validator:
        case "required":
            missing = [names.quote(str(name)) for name in rule if name not in error.instance]
            problem = f"{', '.join(missing[:20])} property is missing and required"
        case "additionalProperties":
            extra, known = error.message, error.schema.get("properties", {})
            problem = f"additional property {names.quote(extra)} is not allowed{names.suggestion(extra, known)}"
        case "type":
            problem = f"must be of type {rule if isinstance(rule, str) else ' or '.join(map(str, rule))}"
        case "enum":
            problem = f"must be one of {names.listing(map(str, rule), limit=20)}"
        case keyword:
            problem = f"must satisfy {keyword}: {str(rule)[:100]}"
    return names.printable(f"{place} : {problem}")
