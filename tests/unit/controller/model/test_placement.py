"""A bundle that is deployed again fills the places that have become empty."""

import itertools

import pytest

from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle
from charmwire.v1.operator_pb2 import AddMachinesRequest, RemoveRequest
from charmwire.v1.records_pb2 import Machine, Unit
from charmwire_controller.model import machines, removal
from charmwire_controller.model.bundles import apply

LAYOUTS = {
    "spread": {"db": "0 1", "web": "0 1"},
    "crossed": {"db": "0 1 2", "web": "2 1 0"},
    "uneven": {"db": "0 1", "web": "0"},
    "doubled": {"db": "0 0 1", "web": "1 0"},
    "alone": {"db": "0 1 2"},
    "partly new": {"db": "0 new", "web": "new 0"},
    "beside an application": {"db": "new new", "web": "db db db"},
    "beside its units": {"db": "new new new", "api": "db/2 db/0"},
    "a chain": {"db": "0 1", "web": "db db", "api": "web/1"},
    "containers": {"db": "0 lxd:0", "web": "lxd:0 db/1"},
}


def bundle_of(bench, layout):
    charm = bench.charm("node")
    labels = sorted({target for to in layout.values() for target in to.split() if target.isdigit()})
    return Bundle(
        applications=[
            {"name": name, "charm": charm, "units": len(to.split()), "placements": to.split()}
            for name, to in layout.items()
        ],
        machines=[{"label": label, "constraints": {"cores": label}} for label in labels],
    )


def spread(bench):
    """What each machine is like and which applications it hosts, whatever the numbers."""
    living = [unit for unit in bench.state.all(Unit) if not queries.is_dying(unit)]
    return sorted(
        (sorted(unit.name.split("/")[0] for unit in living if unit.machine == each.name), each.provider, cores)
        for each in bench.state.all(Machine)
        if any(unit.machine == each.name for unit in living)
        for cores in [each.constraints.get("cores", "")]
    )


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS.keys())
@pytest.mark.parametrize("lost", [1, 2])
def test_lost_units_come_back_in_the_empty_places(bench, layout, lost):
    request = ApplyRequest(bundle=bundle_of(bench, layout))
    bench.do(apply.apply, request)
    wanted = spread(bench)
    for positions in itertools.combinations(range(bench.state.count(Unit)), lost):
        names = sorted(unit.name for unit in bench.state.all(Unit))
        bench.do(removal.remove_units, RemoveRequest(names=[names[each] for each in positions], force=True))
        bench.reconcile()
        bench.do(apply.apply, request)
        assert spread(bench) == wanted, [names[each] for each in positions]


def test_a_mapped_machine_gets_its_unit_back(bench):
    bench.do(machines.add_requested, AddMachinesRequest(count=2))
    request = ApplyRequest(bundle=bundle_of(bench, {"db": "0 1"}), use_existing_machines=True)
    bench.do(apply.apply, request)
    bench.do(removal.remove_units, RemoveRequest(names=["db/0"]))
    bench.do(apply.apply, request)
    assert bench.state.get(Unit, "db/2").machine == "0"


def test_a_unit_goes_beside_one_that_was_placed_by_hand(bench):
    bench.do(machines.add_requested, AddMachinesRequest(count=2))
    charm = bench.deploy("db", units=2, placements=["1", "0"]).application.charm.digest
    wanted = [{"name": "db", "charm": charm, "units": 2}, {"name": "web", "charm": charm, "units": 1}]
    wanted[1]["placements"] = ["db/0"]
    bench.do(apply.apply, ApplyRequest(bundle=Bundle(applications=wanted)))
    assert bench.state.get(Unit, "web/0").machine == "1"
