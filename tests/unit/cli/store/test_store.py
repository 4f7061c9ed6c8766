"""Choosing and downloading revisions, from a stand-in store that also misbehaves."""

import contextlib

import pytest
from tests.support import NO_STORE

from charmwire import limits
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Refused, TooLarge, Unavailable
from charmwire_cli.charms import origins
from charmwire_cli.charms.store import Store
from charmwire_host import system
from charmwire_host.charmhub.releases import parse_channel


def query(channel="", revision=None, base="", pins=None, name="db"):
    return origins.store_query(name, channel, revision, base, "", pins or {})


@pytest.fixture
def store(hub, monkeypatch):
    monkeypatch.setattr(system, "base", lambda: "debian@12")
    store = Store()
    with contextlib.closing(store.client):
        yield store


def test_no_test_is_given_the_default_address():
    assert Store().address == NO_STORE


@pytest.mark.parametrize(
    ("written", "sent"),
    [("", "stable"), ("edge", "edge"), ("14", "14/stable"), ("edge/fix", "edge/fix"), ("8.0/beta/x", "8.0/beta/x")],
)
def test_a_channel_gains_a_risk_and_never_a_track(written, sent):
    assert parse_channel(written) == sent


@pytest.mark.parametrize("written", ["14/", "/edge", "14/egde", "14/edge/a/b", "edge/a/b", "a b", "14/edge/\x1b"])
def test_a_bad_channel_is_refused(written):
    with pytest.raises(InvalidInput, match="invalid channel"):
        parse_channel(written)


CHOICES = {
    "the default track": (query(), 2, "ubuntu@22.04"),
    "a safer risk answers": (query("latest/edge"), 1, "ubuntu@20.04"),
    "a base that is not the store's first": (query("16"), 3, "ubuntu@24.04"),
    "a base that is asked for": (query("16", base="ubuntu@24.10"), 3, "ubuntu@24.10"),
    "Debian is not asked for": (query("14", base="debian@12"), 2, "ubuntu@22.04"),
    "a revision takes its newest LTS": (query("16", 3), 3, "ubuntu@24.04"),
    "a revision outlives its channel": (query("12", 1), 1, "ubuntu@20.04"),
}


@pytest.mark.parametrize(("asked", "revision", "base"), CHOICES.values(), ids=CHOICES)
def test_choice_of_revision_and_base(hub, publish, store, asked, revision, base):
    hub.default_tracks["db"] = "14"
    publish("latest/stable", bases=["ubuntu@20.04"])
    publish("14/stable")
    publish("16/stable", bases=["ubuntu@24.04", "ubuntu@24.10"])
    release = store.resolve(asked)
    assert (release.revision, release.base) == (revision, base)


def test_a_missing_release_lists_the_others(publish, store):
    publish("latest/edge", bases=["ubuntu@24.04"])
    with pytest.raises(NotFound, match=r"channel stable has no release .* among latest/edge \(ubuntu@24.04\)"):
        store.resolve(query())


def test_a_revision_is_checked_for_its_architecture_and_base(publish, store):
    publish("latest/stable", architecture="riscv32")
    publish("latest/stable")
    with pytest.raises(Refused, match="is built for riscv32"):
        store.resolve(query(revision=1))
    asked = query(revision=2, base="ubuntu@24.04")
    with pytest.raises(Refused, match=r"supports ubuntu@22\.04, not ubuntu@24\.04"):
        origins.check_runnable(store.resolve(asked), asked)


def test_a_pin_replaces_one_of_the_channels_resources_and_an_empty_one_is_a_file(hub, publish, store):
    for name, content in (("a", b""), ("a", b"new"), ("b", b"b")):
        hub.upload_resource("db", name, content)
    publish("latest/stable", resources={"a": 1, "b": 0})
    release = store.resolve(query(pins={"a": 0}))
    assert {name: store.fetch_resource(release, name).read_bytes() for name in release.resources} == {
        "a": b"",
        "b": b"b",
    }


def in_result(**charm):
    return 200, {}, {"results": [{"instance-key": "0", "charm": {"revision": 1} | charm}]}


FAILURES = {
    "errors with 200": ((200, {}, {"error-list": [{"code": "x", "message": "no\x1b[2J"}]}), r'says "no\\x1b\[2J"', 1),
    "a portal's page": ((200, {}, b"<html>"), "something other than Charmhub's JSON", 1),
    "500": ((500, {}, b""), "HTTP 500", 1),
    "503": ((503, {}, b""), "busy", 3),
    "a long wait": ((429, {"Retry-After": 600}, b""), "asks for a wait of 600s", 1),
    "no reply": ("drop", "the connection was cut", 3),
    "wrong types": ((200, {}, {"results": [[], 3, {"instance-key": 0}]}), "leaves out what was asked", 1),
    "no hash": (in_result(download={"url": "https://x", "size": 1}), "cannot be downloaded safely", 1),
    "a path as hash": (in_result(download={"url": "https://x", "size": 1, "hash-sha-256": "../x"}), "safely", 1),
    "a file's URL": (in_result(download={"url": "file:///x", "size": 1, "hash-sha-256": "0" * 64}), "safely", 1),
}


@pytest.mark.parametrize(("fault", "message", "calls"), FAILURES.values(), ids=FAILURES)
def test_a_failing_store_gives_its_reason(hub, store, fault, message, calls):
    hub.faults = [("refresh", fault)] * 5
    with pytest.raises(CharmwireError, match=message):
        store.resolve(query())
    assert len(hub.calls) == calls


def test_passing_faults_are_retried(hub, publish, store):
    revision = publish("latest/stable")
    hub.faults = [("refresh", (429, {"Retry-After": 7}, b"")), ("/cdn/", "cut"), ("/cdn/", "wrong")]
    assert store.fetch_charm(store.resolve(query())).read_bytes() == revision.content
    assert hub.pauses[0] == 7 and not hub.faults


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "was cut"), ("wrong", "SHA-256"), ((200, {}, b"x" * 9999), "more bytes")]
)
def test_a_bad_download_is_not_kept(hub, publish, store, tmp_path, fault, message):
    publish("latest/stable")
    hub.faults = [("/cdn/", fault)] * 3
    with pytest.raises(Unavailable, match=f"cannot download db revision 1: .*{message}"):
        store.fetch_charm(store.resolve(query()))
    assert not list(tmp_path.rglob("*.data"))


def test_a_file_over_the_limit_is_not_downloaded(hub, publish, store, monkeypatch):
    publish("latest/stable")
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 10)
    with pytest.raises(TooLarge):
        store.fetch_charm(store.resolve(query()))
    assert hub.downloads() == []


def test_the_cache_is_used_until_it_is_damaged(hub, publish, store):
    revision = publish("latest/stable")
    release = store.resolve(query())
    store.fetch_charm(release)
    store.fetch_charm(release).write_bytes(b"damaged")
    assert len(hub.downloads()) == 1
    assert store.fetch_charm(release).read_bytes() == revision.content


def test_in_an_outage_the_cache_answers_only_what_it_knows(hub, publish, store):
    publish("latest/stable")
    store.fetch_charm(store.resolve(query()))
    publish("latest/stable")
    store.resolve(query())  # Revision 2 is known of, and not downloaded.
    hub.is_down, hub.calls = True, []
    assert store.resolve(query(revision=1)).revision == store.resolve(query(), may_be_stale=True).revision == 1
    for unknown in (query("edge"), query(revision=2), query(base="ubuntu@24.04"), query(pins={"a": 0})):
        with pytest.raises(Unavailable, match="cannot reach the store"):
            store.resolve(unknown, may_be_stale=True)
    assert len(hub.calls) == 3
    other = Store(NO_STORE)
    with contextlib.closing(other.client), pytest.raises(Unavailable, match="refused"):
        other.resolve(query(revision=1))


def test_a_proxy_is_used(hub, publish, monkeypatch):
    publish("latest/stable")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", hub.url)
    # The stand-in listens on 127.0.0.1 alone, so only as the proxy can it be asked for this address.
    store = Store(hub.url.replace("127.0.0.1", "127.0.0.2"))
    with contextlib.closing(store.client):
        assert store.resolve(query()).revision == 1
