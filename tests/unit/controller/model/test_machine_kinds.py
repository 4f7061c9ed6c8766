"""The choice of a kind of machine sticks, and host is only ever explicit."""

import pytest

from charmwire import errors, settings
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle, RollbackRequest
from charmwire.v1.controller_pb2 import ConfigureControllerRequest
from charmwire.v1.hosts_pb2 import InviteRequest
from charmwire.v1.operator_pb2 import AddMachinesRequest, AddUnitsRequest, ConfigureModelRequest, RemoveRequest
from charmwire.v1.records_pb2 import Machine
from charmwire_controller.model import controller_settings, machines, models, units
from charmwire_controller.model.bundles import apply, export, rollback
from charmwire_controller.views import confinement


def kinds(bench, name="app"):
    living = export.living_units(bench.state, queries.newest_application(bench.state, name))
    return " ".join(bench.state.get(Machine, unit.machine).provider for unit in living)


def add_unit(bench, *placements):
    bench.do(units.add_requested, AddUnitsRequest(application="app", placements=placements))


def configure(bench, **given):
    changes = {name.replace("_", "-"): {"text": text} for name, text in given.items()}
    bench.do(models.configure, ConfigureModelRequest(set=changes))


def as_owner(bench, **request):
    return bench.do(lambda txn: controller_settings.configure(txn.shared, ConfigureControllerRequest(**request))).notes


def bundle(bench, units=1, **fields):
    return Bundle(applications=[{"name": "app", "charm": bench.charm("app"), "units": units, **fields}])


@pytest.mark.parametrize(
    ("placements", "expected"),
    [
        ([], "local local local"),
        (["container"], "container container container"),
        (["container", "new"], "container local container"),
        (["container", "host"], "container host host"),
    ],
)
def test_later_units_get_the_last_kind_that_was_named(bench, placements, expected):
    bench.deploy("app", units=2, placements=placements)
    add_unit(bench)
    assert kinds(bench) == expected


def test_an_application_keeps_its_kind_when_the_default_changes(bench):
    configure(bench, default_machine="container")
    bench.deploy("app")
    configure(bench, default_machine="local")
    add_unit(bench)
    assert kinds(bench) == "container container"


@pytest.mark.parametrize(("first", "next_"), [("container", "container"), ("host", "local")])
def test_a_machine_that_was_named_by_number_passes_on_any_kind_but_host(bench, first, next_):
    bench.do(machines.add_requested, AddMachinesRequest(placement=first))
    bench.deploy("app", placements=["0"])
    add_unit(bench)
    assert kinds(bench) == f"{first} {next_}"


def test_a_bundle_that_names_no_kind_keeps_the_applications(bench):
    bench.deploy("app", placements=["container"])
    bench.do(apply.apply, ApplyRequest(bundle=bundle(bench, units=2), prune=True))
    assert kinds(bench) == "container container"


def test_an_exported_bundle_makes_the_same_kinds_elsewhere(bench):
    bench.deploy("app", units=2, placements=["local", "container"])
    other = type(bench)()
    other.charm("app")
    other.do(apply.apply, ApplyRequest(bundle=export.export(bench.state)))
    add_unit(other)
    assert kinds(other) == "local container container"


def test_a_rollback_restores_the_kind(bench):
    bench.deploy("app", placements=["container"])
    bench.do(apply.apply, ApplyRequest(bundle=bundle(bench, units=2, machine_kind="local")))
    assert kinds(bench) == "container local"
    bench.do(rollback.rollback, RollbackRequest())
    add_unit(bench)
    assert kinds(bench) == "container container"


@pytest.mark.parametrize("asking", [{"machine_kind": "host"}, {"placements": ["host"]}, {"placements": ["0"]}])
def test_a_bundle_gets_a_host_machine_only_with_consent(bench, asking):
    wanted = bundle(bench, **asking)
    wanted.machines.add(label="0", kind="host")
    with pytest.raises(errors.Refused, match="asks for a host machine"):
        bench.do(apply.apply, ApplyRequest(bundle=wanted))
    bench.do(apply.apply, ApplyRequest(bundle=wanted, allow_host=True))
    assert kinds(bench) == "host"


def test_a_unit_whose_machine_cannot_be_made_again_comes_back_on_the_applications_kind(bench):
    bench.deploy("app", placements=["container"])
    bench.do(machines.invite, InviteRequest())
    add_unit(bench, "1")
    bench.do(apply.apply, ApplyRequest(bundle=bundle(bench), prune=True))
    bench.do(machines.remove_requested, RemoveRequest(names=["1"], force=True))
    bench.do(rollback.rollback, RollbackRequest())
    assert kinds(bench) == "container container"


def test_a_reset_returns_to_the_controllers_default(bench):
    as_owner(bench, set={"default-machine": {"text": "container"}})
    configure(bench, default_machine="host")
    bench.do(models.configure, ConfigureModelRequest(reset=["default-machine"]))
    assert settings.text(queries.model(bench.state), "default-machine") == "container"


def test_the_owner_can_forbid_every_way_to_the_host(bench):
    bench.deploy("app", placements=["host"])
    bench.deploy("log", 0, subordinate=True, requires={"host": {"interface": "juju-info", "container_scope": True}})
    as_owner(bench, allow_host=False)
    for attempt in (
        lambda: bench.relate("app", "log"),
        lambda: add_unit(bench),
        lambda: add_unit(bench, "0"),
        lambda: bench.do(machines.add_requested, AddMachinesRequest(placement="host")),
        lambda: configure(bench, default_machine="host"),
        lambda: configure(bench, shared_folders="/srv:ro"),
        lambda: as_owner(bench, set={"default-machine": {"text": "host"}}),
    ):
        with pytest.raises(errors.PermissionDenied, match="keeps charms off its host"):
            attempt()
    add_unit(bench, "local")
    assert kinds(bench) == "host local"


@pytest.mark.parametrize(
    ("text", "folders"),
    [
        ("", {}),
        (" /srv/a/ , /home/é b:ro,", {"/srv/a": True, "/home/é b": False}),
        ("/srv/a/b,/srv", {"/srv": True}),
        ("/srv:ro,/srv/a", {"/srv": False, "/srv/a": True}),
    ],
)
def test_shared_folders_are_read(text, folders):
    assert settings.shared_folders(text) == folders


@pytest.mark.parametrize("text", ["data", "~/data", "/", "//", "/proc/1", "/srv/../proc", "/srv,/srv/a:ro"])
def test_some_folders_cannot_be_shared(text):
    with pytest.raises(errors.InvalidInput):
        settings.shared_folders(text)


@pytest.mark.parametrize(
    ("output", "lack"),
    [
        ("E: Could not open lock file /var/lib/dpkg/lock-frontend - open (13: Permission denied)", "a writable system"),
        ("OSError: [Errno 30] Read-only file system: '/etc/app.conf'", "a writable system"),
        ("useradd: cannot lock /etc/passwd; try again later.", "a writable system"),
        ("dpkg: error: requested operation requires superuser privilege", "root"),
        ("System has not been booted with systemd as init system (PID 1). Can't operate.", "a service manager"),
        ("Command '['apt-get', 'update']' returned non-zero exit status 100.", "a system of its own"),
        ("./dispatch: 3: ./src/charm.py: Permission denied", ""),
        ("KeyError: 'port'", ""),
    ],
)
def test_what_a_failed_hook_lacked(output, lack):
    assert confinement.lack(output) == lack
