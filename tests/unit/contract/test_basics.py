import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from charmwire import durations, names, values
from charmwire.errors import InvalidInput
from charmwire.state import tables
from charmwire.state.snapshot import Overlay, Snapshot
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.steps_pb2 import Scope, SeenRemoteUnit

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("2.5s", 2.5), ("1h30m", 5400), ("250ms", 0.25), ("0", 0)])
def test_durations(text, seconds):
    assert durations.parse(text) == seconds == durations.parse(durations.describe(seconds))


@pytest.mark.parametrize("text", ["", "s", "-1s", "1 s", "5x", "1h30", "inf", "9" * 400 + "h"])
def test_bad_durations(text):
    with pytest.raises(InvalidInput):
        durations.parse(text)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("application", ["db", "db-2a", "a1-b"], ["db-2", "Db", "db-", "1a", "a\n", "a/b", "a" * 101, "a-" + "1" * 90]),
        ("unit", ["db/0", "db/10"], ["db/01", "db", "db/-1", "../0", "db/\u0663"]),
        ("model", ["1a", "a-"], ["-a", "a_b", ""]),
    ],
)
def test_names(kind, good, bad):
    assert [name for name in good + bad if names.is_valid(kind, name)] == good


def test_users_text_cannot_drive_a_terminal():
    assert names.quote("é\x1b[2J\n") == '"é\\x1b[2J\\n"'
    assert names.listing(["a/10", "a/2", "a/1"], limit=2) == "a/1, a/2 and 1 more"


leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text()


@seeded
@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_values_keep_their_types(data):
    assert repr(values.decode(values.encode([data]))) == repr([_sorted(data)])


def _sorted(data):
    if isinstance(data, dict):
        return {key: _sorted(data[key]) for key in sorted(data)}
    return [_sorted(item) for item in data] if isinstance(data, list) else data


members, versions = st.sampled_from(["db/0", "db/1", "db/2"]), st.integers(0, 2)
bags = st.builds(Bag, relation=st.just(1), owner=members, version=versions, present=st.booleans())
tolds = st.builds(SeenRemoteUnit, unit=st.just("web/0"), relation=st.just(1), remote_unit=members, version=versions)


@seeded
@given(st.lists(st.tuples(bags | tolds, st.booleans()), max_size=20))
def test_a_backlog_that_is_kept_up_equals_a_fresh_one_and_a_pin_stays_put(changes):
    state = Snapshot()
    state.put(Scope(unit="web/0", relation=1), Bag(relation=1, owner="db/0", present=True))
    kept = state.backlog("web/0", 1, "db")
    first = Overlay(state).backlog("web/0", 1, "db")
    with state.pinned() as pin:
        for record, delete in changes:
            state.set(type(record), tables.key_of(record), None if delete else record)
            assert kept == Overlay(state).backlog("web/0", 1, "db")
            assert pin.backlog("web/0", 1, "db") == first
