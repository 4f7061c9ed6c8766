import pytest

from charmwire import values
from charmwire.errors import InvalidInput
from charmwire.formats import actions, options, yaml_files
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
