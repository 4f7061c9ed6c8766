"""The conditions of `relation-set --while`, and its options."""

import pytest

from charmwire import conditions
from charmwire.conditions import Check, Kind
from charmwire.errors import InvalidInput
from charmwire.v1.ties_pb2 import Condition
from charmwire_host.hookargs import flags, relations


def request(*words):
    return relations.write(flags.parse(relations.SET, [*words, "ready=true"]), {})


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("tcp:8102", Check(Kind.TCP, port=8102)),
        ("tcp::8102", Check(Kind.TCP, port=8102)),
        ("tcp:DB.example:5432", Check(Kind.TCP, host="db.example", port=5432)),
        ("tcp:[::1]:1", Check(Kind.TCP, host="::1", port=1)),
        ("http://:8080/health?full=1#top", Check(Kind.HTTP, "/health?full=1", port=8080)),
        ("http://", Check(Kind.HTTP, "/", port=80)),
        ("https://10.0.0.1/café au%20lait", Check(Kind.HTTPS, "/caf%C3%A9%20au%20lait", "10.0.0.1", 443)),
        ("service:postgresql@15-main", Check(Kind.SERVICE, "postgresql@15-main")),
        ("pid:42", Check(Kind.PID, "42")),
        ("exec:test -e 'a: b'", Check(Kind.EXEC, "test -e 'a: b'")),
        ("agent", Check(Kind.AGENT)),
    ],
)
def test_a_condition_is_read(text, check):
    assert conditions.parse(request("--while", text).condition) == check


@pytest.mark.parametrize(
    "text",
    [
        *("", "8102", "udp:53", "agent:", "exec: ", "exec:" + "x" * 5000),
        *("tcp:", "tcp:0", "tcp:65536", "tcp:db", "tcp:db:", "tcp:a b:1", "tcp:::1:80", "tcp:db:1/x", "tcp:²"),
        *("http:8080", "http://me:secret@db/", "http://db/\r\nX: y", "http://[::1/", "http://" + "a" * 4000 + "!"),
        *("service:", "service:--now", "service:a*", "service:a b", "pid:", "pid:0", "pid:-1", "pid:9999999"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_condition_is_refused(text):
    with pytest.raises(InvalidInput, match=r"invalid condition|no condition"):
        request("--while", text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--while agent --ttl 5s", "choose one"),
        ("--while agent --while tcp:1", "several conditions"),
        ("--while agent --app", "leave out --app"),
        ("--interval 1s", "add --while"),
        ("--ttl 5s --failures 2", "not polled"),
        ("--while pid:1 --interval 1s", "not polled"),
        ("--ttl 0", "--ttl: it must be from 1s"),
        ("--ttl 10ms", "--ttl: it must be from 1s"),
        ("--ttl=", "invalid duration"),
        ("--while tcp:1 --interval 0", "--interval: it must be from 50ms"),
        ("--while tcp:1 --failures 0", "--failures: it must be from 1"),
        ("--while tcp:1 --failures 99999999999", "--failures: it must be from 1"),
        ("--while tcp:1 --failures few", "whole number"),
    ],
)
def test_options_that_make_no_sense_are_refused(line, message):
    with pytest.raises(InvalidInput, match=message):
        request(*line.split())


def test_the_options_reach_the_request():
    wanted = Condition(check="tcp:1", interval=90, failures=2)
    assert request("--while=tcp:1", "--interval", "1m30s", "--failures", "2").condition == wanted
    assert not request().HasField("condition")


@pytest.mark.parametrize("text", ["exec:check --password hush", "http://:80/health?token=hush", "http://:80/#hush"])
def test_a_description_keeps_secrets_unless_it_is_private(text):
    assert "hush" not in conditions.describe(Condition(check=text))
    assert conditions.describe(Condition(check=text), private=True) == text
