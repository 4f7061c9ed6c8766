"""The list of changes, and that undoing one touches only what it touched."""

import pytest
from tests.support import advice

from charmwire.errors import NotFound, Refused
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Difference, ModelChange, RollbackRequest
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import (
    AddUnitsRequest,
    ConfigureRequest,
    DeployRequest,
    RefreshRequest,
    RelationRequest,
    RemoveRequest,
)
from charmwire.v1.records_pb2 import Archive, Relation, Storage, Unit
from charmwire_controller.model import applications, history, lookup, refresh, removal, storage, units
from charmwire_controller.model.bundles import apply, export, rollback

CACHE = {"cache": {"minimum": 1, "maximum": 1}}
SQL = {"provides": {"sql": "sql"}}


def lines(plan):
    return [f"{Difference.Kind.Name(each.kind)} {each.entity} {each.name}" for each in plan.differences]


def undo(bench, to=0):
    return lines(bench.do(rollback.rollback, RollbackRequest(to=to)))


def declare(bench, *wanted, relations=(), prune=True):
    bundle = Bundle(applications=wanted, relations=[{"endpoints": each.split()} for each in relations])
    return lines(bench.do(apply.apply, ApplyRequest(bundle=bundle, prune=prune)))


def upgrade(bench, name, charm="", **fields):
    return bench.do(refresh.refresh, RefreshRequest(application=name, charm=charm, **fields))


def set_level(bench, name, level):
    bench.do(applications.configure, ConfigureRequest(application=name, set={"level": Value(integer=level)}))


def application(bench, name):
    return lookup.application(bench.state, name)


def living(bench):
    return {unit.name: unit.machine for unit in bench.state.all(Unit) if not queries.is_dying(unit)}


def entry(bench, name, units=1):
    return {"name": name, "charm": application(bench, name).charm.digest, "units": units}


def test_a_rollback_undoes_the_last_refresh_and_nothing_else(bench):
    declare(bench, {"name": "db", "charm": bench.charm("db"), "units": 1})
    bench.deploy("other")
    good = application(bench, "db").charm
    upgrade(bench, "db", bench.charm("db"))
    bench.do(units.add_requested, AddUnitsRequest(application="db"))
    bench.settle()
    assert undo(bench) == ["CHANGE charm db"]
    assert application(bench, "db").charm == good
    assert set(living(bench)) == {"db/0", "db/1", "other/0"}
    assert [each.kind for each in history.listing(bench.state)] == [
        ModelChange.APPLY,
        ModelChange.REFRESH,
        ModelChange.ROLLBACK,
    ]


def test_a_repeated_rollback_does_nothing_and_says_how_to_go_on(bench):
    bench.deploy("db")
    for level in 1, 2:
        set_level(bench, "db", level)
    assert undo(bench) == ["CHANGE option db level"]
    again = bench.do(rollback.rollback, RollbackRequest())
    assert (
        not again.differences
        and "--to 3` undoes it, and `ctl rollback --to 1` goes further" in advice.added_to(again).notes[0]
    )
    undo(bench, to=3)
    assert application(bench, "db").config["level"].integer == 2
    undo(bench, to=1)
    assert not application(bench, "db").config


def test_a_command_that_changes_nothing_is_not_listed(bench):
    bench.deploy("db")
    for _ in range(2):
        set_level(bench, "db", 1)
    upgrade(bench, "db")
    assert bench.state.count(ModelChange) == 1


def test_only_a_change_to_the_same_thing_supersedes_another(related):
    for name, level in ("db", 1), ("web", 1), ("web", 2):
        set_level(related, name, level)
    assert history.running(related.state) == [1, 3]


@pytest.mark.parametrize("change", ["added", "configured", "removed"])
@pytest.mark.parametrize("settle", [False, True])
def test_an_application_deployed_since_under_the_same_name_is_left_alone(bench, change, settle):
    declare(bench, {"name": "db", "charm": bench.charm("db"), "units": 1})
    if change == "configured":
        set_level(bench, "db", 1)
    if change == "removed":
        declare(bench)
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    if settle:
        bench.settle()
    bench.do(applications.deploy, DeployRequest(charm=bench.charm("db"), config={"level": Value(integer=9)}))
    plan = bench.do(rollback.rollback, RollbackRequest())
    assert not plan.differences and "left alone" in plan.notes[0]


def test_an_application_removed_by_hand_stays_removed_and_its_charms_are_let_go(bench):
    old = bench.deploy("db").application.charm.digest
    upgrade(bench, "db", bench.charm("db"))
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    bench.settle()
    assert undo(bench) == []
    assert bench.state.get(Archive, old).state == Archive.COLLECTING


def test_units_and_relations_made_by_hand_outlast_the_rollback_of_an_apply(related):
    declare(related, entry(related, "db", 2), entry(related, "web"), prune=False)
    related.do(units.add_requested, AddUnitsRequest(application="db"))
    assert undo(related) == ["REMOVE unit db/1"]
    assert set(living(related)) == {"db/0", "db/2", "web/0"} and export.living_relations(related.state)


def test_a_relation_that_was_made_again_by_hand_is_left_alone(bench):
    bench.deploy("db", **SQL)
    bench.deploy("web", requires={"sql": "sql"})
    declare(bench, entry(bench, "db"), entry(bench, "web"), relations=["db web"])
    bench.do(removal.remove_relation, RelationRequest(endpoints=["db", "web"]))
    bench.relate("db", "web")
    assert undo(bench) == []


def test_what_was_put_back_is_not_replaced_by_going_back_again(related):
    related.do(units.add_requested, AddUnitsRequest(application="db", placements=["1"]))
    set_level(related, "web", 4)
    declare(related, entry(related, "db"))
    related.settle()
    undo(related)
    assert application(related, "web").config["level"].integer == 4
    assert living(related)["db/2"] == living(related)["web/1"]
    assert list(export.living_relations(related.state)) == ["web:sql db:sql"]
    assert undo(related, to=2) == []
    assert undo(related, to=1) == ["CHANGE option web level"]


def test_a_record_costs_what_was_changed(bench):
    for number in range(30):
        bench.deploy(f"app{number}", units=3)
    set_level(bench, "app0", 1)
    declare(bench, entry(bench, "app1", 4), prune=False)
    assert all(change.ByteSize() < 200 for change in bench.state.all(ModelChange))


def test_old_changes_go_when_the_charms_that_they_hold_are_too_big(bench):
    bench.deploy("db")
    for _ in range(4):
        bench.state.get(Archive, application(bench, "db").charm.digest).size = history.ARCHIVE_BYTES_KEPT // 2
        upgrade(bench, "db", bench.charm("db"))
    assert [change.number for change in history.listing(bench.state)] == [3, 4]


class TestAnotherCharm:
    def test_a_refresh_needs_switch(self, bench):
        bench.deploy("db")
        with advice.raises(Refused, match="`ctl refresh db --switch CHARM`"):
            upgrade(bench, "db", bench.charm("web"))
        upgrade(bench, "db", bench.charm("web"), switch=True)
        assert application(bench, "db").charm.name == "web"
        undo(bench)
        assert application(bench, "db").charm.name == "db"

    def test_a_bundle_is_refused(self, bench):
        bench.deploy("db")
        with advice.raises(Refused, match="--switch"):
            declare(bench, {"name": "db", "charm": bench.charm("web")})


class TestRevision:
    def test_one_that_is_held_brings_its_code_back(self, bench):
        first = bench.deploy("db").application.charm
        second = upgrade(bench, "db", bench.charm("db")).application.charm
        bench.settle()
        for wanted in first, second:
            assert upgrade(bench, "db", revision=wanted.revision).application.charm == wanted

    def test_any_other_is_refused(self, bench):
        bench.deploy("db")
        upgrade(bench, "db", bench.charm("db"))
        with pytest.raises(NotFound, match="does not hold revision 7 of db, only 0, 1"):
            upgrade(bench, "db", revision=7)


class TestAFailedUpgrade:
    @staticmethod
    def fail(bench, charm, **fields):
        upgrade(bench, "db", charm, **fields)
        bench.settle(failing=["upgrade-charm"])

    @staticmethod
    def is_well(bench, good):
        bench.settle()
        progress = queries.progress(bench.state, lookup.unit(bench.state, "db/0"))
        return progress.charm.digest == good.digest and not progress.HasField("failure")

    @pytest.mark.parametrize("way", ["rollback", "revision", "path"])
    def test_its_required_storage_is_detached_and_kept(self, bench, way):
        good = bench.deploy("db").application.charm
        bench.settle()
        self.fail(bench, bench.charm("db", storage=CACHE))
        {
            "rollback": lambda: undo(bench),
            "revision": lambda: upgrade(bench, "db", revision=0),
            "path": lambda: upgrade(bench, "db", good.digest),
        }[way]()
        assert self.is_well(bench, good)
        assert [(each.name, each.unit, queries.is_dying(each)) for each in bench.state.all(Storage)] == [
            ("cache/0", "", False)
        ]

    def test_the_storage_comes_back_with_a_charm_that_takes_it(self, bench):
        bench.deploy("db")
        upgrade(bench, "db", bench.charm("db", storage=CACHE))
        bench.settle()
        undo(bench)
        assert "cache-storage-detaching" in bench.settle()["db/0"]
        undo(bench, to=2)
        assert "cache-storage-attached" in bench.settle()["db/0"]
        assert [(each.name, each.unit) for each in bench.state.all(Storage)] == [("cache/0", "db/0")]

    def test_instances_beyond_the_earlier_limit_are_detached(self, bench):
        good = bench.deploy("db", storage=CACHE).application.charm
        bench.settle()
        self.fail(bench, bench.charm("db", storage={"cache": {"minimum": 2}}))
        undo(bench)
        assert self.is_well(bench, good)
        assert {each.name: each.unit for each in bench.state.all(Storage)} == {"cache/0": "db/0", "cache/1": ""}

    def test_a_new_charm_without_the_storage_is_taken_after_the_advised_detach(self, bench):
        bench.deploy("db")
        bench.settle()
        self.fail(bench, bench.charm("db", storage=CACHE))
        with advice.raises(Refused, match="`ctl detach-storage cache/0 --force`"):
            upgrade(bench, "db", bench.charm("db"))
        bench.do(storage.detach_requested, RemoveRequest(names=["cache/0"], force=True))
        assert self.is_well(bench, upgrade(bench, "db", bench.charm("db")).application.charm)

    def test_a_relation_made_since_must_be_removed_by_name(self, bench):
        good = bench.deploy("db").application.charm
        bench.deploy("web", requires={"sql": "sql"})
        bench.settle()
        self.fail(bench, bench.charm("db", **SQL))
        bench.relate("db", "web")
        bench.settle(failing=["upgrade-charm"])
        with advice.raises(Refused, match="`ctl remove-relation web:sql db:sql`"):
            undo(bench)
        bench.do(removal.remove_relation, RelationRequest(endpoints=["web:sql", "db:sql"]))
        undo(bench)
        assert self.is_well(bench, good)

    def test_its_peers_resources_and_options_go_and_a_dropped_value_returns(self, bench):
        good = bench.deploy("db").application.charm
        set_level(bench, "db", 40)
        bench.settle()
        before = export.export(bench.state)
        bad = bench.charm("db", peers={"ring": "ring"})
        charm = bench.state.get(Archive, bad).charm
        charm.options["mode"].CopyFrom(charm.options["level"])
        del charm.options["level"]
        charm.resources["blob"].filename = "blob"
        self.fail(bench, bad, resources={"blob": bench.charm("blob")}, config={"mode": Value(integer=1)})
        undo(bench)
        assert self.is_well(bench, good)
        assert export.export(bench.state) == before
        assert not bench.state.all(Relation)
