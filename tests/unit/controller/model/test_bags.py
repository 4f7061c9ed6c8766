import pytest

from charmwire.errors import ExpectationFailed, NotFound, PermissionDenied, Refused, TooLarge
from charmwire.state import queries
from charmwire.v1.agent_pb2 import OrderWriteRequest, SetLeaderSettingsRequest
from charmwire.v1.operator_pb2 import AddUnitsRequest, RemoveRequest, UnitRequest
from charmwire.v1.records_pb2 import LeaderSettings, Unit
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest, ListRelationsRequest, WakeRequest
from charmwire.v1.steps_pb2 import BagWrite, OutOfBandWrites
from charmwire_controller import migration
from charmwire_controller.model import key_writes, leadership, out_of_band, removal, units
from charmwire_controller.model.hooks import tools
from charmwire_controller.store.base import Entry


def start_hook(bench, unit="db/0"):
    bench.do(out_of_band.wake, WakeRequest(actor=Actor(unit=unit)))
    return bench.begin(unit)


def buffered(bench, attempt, values, **target):
    order = tools.order_write(bench.state, OrderWriteRequest(attempt=attempt)).order
    return BagWrite(values=values, order=order, **(target or {"relation": 0}))


@pytest.mark.parametrize("hook_everywhere", [False, True])
@pytest.mark.parametrize("workload_everywhere", [False, True])
@pytest.mark.parametrize("calls", ["hw", "wh", "hwh", "whw"])
@pytest.mark.parametrize("before", ["", "w", "h"])
def test_for_one_key_the_later_call_wins(related, before, calls, hook_everywhere, workload_everywhere):
    related.set("db/0", 0, key=before, other="kept")
    attempt, writes = start_hook(related), []
    for caller in calls:
        if caller == "h":
            writes.append(buffered(related, attempt, {"key": "h"}, **({"endpoint": "sql"} if hook_everywhere else {})))
        else:
            related.set("db/0", "sql", everywhere=workload_everywhere, key="w")
    related.finish(attempt, bags=writes)
    assert related.bag(0, "db/0") == {"key": calls[-1], "other": "kept"}


def test_values_for_all_relations_start_each_later_one(related):
    related.set("db/0", "sql", everywhere=True, ready="true", port="1")
    related.set("db/0", "sql", everywhere=True, application=True, url="x")
    related.set("db/0", "sql", everywhere=True, port="")
    related.deploy("api", requires={"sql": "sql"})
    later = related.relate("api", "db").id
    assert "sql-relation-changed" in related.settle()["api/0"]
    for relation in (0, later):
        assert (related.bag(relation, "db/0"), related.bag(relation, "db")) == ({"ready": "true"}, {"url": "x"})


def test_an_expectation_that_fails_writes_nothing(related):
    related.set("db/0", 0, expect={"turn": ""}, turn="1")
    with pytest.raises(ExpectationFailed, match='expected "turn" to be unset, but it is "1"'):
        related.set("db/0", 0, expect={"turn": ""}, turn="2")
    assert related.bag(0, "db/0") == {"turn": "1"}


def test_a_commit_is_refused_whole_once_leadership_has_moved(related):
    related.do(units.add_requested, AddUnitsRequest(application="db"))
    related.settle()
    attempt = start_hook(related)
    writes = [buffered(related, attempt, {"own": "1"}), BagWrite(relation=0, application=True, values={"app": "1"})]
    for unit in ("db/1", "db/0"):
        related.do(leadership.elect, UnitRequest(unit=unit))
    related.finish(attempt, bags=writes, leader_epoch=1)
    assert (related.bag(0, "db/0"), related.bag(0, "db")) == ({}, {})
    assert "not the leader" in queries.progress(related.state, related.state.get(Unit, "db/0")).failure.reason


def test_a_stale_worker_cannot_commit(related):
    first = start_hook(related)
    related.finish(first)
    second = start_hook(related)
    with pytest.raises(Refused):
        related.finish(first, bags=[BagWrite(relation=0, values={"late": "1"})])
    second.unit_id += 100
    with pytest.raises(NotFound):
        related.finish(second)


def test_who_may_read_and_write_what(related):
    related.do(units.add_requested, AddUnitsRequest(application="db"))
    related.settle()

    def get(unit, owner):
        request = GetBagRequest(actor=Actor(unit=unit), relation="sql", owner=owner, application="/" not in owner)
        return out_of_band.get(related.state, request).owner

    for unit, owner in [("db/0", "db"), ("db/1", "db/1"), ("db/1", "web"), ("db/1", "web/0"), ("web/0", "db/1")]:
        assert get(unit, owner) == owner
    for unit, owner in [("db/1", "db"), ("db/1", "db/0")]:
        with pytest.raises(PermissionDenied):
            get(unit, owner)
    with pytest.raises(PermissionDenied, match="cannot write relation settings"):
        related.set("db/1", 0, application=True, key="1")
    with pytest.raises(NotFound, match="relation not found; db/0 has sql:0"):
        related.set("db/0", 7, key="1")
    with pytest.raises(TooLarge, match="16 MiB"):
        related.set("db/0", 0, key="x" * 2**24)


def test_a_key_written_during_a_hook_is_noted_in_a_few_bytes_and_only_until_it_ends(related):
    attempt = start_hook(related)
    for n in range(200):
        related.set("db/0", 0, **{f"{n:0500}": "1"})
        related.set("db/0", 0, **{f"{n:0500}": ""})
    assert related.state.get(OutOfBandWrites, "db/0").ByteSize() < 200 * 16
    related.finish(attempt)
    assert related.state.get(OutOfBandWrites, "db/0") is None


def test_leader_set_is_not_answered_with_all_the_settings(related):
    request = SetLeaderSettingsRequest(attempt=start_hook(related), values={"a": "x" * 5000}, omit_values=True)
    assert related.do(tools.set_leader_settings, request) == LeaderSettings(version=1)


def test_a_key_overtaken_in_format_1_still_wins(related):
    attempt = start_hook(related)
    write = buffered(related, attempt, {"key": "hook", "other": "hook"})
    old = OutOfBandWrites(unit="db/0", count=1, keys=[OutOfBandWrites.Key(relation=0, key="key", order=1)])
    converted = migration.convert([Entry(f"{migration.RECORDS}u/Overtakes/db/0", old.SerializeToString(), 1)])
    related.state.put(
        *(OutOfBandWrites.FromString(entry.value) for entry in converted if "/OutOfBandWrites/" in entry.key)
    )
    related.finish(attempt, bags=[write])
    assert related.bag(0, "db/0") == {"other": "hook"}


def test_a_departing_unit_finds_its_dying_relation_by_endpoint(related):
    related.do(removal.remove_applications, RemoveRequest(names=["db"]))
    assert related.set("db/0", "sql", draining="yes") and related.bag(0, "db/0") == {"draining": "yes"}
    listed = out_of_band.list_relations(related.state, ListRelationsRequest(actor=Actor(unit="db/0"), endpoint="sql"))
    assert [each.id for each in listed.relations] == [0]
    with pytest.raises(NotFound):
        related.set("web/0", "sql", late="yes")


def test_a_bag_says_who_last_wrote_each_key_within_a_bound(related):
    def writes():
        bag = queries.bag(related.state, 0, "db/0")
        return [(list(each.keys), each.cause.action) for each in bag.writes]

    attempt = start_hook(related)
    related.finish(attempt, bags=[buffered(related, attempt, {"a": "1", "b": "1", "c": "1"})])
    related.set("db/0", 0, b="2", c="")
    assert [keys for keys, _ in writes()] == [["a"], ["b"]] and writes()[0][1] == "update-status"
    related.set("db/0", 0, **{f"key{number:04}": "1" for number in range(2000)})
    related.set("db/0", 0, last="1")
    assert writes()[-1][0] == ["last"] and len(writes()) == 2
    assert sum(each.ByteSize() for each in queries.bag(related.state, 0, "db/0").writes) <= key_writes.MOST_BYTES
