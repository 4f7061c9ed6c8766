"""The values of a charm's options."""

import hashlib
import math
import re
from collections.abc import Mapping

from charmwire import names, secrets, values
from charmwire.charm.yaml_nodes import resolve, spell
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Charm, Option
from charmwire.v1.common_pb2 import Value

TYPES = {
    "string": Option.STRING,
    "int": Option.INT,
    "float": Option.FLOAT,
    "boolean": Option.BOOLEAN,
    "secret": Option.SECRET,
}
_FIELDS = {
    Option.STRING: "text",
    Option.INT: "integer",
    Option.FLOAT: "number",
    Option.BOOLEAN: "boolean",
    Option.SECRET: "text",
}
# Go's spellings, which Juju takes on the command line, and YAML's, which it takes in files.
_TRUE = ("true", "t", "1", "yes", "y", "on")
_FALSE = ("false", "f", "0", "no", "n", "off")


def convert(charm: Charm, name: str, value: Value) -> Value:
    """The value to store for an option that the operator gave. Null stays null, and means the default."""
    if name not in charm.options:
        raise InvalidInput(
            f"unknown option {names.quote(name)} for charm {charm.name}{names.suggestion(name, charm.options)}"
        )
    try:
        return coerce(charm.options[name].type, values.decode(value))
    except InvalidInput as error:
        raise InvalidInput(f"option {names.quote(name)} {error}") from None


def coerce(kind: Option.Type.ValueType, given: object) -> Value:
    """The data as a value of the type. An error's text reads on from the option's name."""
    if given is None:
        return Value()
    if not isinstance(given, str | int | float | bool):
        raise InvalidInput(f"expected a single value, got a {'list' if isinstance(given, list) else 'map'}; quote it")
    text = spell(given)
    if kind == Option.STRING:
        return Value(text=text)
    text = text.strip()
    if kind == Option.INT:
        return Value(integer=_integer(text))
    if kind == Option.FLOAT:
        return Value(number=_number(text))
    if kind == Option.BOOLEAN:
        if text.lower() not in _TRUE + _FALSE:
            raise InvalidInput(f"expected boolean, got {names.quote(text)}; use true or false")
        return Value(boolean=text.lower() in _TRUE)
    if text and not secrets.is_uri(text):
        # What was given may be the secret itself, so it is not repeated.
        raise InvalidInput('expected a secret URI; use the "secret:..." that `ctl add-secret` prints')
    return Value(text=text)


def effective(charm: Charm, config: Mapping[str, Value]) -> dict[str, object]:
    """Every option's value, None if it is null. What was stored for another version of the charm may not apply."""
    result = {}
    for name, option in sorted(charm.options.items()):
        applies = name in config and config[name].WhichOneof("kind") == _FIELDS[option.type]
        result[name] = values.decode(config[name] if applies else option.default)
    return result


def digest(charm: Charm, config: Mapping[str, Value], trusted: bool) -> str:
    """Sums up what config-changed tells of. It is stored, so a new spelling would run that hook on every unit."""
    return hashlib.sha256(repr((sorted(effective(charm, config).items()), trusted)).encode()).hexdigest()[:24]


def _integer(text: str) -> int:
    number = int(text) if re.fullmatch(r"[-+]?[0-9]{1,40}", text) else resolve(text)
    if isinstance(number, float) and number.is_integer() and abs(number) <= 2**53:
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, int):
        raise InvalidInput(f"expected int, got {names.quote(text)}; use a whole number")
    if not -(2**63) <= number < 2**63:
        raise InvalidInput(f"expected int, got {names.quote(text)}; use a number that fits in 64 bits")
    # Juju reads 010 as ten on the command line and as eight in a file.
    if isinstance(octal := resolve(text), int) and octal != number:
        raise InvalidInput(f"got {names.quote(text)}, which may be octal; write {number} or {octal}")
    return number


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    # Hooks read options as JSON, which has no infinity.
    if not math.isfinite(number):
        raise InvalidInput(f"expected float, got {names.quote(text)}; use a number such as 0.5")
    return number
