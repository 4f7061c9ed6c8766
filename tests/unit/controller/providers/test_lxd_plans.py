"""What we ask of LXD, and where we find it. Nothing here calls a daemon."""

import pytest

from charmwire import cidrs
from charmwire.errors import Refused
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire_controller.providers.lxd import plans, publishing, remotes

MODEL = "0f6c1d52-0000-4000-8000-00001234abcd"
PROFILE = {"devices": {"disk0": {"type": "disk", "path": "/", "pool": "fast"}, "eth0": {"type": "nic"}}}
CONFIG = """\
default-remote: local
remotes:
  local: {addr: "unix://"}
  far: {addr: "https://10.0.0.7:8443", project: team}
  mirror: {addr: "https://mirror.test", protocol: simplestreams, public: true}
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "config.yml").write_text(CONFIG)
    return {"LXD_CONF": str(tmp_path), "LXD_DIR": str(tmp_path)}


def test_constraints_become_limits_and_a_root_disk():
    constraints = {"cores": "2", "mem": "4096M", "root-disk": "10240M", "root-disk-source": "slow"}
    request = plans.instance(MODEL, "3", constraints, PROFILE)
    assert (request["name"], request["type"]) == ("charmwire-1234abcd-3", "container")
    assert (request["config"]["limits.cpu"], request["config"]["limits.memory"]) == ("2", "4096MiB")
    assert request["devices"] == {"disk0": {"type": "disk", "path": "/", "pool": "slow", "size": "10240MiB"}}


def test_empty_constraints_set_no_limit():
    request = plans.instance(MODEL, "0", {"cores": "", "mem": "0M", "root-disk": "", "virt-type": ""}, PROFILE)
    assert not [key for key in request["config"] if key.startswith("limits.")]
    assert request["devices"]["disk0"] == PROFILE["devices"]["disk0"]


def test_a_virtual_machine_gets_no_setting_that_is_for_containers():
    request = plans.instance(MODEL, "0", {"virt-type": "virtual-machine"}, PROFILE)
    assert request["type"] == "virtual-machine" and "security.nesting" not in request["config"]


def test_an_unknown_virt_type_and_a_daemon_that_is_not_set_up_are_refused():
    with pytest.raises(Refused, match="use container or virtual-machine"):
        plans.instance(MODEL, "0", {"virt-type": "kvm"}, PROFILE)
    with pytest.raises(Refused, match="lxd init"):
        plans.instance(MODEL, "0", {}, {"devices": {}})


OWNERS = {
    "ours": ("charmwire-1234abcd-0", plans.tags(MODEL, "0"), "0"),
    "our volume": ("charmwire-1234abcd-data-0", plans.tags(MODEL, "data/0"), "data/0"),
    "only the name": ("charmwire-1234abcd-0", None, ""),
    "a copy": ("backup", plans.tags(MODEL, "0"), ""),
    "of a model that ends alike": ("charmwire-1234abcd-0", plans.tags(f"1{MODEL[1:]}", "0"), ""),
}


@pytest.mark.parametrize(("name", "config", "owner"), OWNERS.values(), ids=OWNERS.keys())
def test_it_takes_both_the_name_and_the_tags_to_be_ours(name, config, owner):
    assert plans.owner({"name": name, "config": config}, MODEL) == owner


def test_a_local_alias_is_the_base_or_jujus_name_for_it():
    assert plans.local_aliases("ubuntu@24.04", {}, "amd64") == [
        "ubuntu@24.04",
        "juju/ubuntu@24.04/amd64",
        "ubuntu/24.04",
    ]
    assert all(each.endswith("/vm") for each in plans.local_aliases("a@1", {"virt-type": "virtual-machine"}, "amd64"))
    assert plans.local_aliases("a@1", {"image-id": "golden"}, "amd64") == ["golden"]


SOURCES = {
    "Ubuntu's own": ("lxd", "ubuntu@24.04", "", "ubuntu:24.04"),
    "Incus has no ubuntu remote": ("incus", "ubuntu@24.04", "", "images:ubuntu/24.04/cloud"),
    "another system": ("lxd", "debian@12", "", "images:debian/12"),
    "the constraint wins": ("lxd", "ubuntu@24.04", "mirror:golden/1", "mirror:golden/1"),
}


@pytest.mark.parametrize(("flavour", "base", "image_id", "expected"), SOURCES.values(), ids=SOURCES.keys())
def test_the_image_to_fetch(environment, flavour, base, image_id, expected):
    remote, alias = plans.remote_source(base, {"image-id": image_id}, remotes.image_servers(flavour, environment))
    assert f"{remote.name}:{alias}" == expected


MEMBERS = {
    "LXD chooses": ("", {}, ""),
    "the emptiest zone": ("a,b", {}, "b"),
    "not one that is offline": ("a,down", {}, "a"),
    "where its volume is": ("a,b", {"storage data/0": "a"}, "a"),
    "beside a machine": ("", {"machine 0": "a"}, "a"),
}


@pytest.mark.parametrize(("zones", "required", "member"), MEMBERS.values(), ids=MEMBERS.keys())
def test_the_cluster_member(zones, required, member):
    assert plans.member(zones, required, ["a", "b"], {"a": 2, "b": 1}) == member


def test_wishes_for_different_members_are_refused():
    with pytest.raises(Refused, match="storage data/0 is on b, but the machine must be on a"):
        plans.member("", {"machine 0": "a", "storage data/0": "b"}, ["a", "b"], {})


def test_only_a_controller_on_loopback_needs_a_proxy_and_other_devices_stay():
    record = {"devices": {"gpu": {"type": "gpu"}, f"{plans.CONTROLLER_DEVICE}1": {}}}
    wanted = plans.controller_devices(["127.0.0.1:17070", "10.0.0.5:17071"])
    assert plans.replace_devices(record, plans.CONTROLLER_DEVICE, wanted)
    assert list(record["devices"]) == ["gpu", f"{plans.CONTROLLER_DEVICE}17070"]
    assert not plans.replace_devices(record, plans.CONTROLLER_DEVICE, wanted)


def test_servers_are_the_users_own(environment, tmp_path):
    assert remotes.server("local", environment).socket == f"{tmp_path}/unix.socket"
    assert remotes.server("far", environment) == remotes.Remote("far", "https://10.0.0.7:8443", "lxd", "team", tmp_path)


@pytest.mark.parametrize(("name", "why"), [("fra", "no LXD remote"), ("mirror", "serves only images")])
def test_a_remote_that_runs_no_instances_is_refused(environment, name, why):
    with pytest.raises(Refused, match=why):
        remotes.server(name, environment)


def test_incus_is_found_by_its_own_variables(tmp_path):
    (tmp_path / "config.yml").write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode())
    environment = {"INCUS_CONF": str(tmp_path), "INCUS_DIR": "/elsewhere"}
    assert remotes.server("local", environment).socket == "/elsewhere/unix.socket"
    assert remotes.server("far", environment).project == "team"


@pytest.mark.parametrize("text", ["remotes: [", "remotes: {far: {}}", "- a", "remotes: {far: 3}"])
def test_a_broken_configuration_is_named(environment, tmp_path, text):
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(Refused, match=r"cannot read .*config\.yml"):
        remotes.server("far", environment)


def test_a_missing_daemon_is_a_problem_until_its_socket_is_there(environment, tmp_path):
    assert "neither LXD nor Incus" in remotes.local_problem(environment)
    (tmp_path / "unix.socket").touch()
    assert remotes.local_problem(environment) == ""


def test_a_published_range_is_a_proxy_to_the_machines_own_address():
    port = PublishedPort(protocol="udp", first=80, last=82, host="10.0.0.1", host_port=20000, cidrs=cidrs.EVERYBODY)
    connect = {"type": "proxy", "connect": "udp:10.78.0.5:80-82"}
    assert publishing.device(port, "10.78.0.5", nat=False) == connect | {"listen": "udp:0.0.0.0:20000-20002"}
    nat = {"listen": "udp:10.0.0.1:20000-20002", "nat": "true"}
    assert publishing.device(port, "10.78.0.5", nat=True) == connect | nat
