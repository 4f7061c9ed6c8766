"""Options that reach an application's units a few at a time."""

import pytest

from charmwire import values
from charmwire.errors import InvalidInput, Reason
from charmwire.state import queries
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.agent_pb2 import Attempt, BeginStepRequest, FinishStepRequest
from charmwire.v1.bundles_pb2 import RollbackRequest
from charmwire.v1.charm_pb2 import Option
from charmwire.v1.records_pb2 import Archive, ConfigHold, FormerConfig, Gate, Unit, WorkloadStatus
from charmwire.v1.secrets_pb2 import SecretGrant
from charmwire.v1.steps_pb2 import Outcome
from charmwire_controller.model import applications, refresh, removal, rollouts, units
from charmwire_controller.model.bundles import rollback
from charmwire_controller.model.hooks import steps
from charmwire_controller.model.secrets import records as secrets


def charm(bench):
    """With the options `level` and `name`."""
    bench.now += 1
    digest = bench.charm("db", peers={"ring": "ring"})
    bench.state.get(Archive, digest).charm.options["name"].type = Option.STRING
    return digest


@pytest.fixture
def db(bench):
    """db/0, which leads, and db/1 to db/3."""
    bench.do(applications.deploy, api.DeployRequest(charm=charm(bench), units=4))
    bench.settle()
    return bench


def configure(bench, batch=0, pause=0, trusted=None, **given):
    request = api.ConfigureRequest(application="db", batch=batch, pause=pause, trusted=trusted)
    for name, value in given.items():
        request.set[name].CopyFrom(values.encode(value))
    reply = bench.do(applications.configure, request)
    bench.reconcile()
    return reply


def living(bench):
    return sorted(bench.state.all(Unit), key=lambda unit: unit.id)


def seen(bench, option="level"):
    configs = [queries.config_of(bench.state, unit).config for unit in living(bench)]
    return [values.decode(config[option]) if option in config else None for config in configs]


def due(bench):
    return [unit.name for unit in living(bench) if bench.next(unit.name)]


def batches(bench):
    """The units that have hooks to run together, each time, until none has."""
    found = []
    while batch := due(bench):
        found.append(batch)
        for name in batch:
            while bench.next(name):
                if (attempt := bench.begin(name)).attempt:
                    bench.finish(attempt)
        bench.reconcile()
    return found


def is_over(bench):
    return not any(bench.state.all(table) for table in (Gate, ConfigHold, FormerConfig))


def test_units_take_it_in_batches_and_the_leader_last_and_alone(db):
    configure(db, batch=2, level=1, trusted=True)
    assert seen(db) == [None, 1, 1, None]
    assert [queries.config_of(db.state, unit).trusted for unit in living(db)] == [False, True, True, False]
    assert batches(db) == [["db/1", "db/2"], ["db/3"], ["db/0"]]
    assert seen(db) == [1] * 4 and is_over(db)


def test_the_next_batch_waits_for_active_and_for_the_pause(db):
    configure(db, batch=1, pause=20, level=1)
    owner = db.state.get(Unit, "db/1").id
    db.state.put(WorkloadStatus(owner_id=owner, state="maintenance", set_by_charm=True))
    assert batches(db) == [["db/1"]]
    db.now += 30
    db.state.put(WorkloadStatus(owner_id=owner, state="active", set_by_charm=True))
    db.reconcile()
    assert not due(db)
    db.now += 21
    db.reconcile()
    assert due(db) == ["db/2"]


def test_a_failure_halts_it_and_going_back_disturbs_nobody_else(db):
    configure(db, level=1)
    db.settle()
    configure(db, batch=1, level=2)
    assert db.settle(failing=["config-changed"]) == {"db/1": ["config-changed"]}
    configure(db, level=1)
    assert db.settle() == {"db/1": ["config-changed"]} and is_over(db)


def test_a_rollback_ends_it_or_rolls_out_in_its_turn(db):
    configure(db, batch=1, level=1)
    db.settle("db/1")
    db.do(rollback.rollback, RollbackRequest())
    assert is_over(db) and batches(db) == [["db/1"]]
    configure(db, level=2)
    db.settle()
    db.do(rollback.rollback, RollbackRequest(batch=3))
    db.reconcile()
    assert seen(db) == [2, None, None, None] and batches(db) == [["db/1", "db/2", "db/3"], ["db/0"]]


def test_a_newer_change_starts_with_the_current_batch_and_the_others_keep_what_they_have(db):
    configure(db, batch=1, level=1)
    db.settle("db/1")
    running = db.begin("db/2")
    configure(db, batch=1, level=2)
    assert seen(db) == [None, 1, 2, None] and not due(db)
    db.finish(running)
    assert batches(db) == [["db/2"], ["db/1"], ["db/3"], ["db/0"]] and is_over(db)


def test_a_newer_change_waits_for_the_leader_to_finish_the_one_before(db):
    configure(db, batch=3, level=1)
    db.settle("db/1", "db/2", "db/3")
    assert is_over(db)
    configure(db, batch=3, level=2)
    assert seen(db) == [1] * 4
    assert batches(db) == [["db/0"], ["db/1", "db/2", "db/3"], ["db/0"]]


def test_a_change_without_a_batch_reaches_all_at_once_and_takes_nothing_else_along(db):
    configure(db, batch=1, level=1)
    configure(db, name="x")
    assert (seen(db), seen(db, "name"), len(due(db))) == ([None, 1, None, None], ["x"] * 4, 4)
    configure(db, level=1)
    assert seen(db) == [1] * 4 and is_over(db)


def test_a_refresh_holds_back_its_options_with_its_charm(db):
    request = api.RefreshRequest(application="db", charm=charm(db), config={"level": values.encode(1)}, batch=3)
    db.do(refresh.refresh, request)
    db.reconcile()
    assert seen(db) == [None, 1, 1, 1]
    assert batches(db) == [["db/1", "db/2", "db/3"], ["db/0"]] and is_over(db)


def test_options_join_a_rolling_refresh_and_a_plain_refresh_ends_both(db):
    db.do(refresh.refresh, api.RefreshRequest(application="db", charm=charm(db), batch=1))
    db.reconcile()
    configure(db, batch=1, level=1)
    assert due(db) == ["db/1"] and db.next("db/1").hook == "upgrade-charm"
    db.do(refresh.refresh, api.RefreshRequest(application="db", charm=charm(db)))
    assert seen(db) == [1] * 4 and is_over(db)


def test_a_new_unit_starts_with_it_and_a_removed_one_is_passed_over(db):
    configure(db, batch=1, level=1)
    db.do(units.add_requested, api.AddUnitsRequest(application="db"))
    db.do(removal.remove_units, api.RemoveRequest(names=["db/1", "db/3"]))
    db.reconcile()
    assert seen(db) == [None, 1, 1, None, 1]
    assert "config-changed" not in db.settle()["db/3"] and seen(db) == [1] * 3 and is_over(db)


def test_it_goes_with_its_application(db):
    configure(db, batch=1, level=1)
    db.do(removal.remove_applications, api.RemoveRequest(names=["db"], force=True))
    db.reconcile()
    assert is_over(db)


def test_granting_a_secret_wakes_only_the_units_whose_options_name_it(db):
    def grant(secret):
        application = queries.newest_application(db.state, "db")
        db.do(secrets.grant, SecretGrant(secret=secret, target="db", application_id=application.id))
        return due(db)

    configure(db, name="secret:old")
    db.settle()
    configure(db, batch=1, pause=60, name="secret:new")
    db.settle()
    assert grant("new") == ["db/1"]
    assert grant("old") == ["db/0", "db/1", "db/2", "db/3"]


def test_a_unit_that_is_never_idle_holds_it_up_for_a_while_only(db):
    configure(db, batch=1, level=1)
    for turn in range(2 * rollouts.BUSY_STEPS):
        assert turn > rollouts.BUSY_STEPS or seen(db) == [None, 1, None, None]
        db.finish(db.begin("db/1"))
        db.set("db/0", "ring", beat=str(turn))
        db.reconcile()
    assert seen(db) == [None, 1, 1, None]


def test_a_batch_with_nothing_to_roll_out_says_so(db):
    assert [hint.reason for hint in configure(db, batch=1, level=None).hints] == [Reason.BATCH_UNUSED]
    with pytest.raises(InvalidInput, match="give a batch size"):
        configure(db, pause=5, level=1)
    assert is_over(db) and seen(db) == [None] * 4


def set_status(bench, state, *names):
    for name in names:
        bench.state.put(WorkloadStatus(owner_id=bench.state.get(Unit, name).id, state=state, set_by_charm=True))
    bench.reconcile()


def roll_out(bench, kind, level):
    if kind == "config":
        configure(bench, batch=3, level=level)
    else:
        bench.do(refresh.refresh, api.RefreshRequest(application="db", charm=charm(bench), batch=3))
        bench.reconcile()


@pytest.mark.parametrize("second", ["config", "refresh"])
@pytest.mark.parametrize("first", ["config", "refresh"])
def test_no_replica_restarts_until_the_leader_is_back_from_the_change_before(db, first, second):
    roll_out(db, first, 1)
    db.settle("db/1", "db/2", "db/3")
    running = db.begin("db/0")
    roll_out(db, second, 2)
    assert not due(db)
    set_status(db, "maintenance", "db/0")
    db.finish(running)
    assert {*db.settle()} <= {"db/0"}
    [gate] = db.state.all(Gate)
    assert [unit.name for unit in rollouts.in_the_way(db.state, gate)] == ["db/0"]
    set_status(db, "active", "db/0")
    assert batches(db) == [["db/1", "db/2", "db/3"], ["db/0"]] and is_over(db)


def test_units_that_are_down_go_first_and_do_not_wait_for_each_other(db):
    set_status(db, "waiting", "db/0", "db/2", "db/3")
    configure(db, batch=1, level=1)
    for name in ("db/2", "db/3"):
        assert batches(db) == [[name]]
        set_status(db, "active", name)
    assert not due(db)


def test_the_same_revision_again_without_a_batch_finishes_a_refresh(db):
    roll_out(db, "refresh", 0)
    revision = queries.newest_application(db.state, "db").charm.revision
    db.do(refresh.refresh, api.RefreshRequest(application="db", revision=revision))
    assert is_over(db) and len(due(db)) == 4


def test_hooks_that_were_only_reserved_do_not_count_as_a_units_work(db):
    for turn in range(2 * rollouts.BUSY_STEPS):  # So that its last upgrade is long past.
        db.set("db/0", "ring", earlier=str(turn))
        db.finish(db.begin("db/1"))
    db.set("db/0", "ring", beat="1")
    step, unit = db.next("db/1"), db.state.get(Unit, "db/1")
    configure(db, batch=1, level=1)
    for _ in range(2 * rollouts.BUSY_STEPS):
        version = queries.progress(db.state, unit).version
        request = BeginStepRequest(unit=unit.name, unit_id=unit.id, progress_version=version, step=step, reserve=True)
        attempt = Attempt(unit=unit.name, unit_id=unit.id, attempt=db.do(steps.begin, request).attempt)
        db.do(steps.finish, FinishStepRequest(attempt=attempt, outcome=Outcome(kind=Outcome.NOT_STARTED)))
    db.reconcile()
    assert seen(db) == [None, 1, None, None]
