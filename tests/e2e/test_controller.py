"""A home's life: bootstrap, stop, start, crashes and destruction, on each kind of store."""

import asyncio
import os
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tests.support.charms import Charm
from tests.support.controller import CTL, sharing
from tests.support.etcd import Private, keys_under, running
from tests.support.processes import is_alive, kill, started_from
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.client import tls
from charmwire_controller.store.base import Put
from charmwire_host import processes

WORKLOAD = {
    "start": 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid"; status-set active',
    "config-changed": 'config-get colour >"$OUT/colour"',
}
COLOUR = {"colour": {"type": "string", "default": "red"}}


def deploy_workload(controller, make_charm):
    model = controller.model()
    charm = make_charm("web", WORKLOAD, config=COLOUR)
    model.ctl("deploy", charm)
    model.wait(status="active")
    return model, charm


def port_of(address):
    return int(address.rpartition(":")[2])


class TestStopStartAndDestroy(Scenario):
    @stage
    def deployed(cls, controller, make_charm):
        cls.default, cls.charm = deploy_workload(controller, make_charm)
        cls.workload = int(cls.charm.read("pid"))
        cls.shown = controller.json("show-controller")

    def test_show_controller_names_the_processes(self, deployed, controller):
        assert self.shown["controllers"][0]["pid"] == controller.pid
        assert (self.shown["store"]["kind"], self.shown["store"]["pid"]) == ("etcd", controller.etcd_pid)

    def test_only_its_owner_can_read_the_home(self, deployed, controller):
        for path in (controller.home.path, *controller.home.path.iterdir(), *controller.home.path.rglob("key.pem")):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path

    @stage
    def stopped(cls, deployed, controller):
        cls.said = controller.ctl("stop").stderr

    def test_stop_leaves_only_workloads_and_their_machines_init_running(self, stopped, controller):
        assert "Workloads keep running" in self.said
        init = processes.holder(self.default.machine_dir().init_lock)
        assert set(started_from(controller.home.path)) == {self.workload, init} - {None}

    def test_a_stopped_controller_says_how_to_start_it(self, stopped, controller):
        assert "run `ctl start`" in controller.fails("status")

    @stage
    def started(cls, stopped, controller):
        """Something else has taken both ports in the meantime."""
        addresses = cls.shown["controllers"][0]["address"], cls.shown["store"]["endpoints"][0]
        with (
            socket.create_server(("127.0.0.1", port_of(addresses[0]))),
            socket.create_server(("127.0.0.1", port_of(addresses[1]))),
        ):
            controller.ctl("start")

    def test_start_brings_agents_back_on_new_ports_with_no_hook(self, started):
        assert self.default.json("status")["machines"]["0"]["agent-pid"] == self.default.agent_pid()
        self.default.wait(status="active")
        assert self.charm.history("web/0").count("start") == 1

    def test_stopped_workloads_are_started_again(self, started, controller):
        controller.ctl("stop", "--workloads")
        left = started_from(controller.home.path)
        controller.ctl("start")
        assert not left
        self.default.wait(status="active")
        assert self.charm.history("web/0").count("start") == 2

    def test_destroying_can_be_declined(self, started, controller):
        refusal = controller.fails("destroy-controller", input="n\n")
        assert 'model "default": 1 unit and 1 machine (web)' in refusal
        assert is_alive(int(self.charm.read("pid")))

    def test_a_stopped_controller_is_destroyed_after_its_units_last_hooks(self, started, controller):
        controller.ctl("stop")
        controller.ctl("destroy-controller", input="y\n")
        assert self.charm.history("web/0")[-2:] == ["stop", "remove"]
        assert not started_from(controller.home.path)
        assert not controller.home.path.exists()


def test_nothing_is_lost_whichever_process_is_killed(controller, make_charm):
    model, charm = deploy_workload(controller, make_charm)

    def works(colour):
        model.ctl("config", "web", f"colour={colour}")
        model.wait(status="active")
        return charm.read("colour") == colour

    etcd, agent = controller.etcd_pid, model.agent_pid()
    os.kill(controller.pid, signal.SIGTERM)  # It may still be stopping when `start` looks.
    controller.ctl("start")
    assert (controller.etcd_pid, model.agent_pid()) == (etcd, agent)

    kill(etcd, agent)  # The new controller is the parent of neither.
    assert works("green")

    kill(controller.pid, controller.etcd_pid, model.agent_pid())
    controller.ctl("start")
    assert model.json("config", "web")["settings"]["colour"]["value"] == "green"
    assert works("blue")
    assert [charm.history("web/0").count(hook) for hook in ("install", "start")] == [1, 1]

    kill(controller.pid, controller.etcd_pid, model.agent_pid())
    controller.ctl("destroy-controller", "--no-prompt", "--force")
    assert "stop" not in charm.history("web/0")
    assert not started_from(controller.home.path)


def test_an_embedded_home_with_a_long_odd_path_runs_beside_another(make_home, model, make_charm, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("sh", "sleep", "env"):
        (programs / name).symlink_to(shutil.which(name))
    home = make_home("it's a hôme $HOME " + "x" * 150)
    home.home.path.mkdir()
    (home.home.path / "notes.txt").write_text("mine")
    assert "there is none on PATH" in home.fails("bootstrap", "--store", "etcd", env={"PATH": str(programs)})

    home.env["PATH"] = str(programs)
    with home.spawn("bootstrap") as first, home.spawn("bootstrap") as second:
        outcomes = sorted((each.wait(), each.stderr.read()) for each in (first, second))
    assert [code for code, _ in outcomes] == [0, 1]
    assert "uses the embedded store" in outcomes[0][1] and "already has a controller" in outcomes[1][1]
    assert home.json("show-controller")["store"]["kind"] == "embedded"

    model.ctl("add-machine")
    home.ctl("model-config", sharing())
    own, _ = deploy_workload(home, make_charm)
    kill(home.pid)
    home.ctl("start")
    own.wait(status="active")
    assert own.machine_dir().config().address != model.machine_dir().config().address

    home.ctl("destroy-controller", "--no-prompt", "--destroy-all-models", "--destroy-storage")
    assert [path.name for path in home.home.path.iterdir()] == ["notes.txt"]
    model.wait()


def test_on_anothers_etcd_only_our_keys_are_deleted(make_home, tmp_path):
    def keys(*puts):
        async def read():
            store = cluster.store()
            try:
                if puts:
                    await store.transact([], puts)
                # A stopped controller's lease runs out by itself.
                return [key for key in await keys_under(store, "/") if "/alive/" not in key]
            finally:
                await store.close()

        return asyncio.run(read())

    def health():
        return one.stub(HealthStub).Check(HealthCheckRequest()).status

    one, two = make_home("one"), make_home("two")
    with running(Private(tmp_path / "cluster")) as cluster:
        ca, certificate, key = tls.Credentials.paths(tmp_path / "cluster/tls")
        flags = "--etcd", cluster.etcd.endpoint, "--etcd-ca", ca, "--etcd-cert", certificate, "--etcd-key", key
        keys(Put("/charmwire/theirs", b"1"))
        two.bootstrap(*flags)
        two.ctl("stop")
        before = keys()
        one.bootstrap(*flags).add_model("only-in-one")
        assert one.json("show-controller")["store"]["endpoints"] == [cluster.etcd.endpoint]
        assert set(keys()) > set(before)

        eventually(lambda: health() == HealthCheckResponse.SERVING)
        cluster.stop()
        eventually(lambda: health() == HealthCheckResponse.NOT_SERVING)
        cluster.start()
        eventually(lambda: health() == HealthCheckResponse.SERVING)

        one.ctl("destroy-controller", "--no-prompt")
        assert keys() == before
        two.ctl("destroy-controller", "--no-prompt", "--force")
        assert keys() == ["/charmwire/theirs"]


def test_a_failed_bootstrap_leaves_nothing(make_home, tmp_path):
    home = make_home()
    broken = tmp_path / "bin/etcd"
    broken.parent.mkdir()
    # It passes the check of its version, so that bootstrap gets as far as starting it.
    version = '[ "$1" != --version ] || exec echo "etcd Version: 3.5.0"'
    broken.write_text(f"#!/bin/sh\n{version}\necho 'this etcd is broken'\nexit 1\n")
    broken.chmod(0o755)
    assert "this etcd is broken" in home.fails("bootstrap", env={"PATH": f"{broken.parent}:{os.environ['PATH']}"})
    assert "write it like https://HOST:2379" in home.fails("bootstrap", "--etcd", "ftp://127.0.0.1")
    assert not home.home.path.exists()


def test_a_folder_with_anothers_files_is_neither_taken_nor_destroyed(make_home):
    home = make_home()
    (home.home.path / "storage").mkdir(parents=True)
    assert "its storage is not charmwire's" in home.fails("bootstrap")
    assert "there is no controller" in home.fails("destroy-controller", "--no-prompt", "--force")
    assert [path.name for path in home.home.path.iterdir()] == ["storage"]


@pytest.fixture
def as_ordinary_user():
    """The start of a command line. Root becomes nobody, who may still read the checkout wherever it is."""
    if os.geteuid():
        return []
    reading = "+dac_read_search"
    user = "--reuid=65534", "--regid=65534", "--clear-groups"
    return ["setpriv", *user, f"--inh-caps={reading}", f"--ambient-caps={reading}"]


@pytest.fixture
def public_path():
    """Unlike tmp_path, another user can reach it."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o777)
        yield Path(path)


def test_an_ordinary_user_can_run_a_home(public_path, make_home, as_ordinary_user):
    hooks = {"install": 'id -u >"$OUT/user"; mkdir -p locked/in; chmod 500 locked', **WORKLOAD}
    charm = Charm(public_path, "web", hooks, config=COLOUR)
    charm.out.chmod(0o777)
    home = make_home(public_path / "home")
    home.env["CHARMWIRE_CACHE"] = str(public_path / "cache")

    def ctl(*arguments):
        result = subprocess.run([*as_ordinary_user, CTL, *arguments], env=home.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr

    ctl("bootstrap", "--model-default", f"shared-folders={charm.out}")
    ctl("deploy", charm)
    ctl("wait", "--status", "active")
    assert charm.read("user") != "0"
    ctl("destroy-controller", "--no-prompt")
    assert not home.home.path.exists()


def test_force_cuts_a_stuck_destruction_short_and_released_storage_stays(controller, make_charm):
    hooks = {"data-storage-attached": 'echo kept >"$(storage-get location)/file"', "stop": "gate stop"}
    charm = make_charm("db", hooks, storage={"data": {"type": "filesystem"}})
    model = controller.model()
    model.ctl("deploy", charm)
    model.wait()
    destroy = "destroy-controller", "--no-prompt", "--release-storage"
    with controller.spawn(*destroy) as stuck:
        charm.wait_at("stop")
        controller.ctl(*destroy, "--force")
        assert "Traceback" not in stuck.communicate(timeout=60)[1]
    assert not started_from(controller.home.path)

    controller.bootstrap("--store", "embedded")
    assert (controller.home.storage(model.uuid) / "data/0/file").read_text() == "kept\n"
    for command in (["destroy-controller"], ["destroy-controller", "--force"], ["kill-controller"]):
        assert "--destroy-storage" in controller.fails(*command, "--no-prompt")
    assert controller.pid, "a refusal changes nothing"

    controller.home.backups_root.mkdir()
    (controller.home.backups_root / "old.backup").touch()
    assert "backups that its upgrades made stay" in controller.ctl(*destroy).stderr
    assert (controller.home.backups_root / "old.backup").exists()
    assert "1 storage instance" in controller.ctl("destroy-controller", "--destroy-storage", input="yes\n").stderr
    assert not controller.home.path.exists()
