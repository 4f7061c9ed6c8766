import pytest

from charmwire import uniter
from charmwire.state.snapshot import Snapshot
from charmwire.v1.agent_pb2 import FinishStepRequest
from charmwire.v1.charm_pb2 import StorageSpec
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import AddUnitsRequest, ConfigureRequest, RefreshRequest, RemoveRequest, ResolveRequest
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire_controller.model import applications, out_of_band, refresh, removal, units
from charmwire_controller.model.hooks import recovery, steps


def configure(bench, name, level):
    bench.do(applications.configure, ConfigureRequest(application=name, set={"level": Value(integer=level)}))


def test_a_units_whole_life(bench):
    bench.deploy("db", units=2, peers={"ring": "ring"}, storage={"data": StorageSpec(minimum=1)})
    setup = ["data-storage-attached", "install", "ring-relation-created"]
    assert bench.settle() == {
        "db/0": [
            *setup,
            "leader-elected",
            "config-changed",
            "start",
            "ring-relation-joined db/1",
            "ring-relation-changed db/1",
        ],
        "db/1": [
            *setup,
            "leader-settings-changed",
            "config-changed",
            "start",
            "ring-relation-joined db/0",
            "ring-relation-changed db/0",
        ],
    }
    bench.do(removal.remove_units, RemoveRequest(names=["db/0"]))
    assert bench.settle() == {
        "db/0": ["data-storage-detaching", "ring-relation-departed db/1", "stop", "remove"],
        "db/1": ["ring-relation-departed db/0", "leader-elected"],
    }


def test_changes_coalesce_and_one_that_is_undone_runs_nothing(related):
    for level in (1, 2, 3):
        configure(related, "web", level)
        related.set("db/0", 0, level=str(level))
    assert related.settle() == {"web/0": ["config-changed", "sql-relation-changed db/0"]}
    configure(related, "web", 4)
    configure(related, "web", 3)
    assert not related.set("db/0", 0, level="3")
    assert related.settle() == {}


def test_the_leader_hears_of_its_own_write_only_among_peers(related):
    related.set("db/0", 0, application=True, url="x")
    assert related.settle() == {"web/0": ["sql-relation-changed"]}
    related.deploy("ring", peers={"ring": "ring"})
    related.settle()
    related.set("ring/0", "ring", application=True, url="x")
    assert related.settle() == {"ring/0": ["ring-relation-changed"]}


def test_joined_is_followed_by_changed_even_if_the_relation_is_ending(related):
    related.do(units.add_requested, AddUnitsRequest(application="db"))
    related.settle("db/1")
    related.finish(related.begin("web/0"))
    related.do(removal.remove_applications, RemoveRequest(names=["db"]))
    assert related.settle()["web/0"] == [
        "sql-relation-changed db/1",
        "sql-relation-departed db/0",
        "sql-relation-departed db/1",
        "sql-relation-broken",
    ]


def test_a_reboot_replays_start_and_a_new_address_reaches_the_other_side(related):
    related.connect("0", boot="second", address="10.0.0.9")
    assert related.settle() == {"db/0": ["start", "config-changed"], "web/0": ["sql-relation-changed db/0"]}


def test_a_failed_hook_backs_off_and_runs_at_once_when_its_inputs_change(related):
    configure(related, "web", 1)
    web, delays = related.state.get(Unit, "web/0"), []
    for _ in range(9):
        assert related.settle(failing=["config-changed"])["web/0"] == ["config-changed"]
        delays.append(uniter.next_due(related.state, web) - related.now)
        related.now += delays[-1]
    assert delays[:6] == [pytest.approx(delay, rel=0.2) for delay in (5, 10, 20, 40, 80, 160)]
    assert delays[-1] == pytest.approx(300)

    related.settle(failing=["config-changed"])
    related.set("db/0", 0, ready="true")
    assert (related.next("web/0").hook, related.next("web/0").retry) == ("config-changed", Step.INPUTS_CHANGED)


def test_a_hook_that_keeps_changing_its_own_inputs_and_failing_does_not_spin(related):
    configure(related, "web", 1)
    for number in range(11):
        assert related.settle(failing=["config-changed"])["web/0"] == ["config-changed"]
        related.set("web/0", 0, number=str(number))
    assert related.next("web/0") is None
    due = uniter.next_due(related.state, related.state.get(Unit, "web/0"))
    assert due == pytest.approx(related.now + 2)
    related.now = due
    assert related.next("web/0").retry == Step.INPUTS_CHANGED


def test_a_skipped_joined_still_adds_the_unit(related):
    related.do(units.add_requested, AddUnitsRequest(application="db"))
    related.settle(failing=["sql-relation-joined"])
    related.do(recovery.resolve, ResolveRequest(units=["web/0"], no_retry=True))
    assert related.settle("web/0") == {"web/0": ["sql-relation-changed db/1"]}


@pytest.mark.parametrize(
    ("failing", "teardown"),
    [("install", []), ("config-changed", ["remove"]), ("start", ["remove"]), ("update-status", ["stop", "remove"])],
)
def test_a_dying_unit_abandons_a_failed_hook(bench, failing, teardown):
    bench.deploy("sick")
    bench.do(out_of_band.wake, WakeRequest(actor=Actor(unit="sick/0")))
    assert bench.settle(failing=[failing])["sick/0"][-1] == failing
    bench.do(removal.remove_applications, RemoveRequest(names=["sick"]))
    assert bench.settle().get("sick/0", []) == teardown
    assert not bench.state.all(Unit)


def test_a_refresh_cures_a_failing_stop(bench):
    bench.deploy("sick")
    bench.settle()
    bench.do(removal.remove_applications, RemoveRequest(names=["sick"]))
    bench.settle(failing=["stop"])
    cure = bench.charm("sick")
    bench.do(refresh.refresh, RefreshRequest(application="sick", charm=cure))
    assert bench.next("sick/0").charm.digest == cure
    assert bench.settle() == {"sick/0": ["stop", "remove"]}


def test_wake_ups_coalesce_and_keep_their_own_times(related):
    def wake(after):
        related.do(out_of_band.wake, WakeRequest(actor=Actor(unit="db/0"), after=after))

    start, ran = related.now, []
    for after in (0, 0, 30, 60):
        wake(after)
    for second in range(100):
        related.now = start + second
        if second == 10:
            wake(30)
        ran += [second for _ in related.settle().get("db/0", [])]
    assert ran == [0, 30, 60]


def test_choosing_a_hook_reads_nothing_of_the_members_that_have_not_changed(bench, monkeypatch):
    def reads_with(consumers):
        name = f"db{consumers}"
        bench.deploy(name, provides={"sql": "sql"})
        bench.deploy(f"web{consumers}", units=consumers, placements=["0"] * consumers, requires={"sql": "sql"})
        bench.relate(name, f"web{consumers}")
        bench.settle()
        bench.set(f"web{consumers}/0", "sql", key="value")
        reads = []
        with monkeypatch.context() as patch:
            for method in ("get", "bucket"):
                real = getattr(Snapshot, method)
                patch.setattr(Snapshot, method, lambda *args, real=real: reads.append(args[1:]) or real(*args))
            assert bench.next(f"{name}/0").remote_unit == f"web{consumers}/0"
        return [(getattr(table, "table", table)) for table, _ in reads]

    assert reads_with(2) == reads_with(40)


def test_a_dying_unit_that_was_only_interrupted_keeps_its_code(bench):
    old = bench.deploy("db").application.charm
    bench.settle()
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    bench.do(refresh.refresh, RefreshRequest(application="db", charm=bench.charm("db")))
    bench.do(steps.finish, FinishStepRequest(attempt=bench.begin("db/0"), outcome=Outcome(kind=Outcome.INTERRUPTED)))
    assert (bench.next("db/0").hook, bench.next("db/0").charm) == ("stop", old)
