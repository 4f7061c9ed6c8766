"""Storage that outlives its unit: what --destroy-storage spares, and what new units can take again."""

import pytest

from charmwire.errors import Reason
from charmwire.state import queries
from charmwire.state.snapshot import copy
from charmwire.v1.bundles_pb2 import ApplyRequest
from charmwire.v1.charm_pb2 import StorageSpec
from charmwire.v1.operator_pb2 import AddStorageRequest, AddUnitsRequest, RemoveRequest
from charmwire.v1.records_pb2 import Storage, Unit
from charmwire_controller.model import removal, storage, units
from charmwire_controller.model.bundles import apply


def test_storage_that_is_being_detached_outlives_its_unit(bench):
    bench.deploy("db", storage={"data": StorageSpec(minimum=1)})
    bench.do(storage.add_requested, AddStorageRequest(unit="db/0", storage={"data": {}}))
    bench.settle()
    bench.do(storage.detach_requested, RemoveRequest(names=["data/1"]))
    bench.do(removal.remove_units, RemoveRequest(names=["db/0"], destroy_storage=True, force=True))
    bench.settle()
    assert {each.name: queries.is_dying(each) for each in bench.state.all(Storage)} == {"data/0": True, "data/1": False}


@pytest.fixture
def shrunk(bench):
    """db/0 is left of three, and db/1 and db/2 have left data/1 and data/2."""
    bench.deploy("db", units=3, storage={"data": StorageSpec(minimum=1, maximum=2)})
    bench.settle()
    bench.do(removal.remove_units, RemoveRequest(names=["db/1", "db/2"]))
    bench.settle()
    return bench


def grow(bench, count=1, **fields):
    return bench.do(units.add_requested, AddUnitsRequest(application="db", count=count, **fields))


def holders(bench):
    return {each.name: each.unit or f"left by {each.last_unit}" for each in bench.state.all(Storage)}


def test_new_units_start_empty_and_the_operator_is_told_what_they_could_have_had(shrunk):
    (hint,) = grow(shrunk).hints
    assert (hint.reason, hint.text) == (
        Reason.STORAGE_LEFT_BEHIND,
        "removed units of db left storage data/2 (from db/2)",
    )
    assert holders(shrunk) == {"data/0": "db/0", "data/1": "left by db/1", "data/2": "left by db/2", "data/3": "db/3"}


def test_each_new_unit_takes_what_one_old_unit_left(shrunk):
    reply = grow(shrunk, 3, reuse_storage=True)
    assert reply.notes == ["db/3 takes storage data/2 (from db/2)", "db/4 takes storage data/1 (from db/1)"]
    assert holders(shrunk) == {"data/0": "db/0", "data/1": "db/4", "data/2": "db/3", "data/3": "db/5"}
    assert "data-storage-attached" in shrunk.settle()["db/3"]
    assert "no removed unit" in grow(shrunk, reuse_storage=True).notes[0]


def test_a_bundle_that_scales_up_is_offered_it_too(shrunk):
    charm = queries.newest_application(shrunk.state, "db").charm.digest
    bundle = {"applications": [{"name": "db", "charm": charm, "units": 2}]}
    (hint,) = shrunk.do(apply.apply, ApplyRequest(bundle=bundle, dry_run=True)).hints
    assert hint.reason == Reason.STORAGE_LEFT_BEHIND
    shrunk.do(apply.apply, ApplyRequest(bundle=bundle, reuse_storage=True))
    assert holders(shrunk) == {"data/0": "db/0", "data/1": "left by db/1", "data/2": "db/3"}


def test_dry_runs_change_nothing(shrunk):
    before = holders(shrunk)
    assert grow(shrunk, dry_run=True).hints and not shrunk.state.get(Unit, "db/3")
    reply = shrunk.do(storage.remove_requested, RemoveRequest(names=["data/0", "data/1"], force=True, dry_run=True))
    assert reply.notes == ["data/0, attached to db/0", "data/1, last used by db/1"]
    assert holders(shrunk) == before and not any(map(queries.is_dying, shrunk.state.all(Storage)))


def test_nothing_is_offered_that_is_dying_out_of_reach_or_a_living_units(shrunk):
    shrunk.do(storage.remove_requested, RemoveRequest(names=["data/1"]))
    stuck = copy(shrunk.state.get(Storage, "data/2"))
    stuck.remote = True
    shrunk.state.put(stuck)
    shrunk.do(storage.detach_requested, RemoveRequest(names=["data/0"], force=True))
    shrunk.settle()
    assert holders(shrunk)["data/0"] == "left by db/0" and not grow(shrunk).hints
