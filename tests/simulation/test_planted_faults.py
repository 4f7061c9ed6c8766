"""The simulation is worth what it can catch. Run with -s to see how soon it catches each fault."""

import pytest
from tests.simulation.run import Failed, simulate

from charmwire.state import queries
from charmwire.uniter import fairness
from charmwire.v1.ties_pb2 import Tie
from charmwire_agent.uniter import verdicts
from charmwire_controller.db import commit, receipts
from charmwire_controller.model import databags, fencing, ties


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


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(Failed) as caught:
        for seed in range(300):
            simulate(seed)
    print(f"\n{fault}: {caught.value}\n    {' '.join(repr(caught.value.__cause__).split())[:200]}")
