"""A restored model: held, moved ahead, and otherwise as it was."""

import pytest
from tests.support import advice

from charmwire.errors import Refused
from charmwire.state import queries
from charmwire.v1.backups_pb2 import BackupManifest, Drift, Inventory, LostFiles
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest, UnbreakRequest
from charmwire.v1.operator_pb2 import DestroyModelRequest
from charmwire.v1.records_pb2 import Gate, Leadership, Machine, Presence, Task, Unit, WorkloadStatus
from charmwire.v1.secrets_pb2 import Secret, SecretOwner
from charmwire.v1.steps_pb2 import BagWrite
from charmwire_controller.backup.restore import CounterBump, HomeContents, restore_model
from charmwire_controller.model import models, restores
from charmwire_controller.model.hooks import breakpoints


def restore(bench, machines=(), lost=(), **survivors):
    kept = {each.name: Inventory() for each in bench.state.all(Machine) if each.name not in lost}
    survivors = HomeContents(kept | dict(machines), **survivors)
    bench.do(restore_model, BackupManifest(created=bench.now - 60), survivors)


def go_on(bench, **flags):
    bench.do(breakpoints.resume_requested, ContinueRequest(all=True, **flags))
    return bench.settle()


def subjects(bench):
    return [each.subject for each in restores.drift(bench.state).findings]


def test_numbers_move_ahead_and_no_hook_becomes_due(related):
    related.set("db/0", 0, ready="yes")
    related.settle()
    before = queries.bag(related.state, 0, "db/0").version, related.state.all(Leadership)[0].epoch
    restore(related, machines={"1400": Inventory()})
    assert go_on(related) == {}
    after = queries.bag(related.state, 0, "db/0").version, related.state.all(Leadership)[0].epoch
    assert all(new > old + 1_000_000 for old, new in zip(before, after, strict=True))
    related.deploy("cache")
    unit = related.state.get(Unit, "cache/0")
    assert int(unit.machine) > 2000 and unit.id > 1_000_000


def test_a_second_restore_of_one_backup_goes_past_the_first():
    first, second = CounterBump.after(60, 3), CounterBump.after(70, 1002)
    assert (first.names, second.names) == (1000, 2000)
    assert second.versions >= first.versions + 10_000


def test_work_in_flight_is_over_and_its_hook_waits_at_the_gate(related):
    related.set("db/0", 0, ready="yes")
    attempt = related.begin("web/0")
    related.state.put(Task(id=7, unit="db/0", machine="0", action="drop"))
    restore(related)
    with pytest.raises(Refused, match="is over"):
        related.finish(attempt)
    assert related.state.get(Task, 7).state == Task.CANCELLED
    assert related.settle() == {}
    related.do(breakpoints.remove, UnbreakRequest(all=True))
    with advice.raises(Refused, match="continue --all"):
        related.do(breakpoints.remove, UnbreakRequest(ids=[queries.restore_gate(related.state).id]))
    assert related.settle() == {}
    assert go_on(related) == {"web/0": ["sql-relation-changed db/0"]}


def test_writes_that_a_breakpoint_held_still_go_out(related):
    related.do(breakpoints.add, BreakRequest(target="web", hook="*", when=Gate.AFTER, once=True))
    related.set("db/0", 0, ready="yes")
    epoch = queries.leadership(related.state, related.state.get(Unit, "web/0").application_id).epoch
    write = BagWrite(relation=0, application=True, values={"seen": "yes"})
    related.finish(related.begin("web/0"), bags=[write], leader_epoch=epoch)
    restore(related)
    assert go_on(related) == {"db/0": ["sql-relation-changed"]}
    assert related.bag(0, "web") == {"seen": "yes"}


def test_drift(related):
    related.deploy("cache")
    related.settle()
    restore(related, machines={"9": Inventory()}, containers=["9"], storage=["data/4"])
    db = related.state.get(Unit, "db/0")
    units = [{"name": "db/0", "id": db.id, "charm": "newer"}, {"name": "db/1", "id": 99}]
    related.state.put(Inventory(machine="0", units=units))
    related.state.put(Inventory(machine="1"))
    found = {each.subject: Drift.Finding.Kind.Name(each.kind) for each in restores.drift(related.state).findings}
    assert found == {
        "unit db/0": "DIFFERENT",
        "unit db/1": "UNKNOWN",
        "unit web/0": "MISSING",
        "machine 2": "UNREPORTED",
        "machine 9": "UNKNOWN",
        "storage data/4": "UNKNOWN",
    }
    go_on(related)
    assert related.state.get(Machine, "9") is None
    assert subjects(related) == ["unit db/1", "machine 2", "machine 9"]
    go_on(related, delete_newer=True)
    stray = related.state.get(Machine, "9")
    assert queries.is_dying(stray) and stray.provider == "container"
    assert restores.drift(related.state) is None and not related.state.all(Inventory)


def test_destroying_a_held_model_runs_its_teardown(related):
    restore(related)
    related.do(models.destroy, DestroyModelRequest())
    assert related.settle()["db/0"][-2:] == ["stop", "remove"]


def test_a_restore_is_forgotten_once_every_machine_has_reported_nothing_newer(related):
    restore(related)
    related.do(restores.report_inventory, Inventory(machine="0"))
    go_on(related)
    assert subjects(related) == ["machine 1"]
    related.do(restores.report_inventory, Inventory(machine="1"))
    assert restores.drift(related.state) is None


def test_a_machine_with_a_newer_unit_does_not_go_with_the_last_known_one(related):
    restore(related)
    related.do(restores.report_inventory, Inventory(machine="0", units=[{"name": "db/1", "id": 99}]))
    assert [related.state.get(Machine, name).automatic for name in "01"] == [False, True]


def test_the_hold_stays_while_an_old_agent_would_delete_a_newer_unit(related):
    restore(related)
    related.state.put(Presence(machine="0", facts={"version": "0.1.0"}))
    related.do(restores.report_inventory, Inventory(machine="0", units=[{"name": "db/1", "id": 99}]))
    with advice.raises(Refused, match="ctl upgrade"):
        go_on(related)


@pytest.mark.parametrize("request_", [{"all": True}, {"units": ["db/0"]}], ids=["all", "one"])
def test_a_unit_on_a_machine_that_is_made_anew_starts_over(related, request_):
    related.set("db/0", 0, ready="yes")
    related.settle()
    presence = related.state.get(Presence, "0")
    restore(related, lost=["0"])
    status = related.state.get(WorkloadStatus, related.state.get(Unit, "db/0").id)
    assert (status.state, status.message) == ("waiting", restores.NOT_RUNNING)
    assert not queries.facts(related.state, "0").address
    related.state.put(presence)
    assert related.settle() == {} and related.bag(0, "db/0")["ready"] == "yes"
    related.do(breakpoints.resume_requested, ContinueRequest(**request_))
    assert related.settle()["db/0"][0] == "install"
    go_on(related)
    assert queries.progress(related.state, related.state.get(Unit, "db/0")).started
    assert "ready" not in related.bag(0, "db/0") and queries.bag(related.state, 0, "db/0").present


def test_a_unit_whose_agent_finds_no_files_starts_over_once(related):
    unit = related.state.get(Unit, "db/0")
    lost = LostFiles(unit="db/0", unit_id=unit.id, progress_version=queries.progress(related.state, unit).version)
    related.do(restores.report_lost_files, lost)
    hooks = related.settle()["db/0"]
    assert hooks[0] == "install" and {"leader-elected", "start", "sql-relation-joined web/0"} <= set(hooks)
    related.do(restores.report_lost_files, lost)
    assert related.settle() == {}


def test_a_unit_that_starts_over_inherits_its_secrets(related):
    unit = related.state.get(Unit, "db/0")
    related.state.put(Secret(id="s", owner=SecretOwner(id=unit.id, name=unit.name), label="own"))
    related.do(restores.mark_files_lost, unit)
    related.do(restores.withdraw_lost_unit, unit)
    assert related.state.get(Secret, "s").inherited
