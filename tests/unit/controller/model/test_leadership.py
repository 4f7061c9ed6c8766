"""Who leads while units come and go, and what the one that stops leading is told."""

import pytest

from charmwire.state import queries
from charmwire.v1.gates_pb2 import BreakRequest
from charmwire.v1.operator_pb2 import RemoveRequest, UnitRequest
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire.v1.steps_pb2 import BagWrite, Scope
from charmwire_controller.model import leadership, out_of_band, reconcile, removal
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.timing import Timing


@pytest.fixture
def ring(bench):
    bench.deploy("db", units=3, peers={"ring": "ring"})
    bench.settle()
    return bench


def leader(bench):
    bench.reconcile()
    return queries.leadership(bench.state, queries.newest_application(bench.state, "db").id).unit


def remove(bench, *names, **fields):
    bench.do(removal.remove_units, RemoveRequest(names=names, **fields))


def elect(bench, name):
    bench.do(leadership.elect, UnitRequest(unit=name))


def test_a_leader_leads_and_stays_among_its_peers_until_remove_has_run(ring):
    remove(ring, "db/0")
    for hook in ("ring-relation-departed", "ring-relation-departed", "stop", "remove"):
        assert (leader(ring), ring.next("db/0").hook) == ("db/0", hook)
        assert ring.state.get(Scope, "db/0/0")
        ring.finish(ring.begin("db/0"), bags=[BagWrite(relation=0, application=True, values={"last": hook})])
    assert (leader(ring), ring.bag(0, "db")) == ("db/1", {"last": "remove"})
    assert not ring.state.get(Scope, "db/0/0")


def test_a_leader_whose_teardown_fails_is_replaced_at_once(ring):
    remove(ring, "db/0")
    attempt = ring.begin("db/0")
    ring.reconcile()
    ring.finish(attempt, failed=True)
    assert reconcile.is_stirred(ring.state) and leader(ring) == "db/1"


def test_a_leader_whose_teardown_is_paused_is_replaced_at_once(ring):
    ring.do(breakpoints.add, BreakRequest(target="db/0", hook="stop"))
    remove(ring, "db/0")
    ring.settle("db/0")
    assert ring.state.get(Unit, "db/0") and leader(ring) == "db/1"


def test_a_leader_that_is_removed_by_force_is_replaced_at_once(ring):
    remove(ring, "db/0", force=True)
    assert leader(ring) == "db/1"


def test_a_failed_hook_that_removal_abandons_does_not_cost_the_lead(ring):
    ring.do(out_of_band.wake, WakeRequest(actor=Actor(unit="db/0")))
    ring.settle(failing=["update-status"])
    remove(ring, "db/0")
    assert leader(ring) == "db/0"


def test_the_lead_comes_to_rest_when_every_teardown_fails(ring):
    ring.do(removal.remove_applications, RemoveRequest(names=["db"]))
    for name in ("db/0", "db/2", "db/1"):
        assert leader(ring) == name
        ring.settle(name, failing=["stop"])
    assert leader(ring) == "db/1"


def test_a_deposed_leader_is_told_every_time(ring):
    for old, new in [("db/0", "db/1"), ("db/1", "db/0")] * 2:
        elect(ring, new)
        assert ring.settle() == {old: ["leader-settings-changed"], new: ["leader-elected"]}


def test_a_unit_that_led_only_during_one_hook_is_told(ring):
    elect(ring, "db/1")
    attempt = ring.begin("db/0")
    elect(ring, "db/0")
    elect(ring, "db/1")
    ring.finish(attempt)
    assert ring.settle("db/0") == {"db/0": ["leader-settings-changed"]}


def test_a_mass_removal_elects_once(bench):
    bench.deploy("db", units=350)
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    leaders = set()
    while bench.state.all(Unit):
        leaders.add(queries.leadership(bench.state, queries.newest_application(bench.state, "db").id).unit)
        timing = Timing(bench.now, bench.now)
        bench.do(reconcile.reconcile, timing, reconcile.next_pass(bench.state, bench.shared, timing))
    assert leaders == {"db/0", "db/349"}
