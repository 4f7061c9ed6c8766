"""The simulation is worth what it can catch. Run with -s to see how soon it catches each fault."""

import re

import pytest
from tests.simulation.run import Failed, crowded_story, lively_story, simulate

from charmwire.state import queries
from charmwire.uniter import fairness
from charmwire.v1.ties_pb2 import Tie
from charmwire_agent.uniter import verdicts
from charmwire_controller.db import commit, receipts
from charmwire_controller.model import databags, fencing, relations, ties
from charmwire_controller.model.crossmodel import offers, replication
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.views import crossing


def any_attempt_will_do(state, attempt):
    unit = fencing.working_unit(state, attempt.unit, attempt.unit_id)
    return unit, queries.progress(state, unit).running


def replace(target, values, merge=databags.merge):
    return merge(target, {**dict.fromkeys(target, ""), **values} if values else {})


def fixed_priorities(waiting, due, take_turn=fairness.take_turn, **options):
    return take_turn([], due, **options)


def only_on_change(judge, tie, problem, now, take=verdicts.Judge.take):
    """An agent that takes a report for a message, and does not send it again."""
    seen = take(judge, tie, problem, now)
    if seen and seen.state == getattr(judge, "sent", Tie.UNCHECKED):
        return None
    if seen:
        judge.sent = seen.state
    return seen


def unit_bags_first(state, route, wanted, outgoing=replication.outgoing):
    update = outgoing(state, route, wanted)
    for relation in update.relations:
        if any("twin-1" in bag.values for bag in relation.bags):
            relation.bags.sort(key=lambda bag: bag.HasField("unit"))
            del relation.bags[: sum(not bag.HasField("unit") for bag in relation.bags)]
    return update


def without_one_key(state, route, wanted, outgoing=replication.outgoing):
    """The copies look current, since their versions are."""
    update = outgoing(state, route, wanted)
    for bag in (bag for relation in update.relations for bag in relation.bags):
        bag.values.pop("p", None)
    return update


def secrets_late(state, route, wanted, outgoing=replication.outgoing):
    update = outgoing(state, route, wanted)
    if not wanted.everything:
        update.ClearField("secrets")
    return update


def only_where_offered(txn, relation, *arguments, suspend=offers.set_suspension):
    if not relation.link.consuming:
        suspend(txn, relation, *arguments)


FAULTS = {
    "a condition's change is reported only once": (verdicts.Judge, "take", only_on_change),
    "a new tie is published before it is checked": (ties._Rebinding, "_hide_withdrawn", lambda *_: None),
    "the next step is chosen by fixed priorities": (fairness, "take_turn", fixed_priorities),
    "a commit's attempt is not checked": (fencing, "current", any_attempt_will_do),
    "a write replaces the bag": (databags, "merge", replace),
    "a hook's commit beats a later out-of-band write": (databags, "record_out_of_band", lambda *_: None),
    "a retried request applies again": (receipts.Request, "earlier_reply", lambda *_: None),
    "a transaction does not guard what it read": (commit.Reads, "guards", lambda *_: []),
}


# Each with what the check that is meant to catch it says.
ACROSS_MODELS = {
    "an application's bag crosses after its unit's": (replication, "outgoing", unit_bags_first, "half of a hook's"),
    "a key does not cross": (replication, "outgoing", without_one_key, "last saw|on its way"),
    "a secret crosses after its bag": (replication, "outgoing", secrets_late, "cannot read the secret"),
    "settled ignores a change on its way": (crossing, "in_flight", lambda *_: (), "on its way|last saw"),
    "settled ignores the other model's hooks": (crossing, "upstream", lambda *_: (), "runs a hook"),
    "a stand-in outlives its relations": (relations, "_release_stand_in", lambda *_: None, "proxies|SAAS|never came"),
    "a suspension does not cross": (offers, "set_suspension", only_where_offered, "across models|in #"),
}


@pytest.mark.parametrize("fault", [*FAULTS, *ACROSS_MODELS])
def test_a_planted_fault_is_caught(fault, monkeypatch):
    *planted, complaint = ACROSS_MODELS.get(fault) or (*FAULTS[fault], "")
    monkeypatch.setattr(*planted)
    with pytest.raises(Failed) as caught:
        for seed in range(300):
            simulate(seed, lively_story if replication in planted else None)
    print(f"\n{fault}: {caught.value}\n    {' '.join(repr(caught.value.__cause__).split())[:200]}")
    assert re.search(complaint, str(caught.value.__cause__))


def test_a_breakpoint_that_does_not_wait_for_reserved_hooks_is_caught(monkeypatch):
    monkeypatch.setattr(breakpoints, "reserved_past", lambda *_: set())
    with pytest.raises(Failed) as caught:
        for seed in range(100):
            simulate(seed, crowded_story)
    print(f"\n{caught.value}")
    assert "started past a breakpoint" in str(caught.value.__cause__)
