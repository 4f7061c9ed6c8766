import pytest
from tests.support import advice

from charmwire.errors import AlreadyExists, InvalidInput, NotFound, Refused
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, Difference, ModelChange, RollbackRequest
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import AddMachinesRequest, RefreshRequest, RelationRequest, RemoveRequest
from charmwire.v1.records_pb2 import Application, Archive, Machine, Relation, Storage, Unit
from charmwire_controller.model import history, machines, refresh, removal, storage
from charmwire_controller.model.bundles import apply, rollback
from charmwire_controller.model.hooks import tools


def leader(bench, name):
    return queries.leadership(bench.state, queries.newest_application(bench.state, name).id).unit


@pytest.mark.parametrize(
    ("endpoints", "error", "message"),
    [
        (["db", "wbe"], NotFound, 'did you mean "web"'),
        (["db:sqll", "web"], InvalidInput, 'did you mean "sql"'),
        (["db", "db"], InvalidInput, "peer endpoint"),
        (["db", "web"], AlreadyExists, "already exists"),
        (["two", "web"], InvalidInput, '"web:sql two:first", "web:sql two:second"'),
        (["two:first", "web"], Refused, "limit of 1; first run `ctl remove-relation web:sql db:sql`"),
        (["two", "db"], InvalidInput, r"two has first \(provides sql\), second \(provides sql\), and db has sql"),
    ],
)
def test_a_relation_that_cannot_be_made_says_why(related, endpoints, error, message):
    related.deploy("two", provides={"first": "sql", "second": "sql"})
    with advice.raises(error, match=message):
        related.relate(*endpoints)


def test_a_new_relation_waits_for_its_place_under_a_limit(related):
    related.deploy("other", provides={"sql": "sql"})
    related.do(removal.remove_relation, RelationRequest(endpoints=["db", "web"]))
    assert related.relate("other", "web").waiting
    assert related.settle()["web/0"][:3] == [
        "sql-relation-departed db/0",
        "sql-relation-broken",
        "sql-relation-created",
    ]


def test_removing_a_holder_that_has_not_started_cancels_it(related):
    for _ in range(2):
        related.do(removal.remove_applications, RemoveRequest(names=["db"]))
        assert related.deploy("db", provides={"sql": "sql"}).application.waiting
    ran = related.settle()
    assert "db/1" not in ran and ran["db/2"][0] == "install"
    assert [unit.name for unit in related.state.all(Unit)] == ["web/0", "db/2"]


def test_a_forced_relation_outlives_its_application_for_a_survivor_that_is_stuck(related):
    related.do(removal.remove_applications, RemoveRequest(names=["db"], force=True))
    related.reconcile()
    assert [each.name for each in related.state.all(Application)] == ["web"]
    related.deploy("db", provides={"sql": "sql"})
    related.relate("db", "web")
    assert related.settle()["web/0"][:3] == [
        "sql-relation-departed db/0",
        "sql-relation-broken",
        "sql-relation-created",
    ]
    assert [each.id for each in related.state.all(Relation)] == [1]


def test_only_a_machine_that_was_made_for_a_unit_goes_with_it(bench):
    bench.do(machines.add_requested, AddMachinesRequest())
    bench.deploy("db", units=2, placements=["0"])
    with pytest.raises(Refused, match="it hosts db/0"):
        bench.do(removal.remove_machines, RemoveRequest(names=["0"]))
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    bench.settle()
    assert [each.name for each in bench.state.all(Machine) if machines.is_vacated(bench.state, each)] == ["1"]


def test_a_removal_of_any_size_can_be_repeated(bench):
    bench.deploy("db", units=251, storage={"data": {"minimum": 1}})
    for number in range(250):
        bench.deploy(f"app{number}", units=0)
    removals = [
        (removal.remove_units, [f"db/{number}" for number in range(250)]),
        (removal.remove_machines, [str(number) for number in range(250)]),
        (storage.remove_requested, [f"data/{number}" for number in range(250)]),
        (removal.remove_applications, [f"app{number}" for number in range(250)]),
    ]
    for remove, names in removals:
        bench.do(remove, RemoveRequest(names=names, force=True))
    bench.reconcile()
    for table, module in (Machine, machines), (Storage, storage):
        for each in bench.state.all(table):
            if module.is_vacated(bench.state, each):
                bench.do(module.forget, each)
    for remove, names in removals:
        notes = bench.do(remove, RemoveRequest(names=names)).notes
        assert len(notes) == 250 and all(note.endswith("has already been removed") for note in notes)


@pytest.mark.parametrize(
    ("remove", "name"),
    [
        (removal.remove_units, "db/1"),
        (removal.remove_machines, "10"),
        (storage.remove_requested, "data/1"),
        (storage.detach_requested, "dat/0"),
    ],
)
def test_a_removal_of_what_never_was_does_not_suggest_a_living_sibling(bench, remove, name):
    bench.deploy("db", storage={"data": {"minimum": 1}})
    with advice.raises(NotFound, match=f'"{name}" not found; `ctl \\w+` shows what there is$'):
        bench.do(remove, RemoveRequest(names=[name]))


def test_the_units_that_a_machine_is_said_to_host_can_be_removed_as_listed(bench):
    bench.deploy("web")
    bench.deploy("agent", 0, subordinate=True, requires={"host": {"interface": "juju-info", "container_scope": True}})
    bench.relate("agent", "web")
    bench.settle()
    with advice.raises(Refused, match="it hosts agent/0, web/0; remove those units first"):
        bench.do(removal.remove_machines, RemoveRequest(names=["0"]))
    bench.do(removal.remove_units, RemoveRequest(names=["agent/0", "web/0"]))
    bench.do(removal.remove_machines, RemoveRequest(names=["0"]))


def test_required_storage_is_removed_as_its_refusals_advise(bench):
    bench.deploy("db", storage={"data": {"minimum": 1}})
    bench.settle()
    for refused in storage.remove_requested, storage.detach_requested:
        with advice.raises(Refused, match="`ctl detach-storage data/0 --force`"):
            bench.do(refused, RemoveRequest(names=["data/0"]))
    bench.do(storage.detach_requested, RemoveRequest(names=["data/0"], force=True))
    bench.do(storage.remove_requested, RemoveRequest(names=["data/0"]))


def test_a_refresh_gives_every_unit_the_new_storage_that_it_asks_for(bench):
    bench.deploy("db", units=2)
    request = RefreshRequest(application="db", charm=bench.charm("db", storage={"logs": {}}))
    request.storage["logs"].count = 2
    assert not bench.do(refresh.refresh, request).notes
    assert bench.state.count(Storage) == 4
    more = RefreshRequest(application="db", storage={"logs": {"count": 3}})
    assert "only new units of db get 3" in bench.do(refresh.refresh, more).notes[0]


@pytest.mark.parametrize("endpoints", [{}, {"provides": {"sql": "other"}}, {"requires": {"sql": "sql"}}])
def test_a_refresh_may_not_strand_a_relation(related, endpoints):
    with pytest.raises(Refused, match='would break relation "web:sql db:sql"'):
        related.do(refresh.refresh, RefreshRequest(application="db", charm=related.charm("db", **endpoints)))


def test_an_archive_that_no_change_remembers_goes_when_its_last_unit_has_upgraded(bench):
    old = bench.deploy("db", units=2).application.charm.digest
    bench.settle()
    bench.do(refresh.refresh, RefreshRequest(application="db", charm=bench.charm("db")))
    bench.do(lambda txn: txn.delete_all(txn.all(ModelChange)))
    for unit, state in (("db/0", Archive.READY), ("db/1", Archive.COLLECTING)):
        assert bench.settle(unit) == {unit: ["upgrade-charm", "config-changed"]}
        assert bench.state.get(Archive, old).state == state


@pytest.mark.parametrize(("told", "outage_ends", "replaced_after"), [(False, 0, 10), (True, 0, 35), (False, 20, 30)])
def test_a_silent_leader_is_replaced(bench, told, outage_ends, replaced_after):
    bench.deploy("db", units=2)
    bench.reconcile()
    start, attempt = bench.now, bench.begin("db/0")
    if told:
        assert bench.do(tools.hold_leadership, attempt).leader
    bench.do(machines.agent_lost, "0", "session", start)
    bench.listening_since = start + outage_ends
    for later, expected in ((replaced_after - 0.1, "db/0"), (replaced_after, "db/1")):
        bench.now = start + later
        bench.reconcile()
        assert leader(bench, "db") == expected


class TestApply:
    @pytest.fixture
    def bundle(self, bench):
        db, web = bench.charm("db", provides={"sql": "sql"}), bench.charm("web", requires={"sql": "sql"})
        return Bundle(
            applications=[
                {
                    "name": "db",
                    "charm": db,
                    "units": 2,
                    "placements": ["7", "new"],
                    "options": {"level": Value(text="3")},
                },
                {"name": "api", "charm": web, "units": 3, "placements": ["db"]},
            ],
            machines=[{"label": "7"}],
            relations=[{"endpoints": ["db", "api"]}],
        )

    @staticmethod
    def apply(bench, bundle, **flags):
        plan = bench.do(apply.apply, ApplyRequest(bundle=bundle, **flags))
        return [f"{Difference.Kind.Name(each.kind)} {each.entity} {each.name}" for each in plan.differences]

    def test_units_are_placed_and_labels_keep_their_meaning(self, bench, bundle):
        self.apply(bench, bundle)
        bundle.applications[0].units = 3
        bundle.applications[0].placements.append("7")
        assert self.apply(bench, bundle) == ["ADD unit db/2"]
        placed = {unit.name: unit.machine for unit in bench.state.all(Unit)}
        assert placed == {"db/0": "0", "db/1": "1", "db/2": "0", "api/0": "0", "api/1": "1", "api/2": "2"}

    def test_a_dry_run_a_repeat_and_a_bad_bundle_change_nothing(self, bench, bundle):
        planned = self.apply(bench, bundle, dry_run=True)
        assert not bench.state.all(Application)
        assert self.apply(bench, bundle) == planned
        assert self.apply(bench, bundle, prune=True) == []
        bundle.applications[1].units = 4
        bundle.applications[0].options["level"].text = "high"
        with pytest.raises(InvalidInput, match='application "db" of the bundle'):
            self.apply(bench, bundle)
        assert (bench.state.count(ModelChange), bench.state.count(Unit)) == (1, 5)

    def test_only_prune_removes_what_is_left_out_and_a_rollback_brings_it_back(self, bench, bundle):
        self.apply(bench, bundle)
        bench.settle()
        less = Bundle(applications=[{"name": "db", "charm": bundle.applications[0].charm, "units": 2}])
        assert self.apply(bench, less) == []
        assert self.apply(bench, less, prune=True) == [
            "REMOVE application api",
            "REMOVE relation api:sql db:sql",
            "CHANGE option db level",
        ]
        bench.settle()

        plan = bench.do(rollback.rollback, RollbackRequest())
        assert any("api was already removed, so it comes back empty" in note for note in plan.notes)
        assert self.apply(bench, bundle, prune=True) == []
        assert not bench.do(rollback.rollback, RollbackRequest()).differences

    def test_a_machine_that_the_bundle_lacks_cannot_be_mapped(self, bench, bundle):
        with pytest.raises(InvalidInput, match='cannot map machine "8"'):
            self.apply(bench, bundle, machines={"8": "0"})

    def test_history_is_bounded(self, bench, bundle):
        for level in range(history.CHANGES_KEPT + 2):
            bundle.applications[0].options["level"].integer = level
            self.apply(bench, bundle)
        assert bench.state.count(ModelChange) == history.CHANGES_KEPT
        with pytest.raises(NotFound, match="those from 3 to 22 are kept"):
            bench.do(rollback.rollback, RollbackRequest(to=2))
