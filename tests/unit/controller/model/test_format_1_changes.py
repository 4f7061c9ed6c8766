"""Changes that format 1 stored, as copies of the whole model, are converted and then roll back like any other."""

import pytest

from charmwire.errors import Refused
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import TABLES
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, ModelChange, RollbackRequest
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import Tombstone
from charmwire_controller import migration
from charmwire_controller.model import removal
from charmwire_controller.model.bundles import apply, export, rollback
from charmwire_controller.store.base import Entry


def apply_as_format_1(bench, *wanted, relations=()):
    before = export.export(bench.state)
    bundle = Bundle(applications=wanted, relations=[{"endpoints": each.split()} for each in relations])

    def work(txn):
        txn.cause.entry = f"entry{bench.now}"
        with txn.edit(txn.get(ModelChange, apply.apply(txn, ApplyRequest(bundle=bundle, prune=True)).change)) as change:
            change.before.CopyFrom(before)

    bench.do(work)
    bench.settle()
    bench.now += 1


def migrate(bench):
    for change in bench.state.all(ModelChange):
        change.ClearField("undo")  # Until now it has held the archives, as `before` did in format 1.
    rows = [(table, *row) for table in TABLES.values() for row in bench.state.rows(table)]
    gone = [record for table, _, record in rows if table is Tombstone and record.kind == "application"]
    rows = [row for row in rows if row[0] is not Tombstone]
    listed = [{"name": each.name, "next_unit": each.next_unit} for each in gone]
    rows.append((Tombstone, "application", Tombstone(kind="application", names=listed)))
    old = [Entry(f"{migration.RECORDS}u/{t.__name__}/{key}", each.SerializeToString(), 1) for t, key, each in rows]
    bench.state = Snapshot()
    for entry in migration.convert(old):
        _, table, key = entry.key.removeprefix(migration.RECORDS).split("/", 2)
        bench.state.set(TABLES[table], key, TABLES[table].FromString(entry.value))


def shape(bench):
    bundle = export.export(bench.state)
    found = {each.name: (each.charm, each.units, dict(each.options), each.expose) for each in bundle.applications}
    return found, list(bundle.relations)


def test_each_goes_back_to_what_was_before_it_and_spares_what_came_by_hand(bench):
    db = {"name": "db", "charm": bench.charm("db", provides={"sql": "sql"}), "units": 3}
    web = {"name": "web", "charm": bench.charm("web", requires={"sql": "sql"}), "units": 2}
    apply_as_format_1(bench, db | {"options": {"level": Value(integer=1)}}, web, relations=["db web"])
    first = shape(bench)
    apply_as_format_1(bench, db | {"charm": bench.charm("db"), "units": 1, "expose": True})
    bench.deploy("other")
    migrate(bench)
    assert not any(change.HasField("before") for change in bench.state.all(ModelChange))

    bench.do(rollback.rollback, RollbackRequest())
    applications, relations = shape(bench)
    assert applications.pop("other") and (applications, relations) == first
    bench.do(rollback.rollback, RollbackRequest(to=1))
    assert list(shape(bench)[0]) == ["other"]


def test_a_namesake_that_was_deployed_since_is_left_alone(bench):
    apply_as_format_1(bench, {"name": "db", "charm": bench.charm("db"), "units": 1})
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    bench.settle()
    bench.deploy("db")
    migrate(bench)
    assert not bench.do(rollback.rollback, RollbackRequest()).differences


def test_one_whose_differences_were_cut_short_is_refused(bench):
    bench.state.put(ModelChange(number=1, differences=[{"entity": "unit", "name": f"db/{n}"} for n in range(200)]))
    migrate(bench)
    with pytest.raises(Refused, match="recorded only part of it"):
        bench.do(rollback.rollback, RollbackRequest())


def test_a_removal_from_before_can_be_repeated(bench):
    bench.deploy("db", units=2)
    bench.do(removal.remove_applications, RemoveRequest(names=["db"]))
    bench.settle()
    migrate(bench)
    assert bench.do(removal.remove_units, RemoveRequest(names=["db/1"])).notes
    assert bench.deploy("db").units == ["db/2"]
