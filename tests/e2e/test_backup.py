"""Backups of a live controller, restored where it was and elsewhere."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from tests.support.etcd import Stock, running
from tests.support.processes import is_alive, kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.v1.backups_pb2 import BackupPart
from charmwire_host import backup_file, ports

# Each was made by the version in its name, and is never changed: every later version must open it.
FIXTURES = sorted(Path(__file__).parents[1].glob("fixtures/*.backup"))
FIXTURE_PASSPHRASE = "fixture"

WORKLOAD = 'sleep 600 >/dev/null 2>&1 & echo $! >"$OUT/pid-${JUJU_UNIT_NAME#*/}"'


@pytest.fixture
def stock_etcd(tmp_path):
    with running(Stock(tmp_path)) as cluster:
        eventually(lambda: ports.is_open("127.0.0.1", int(cluster.endpoints[0].rpartition(":")[2])))
        yield cluster.endpoints[0]


def drift(controller):
    return {each["subject"]: each["kind"] for each in controller.json("show-drift")["default"]["findings"]}


class TestALostStoreComesBackOnEtcdUnderSurvivingAgents(Scenario):
    @stage
    def controller(cls, make_home):
        return make_home().bootstrap("--store", "embedded")

    @stage
    def model(cls, controller):
        return controller.model()

    @stage
    def backed_up(cls, controller, model, make_charm, tmp_path):
        cls.archive = tmp_path / "my backup"
        options = {"level": {"type": "int", "default": 0}}
        # Large enough for several chunks.
        files = {"ballast": os.urandom(700_000).hex()}
        cls.charm = make_charm("db", {"start": WORKLOAD}, config=options, peers={"ring": "ring"}, files=files)
        model.ctl("deploy", cls.charm)
        model.ctl("add-unit", "db", "--to", "0")
        model.ctl("add-secret", "password", "value=hunter2")
        model.wait()
        cls.events = model.ctl("events", "--format", "json").stdout
        cls.log = model.ctl("debug-log", "--no-tail", "--replay").stdout
        controller.ctl("create-backup", "--filename", cls.archive)

    def test_only_its_owner_can_read_the_backup(self, backed_up):
        assert self.archive.stat().st_mode & 0o777 == 0o600

    def test_a_running_controller_is_not_replaced(self, backed_up, controller):
        assert "run `ctl stop` first" in controller.fails("bootstrap", "--restore", self.archive)

    @stage
    def lost(cls, backed_up, controller, model):
        """Since the backup, db/1 has gone, and db/2 and db/3 have come."""
        model.ctl("remove-unit", "db/1")
        model.ctl("add-unit", "db", "-n", "2", "--to", "0,new")
        model.wait()
        cls.workloads = {number: int(cls.charm.read(f"pid-{number}")) for number in (0, 2, 3)}
        cls.agent, cls.history = model.agent_pid(), cls.charm.history("db/0")
        kill(controller.pid)
        for path in controller.home.controller().path.glob("store.sqlite*"):
            path.unlink()

    def test_start_and_doctor_advise_a_restore(self, lost, controller):
        assert "--restore FILE" in controller.fails("start")
        assert "--restore FILE" in controller.ctl("doctor", check=False).stdout.splitlines()[-1]

    def test_a_restore_that_fails_leaves_the_home_as_it_was(self, lost, controller):
        home = controller.home
        settings = home.controller().config()
        assert "127.0.0.1:1" in controller.fails("bootstrap", "--restore", self.archive, "--etcd", "http://127.0.0.1:1")
        assert home.controller().config() == settings and not home.replaced_root.exists()

    @stage
    def restored(cls, lost, controller):
        cls.said = controller.ctl("bootstrap", "--restore", cls.archive, "--store", "etcd").stderr

    def test_the_restore_says_what_the_backup_lacks_and_how_to_go_on(self, restored):
        assert "ctl continue --all" in self.said and "machine 1: the backup does not know it, with db/3" in self.said

    def test_the_store_is_of_the_new_kind(self, restored, controller):
        assert controller.json("show-controller")["store"]["kind"] == "etcd"

    def test_surviving_agents_report_the_drift(self, restored, controller, model):
        expected = {"unit db/1": "missing", "unit db/2": "unknown", "machine 1": "unknown"}
        eventually(lambda: drift(controller) == expected)
        assert model.agent_pid() == self.agent

    def test_events_and_logs_come_back(self, restored, model):
        assert model.ctl("events", "--format", "json").stdout.startswith(self.events)
        assert model.ctl("debug-log", "--no-tail", "--replay").stdout.startswith(self.log)

    def test_secrets_come_back(self, restored, model):
        assert "hunter2" in model.ctl("show-secret", "password", "--reveal").stdout

    @stage
    def held(cls, restored, model):
        """A hook is due, and machine 0 has a new agent."""
        model.ctl("config", "db", "level=1")
        kill(cls.agent)
        eventually(lambda: model.agent_pid() != cls.agent and len(model.json("breakpoints")["paused"]) == 2)
        model.ctl("exec", "--machine", "0", "true")

    def test_no_hook_runs_during_the_hold(self, held, model):
        assert "held after a restore" in model.ctl("status").stdout
        assert self.charm.history("db/0") == self.history

    def test_a_new_agent_deletes_nothing_during_the_hold(self, held, model):
        assert all(map(is_alive, self.workloads.values()))
        assert (model.machine_dir().path / "units/unit-db-2/charm").is_dir()

    @stage
    def continued(cls, held, model):
        model.ctl("continue", "--all")
        model.wait()

    def test_a_surviving_unit_runs_only_what_is_due(self, continued):
        since = self.charm.history("db/0")[len(self.history) :]
        assert [hook for hook in since if "-relation-" not in hook] == ["config-changed"]

    def test_a_missing_unit_is_installed_again(self, continued):
        assert self.charm.history("db/1").count("install") == 2

    def test_what_is_newer_than_the_backup_outlasts_the_hold_and_the_next_agent(self, continued, controller, model):
        kill(agent := model.agent_pid())
        eventually(lambda: model.agent_pid() != agent)
        model.ctl("exec", "--unit", "db/0", "true")
        assert drift(controller) == {"unit db/2": "unknown", "machine 1": "unknown"}
        assert all(map(is_alive, self.workloads.values())) and model.machine_dir("1").path.exists()
        assert (model.machine_dir().path / "units/unit-db-2/charm").is_dir()

    @stage
    def pruned(cls, continued, model):
        model.ctl("continue", "--all", "--delete-newer")
        model.wait()

    def test_what_is_newer_is_deleted_on_request(self, pruned, controller, model):
        eventually(lambda: [number for number, pid in self.workloads.items() if is_alive(pid)] == [0])
        assert not model.machine_dir("1").path.exists() and controller.json("show-drift") == {}

    def test_no_unit_number_is_used_twice(self, pruned, model):
        assert "db/1002" in model.ctl("add-unit", "db", "--to", "0").stderr
        model.wait()

    def test_the_restored_home_can_be_destroyed(self, pruned, controller):
        controller.ctl("destroy-controller", "--no-prompt", "--force")
        assert not controller.home.path.exists()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_backup_of_an_earlier_version_opens_in_a_new_home(stock_etcd, make_home, fixture):
    controller = make_home()
    flags = ("--restore", fixture, "--etcd", stock_etcd, "--passphrase-file", "-")
    controller.ctl("bootstrap", *flags, input=f"\ufeff{FIXTURE_PASSPHRASE}\r\n")
    model = controller.model()
    eventually(lambda: drift(controller) == {"unit ping/0": "missing", "unit pong/0": "missing"})
    assert model.json("relation-get", "--unit", "ping/0", "-r", "0", "note", "ping/0") == "kept"
    assert "hunter2" in model.ctl("show-secret", "password", "--reveal").stdout
    installs = model.ctl("history", "ping/0").stdout.count("install")
    assert "not running" in model.ctl("status").stdout
    model.ctl("continue", "--all")
    model.wait()
    assert (model.machine_dir().path / "units/unit-ping-0/charm/dispatch").exists()
    assert model.ctl("history", "ping/0").stdout.count("install") > installs > 0


def test_a_unit_whose_machine_lost_its_folder_starts_over(model, make_charm):
    charm = make_charm("db", {"start": WORKLOAD})
    model.ctl("deploy", charm)
    model.wait()
    first, workload, agent = charm.history("db/0"), int(charm.read("pid-0")), model.agent_pid()
    os.kill(agent, signal.SIGSTOP)  # Or it may write in the folder as that goes.
    shutil.rmtree(model.machine_dir().path)
    kill(agent)
    eventually(lambda: charm.history("db/0") == first * 2)
    assert not is_alive(workload)


def test_a_bad_archive_is_refused_before_anything_changes(make_home, shared_controller, tmp_path):
    controller, archive = make_home(), tmp_path / "backup"

    def refusal(path, home=controller, **options):
        said = home.fails("bootstrap", "--restore", path, **options)
        assert not controller.home.path.exists()
        return said

    assert "--passphrase-file" in refusal(FIXTURES[0])
    assert "passphrase is wrong" in refusal(FIXTURES[0], env={"CHARMWIRE_BACKUP_PASSPHRASE": "guess"})
    shutil.copy(FIXTURES[0], archive)
    os.truncate(archive, archive.stat().st_size // 2)
    assert "truncated" in refusal(archive)
    for manifest, home, reason in (
        ({"version": "99.0.0"}, controller, "a newer charmwire made it"),
        ({"version": "0.1.0"}, shared_controller, "belongs to another controller"),
    ):
        with archive.open("wb") as file:
            backup_file.write(file, [BackupPart(manifest=manifest), BackupPart(end={})])
        assert reason in refusal(archive, home)
    assert "No such file" in shared_controller.fails("create-backup", "--filename", tmp_path / "nowhere/backup")
