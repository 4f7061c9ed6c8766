import random

import pytest
from tests.unit.controller.views.records import CONFIG_CHANGED, NOW

from charmwire.errors import InvalidInput, NotFound
from charmwire.state.tables import SHARED
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.records_pb2 import (
    Archive,
    Bag,
    EndpointDefaults,
    Gate,
    Machine,
    Presence,
    Relation,
    Removal,
    Rollout,
    Storage,
    Task,
    Tombstone,
    Unit,
    WorkloadStatus,
)
from charmwire.v1.reports_pb2 import Activity, DataCondition, WaitProgress, WaitRequest
from charmwire.v1.steps_pb2 import Pause, Progress, Run, Step, Wake
from charmwire_controller.db.txn import Change
from charmwire_controller.model import reconcile
from charmwire_controller.views import settled, workload
from charmwire_controller.views.waits import Wait
from charmwire_controller.views.why import Why

DYING = Removal(reason=Removal.UNIT_REMOVED)
PAUSE = Pause(gate=4, step=CONFIG_CHANGED, since=NOW - 3)


def pause_between_batches(world):
    rollout = Rollout(application_id=1, admitted=["db/0"], pause=60, ready_since=NOW)
    world.state.put(Gate(id=1, target="db", rollout=rollout))


# Each disturbs db, and leaves web alone.
DISTURBANCES = {
    "a hook is due": (lambda w: w.edit_application("db", config_digest="new"), "db/0", Activity.DUE),
    "a hook runs": (lambda w: w.edit(Progress, "db/0", running=Run(step=CONFIG_CHANGED)), "db/0", Activity.RUNNING),
    "a unit is paused": (lambda w: w.edit(Progress, "db/0", pause=PAUSE), "db/0", Activity.PAUSED),
    "a hook has failed": (lambda w: w.fail("db/0"), "db/0", Activity.ERROR),
    "a wake-up is due": (lambda w: w.state.put(Wake(unit="db/0", timers=[{"due": NOW}])), "db/0", Activity.DUE),
    "an action is queued": (lambda w: w.state.put(Task(id=1, unit="db/0", action="a")), "db/0", Activity.DUE),
    "a machine has a command": (lambda w: w.state.put(Task(id=1, machine="0")), "machine 0", Activity.RUNNING),
    "an agent is lost": (lambda w: w.edit(Presence, "0", connected=False), "machine 0", Activity.DISCONNECTED),
    "an agent knew an older run": (lambda w: w.edit(Presence, "0", run="old"), "machine 0", Activity.DISCONNECTED),
    "a machine is dying": (lambda w: w.edit(Machine, "0", removal=DYING), "machine 0", Activity.DYING),
    "an application is dying": (lambda w: w.edit_application("db", removal=DYING), "db", Activity.DYING),
    "a refresh rolls": (pause_between_batches, "db", Activity.HELD),
}


def unsettled(world, *applications):
    return [(each.subject, each.kind) for each in settled.unsettled(world.state, world.shared, NOW, applications)]


def progress(world, **request):
    wait = Wait(world.state, world.shared, NOW, WaitRequest(**request))
    wait.check()
    return wait.progress()


@pytest.mark.parametrize(("disturb", "subject", "kind"), DISTURBANCES.values(), ids=DISTURBANCES)
def test_what_unsettles_an_application_and_not_the_one_related_to_it(world, disturb, subject, kind):
    assert unsettled(world) == []
    disturb(world)
    assert unsettled(world) == unsettled(world, "db") == [(subject, kind)]
    assert unsettled(world, "web") == []


def test_an_application_that_waits_for_its_name_is_held(world):
    world.application("cache", removal=DYING)
    world.add_unit("cache/0", "0", removal=DYING)
    world.application("cache", waiting=True)
    change = Change(lambda name: world.shared if name == SHARED else world.state, NOW, random.Random(0))
    reconcile.reconcile(txn := change.partition("model"), reconcile.Timing(NOW, listening_since=NOW))
    for (table, key), record in txn.changes.items():
        world.state.set(table, key, record)
    assert ("cache", Activity.HELD) in unsettled(world)
    assert ("cache", Activity.HELD) in unsettled(world, "cache")
    assert unsettled(world, "web") == []


def test_work_that_the_reconciler_has_yet_to_do_unsettles_every_application(world):
    world.edit_application("db", waiting=True)  # Its name is free, so the next pass lets it start.
    assert unsettled(world) == unsettled(world, "db") == [("db", Activity.HELD), ("controller", Activity.DUE)]
    assert unsettled(world, "web") == [("controller", Activity.DUE)]


def test_a_future_timer_does_not_count(world):
    world.state.put(Wake(unit="db/0", timers=[{"due": NOW + 1}]))
    assert unsettled(world) == []


def test_what_belongs_to_the_whole_model(world):
    world.state.put(Archive(digest="old", state=Archive.COLLECTING), Storage(name="data/0", removal=DYING))
    assert unsettled(world) == [("storage data/0", Activity.DYING), ("controller", Activity.DUE)]
    assert unsettled(world, "db") == []


def test_a_dying_relation_unsettles_both_ends(world):
    world.edit(Relation, 0, removal=DYING)
    assert ("relation 0", Activity.DYING) in set(unsettled(world, "db")) & set(unsettled(world, "web"))


def retrying(retry):
    return lambda w: w.edit(Progress, "db/0", running=Run(step=Step(kind=Step.CONFIG_CHANGED, retry=retry)))


AFTER_A_FAILURE = {
    "nothing happens": (lambda w: None, True),
    "the back-off is over": (lambda w: w.fail("db/0", NOW - 1000), True),
    "the back-off's retry runs": (retrying(Step.BACK_OFF), True),
    "an action runs": (lambda w: w.edit(Progress, "db/0", running=Run(step=Step(kind=Step.TASK))), True),
    "an on-error breakpoint holds it": (lambda w: w.edit(Progress, "db/0", pause=Pause(when=Gate.ON_ERROR)), True),
    "the config changes": (lambda w: w.edit_application("db", config_digest="new"), False),
    "the retry for new config runs": (retrying(Step.INPUTS_CHANGED), False),
    "the other side writes": (lambda w: w.edit(Bag, "0/web/0", version=2), False),
    "the charm is refreshed": (lambda w: w.edit_application("db", charm=CharmRef(digest="db", revision=1)), False),
    "the unit is removed": (lambda w: w.edit(Unit, "db/0", removal=DYING), False),
}


@pytest.mark.parametrize(("then", "is_error"), AFTER_A_FAILURE.values(), ids=AFTER_A_FAILURE)
def test_a_failure_is_an_error_until_a_cure_is_under_way(world, then, is_error):
    world.fail("db/0")
    then(world)
    assert (workload.unit_status(world.state, world.unit("db/0")).state == "error") == is_error
    assert progress(world, fail_on_error=True).outcome == (WaitProgress.FAILED if is_error else WaitProgress.PENDING)
    assert progress(world, fail_on_error=True, applications=["web"]).outcome == WaitProgress.DONE


def test_waiting_for_a_status(world):
    world.edit(WorkloadStatus, world.unit("web/0").id, state="blocked", message="no key")
    assert [each.text for each in progress(world, status="active").activities] == ["not active but blocked: no key"]
    assert progress(world, status="blocked", applications=["web"]).outcome == WaitProgress.DONE
    world.fail("db/0")
    assert progress(world, status="error", applications=["db"]).outcome == WaitProgress.DONE
    with pytest.raises(InvalidInput, match='did you mean "active"'):
        progress(world, status="activ")


def test_only_a_named_applications_pause_holds_the_clock(world):
    world.edit(Progress, "db/0", pause=PAUSE)
    assert progress(world, applications=["db"]).holding_clock == ["db/0"]
    assert progress(world, data=[DataCondition(application="db", endpoint="db", key="k")]).holding_clock == ["db/0"]
    for other in (progress(world), progress(world, applications=["web"], status="blocked")):
        assert (other.holding_clock, other.paused) == ([], ["db/0"])


def test_data_is_counted_by_distinct_units(world):
    for number in (1, 2, 3):
        world.add_unit(f"db/{number}", "0")
    world.edit(Bag, "0/db/0", values={"ready": "true"})
    world.state.put(Bag(relation=0, owner="db/2", values={"ready": "false"}))
    for unit in ("db/0", "db/1"):
        world.state.put(EndpointDefaults(owner_id=world.unit(unit).id, endpoint="db", values={"ready": "true"}))
    world.edit(Progress, "db/3", pause=PAUSE)

    def ready(count, **value):
        return progress(world, data=[DataCondition(application="db", endpoint="db", key="ready", count=count, **value)])

    assert ready(2, value="true").outcome == ready(3).outcome == WaitProgress.DONE
    (tally,) = ready(5, value="true").tallies
    assert tally.published == 2
    assert {each.subject: each.text for each in tally.missing} == {
        "db": "has only 4 units",
        "db/2": "about to enter a relation",
        "db/3": "paused before config-changed hook",
    }


def test_unknown_names_are_refused_but_what_has_just_gone_is_settled(world):
    world.state.put(Tombstone(kind="application", name="old"))
    assert progress(world, applications=["old"]).outcome == WaitProgress.DONE
    with pytest.raises(NotFound, match="web"):
        progress(world, applications=["wbe"])
    with pytest.raises(NotFound, match="store"):
        progress(world, data=[DataCondition(application="web", endpoint="stor", key="k")])


def explain(world, unit):
    (part,) = Why(world.state, world.shared, NOW).parts(world.unit(unit))
    return [part.summary, *part.details]


def test_why_names_the_holder_of_the_lock(world):
    world.add_unit("db/1", "0")
    world.edit(Progress, "db/0", running=Run(step=CONFIG_CHANGED, started=NOW - 90))
    assert explain(world, "db/0") == ["running config-changed hook for 1m30s"]
    assert explain(world, "db/1")[1] == "behind db/0 (config-changed hook for 1m30s) for the lock of machine 0"


def test_why_an_idle_unit_waits(world):
    held = Pause(when=Gate.AFTER, step=CONFIG_CHANGED, writes={"bags": [{"relation": 0, "values": {"url": "x"}}]})
    world.edit(Progress, "db/0", pause=held)
    assert explain(world, "web/0") == [
        "idle, active",
        "store: db/0 has published nothing yet",
        "store: db/0: paused after config-changed hook",
        "store: that pause holds back url",
    ]
    world.state.set(Relation, "0", None)
    assert explain(world, "web/0")[1:] == ["store is not related (requires sql)"]
