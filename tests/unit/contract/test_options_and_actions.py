import json

import pytest

from charmwire import values
from charmwire.charm import actions, options, yaml_files
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Charm, Option

CHARM = Charm(name="web", options={name: Option(type=kind) for name, kind in options.TYPES.items()})
URI = "secret:" + "a" * 20


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("string", " 1.10 ", " 1.10 "),
        ("string", 5, "5"),
        ("string", True, "true"),
        ("int", "-12", -12),
        ("int", "0x10", 16),
        ("int", "007", 7),
        ("int", 3.0, 3),
        ("int", None, None),
        ("float", "1.10", 1.1),
        ("float", 2, 2.0),
        ("boolean", "True", True),
        ("boolean", "no", False),
        ("secret", URI, URI),
    ],
)
def test_convert(name, given, stored):
    assert repr(values.decode(options.convert(CHARM, name, values.encode(given)))) == repr(stored)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("strng", "a", 'unknown option "strng" .* did you mean "string"'),
        ("string", ["a"], "got a list"),
        ("int", "1.5", 'option "int" expected int, got "1.5"'),
        ("int", True, "expected int"),
        ("int", "", "expected int"),
        ("int", "010", "write 10 or 8"),
        ("int", str(2**63), "64 bits"),
        ("float", "nan", "expected float"),
        ("float", "1,5", "expected float"),
        ("boolean", "maybe", "use true or false"),
        ("secret", "hunter2", "^(?!.*hunter2).*expected a secret URI"),
    ],
)
def test_convert_refuses(name, given, message):
    with pytest.raises(InvalidInput, match=message):
        options.convert(CHARM, name, values.encode(given))


def test_effective_ignores_what_was_stored_for_another_charm():
    charm = Charm(options={name: Option(type=Option.INT, default=values.encode(1)) for name in "abc"} | {"d": Option()})
    config = values.encode_map({"a": 0, "b": "text", "gone": 3})
    assert options.effective(charm, config) == {"a": 0, "b": 1, "c": 1, "d": None}


BACKUP = """
parallel: true
additionalProperties: false
required: [target, format]
params:
  target: {type: string}
  format: {type: string, enum: [1.10, 1.2], default: 1.10}
  level: {type: integer, minimum: "1", default: ""}
  tuning: {type: object, properties: {fast: {type: boolean, default: true}}}
"""


def run(given, declaration=BACKUP):
    action = actions.declared("backup", yaml_files.parse(declaration, "actions.yaml"))
    return values.decode(actions.parameters(action, values.encode(given)))


def test_defaults_are_filled_in_at_every_level_and_not_checked():
    filled = {"target": "a", "format": "1.10", "level": "", "tuning": {"fast": True}}
    assert run({"target": "a"}) == filled
    assert run({"target": "a", "level": 2, "tuning": {}}) == filled | {"level": 2}


def test_an_action_takes_any_parameters_unless_it_says_otherwise():
    assert run({"any": [1]}, "required: []") == {"any": [1]}
    assert run(None, "") == {}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r'^validation failed: \(root\) : "target" property is missing and required$'),
        ({"target": 1234}, r"\(root\).target : must be of type string$"),
        ({"target": "a", "levl": 1}, '"levl" is not allowed; did you mean "level"'),
        ({"target": "a", "level": 0}, "minimum: 1"),
        ({"target": "a", "format": "1.1"}, "must be one of 1.2, 1.10"),
        ([], "must be a map"),
    ],
)
def test_bad_parameters(given, message):
    with pytest.raises(InvalidInput, match=message):
        run(given)


def test_a_schema_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(InvalidInput, match="schema cannot be used: Unresolvable"):
        run({}, f"allOf: [$ref: '{(tmp_path / 'schema.json').as_uri()}']")


HOST = "^([a-z0-9]+[-.]?)+$"
NEAR_MISS = "node-203-0-113-25.central-1.compute.internal.example.com:443"
DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/definitions/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {"not": {}}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
COSTLY = {
    "pattern": ({"params": {"a": {"pattern": HOST}}}, {"a": NEAR_MISS}, "must satisfy pattern"),
    "patternProperties": (
        {"patternProperties": {HOST: {}}, "additionalProperties": False},
        {NEAR_MISS: 1},
        "is not allowed",
    ),
    "another draft": (
        {"additionalProperties": {"$schema": DRAFT_7, "pattern": HOST}},
        {"a": NEAR_MISS},
        "must satisfy pattern",
    ),
    "doubling references": ({"definitions": DOUBLING, "$ref": "#/definitions/d0"}, {}, "more than 50000 steps"),
    "endless reference": ({"allOf": [{"$ref": "#"}]}, {}, "refers to itself"),
    "uniqueItems": (
        {"params": {"a": {"uniqueItems": True}}},
        {"a": [{"n": n % 8000} for n in range(8001)]},
        "must satisfy uniqueItems",
    ),
    "long enum for each item": (
        {"params": {"a": {"items": {"enum": list(range(5000))}}}},
        {"a": [4999] * 5000},
        "more than 50000 steps",
    ),
    "large pattern on long text": ({"params": {"a": {"pattern": "a.{999}b"}}}, {"a": "a" * 10**6}, "50000 steps"),
    "lookahead": ({"params": {"a": {"pattern": "(?=a)"}}}, {"a": "a"}, "not in RE2's syntax"),
    "too many values": ({}, {"a": [0] * 20_001}, "more than 20000 values"),
}


@pytest.mark.parametrize(("schema", "given", "message"), COSTLY.values(), ids=COSTLY.keys())
def test_no_schema_or_value_makes_checking_endless(schema, given, message):
    with pytest.raises(InvalidInput, match=message):
        run(given, json.dumps(schema))


def test_patterns_and_long_lists_still_pass_what_is_right():
    items = {"type": "string", "pattern": HOST}
    schema = {
        "params": {"hosts": {"items": items, "uniqueItems": True}, "mixed": {"uniqueItems": True}},
        "patternProperties": {"^é-": {"type": "integer"}},
        "additionalProperties": False,
    }
    given = {"hosts": [f"node-{n}.example.com" for n in range(5000)], "mixed": [1, True, [0], [False]], "é-x": 1}
    assert run(given, json.dumps(schema)) == given
    with pytest.raises(InvalidInput, match="must be of type integer"):
        run({"é-x": "1"}, json.dumps(schema))
