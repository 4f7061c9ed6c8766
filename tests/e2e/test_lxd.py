"""Machines from a real LXD daemon, driven by a user who is not root. No namespace here has a way out."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from tests.support import lxd
from tests.support.hosts import Namespace
from tests.support.processes import kill
from tests.support.provider_contract import ProviderContract, wait
from tests.support.scenario import Scenario, show_logs, stage
from tests.support.waiting import eventually

pytestmark = [pytest.mark.image, pytest.mark.timeout(400)]

CHARMS = Path(__file__).parents[2] / "charms"
HERE, THERE = "10.77.0.1", "10.77.0.2"


@pytest.fixture(scope="module")
def site():
    """A host with LXD, the image and a controller that listens only on loopback; and a neighbour of that host."""
    with contextlib.ExitStack() as stack:
        # Not pytest's folder, which only root may enter, and whose path is too long for LXD's sockets.
        folder = Path(tempfile.mkdtemp(prefix="lxd-"))
        stack.callback(shutil.rmtree, folder)
        folder.chmod(0o755)
        host = stack.enter_context(contextlib.closing(Namespace(folder / "host", HERE)))
        host.sh(f"ip link add lan type bridge; ip address add {HERE}/24 dev lan; ip link set lan up")
        neighbour = stack.enter_context(contextlib.closing(Namespace(folder / "neighbour", THERE)))
        host.sh(f"ip link add port master lan up type veth peer name eth0 netns {neighbour.pid}")
        neighbour.sh(f"ip address add {THERE}/24 dev eth0; ip link set eth0 up")
        daemon = stack.enter_context(contextlib.closing(lxd.Daemon(folder / "first", host, "10.78.0")))
        image = lxd.pack_image(folder)
        daemon.set_up("btrfs")
        daemon.lxc("image", "import", image, "--alias", lxd.ALIAS, "--public")
        image.unlink()
        user = lxd.User(folder / "user", host, daemon)
        stack.callback(user.destroy)
        user.ctl("bootstrap", "lxd")
        user.ctl("model-defaults", f"default-base={lxd.ALIAS}")
        user.ctl("model-config", f"default-base={lxd.ALIAS}")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("LXD_DIR", str(daemon.dir))
        yield types.SimpleNamespace(folder=folder, host=host, neighbour=neighbour, daemon=daemon, user=user)


@pytest.fixture(autouse=True)
def _logs(request, site):
    show_logs(request, site.user)
    show_logs(request, site.daemon)


def machine(model, name="0"):
    return model.json("status")["machines"][name]


def problem(model, name="0"):
    return machine(model, name)["machine-status"].get("message", "")


class TestContract(ProviderContract):
    kind = "lxd"

    @stage
    def controller(cls, site):
        return site.user

    def test_no_volume_is_left(self, removed, site):
        assert site.daemon.volumes() == {}


class TestOneMachine(Scenario):
    @stage
    def launched(cls, site, make_charm):
        """The controller is killed as soon as LXD has begun on the instance."""
        site.user.ctl("add-model", "one")
        cls.model = site.user.in_model("one")
        storage = {"data": {"type": "filesystem"}, "logs": {"type": "filesystem", "location": "/srv/logs"}}
        charm = make_charm("app", files={"dispatch": "#!/bin/sh\n"}, storage=storage)
        limits = ("--constraints", "cores=1 mem=300M root-disk=2G", "--storage", "data=32M")
        pid = site.user.pid
        with cls.model.spawn("deploy", charm, *limits):
            eventually(lambda: site.daemon.query("/1.0/instances"))
            kill(pid)
        site.user.ctl("start")
        wait(cls.model)
        cls.name = machine(cls.model)["instance-id"]

    def inside(self, command):
        return self.model.ctl("exec", "--unit", "app/0", command, check=False)

    def test_a_controller_killed_in_mid_launch_makes_one_instance(self, launched, site):
        assert list(site.daemon.instances()) == [self.name]

    def test_its_address_is_the_instances_own(self, launched):
        assert machine(self.model)["dns-name"].startswith("10.78.0.")

    def test_constraints_are_limits(self, launched, site):
        limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
        assert self.inside(f"nproc; {limit}").stdout.split() == ["1", str(300 * 2**20)]
        assert site.daemon.instances()[self.name]["devices"]["root"]["size"] == "2048MiB"

    def test_a_volume_has_the_size_that_was_asked_for(self, launched):
        fill = 'fallocate -l {} "$(storage-get -s data/0 location)/{}"'
        assert self.inside(fill.format("16M", "fits")).returncode == 0
        assert "quota exceeded" in self.inside(fill.format("32M", "too-much")).stderr

    def test_each_volume_is_mounted_where_the_charm_asks(self, launched):
        mounted = self.inside("findmnt -no FSROOT /var/lib/charmwire/storage/data/0; findmnt -no FSROOT /srv/logs")
        assert [each[-6:] for each in mounted.stdout.split()] == ["data-0", "logs-1"]

    def test_the_remote_cannot_change_under_it(self, launched):
        assert "local has machine 0" in self.model.fails("model-config", "lxd-remote=other")

    def test_a_stopped_instance_is_started_again(self, launched, site):
        boot = self.inside("cat /proc/sys/kernel/random/boot_id").stdout
        site.daemon.lxc("stop", "--force", self.name)
        eventually(lambda: site.daemon.instances()[self.name]["status"] == "Running")
        wait(self.model)
        assert self.inside("cat /proc/sys/kernel/random/boot_id").stdout not in ("", boot)

    @stage
    def outage(cls, launched, site):
        with site.daemon.away():
            cls.shown = eventually(lambda: problem(cls.model))
        eventually(lambda: not problem(cls.model))

    def test_the_daemon_going_away_is_shown_until_it_is_back(self, outage, site):
        assert self.shown.startswith(f"cannot reach LXD at {site.daemon.dir}/unix.socket")

    @stage
    def destroyed(cls, outage, site):
        """Somebody has an instance with the next machine's name, and even with a copy of the first one's tags."""
        cls.theirs = cls.name.removesuffix("0") + "1"
        tags = site.daemon.instances()[cls.name]["config"]
        site.daemon.lxc("init", "--empty", cls.theirs, *(f"-c{key}={tags[key]}" for key in tags if "user." in key))
        cls.model.ctl("add-machine")
        cls.refusal = eventually(lambda: problem(cls.model, "1"))
        site.user.ctl("destroy-model", "one", "--no-prompt", "--release-storage")
        cls.instances, cls.volumes = list(site.daemon.instances()), list(site.daemon.volumes())
        site.daemon.lxc("delete", cls.theirs)

    def test_an_instance_that_is_not_ours_is_neither_used_nor_deleted(self, destroyed):
        assert f"{self.theirs} that is not this machine's" in self.refusal
        assert self.instances == [self.theirs]

    def test_released_storage_stays_a_volume(self, destroyed):
        assert sorted(self.volumes) == [self.name.removesuffix("0") + each for each in ("data-0", "logs-1")]


class TestPostgresql(Scenario):
    @stage
    def deployed(cls, site):
        site.user.ctl("add-model", "guestbook")
        cls.model = site.user.in_model("guestbook")
        cls.model.ctl("deploy", CHARMS / "guestbook.yaml")
        wait(cls.model, "--status", "active")
        unit = cls.model.json("status")["applications"]["guestbook"]["units"]["guestbook/0"]
        cls.url = unit["workload-status"]["message"].split()[-1]
        yield
        site.user.ctl("destroy-model", "guestbook", "--no-prompt", "--force", "--destroy-storage")

    def test_it_serves_a_row(self, deployed, site):
        reply = site.host.sh(f"curl -fsS --noproxy '*' --max-time 10 {self.url} --data-binary 'a row'")
        assert reply == "Hello from PostgreSQL\na row\n"

    @classmethod
    def answers(cls, client, port):
        return client.run(f"curl -fsS --noproxy '*' --max-time 5 http://{HERE}:{port}/").stdout.startswith("Hello")

    @classmethod
    def published(cls):
        unit = cls.model.json("status")["applications"]["guestbook"]["units"]["guestbook/0"]
        return json.dumps(unit.get("published-ports", ""))

    @stage
    def exposed(cls, deployed, site):
        """A program of the host has the port's own number."""
        own = urlsplit(cls.url).port
        code = f"import socket, sys; held = socket.create_server(('', {own})); print(flush=True); sys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*site.host.prefix, sys.executable, "-c", code], **pipes) as holder:
            holder.stdout.readline()
            cls.model.ctl("expose", "guestbook")
            cls.shown = eventually(lambda: "20000" in (shown := cls.published()) and shown)

    def test_an_exposed_port_is_published_on_a_free_port_of_the_host(self, exposed, site):
        assert f"{HERE}:20000" in self.shown
        assert self.answers(site.neighbour, 20000)

    def test_only_the_networks_given_are_let_in(self, exposed, site):
        self.model.ctl("expose", "guestbook", "--to-cidrs", f"{THERE}/32")
        eventually(lambda: THERE in self.published())
        eventually(lambda: not self.answers(site.host, 20000))  # The agent hears of it a moment after status does.
        assert [self.answers(each, 20000) for each in (site.neighbour, site.host)] == [True, False]

    def test_unexpose_closes_it(self, exposed, site):
        self.model.ctl("unexpose", "guestbook")
        eventually(lambda: ":20000" not in site.host.sh("ss -Hltn"))
        assert not self.answers(site.neighbour, 20000)


class TestRemoteCluster(Scenario):
    """A second host's daemon, which is a cluster of one, has no image, and is reached over TLS."""

    @stage
    def there(cls, request, site):
        with contextlib.ExitStack() as stack:
            daemon = stack.enter_context(
                contextlib.closing(lxd.Daemon(site.folder / "second", site.neighbour, "10.79.0"))
            )
            daemon.set_up("dir")
            daemon.lxc("config", "set", "core.https_address", f"{THERE}:8443")
            daemon.lxc("cluster", "enable", "rack1")
            site.daemon.lxc("config", "set", "core.https_address", f"{HERE}:8443")
            yield show_logs(request, daemon)

    @stage
    def user(cls, request, site, there):
        user = lxd.User(site.folder / "other-user", site.host, site.daemon)
        request.addfinalizer(user.destroy)
        user.lxc("remote", "add", "far", there.lxc("config", "trust", "add", "--name=user", "--quiet").split()[-1])
        user.lxc("remote", "remove", "images")
        user.lxc("remote", "add", "images", f"https://{HERE}:8443", "--public", "--accept-certificate")
        (image,) = site.daemon.query("/1.0/images?recursion=1")
        site.daemon.lxc("image", "alias", "create", lxd.ALIAS.replace("@", "/"), image["fingerprint"])
        user.env["LXD_DIR"] = str(site.folder / "no-daemon")
        user.ctl("bootstrap", "lxd", "--listen", HERE, "--model-default", "lxd-remote=far")
        user.ctl("model-config", f"default-base={lxd.ALIAS}")
        return show_logs(request, user)

    @stage
    def deployed(cls, user, make_charm):
        charm = make_charm("app", files={"dispatch": "#!/bin/sh\n"}, storage={"data": {"type": "filesystem"}})
        user.ctl("deploy", charm, "--constraints", "zones=rack1")
        cls.progress = eventually(lambda: "images:debian/12" in (shown := problem(user)) and shown)
        wait(user)

    def test_the_image_comes_from_the_users_remote_with_progress(self, deployed):
        assert "image images:debian/12" in self.progress

    def test_the_agent_enrols_over_the_network(self, deployed, user, there):
        (instance,) = there.instances().values()
        assert instance["location"] == "rack1"
        assert [each["type"] for each in instance["devices"].values()] == ["disk", "disk"]
        assert machine(user)["dns-name"].startswith("10.79.0.")

    def test_an_unknown_zone_is_refused_with_the_choices(self, deployed, user):
        user.ctl("add-machine", "--constraints", "zones=rack2")
        assert "no member rack2 online; it has rack1" in eventually(lambda: problem(user, "1"))

    def test_an_instance_that_was_deleted_is_not_made_again(self, deployed, user, there):
        there.lxc("delete", "--force", *there.instances())
        eventually(lambda: "has been deleted" in machine(user)["juju-status"].get("message", ""))
        assert there.instances() == {}

    def test_destroying_the_controller_by_force_leaves_nothing(self, deployed, user, there):
        """It comes while an instance is being made."""
        name = user.ctl("add-machine").stderr.split()[-1]
        eventually(lambda: problem(user, name))
        user.destroy()
        assert (there.instances(), there.volumes()) == ({}, {})
