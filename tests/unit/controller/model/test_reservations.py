"""Reserved hooks and series of them, as the controller stores them."""

import pytest

from charmwire.errors import Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import copy
from charmwire.uniter import reservations
from charmwire.uniter.progress import runs
from charmwire.v1.agent_pb2 import Attempt, BeginStepRequest, FinishStepRequest, SetStatusRequest
from charmwire.v1.gates_pb2 import BreakRequest
from charmwire.v1.operator_pb2 import RemoveRequest, UnitRequest
from charmwire.v1.records_pb2 import Bag, Unit
from charmwire.v1.steps_pb2 import Outcome, Progress
from charmwire_controller.model import removal
from charmwire_controller.model.hooks import breakpoints, recovery, steps, tools

WEBS = ["web/0", "web/1", "web/2"]


@pytest.fixture
def behind(bench):
    """db/0 has yet to hear of three units, and runs its first hook for the relation. Returns that attempt."""
    bench.deploy("db", provides={"sql": "sql"})
    bench.deploy("web", units=3, requires={"sql": "sql"})
    bench.settle()
    bench.relate("db", "web")
    bench.settle(*WEBS)
    bench.begin("db/0")  # Entering the relation.
    return bench.begin("db/0")


def progress(bench):
    return bench.state.get(Progress, "db/0")


def naming_next(bench, attempt, most=10, **outcome):
    chosen = reservations.following(bench.state, bench.state.get(Unit, "db/0"), attempt.attempt, bench.now, most, 2)
    return FinishStepRequest(attempt=attempt, outcome=outcome, next=chosen, progress_version=progress(bench).version)


def reserve_series(bench, attempt):
    bench.do(steps.finish, naming_next(bench, attempt))
    return [Attempt(unit="db/0", unit_id=attempt.unit_id, attempt=run.attempt) for run in runs(progress(bench))]


def members(bench):
    return sorted(each.remote_unit for each in bench.state.find(tables.SEEN_IN_SCOPE, "db/0/0"))


def test_a_series_is_what_the_unit_would_have_run_one_by_one_and_choosing_it_changes_nothing(bench, behind):
    before = copy(progress(bench))
    chosen = [f"{step.hook} {step.remote_unit}" for step in naming_next(bench, behind).next]
    assert progress(bench) == before and members(bench) == []
    bench.finish(behind)
    assert len(chosen) == 6 and bench.settle("db/0") == {"db/0": chosen}


def test_ending_one_hook_of_a_series_commits_those_before_it_and_fences_the_rest(bench, behind):
    attempts = reserve_series(bench, behind)
    bench.finish(attempts[2], failed=True)
    assert members(bench) == ["web/0"] and progress(bench).unfinished.remote_unit == "web/1"
    for stale in attempts:
        with pytest.raises(Refused, match="is over"):
            bench.finish(stale)
    bench.now += 10
    assert bench.begin("db/0").attempt > attempts[-1].attempt


def test_a_hook_that_is_given_back_leaves_no_trace_unless_it_was_cancelled(bench, behind):
    give_back = Outcome(kind=Outcome.NOT_STARTED)
    bench.do(steps.finish, FinishStepRequest(attempt=reserve_series(bench, behind)[0], outcome=give_back))
    step = bench.next("db/0")
    assert not queries.is_mid_step(progress(bench)) and (step.remote_unit, step.retry) == ("web/0", 0)

    request = BeginStepRequest(unit="db/0", unit_id=behind.unit_id, step=step, reserve=True)
    request.progress_version = progress(bench).version
    behind.attempt = bench.do(steps.begin, request).attempt
    bench.do(recovery.cancel_hook, UnitRequest(unit="db/0"))
    bench.do(steps.finish, FinishStepRequest(attempt=behind, outcome=give_back))
    assert progress(bench).failure.reason == "cancelled"


@pytest.mark.parametrize("meanwhile", ["a breakpoint", "a cancellation", "refused writes"])
def test_nothing_is_reserved_after(bench, behind, meanwhile):
    writes = {"bags": [{"relation": 0, "values": {"": "no key"}}]} if meanwhile == "refused writes" else None
    request = naming_next(bench, behind, writes=writes)
    if meanwhile == "a breakpoint":
        bench.do(breakpoints.add, BreakRequest(target="db", hook="*"))
    elif meanwhile == "a cancellation":
        bench.do(recovery.cancel_hook, UnitRequest(unit="db/0"))
    assert request.next and not bench.do(steps.finish, request).attempt and not runs(progress(bench))


def test_a_breakpoint_waits_for_what_it_matches_and_stops_a_hook_that_a_restart_found_reserved(bench, behind):
    attempts = reserve_series(bench, behind)
    gate = bench.do(breakpoints.add, BreakRequest(target="db", hook="*-joined"))
    assert breakpoints.reserved_past(bench.state, gate, bench.now) == {("db/0", each.attempt) for each in attempts[::2]}
    assert not breakpoints.reserved_past(bench.state, gate, bench.now + 3 * reservations.LEASE)
    bench.do(steps.finish, FinishStepRequest(attempt=attempts[0], outcome=Outcome(kind=Outcome.INTERRUPTED)))
    assert not bench.begin("db/0").attempt and progress(bench).pause.gate == gate.id


def test_only_a_new_status_records_the_start_of_its_hook(bench, behind):
    bench.do(tools.set_status, SetStatusRequest(attempt=behind, state="active"))
    attempt = reserve_series(bench, behind)[1]
    bench.do(tools.set_status, SetStatusRequest(attempt=attempt, state="active"))
    assert len(runs(progress(bench))) == 6
    bench.do(tools.set_status, SetStatusRequest(attempt=attempt, state="blocked"))
    (run,) = runs(progress(bench))
    assert (run.attempt, run.reserved, members(bench)) == (attempt.attempt, False, ["web/0"])


def test_a_unit_that_goes_leaves_its_bag_for_a_reserved_hook(bench, behind):
    attempts = reserve_series(bench, behind)
    bench.do(removal.remove_units, RemoveRequest(names=["web/2"], force=True))
    bench.reconcile()
    assert bench.state.get(Bag, "0/web/2")
    bench.finish(attempts[0])
    bench.reconcile()
    assert not bench.state.get(Bag, "0/web/2")
