import pytest

from charmwire import errors
from charmwire_host.hookargs import secret_values

GOOD = {
    "text keeps its equals signs": (["token=a=b", "empty="], None, {"token": b"a=b", "empty": b""}),
    "base64 and files may be binary": (["one#base64=/wA=", "two#file=f"], None, {"one": b"\xff\0", "two": b"\xfe\n"}),
    "YAML scalars stay as written": ([], b"pin: 010\r\nyes: 1.10\r\n", {"pin": b"010", "yes": b"1.10"}),
    "JSON escapes are joined": (
        [],
        b'{"face": "\\ud83d\\ude00", "pin": 1.10}',
        {"face": "😀".encode(), "pin": b"1.10"},
    ),
    "arguments win over the file": (["one=2"], b"\xef\xbb\xbfone: 1\ntwo#base64: YQ==", {"one": b"2", "two": b"a"}),
}
BAD = {
    "a bare value": (["hunter2"], None, "value 1 is not KEY=VALUE"),
    "a short key": (["pw=hunter2"], None, 'key "pw" not valid'),
    "bad base64": (["key#base64=hunter2"], None, "not base64"),
    "an empty file": ([], b"", "missing secret value"),
    "a file that is no map": ([], b"hunter2", "cannot read in: it must be"),
    "a value that YAML takes for an alias": ([], b"one: a\ntwo: *hunter2", "cannot read in"),
    "broken YAML": ([], b"one: a\ntwo: @hunter2", "cannot read in, line 2"),
    "too much": (["key=" + "hunter2" * 110_000], None, "too large"),
}


def parse(arguments, content):
    return secret_values.parse(arguments, None if content is None else "in", {"in": content, "f": b"\xfe\n"}.get)


@pytest.mark.parametrize(("arguments", "content", "values"), GOOD.values(), ids=GOOD.keys())
def test_values_are_read_exactly(arguments, content, values):
    assert parse(arguments, content) == values


@pytest.mark.parametrize(("arguments", "content", "phrase"), BAD.values(), ids=BAD.keys())
def test_errors_do_not_repeat_a_value(arguments, content, phrase):
    with pytest.raises(errors.CharmwireError, match=phrase) as caught:
        parse(arguments, content)
    assert "hunter2" not in str(caught.value)
