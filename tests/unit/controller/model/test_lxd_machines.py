"""Which placements mean LXD, and when a unit hears of a volume."""

import pytest

from charmwire import machine_kinds
from charmwire.errors import Refused
from charmwire.v1.bundles_pb2 import ApplyRequest
from charmwire.v1.charm_pb2 import StorageSpec
from charmwire.v1.common_pb2 import Value
from charmwire.v1.hosts_pb2 import InviteRequest
from charmwire.v1.operator_pb2 import (
    AddMachinesRequest,
    AddStorageRequest,
    AddUnitsRequest,
    ConfigureModelRequest,
    DeployRequest,
    RemoveRequest,
)
from charmwire.v1.records_pb2 import ControllerRun, Machine, ProviderInfo, Storage
from charmwire_controller.model import applications, machines, models, removal, storage, units
from charmwire_controller.model.bundles import apply, export


def offer_lxd(bench, problem=""):
    info = ProviderInfo(traits=machine_kinds.traits("lxd"), problem=problem)
    bench.shared.put(ControllerRun(controller="0", providers={"lxd": info}))


def configure(bench, **settings):
    given = {name.replace("_", "-"): Value(text=text) for name, text in settings.items()}
    bench.do(models.configure, ConfigureModelRequest(set=given))


def add(bench, placement):
    (name,) = bench.do(machines.add_requested, AddMachinesRequest(placement=placement)).names
    return bench.state.get(Machine, name)


KINDS = {
    "LXD where there is one": ("", {}, "lxd:new", "lxd"),
    "else our own container": ("no daemon", {}, "lxd:new", "container"),
    "a remote needs no daemon here": ("no daemon", {"lxd_remote": "far"}, "lxd:new", "lxd"),
    "the model prefers ours": ("", {"default_machine": "container"}, "lxd:new", "container"),
    "asked for by name": ("", {"default_machine": "container"}, "lxd", "lxd"),
    "ours by name": ("", {"default_machine": "lxd"}, "container", "container"),
    "the default": ("", {"default_machine": "lxd"}, "", "lxd"),
}


@pytest.mark.parametrize(("problem", "settings", "placement", "kind"), KINDS.values(), ids=KINDS.keys())
def test_the_kind_that_a_placement_means(bench, problem, settings, placement, kind):
    offer_lxd(bench, problem)
    configure(bench, **settings)
    assert add(bench, placement).provider == kind


def test_lxd_by_name_never_falls_back(bench):
    offer_lxd(bench, "no daemon")
    with pytest.raises(Refused, match="kind lxd: no daemon"):
        add(bench, "lxd")


def test_a_container_on_another_host_takes_an_lxd_remote(bench):
    offer_lxd(bench)
    bench.do(machines.invite, InviteRequest())
    with pytest.raises(Refused, match="set lxd-remote"):
        add(bench, "lxd:0")
    configure(bench, lxd_remote="far")
    machine = add(bench, "lxd:0")
    assert (machine.provider, machine.beside) == ("lxd", "0")


def test_the_remote_can_be_corrected_until_something_is_made_there(bench):
    configure(bench, lxd_remote="typo")
    add(bench, "lxd")
    configure(bench, lxd_remote="far")
    bench.do(models.begin_using_lxd, "far")
    with pytest.raises(Refused, match="far has machine 0"):
        configure(bench, lxd_remote="other")


@pytest.fixture
def db(bench):
    offer_lxd(bench)
    charm = bench.charm("db", storage={"data": StorageSpec(minimum=1, minimum_size_mib=100)})
    bench.do(applications.deploy, DeployRequest(charm=charm, placements=["lxd"], storage={"data": {"size_mib": 2048}}))
    return bench


def attach(bench, name, problem=""):
    bench.do(storage.volume_attached, bench.state.get(Storage, name), problem)


def test_no_hook_runs_before_the_volume_is_attached(db):
    attach(db, "data/0", "the pool is full")
    assert not any(db.settle().values())
    attach(db, "data/0")
    assert db.settle()["db/0"][:2] == ["data-storage-attached", "install"]
    assert db.state.get(Storage, "data/0").problem == ""


def test_the_size_is_remembered_and_never_below_the_charms_minimum(db):
    db.do(units.add_requested, AddUnitsRequest(application="db", placements=["lxd"]))
    db.do(storage.add_requested, AddStorageRequest(unit="db/0", storage={"data": {"size_mib": 1}}))
    assert [db.state.get(Storage, f"data/{number}").size_mib for number in range(3)] == [2048, 2048, 100]
    assert export.export(db.state).applications[0].storage["data"].size_mib == 2048


def test_a_volume_moves_only_among_lxd_machines_and_a_late_report_does_not_count(db):
    tried = db.state.get(Storage, "data/0")
    db.do(removal.remove_units, RemoveRequest(names=["db/0"]))
    db.settle()
    with pytest.raises(Refused, match="it is a volume of lxd"):
        db.do(units.add_requested, AddUnitsRequest(application="db", placements=["host"], attach_storage=["data/0"]))
    db.do(units.add_requested, AddUnitsRequest(application="db", placements=["lxd"], attach_storage=["data/0"]))
    db.do(storage.volume_attached, tried)
    assert db.state.get(Storage, "data/0").attaching


def test_only_a_machine_whose_removal_has_failed_can_be_abandoned(bench):
    offer_lxd(bench)
    add(bench, "lxd")
    add(bench, "local")
    for name in "01":
        bench.state.get(Machine, name).problem = "no daemon"
    with pytest.raises(Refused, match="cannot abandon machine 0"):
        bench.do(machines.remove_requested, RemoveRequest(names=["0"], abandon=True))
    bench.do(machines.remove_requested, RemoveRequest(names=["0", "1"]))
    with pytest.raises(Refused, match="cannot abandon machine 1"):
        bench.do(machines.remove_requested, RemoveRequest(names=["1"], abandon=True))
    bench.do(machines.remove_requested, RemoveRequest(names=["0"], abandon=True))
    assert [each.name for each in bench.state.all(Machine)] == ["1"]


def test_only_a_volume_whose_removal_has_failed_can_be_abandoned(db):
    db.do(removal.remove_units, RemoveRequest(names=["db/0"], force=True))
    db.settle()
    db.do(storage.remove_requested, RemoveRequest(names=["data/0"]))
    with pytest.raises(Refused, match="cannot abandon storage data/0"):
        db.do(storage.remove_requested, RemoveRequest(names=["data/0"], abandon=True))
    db.do(storage.removal_failed, "data/0", "no daemon")
    db.do(storage.remove_requested, RemoveRequest(names=["data/0"], abandon=True))
    assert not db.state.all(Storage)


@pytest.mark.parametrize(("kind", "ignored"), [("lxd", "tags"), ("local", "mem, tags")])
def test_constraints_that_have_no_effect_are_named(bench, kind, ignored):
    configure(bench, default_machine=kind)
    wanted = {"arch": "amd64", "mem": "1024M", "tags": "ssd", "spaces": ""}
    other = {"name": "other", "charm": bench.charm("other"), "units": 1, "constraints": wanted}
    replies = [
        bench.do(applications.deploy, DeployRequest(charm=bench.charm("app"), units=2, constraints=wanted)),
        bench.do(units.add_requested, AddUnitsRequest(application="app")),
        bench.do(machines.add_requested, AddMachinesRequest(constraints=wanted)),
        bench.do(apply.apply, ApplyRequest(bundle={"applications": [other]})),
    ]
    assert [list(each.notes) for each in replies] == [[f"{kind} machines ignore these constraints: {ignored}"]] * 4
