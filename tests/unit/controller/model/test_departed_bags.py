"""A departed unit's bag stays for the hooks that are about it, and no longer."""

import pytest

from charmwire.errors import Refused
from charmwire.state import tables
from charmwire.v1.operator_pb2 import AddUnitsRequest, RemoveRequest
from charmwire.v1.records_pb2 import Bag, Relation, Unit
from charmwire_controller.model import reconcile, removal, units


def add(bench, application):
    bench.do(units.add_requested, AddUnitsRequest(application=application))


def remove(bench, unit, force=False):
    bench.do(removal.remove_units, RemoveRequest(names=[unit], force=force))
    bench.settle(unit)
    assert bench.state.get(Unit, unit) is None


@pytest.mark.parametrize("force", [False, True])
def test_it_goes_when_the_last_departed_hook_has_succeeded(related, force):
    add(related, "web")
    related.set("db/0", 0, host="a")
    related.settle()
    remove(related, "db/0", force)
    related.settle("web/0")
    attempt = related.begin("web/1")
    related.reconcile()
    assert related.bag(0, "db/0") == {"host": "a"}
    assert not reconcile.is_stirred(related.state)
    related.finish(attempt)
    assert reconcile.is_stirred(related.state)
    related.reconcile()
    assert related.state.get(Bag, "0/db/0") is None
    assert [end.dropped_below for end in related.state.get(Relation, 0).ends] == [1, 0]


def test_it_stays_for_a_failed_departed_hook(related):
    related.set("db/0", 0, host="a")
    related.settle()
    remove(related, "db/0")
    related.settle(failing=["sql-relation-departed"])
    assert related.bag(0, "db/0") == {"host": "a"}


def test_it_stays_for_a_joined_hook_that_had_begun(related):
    add(related, "db")
    related.settle("db/1")
    related.set("db/1", 0, host="b")
    attempt = related.begin("web/0")
    remove(related, "db/1")
    assert related.bag(0, "db/1") == {"host": "b"}
    related.finish(attempt)
    assert related.settle()["web/0"] == ["sql-relation-changed db/1", "sql-relation-departed db/1"]
    assert related.state.get(Bag, "0/db/1") is None


def test_a_lagging_agent_cannot_begin_joined_for_a_unit_whose_bag_may_be_gone(related):
    add(related, "db")
    related.settle("db/1")
    joined = related.next("web/0")
    remove(related, "db/1")
    with pytest.raises(Refused):
        related.begin("web/0", step=joined)


def test_it_stays_for_the_broken_hooks_of_a_dying_relation(related):
    related.set("db/0", 0, host="a")
    related.settle()
    related.do(removal.remove_applications, RemoveRequest(names=["db"]))
    related.settle("db/0")
    related.finish(related.begin("web/0"))
    related.reconcile()
    assert (related.next("web/0").hook, related.bag(0, "db/0")) == ("sql-relation-broken", {"host": "a"})


def test_scaling_up_and_down_leaves_no_bags(related):
    before = sorted(dict(related.state.bucket(tables.BAGS_OF_RELATION, 0)))
    for number in range(1, 4):
        add(related, "db")
        related.settle()
        remove(related, f"db/{number}")
    related.settle()
    assert sorted(dict(related.state.bucket(tables.BAGS_OF_RELATION, 0))) == before
