import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from charmwire.errors import InvalidInput, TimedOut
from charmwire.v1.relation_data_pb2 import BagValues
from charmwire_host.hookargs import flags, output, pairs, relations
from charmwire_host.hookargs.relations import BagFollower

SPEC = flags.Spec("tool", "", "", (flags.Flag("r relation", "", ""), flags.Flag("app", ""), *output.FORMATS))

PARSED = {
    "flags follow words": (["a", "-r", "7", "b", "--app"], ["a", "b"], "7", True),
    "a value may be attached": (["--relation=db:7"], [], "db:7", False),
    "also to a letter": (["-r7"], [], "7", False),
    "a value may look like a flag": (["-r", "--app"], [], "--app", False),
    "a switch takes Python's spelling": (["--app=False", "a"], ["a"], "", False),
    "a switch leaves the next word alone": (["--app", "false"], ["false"], "", True),
    "two dashes end the flags": (["a", "--", "--app", "--"], ["a", "--app", "--"], "", False),
    "a dash and nothing are words": (["-", ""], ["-", ""], "", False),
    "the last one wins": (["-r", "1", "--app", "-r=2", "--app=0"], [], "2", False),
}


@pytest.mark.parametrize(("argv", "words", "relation", "app"), PARSED.values(), ids=PARSED.keys())
def test_flags(argv, words, relation, app):
    parsed = flags.parse(SPEC, argv)
    assert (parsed.words, parsed.text("relation"), parsed.on("app")) == (words, relation, app)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--ap"], "option provided but not defined: --ap"),
        (["--token=secret"], "option provided but not defined: --token$"),
        (["-hello"], "option provided but not defined: -hello"),
        (["-r"], "option needs an argument: -r"),
        (["--app=maybe"], 'invalid value "maybe" for option --app'),
        (["--app="], 'invalid value "" for option --app'),
        (["--format", "xml"], "choose from json, smart, yaml"),
    ],
)
def test_bad_flags(argv, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        flags.parse(SPEC, argv)
    assert flags.exit_code(raised.value) == 2


@pytest.mark.parametrize(
    ("value", "smart", "as_json", "as_yaml"),
    [
        (None, "", "null\n", ""),
        ("", "", '""\n', '""\n'),
        ("é", "é\n", '"é"\n', "é\n"),
        ("yes", "yes\n", '"yes"\n', '"yes"\n'),
        ("1e3", "1e3\n", '"1e3"\n', '"1e3"\n'),
        (False, "False\n", "false\n", "false\n"),
        (0, "0\n", "0\n", "0\n"),
        ([], "", "[]\n", "[]\n"),
        (["a", "b"], "a\nb\n", '["a","b"]\n', "- a\n- b\n"),
        ([1], "- 1\n", "[1]\n", "- 1\n"),
        ({}, "{}\n", "{}\n", "{}\n"),
        ({"b": "010", "a": "x\n"}, 'a: |\n  x\nb: "010"\n', '{"a":"x\\n","b":"010"}\n', 'a: |\n  x\nb: "010"\n'),
    ],
)
def test_output(value, smart, as_json, as_yaml):
    assert [output.render(value, form) for form in ("smart", "json", "yaml")] == [smart, as_json, as_yaml]


TEXT = st.lists(st.sampled_from([*"\n\r\t\0 .-#:'\"\\01eyé~\x85\u2028\ufeff\U0001f600", "null", "...", "<<"])).map(
    "".join
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXT.filter(bool), TEXT, max_size=4))
def test_any_bag_survives_every_way_in_and_out(bag):
    printed = output.render(bag, "yaml")
    assert yaml.safe_load(printed) == bag
    for text in (printed, json.dumps(bag), yaml.safe_dump(bag)):
        assert pairs.from_file("-", text.encode()) == bag


FILES = {
    "scalars stay text": (
        b"a: 010\nb: yes\nc: 1.10\n1: 2001-01-01",
        {"a": "010", "b": "yes", "c": "1.10", "1": "2001-01-01"},
    ),
    "null is empty": (
        b"a:\nb: null\nc: ~\nd: 'null'\ne: !!str null",
        {"a": "", "b": "", "c": "", "d": "null", "e": "null"},
    ),
    "so in JSON": (b'{"a": 1.10, "b": true, "c": null}', {"a": "1.10", "b": "true", "c": ""}),
    "JSON's emoji": (b'{"a": "\\ud83d\\ude00"}', {"a": "\U0001f600"}),
    "BOM and CRLF": (b"\xef\xbb\xbfa: b\r\nc: d\r\n", {"a": "b", "c": "d"}),
    "an alias": (b"a: &x 1\nb: *x", {"a": "1", "b": "1"}),
    "nothing": (b"", {}),
    "an empty document": (b"---\n# nothing\n", {}),
}


@pytest.mark.parametrize(("content", "expected"), FILES.values(), ids=FILES.keys())
def test_files(content, expected):
    assert pairs.from_file("f", content) == expected


BAD_FILES = {
    "a list": (b"[a]", "one map"),
    "a word": (b"a=b", "one map"),
    "two documents": (b"a: b\n---\nc: d", "one map"),
    "nested YAML": (b"a: {b: c}", 'value of "a" is a list or a map'),
    "nested JSON": (b'{"a": [1]}', 'value of "a" is a list or a map'),
    "deep": (b"[" * 100_000, "nesting|.*nested more than"),
    "broken": (b"a: b\nc: 'd", "line [23]"),
    "binary": (b"a: \xff", "not UTF-8"),
    "a control character": (b"a: \x01", "YAML cannot hold"),
    "half an emoji": (b'{"a": "\\ud83d"}', "not UTF-8"),
    "a tag": (b"a: !!binary aGk=", "tag"),
    "no key": (b'{"": "a"}', "key is empty"),
    "an unknown alias": (b"a: *b", "no anchor"),
    "aliases without bound": (b"a: &a " + b"x" * 2**20 + b"\nb: *a" * 100, "expand"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES.keys())
def test_bad_files(content, message):
    with pytest.raises(InvalidInput, match=f'cannot read "f": .*{message}') as raised:
        pairs.from_file("f", content)
    assert flags.exit_code(raised.value) == 1


@pytest.mark.parametrize(
    ("argv", "seconds"),
    [([], 60), (["--timeout", "0"], None), (["--wait"], None), (["--follow", "--timeout=1m30s"], 90)],
)
def test_timeout(argv, seconds):
    assert relations.timeout(flags.parse(relations.GET, argv)) == seconds


def follower(*argv, bookmark=b""):
    args = flags.parse(relations.GET, argv)
    return BagFollower(relations.Read.parse(args), args.text("format"), bookmark)


def test_following_prints_only_news_even_after_a_handover():
    bags = [BagValues(owner="a/0", values=values) for values in ({}, {"k": "1"}, {"k": "1", "other": "x"}, {})]
    first = follower("--follow", "k")
    assert [first.take(bag) for bag in bags[:3]] == ["", "1\n", ""]
    second = follower("--follow", "k", bookmark=first.bookmark)
    assert [second.take(bag) for bag in bags[2:]] == ["", "\n"]
    assert second.take(BagValues(owner="a/1", values={"k": "1"})) == "1\n"
    assert follower("--follow").take(bags[1]) == '---\nk: "1"\n'


def test_what_a_time_out_means():
    following = follower("--follow")
    following.failed_at = 1
    following.time_is_up(10, now=10)
    with pytest.raises(TimedOut, match="the controller does not answer"):
        following.time_is_up(10, now=1.2)
    with pytest.raises(TimedOut, match='after 10s waiting for "k": it is not set'):
        follower("--wait", "k").time_is_up(10, now=10)
