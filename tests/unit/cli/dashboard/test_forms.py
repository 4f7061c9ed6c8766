"""Actions' forms, the preview of a change of config, and JSON in a bag."""

import pytest

from charmwire import values
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Action, Option
from charmwire.v1.operator_pb2 import GetApplicationReply
from charmwire_cli.dashboard import documents, forms

PARAMETERS = {
    "name": {"type": "string"},
    "count": {"type": "integer", "default": 2**60},
    "force": {"type": "boolean"},
    "any": {},
    "target": {"type": "object", "properties": {"hosts": {"type": "array"}}, "required": ["hosts"]},
}
ACTION = Action(schema=values.encode({"properties": PARAMETERS, "required": ["name"]}))


def test_a_form_has_a_field_for_each_leaf_with_the_required_first():
    fields = forms.action_row("backup", ACTION)["fields"]
    assert [each["name"] for each in fields] == ["name", "any", "count", "force", "target.hosts"]
    assert [each["name"] for each in fields if each["required"]] == ["name"]
    assert (fields[2]["default"], fields[3]["choices"]) == (str(2**60), ["true", "false"])


def test_what_is_typed_gets_its_fields_type():
    typed = {"name": "007", "count": str(2**60 + 1), "force": "", "any": "words", "target.hosts": '["a"]'}
    expected = {"name": "007", "count": 2**60 + 1, "any": "words", "target": {"hosts": ["a"]}}
    assert values.decode(forms.parameters(ACTION, typed)) == expected
    for wrong in ({"count": "many"}, {"other": "1"}):
        with pytest.raises(InvalidInput):
            forms.parameters(ACTION, wrong)


@pytest.mark.parametrize(("chosen", "expected"), [("1", "1"), ("true", "true"), ("2", 2)])
def test_a_choice_keeps_its_own_type(chosen, expected):
    action = Action(schema=values.encode({"properties": {"level": {"enum": ["1", "true", 2]}}}))
    assert values.decode(forms.parameters(action, {"level": chosen})) == {"level": expected}


def test_a_preview_has_only_what_the_charm_would_see_change():
    options = {name: Option(type=Option.INT, default={"integer": 1}) for name in "abc"}
    reply = GetApplicationReply(charm={"options": options}, application={"config": {"a": {"integer": 5}}})
    assert forms.preview(reply, {"a": None, "b": " 1", "c": "2"}) == [
        {"key": "a", "old": "5", "new": "1"},
        {"key": "c", "old": "1", "new": "2"},
    ]
    with pytest.raises(InvalidInput, match="expected int"):
        forms.preview(reply, {"a": "five"})


def test_json_is_unfolded_also_inside_its_strings_and_numbers_keep_their_spelling():
    inner = {"key": "a", "type": "array", "children": [{"key": "0", "type": "literal", "text": "1.10"}]}
    assert documents.unfold('{"a": "[1.10]"}') == {"type": "object", "children": [inner]}


@pytest.mark.parametrize("text", ["true", "10", '"quoted"', "{broken", "[" * 5000 + "]" * 5000], ids=range(5))
def test_other_text_is_left_alone(text):
    assert documents.unfold(text) is None
