"""An upgrade between two real builds, made from copies of the source that are changed and deleted."""

import importlib.util
import os
import re
import shutil
import signal
from pathlib import Path

from tests.support.processes import is_alive
from tests.support.waiting import eventually

from charmwire_host import builds, installation


class Installation:
    """A copy of charmwire that comes first on ctl's path."""

    def __init__(self, path):
        self.path = path
        self.env = {"PYTHONPATH": str(path)}
        for package in installation.PACKAGES:
            shutil.copytree(Path(importlib.util.find_spec(package).origin).parent, path / package)

    def edit(self, name, pattern, replacement):
        file = self.path / name
        file.write_text(re.sub(pattern, replacement, file.read_text(), count=1))
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*"):
            compiled.unlink()

    def become(self, version):
        self.edit("charmwire/version.py", '__version__ = ".*"', f'__version__ = "{version}"')


def program_of(pid):
    return Path(os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]))


def test_an_upgrade_rolls_everything_and_leaves_work_alone(make_home, make_charm, tmp_path):
    controller, installed = make_home(), Installation(tmp_path / "installed")
    controller.ctl("bootstrap", "--store", "etcd", env=installed.env)
    home, model, old = controller.home, controller.model(), builds.current(controller.home)
    installed.path.rename(aside := tmp_path / "aside")  # Agents that start from here on have only the build.
    hooks = {
        "start": 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid"; echo "$CHARMWIRE_TOOLS" >"$OUT/tools"',
        "update-status": "gate slow; status-set active whole",
    }
    model.ctl("deploy", charm := make_charm("app", hooks))
    model.ctl("add-machine")
    model.wait()
    aside.rename(installed.path)
    major, minor, patch = map(int, old.manifest().version.split(".")[:3])
    etcd, workload = controller.etcd_pid, int(charm.read("pid"))

    installed.become(f"{major}.{minor + 2}.0")
    assert "one series at a time" in controller.fails("upgrade", env=installed.env)
    assert "too new for the controller" in model.fails("status", env=installed.env)

    # A build that cannot serve is taken back.
    installed.become(f"{major}.{minor + 1}.{patch}")
    installed.edit("charmwire_controller/__main__.py", r"    builds\.pin\(\)", "    sys.exit('broken')")
    assert f"{old.name} runs again" in controller.fails("upgrade", "--no-backup", env=installed.env)
    assert program_of(controller.pid) == old.interpreter
    installed.edit("charmwire_controller/__main__.py", r"    sys\.exit\('broken'\)", "    builds.pin()")

    # It is killed while it waits for a running hook, and the second run finishes the job.
    model.ctl("wake", "app/0")
    charm.wait_at("slow")
    agent = model.agent_pid("0")
    with controller.spawn("upgrade", env=controller.env | installed.env) as first:
        assert any("default:0" in line for line in first.stderr)
        eventually(lambda: "as soon as nothing runs" in model.machine_dir("0").log.read_text())
        first.send_signal(signal.SIGKILL)
    new = builds.current(home)
    assert new.name != old.name and program_of(controller.pid) == new.interpreter
    assert is_alive(agent) and program_of(model.agent_pid("1")) == old.interpreter
    charm.open("slow")
    assert f"Everything runs build {new.name}" in controller.ctl("upgrade", env=installed.env).stderr
    assert {program_of(model.agent_pid(machine)) for machine in "01"} == {new.interpreter}

    model.wait(status="active")
    assert charm.history("app/0").count("update-status") == charm.history("app/0").count("start") == 1
    assert is_alive(workload) and controller.etcd_pid == etcd
    assert str(new.path) in Path(charm.read("tools"), "relation-set").read_text()
    assert [path.stat().st_mode & 0o777 for path in home.backups_root.iterdir()] == [0o600]
    assert "downgrade" in controller.fails("upgrade")
    controller.ctl("destroy-controller", "--no-prompt", "--force", "--destroy-storage")
    assert not home.path.exists()
