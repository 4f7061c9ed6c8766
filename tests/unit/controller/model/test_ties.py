"""Tied relation data in the controller. The test plays the agent."""

import pytest

from charmwire import conditions
from charmwire.errors import ExpectationFailed, InvalidInput, Refused
from charmwire.v1.agent_pb2 import OrderWriteRequest, TieReport
from charmwire.v1.backups_pb2 import LostFiles
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest
from charmwire.v1.operator_pb2 import RelationRequest, RemoveRequest
from charmwire.v1.records_pb2 import Gate, Unit
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest, WakeRequest
from charmwire.v1.steps_pb2 import BagWrite, Progress
from charmwire.v1.ties_pb2 import Condition, Observation, Tie
from charmwire_controller.model import machines, out_of_band, removal, restores, ties
from charmwire_controller.model.hooks import breakpoints, tools, writes
from charmwire_controller.views import settled

TCP, TTL = Condition(check="tcp:8102"), Condition(ttl=10)
READY = {"ready": "true"}


def tie(bench, place="sql", condition=TCP, expect=None, **values):
    """Out of band, as db/0. An endpoint's name means --all."""
    request = SetBagRequest(actor=Actor(unit="db/0"), relation=str(place), all=isinstance(place, str), expect=expect)
    request.MergeFrom(SetBagRequest(values=values or READY, condition=condition))
    return bench.do(out_of_band.write_while, request).changed


def the_tie(bench):
    (found,) = bench.state.all(Tie)
    return found


def report(bench, holds, of=None, age=0):
    of = of or the_tie(bench)
    seen = Observation(state=Tie.HOLDING if holds else Tie.FAILING, reason="refused", time=bench.now - age)
    bench.do(ties.report, TieReport(unit=of.unit, tie=of.id, version=of.version, observation=seen))


def in_hook(bench):
    bench.do(out_of_band.wake, WakeRequest(actor=Actor(unit="db/0")))
    return bench.begin("db/0")


def buffered(bench, condition=TCP, holds=None, **fields):
    write = BagWrite(**({"endpoint": "sql", "values": READY, "condition": condition} | fields))
    if holds is not None:
        write.observation.CopyFrom(Observation(state=Tie.HOLDING if holds else Tie.FAILING, time=bench.now))
    return write


def stores(bench, function, *arguments):
    """Whether the call changes any record."""
    do, changed = bench.do, []

    def watched(rule, *rest):
        return do(lambda txn: (rule(txn, *rest), changed.append(txn.change.has_writes))[0])

    bench.do = watched
    function(bench, *arguments)
    del bench.do
    return any(changed)


def relate_another(bench):
    bench.deploy("shop", requires={"sql": "sql"})
    return bench.relate("db", "shop").id


def lose(bench):
    bench.do(machines.agent_lost, bench.state.get(Unit, "db/0").machine, "session", bench.now)


@pytest.fixture
def holding(related):
    tie(related)
    report(related, True)
    related.settle()
    return related


def test_values_follow_the_condition_and_both_sides_hear_of_it(related):
    tie(related)
    assert related.bag(0, "db/0") == {}
    for holds in (True, False, True):
        report(related, holds)
        assert related.bag(0, "db/0") == (READY if holds else {})
        assert related.settle() == {"db/0": ["update-status"], "web/0": ["sql-relation-changed db/0"]}


def test_the_record_says_since_when_and_why(holding):
    holding.now += 7
    report(holding, False)
    assert (the_tie(holding).since, the_tie(holding).reason) == (holding.now, "refused")


def test_a_workload_that_is_still_starting_wakes_nobody(related):
    tie(related)
    report(related, False)
    assert related.settle() == {}


def test_a_model_with_an_unchecked_tie_is_not_settled(related):
    tie(related)
    assert [
        each.text for each in settled.unsettled(related.state, related.shared, related.now) if each.subject == "db/0"
    ]


@pytest.mark.parametrize("holds", [True, False])
def test_repeating_a_tie_stores_nothing(related, holds):
    tie(related)
    report(related, holds)
    assert not stores(related, tie)


def test_a_hook_that_unsets_and_ties_again_changes_nothing(holding):
    before = the_tie(holding)
    holding.finish(in_hook(holding), bags=[buffered(holding, None, values={"ready": "no"}), buffered(holding)])
    assert (the_tie(holding), holding.settle()) == (before, {})


def test_a_stale_or_old_report_changes_nothing(holding):
    stale = the_tie(holding)
    report(holding, False)
    report(holding, True, of=stale)
    report(holding, True, age=conditions.FRESH)
    assert holding.bag(0, "db/0") == {}


def test_a_later_plain_write_replaces_the_condition(holding):
    replaced = the_tie(holding)
    holding.set("db/0", "sql", everywhere=True, ready="always")
    report(holding, False, of=replaced)
    assert (holding.bag(0, "db/0"), holding.state.count(Tie)) == ({"ready": "always"}, 0)


def test_tying_a_published_value_does_not_make_it_blink(related):
    related.set("db/0", 0, ready="true", port="1")
    tie(related, ready="true", port="2")
    assert related.bag(0, "db/0") == READY
    report(related, False)
    assert related.bag(0, "db/0") == {}


@pytest.mark.parametrize("holds", [True, False])
def test_a_later_relation_starts_as_the_condition_stands(holding, holds):
    report(holding, holds)
    later = relate_another(holding)
    holding.settle()
    assert holding.bag(later, "db/0") == (READY if holds else {})
    report(holding, not holds)
    assert holding.bag(later, "db/0") == ({} if holds else READY)


@pytest.mark.parametrize("value", ["mine", ""])
def test_a_write_to_one_relation_takes_only_that_one_out_of_a_tie_to_all(holding, value):
    report(holding, False)
    other = relate_another(holding)
    holding.set("db/0", other, ready=value)  # Before the unit has entered it.
    for holds in (True, False):
        report(holding, holds)
        holding.settle()
        assert (holding.bag(0, "db/0").get("ready"), holding.bag(other, "db/0").get("ready", "")) == (
            "true" if holds else None,
            value,
        )
    tie(holding)
    report(holding, True)
    assert holding.bag(other, "db/0") == READY


def test_relations_with_one_condition_share_its_probe(related):
    tie(related, 0)
    report(related, True)
    tie(related, other := relate_another(related))
    assert (related.state.count(Tie), related.bag(other, "db/0")) == (1, READY)


@pytest.mark.parametrize("holds", [True, False, None])
def test_a_hook_s_tie_appears_with_its_other_writes_only_if_it_was_seen_to_hold(related, holds):
    related.finish(
        in_hook(related), bags=[buffered(related, None, values={"port": "1"}), buffered(related, TCP, holds)]
    )
    assert related.bag(0, "db/0") == {"port": "1"} | (READY if holds else {})


def test_a_failed_hook_ties_nothing(related):
    related.finish(in_hook(related), failed=True, bags=[buffered(related, TCP, True)])
    assert related.state.count(Tie) == 0


def test_held_writes_show_their_tie_and_are_checked_again(related):
    related.do(breakpoints.add, BreakRequest(target="db", hook="*", when=Gate.AFTER, once=True))
    related.finish(in_hook(related), bags=[buffered(related, TCP, True)])
    paused = writes.paused_unit(related.state, related.state.get(Unit, "db/0"))
    assert (list(paused.other_changes), related.state.count(Tie)) == (['ties "ready" to tcp:8102'], 0)
    related.do(breakpoints.resume_requested, ContinueRequest(all=True))
    assert (the_tie(related).state, related.bag(0, "db/0")) == (Tie.UNCHECKED, {})


def test_a_tie_made_out_of_band_beats_the_hook_s_earlier_write(related):
    attempt = in_hook(related)
    tie(related)
    report(related, True)
    related.finish(attempt, bags=[buffered(related, None, values={"ready": "false"})])
    assert (related.bag(0, "db/0"), the_tie(related).state) == (READY, Tie.HOLDING)


def test_a_write_out_of_band_to_one_relation_beats_the_hook_s_earlier_tie_to_all(related):
    attempt = in_hook(related)
    related.set("db/0", 0, ready="mine")
    related.finish(attempt, bags=[buffered(related, TCP, True)])
    report(related, False)
    assert related.bag(0, "db/0") == {"ready": "mine"}


def test_an_expectation_sees_a_withdrawn_key_as_unset(holding):
    report(holding, False)
    with pytest.raises(ExpectationFailed):
        tie(holding, expect=READY)
    request = OrderWriteRequest(attempt=in_hook(holding), earlier=[buffered(holding)], expect={"ready": ""})
    request.write.relation = 0
    tools.order_write(holding.state, request)


def test_a_lost_machine_s_values_go_after_ten_seconds_and_return_only_when_checked(holding):
    before = the_tie(holding)
    lose(holding)
    holding.now += 9.9
    holding.reconcile()
    assert holding.bag(0, "db/0") == READY
    holding.now += 0.1
    holding.reconcile()
    assert (holding.bag(0, "db/0"), the_tie(holding).reason) == ({}, "machine 0 is lost")
    report(holding, True)
    holding.connect("0")
    report(holding, True, of=before)
    assert holding.bag(0, "db/0") == {}
    report(holding, True)
    assert holding.bag(0, "db/0") == READY


def test_silence_during_an_outage_does_not_count(holding):
    lose(holding)
    holding.now += 600
    holding.listening_since = holding.now - 9
    holding.reconcile()
    assert holding.bag(0, "db/0") == READY


def test_a_heartbeat_publishes_revives_and_otherwise_stores_nothing(related):
    tie(related, "sql", TTL)
    assert related.bag(0, "db/0") == READY
    related.settle()
    in_hook(related)
    assert not stores(related, tie, "sql", TTL)
    report(related, False)
    tie(related, "sql", TTL)
    assert related.bag(0, "db/0") == READY


def test_a_heartbeat_beats_the_hook_s_earlier_write(related):
    tie(related, "sql", TTL)
    request = OrderWriteRequest(attempt=in_hook(related), keys=["ready"])
    assert tools.starts_race_with_heartbeat(related.state, request)
    order = related.do(tools.order_write_against_heartbeat, request).order
    tie(related, "sql", TTL)
    related.finish(request.attempt, bags=[buffered(related, None, values={"ready": "false"}, order=order)])
    assert related.bag(0, "db/0") == READY


def test_heartbeats_for_different_keys_expire_apart(related):
    tie(related, "sql", TTL, a="1")
    first = the_tie(related)
    tie(related, "sql", TTL, b="1")
    report(related, False, of=first)
    assert related.bag(0, "db/0") == {"b": "1"}


def test_a_heartbeat_cannot_speak_for_a_lost_machine(related):
    tie(related, "sql", TTL)
    lose(related)
    related.now += 10
    related.reconcile()
    assert not stores(related, tie, "sql", TTL)
    assert related.bag(0, "db/0") == {}


def test_a_process_that_crashes_at_every_start_is_damped_although_its_pid_changes(related):
    for pid in range(1, conditions.FLAP_COUNT + 2):
        related.finish(in_hook(related), bags=[buffered(related, Condition(check=f"pid:{pid}", process="p"), True)])
        assert related.bag(0, "db/0") == (READY if pid <= conditions.FLAP_COUNT else {})
        report(related, False)


def test_a_reused_pid_does_not_bring_back_the_old_process_s_values(related):
    tie(related, "sql", Condition(check="pid:7", process="first"), old="1")
    report(related, False)
    related.finish(in_hook(related), bags=[buffered(related, Condition(check="pid:7", process="second"), True)])
    assert related.bag(0, "db/0") == READY


def test_a_process_that_was_dead_already_has_its_charm_look_after_a_pause(related):
    related.finish(in_hook(related), bags=[buffered(related, Condition(check="pid:7", process="none"), False)])
    assert related.settle() == {}
    related.now += conditions.FLAP_HOLD
    assert related.settle() == {"db/0": ["update-status"]}


def test_a_tie_goes_with_its_relation(related):
    tie(related, 0)
    related.do(removal.remove_relation, RelationRequest(endpoints=["db", "web"]))
    related.settle()
    assert related.state.count(Tie) == 0


def test_values_are_withdrawn_from_a_relation_that_is_being_removed(holding):
    holding.do(removal.remove_relation, RelationRequest(endpoints=["db", "web"]))
    report(holding, False)
    assert holding.bag(0, "db/0") == {}


def test_a_dying_unit_s_values_are_still_withdrawn_and_its_ties_go_with_it(holding):
    holding.do(removal.remove_units, RemoveRequest(names=["db/0"]))
    report(holding, False)
    assert holding.bag(0, "db/0") == {}
    holding.settle()
    assert holding.state.count(Tie) == 0


def test_a_unit_that_starts_over_has_no_ties(holding):
    unit, version = holding.state.get(Unit, "db/0"), holding.state.get(Progress, "db/0").version
    holding.do(restores.report_lost_files, LostFiles(unit=unit.name, unit_id=unit.id, progress_version=version))
    holding.settle()
    assert (holding.state.count(Tie), holding.bag(0, "db/0")) == (0, {})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"application": True}, "leave out --app"),
        ({"values": {"ingress-address": "x"}}, "which the controller maintains"),
        ({"condition": {"check": "udp:1"}}, "invalid condition"),
        ({"condition": {"ttl": float("nan")}}, "--ttl"),
        ({"condition": None}, "no condition"),
    ],
)
def test_the_controller_refuses_what_cannot_be_tied(related, fields, message):
    request = SetBagRequest(**({"actor": Actor(unit="db/0"), "values": READY, "condition": TCP} | fields))
    with pytest.raises(InvalidInput, match=message):
        related.do(out_of_band.write_while, request)


def test_a_unit_has_a_limited_number_of_conditions(related, monkeypatch):
    monkeypatch.setattr(ties, "MAX_TIES_A_UNIT", 1)
    tie(related)
    tie(related, "sql", Condition(check="agent"))  # It replaces the first.
    with pytest.raises(Refused, match="it has 1 conditions"):
        tie(related, other="1")
