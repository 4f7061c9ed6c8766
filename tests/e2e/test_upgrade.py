"""An upgrade between two real builds, made from copies of the source that are changed and deleted."""

import importlib.util
import os
import re
import shutil
import signal
from pathlib import Path

from tests.support.controller import sharing
from tests.support.processes import is_alive
from tests.support.scenario import Scenario, stage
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


class TestAnUpgrade(Scenario):
    @stage
    def installed(cls, tmp_path):
        return Installation(tmp_path / "installed")

    @stage
    def controller(cls, make_home, installed):
        controller = make_home()
        controller.ctl("bootstrap", "--store", "etcd", "--model-default", sharing(), env=installed.env)
        cls.old = builds.current(controller.home)
        cls.major, cls.minor, cls.patch = map(int, cls.old.manifest().version.split(".")[:3])
        return controller

    @stage
    def model(cls, controller, installed, make_charm, tmp_path):
        model = controller.model()
        installed.path.rename(aside := tmp_path / "aside")  # Agents that start from here on have only the build.
        hooks = {
            "start": 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid"; echo "$CHARMWIRE_TOOLS" >"$OUT/tools"',
            "update-status": "gate slow; status-set active whole",
        }
        cls.charm = make_charm("app", hooks)
        model.ctl("deploy", cls.charm)
        model.ctl("add-machine")
        model.wait()
        aside.rename(installed.path)
        cls.etcd, cls.workload = controller.etcd_pid, int(cls.charm.read("pid"))
        return model

    def test_a_series_cannot_be_skipped(self, controller, model, installed):
        installed.become(f"{self.major}.{self.minor + 2}.0")
        assert "one series at a time" in controller.fails("upgrade", env=installed.env)
        assert "too new for the controller" in model.fails("status", env=installed.env)

    @stage
    def newer(cls, model, installed):
        installed.become(f"{cls.major}.{cls.minor + 1}.{cls.patch}")

    def test_a_build_that_cannot_serve_is_taken_back(self, newer, controller, installed):
        installed.edit("charmwire_controller/__main__.py", r"    builds\.pin\(\)", "    sys.exit('broken')")
        try:
            assert f"{self.old.name} runs again" in controller.fails("upgrade", "--no-backup", env=installed.env)
            assert program_of(controller.pid) == self.old.interpreter
        finally:
            installed.edit("charmwire_controller/__main__.py", r"    sys\.exit\('broken'\)", "    builds.pin()")

    @stage
    def interrupted(cls, newer, controller, model, installed):
        """`ctl upgrade` was killed while it waited for a running hook."""
        model.ctl("wake", "app/0")
        cls.charm.wait_at("slow")
        cls.agent = model.agent_pid("0")
        with controller.spawn("upgrade", env=controller.env | installed.env) as first:
            assert any("default:0" in line for line in first.stderr)
            eventually(lambda: "as soon as nothing runs" in model.machine_dir("0").log.read_text())
            first.send_signal(signal.SIGKILL)
        cls.new = builds.current(controller.home)

    def test_the_controller_goes_first_and_agents_wait_their_turn(self, interrupted, controller, model):
        assert self.new.name != self.old.name and program_of(controller.pid) == self.new.interpreter
        assert is_alive(self.agent) and program_of(model.agent_pid("1")) == self.old.interpreter

    @stage
    def finished(cls, interrupted, controller, installed):
        cls.charm.open("slow")
        cls.said = controller.ctl("upgrade", env=installed.env).stderr

    def test_a_second_run_finishes_the_job(self, finished, model):
        assert f"Everything runs build {self.new.name}" in self.said
        assert {program_of(model.agent_pid(machine)) for machine in "01"} == {self.new.interpreter}

    def test_hooks_workloads_and_etcd_are_left_alone(self, finished, controller, model):
        model.wait(status="active")
        assert self.charm.history("app/0").count("update-status") == self.charm.history("app/0").count("start") == 1
        assert is_alive(self.workload) and controller.etcd_pid == self.etcd

    def test_workloads_get_the_new_tools(self, finished, model):
        model.wait(status="active")
        assert str(self.new.path) in Path(self.charm.read("tools"), "relation-set").read_text()

    def test_one_private_backup_is_saved(self, finished, controller):
        assert [path.stat().st_mode & 0o777 for path in controller.home.backups_root.iterdir()] == [0o600]

    def test_a_downgrade_is_refused(self, finished, controller):
        assert "downgrade" in controller.fails("upgrade")

    def test_the_upgraded_home_can_be_destroyed(self, finished, controller):
        controller.ctl("destroy-controller", "--no-prompt", "--force", "--destroy-storage")
        assert not controller.home.path.exists()
