"""A full disk and a full etcd: a clear error, and recovery once there is room."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
from tests.support.controller import CTL, sharing
from tests.support.processes import kill
from tests.support.waiting import eventually

MIB = 1 << 20


class Namespace:
    """A private mount namespace, which goes with the last process in it."""

    def __init__(self, controller):
        self.env = controller.env
        command = ["unshare", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "cannot make a mount namespace"

    def run(self, *command, check=True):
        entered = ["nsenter", "--mount", f"--target={self.holder.pid}", *map(str, command)]
        result = subprocess.run(entered, env=self.env, capture_output=True, text=True, timeout=120)
        assert not (check and result.returncode) and "Traceback" not in result.stderr, result.stderr
        return result

    def ctl(self, *arguments, check=True):
        return self.run(CTL, *arguments, check=check)

    def mount(self, path, mebibytes):
        self.run("sh", "-c", f'mkdir -p "$0" && mount -t tmpfs -o size={mebibytes}m,mode=700 tmpfs "$0"', path)

    @contextlib.contextmanager
    def filled(self, path):
        filler = Path(f"/proc/{self.holder.pid}/root{path}/filler")
        with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(MIB))
        yield
        filler.unlink()


@pytest.fixture
def inside(make_home):
    controller = make_home()
    namespace = Namespace(controller)
    namespace.home = controller.home
    with namespace.holder:
        try:
            yield namespace
        finally:
            namespace.ctl("destroy-controller", "--no-prompt", "--force", check=False)


@pytest.mark.root
@pytest.mark.parametrize("store", ["embedded", "etcd"])
def test_a_full_disk_under_the_store(inside, make_charm, tmp_path, store):
    inside.mount(inside.home.path, 256)
    inside.ctl("bootstrap", "--store", store)
    inside.ctl("add-secret", "before", "value=kept")
    charm = make_charm("large", files={"ballast": os.urandom(MIB).hex()})
    acknowledged = []

    def refusal():
        # etcd writes its log into room that it took earlier, so it may accept some changes before it stops.
        name = f"large{len(acknowledged)}"
        charm.write("ballast", os.urandom(MIB // 2).hex())  # New, and small enough to be received in memory.
        if (result := inside.ctl("deploy", charm, name, check=False)).returncode:
            return result
        acknowledged.append(name)
        return None

    with inside.filled(inside.home.path):
        assert "No space left on device; free some space" in inside.ctl("deploy", charm, check=False).stderr
        assert "is full; free some space" in eventually(refusal).stderr
        # Each time etcd is started again it gives that room back for a moment.
        eventually(lambda: "Next: free some space" in inside.ctl("doctor", check=False).stdout)
    eventually(lambda: inside.ctl("add-secret", "after", "value=new"))
    assert set(acknowledged) <= set(json.loads(inside.ctl("status", "--format=json").stdout)["applications"])
    assert "kept" in inside.ctl("show-secret", "before", "--reveal").stdout


@pytest.mark.root
def test_a_full_disk_under_an_agent(inside, make_charm):
    inside.ctl("bootstrap", "--store", "embedded", "--model-default", sharing())
    inside.mount(inside.home.machines_root, 8)
    inside.ctl("deploy", charm := make_charm("app", {"upgrade-charm": "status-set active new"}))
    inside.ctl("wait")
    charm.write("ballast", os.urandom(100_000).hex())
    with inside.filled(inside.home.machines_root):
        inside.ctl("refresh", "app", "--path", charm)
        inside.ctl("add-unit", "app", "--to", "0")
        eventually(lambda: "No space left on device" in inside.ctl("why", "app/0").stdout)
        eventually(lambda: "unit-app-1: No space left" in inside.ctl("debug-log", "--replay", "--no-tail").stdout)
    eventually(lambda: inside.ctl("wait"))
    assert "upgrade-charm" in charm.history("app/0") and "start" in charm.history("app/1")
    inside.ctl("stop")
    inside.run("umount", "--lazy", inside.home.machines_root)


def test_a_full_etcd(controller, make_charm, tmp_path):
    def set_quota(size):
        controller.ctl("controller-config", f"etcd-quota={size}")
        kill(controller.etcd_pid)  # The controller starts it again, with the new setting.

    def resource(mebibytes):
        (path := tmp_path / "resource").write_bytes(os.urandom(mebibytes * MIB))
        return f"data={path}"

    model = controller.model()
    charm = make_charm(
        "app",
        subordinate=True,
        resources={"data": {"type": "file", "filename": "data"}},
        requires={"host": {"interface": "juju-info", "scope": "container"}},
    )
    set_quota("16M")
    # An upload that does not fit gives its room back.
    assert "etcd-quota" in model.fails("deploy", charm, "--resource", resource(24))
    eventually(lambda: model.ctl("add-secret", "first", "value=1"))

    # Live data alone is over the quota.
    set_quota("64M")
    bystander, other = make_charm("bystander", {"start": "gate full; state-set started=yes"}), controller.model()
    other.ctl("deploy", bystander)
    bystander.wait_at("full")
    model.ctl("deploy", charm, "--resource", resource(17))
    set_quota("16M")
    eventually(lambda: "etcd-quota" in model.fails("add-secret", "second", "value=2"))
    bystander.open("full")
    assert "app" in model.json("status")["applications"]
    assert "etcd-quota=SIZE" in controller.ctl("doctor", check=False).stdout.splitlines()[-1]
    controller.ctl("create-backup", "--filename", tmp_path / "backup")
    set_quota("64M")
    eventually(lambda: model.ctl("add-secret", "third", "value=3"))
    # Another model's hook ended meanwhile, and its commit waited.
    other.ctl("wait", "--fail-on-error")
    assert bystander.history("bystander/0").count("start") == 1
