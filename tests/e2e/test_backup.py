"""Backups of a live controller, restored where it was and elsewhere."""

import os
import shutil
from pathlib import Path

import pytest
from tests.support.etcd import Stock, running
from tests.support.processes import is_alive, kill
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


def test_a_lost_store_comes_back_on_etcd_under_surviving_agents(make_home, make_charm, tmp_path):
    controller = make_home().bootstrap("--store", "embedded")
    model, home, archive = controller.model(), controller.home, tmp_path / "my backup"
    options = {"level": {"type": "int", "default": 0}}
    # Large enough for several chunks.
    files = {"ballast": os.urandom(700_000).hex()}
    charm = make_charm("db", {"start": WORKLOAD}, config=options, peers={"ring": "ring"}, files=files)
    model.ctl("deploy", charm)
    model.ctl("add-unit", "db", "--to", "0")
    model.ctl("add-secret", "password", "value=hunter2")
    model.wait()
    events, log = model.ctl("events", "--format", "json").stdout, model.ctl("debug-log", "--no-tail", "--replay").stdout
    controller.ctl("create-backup", "--filename", archive)
    assert archive.stat().st_mode & 0o777 == 0o600

    model.ctl("remove-unit", "db/1")
    model.ctl("add-unit", "db", "-n", "2", "--to", "0,new")
    model.wait()
    workloads = {number: int(charm.read(f"pid-{number}")) for number in (0, 2, 3)}
    agent, history = model.agent_pid(), charm.history("db/0")
    assert "run `ctl stop` first" in controller.fails("bootstrap", "--restore", archive)
    kill(controller.pid)
    for path in home.controller().path.glob("store.sqlite*"):
        path.unlink()
    assert "--restore FILE" in controller.fails("start")
    assert "--restore FILE" in controller.ctl("doctor", check=False).stdout.splitlines()[-1]

    # A restore that fails leaves the home as it was.
    settings = home.controller().config()
    assert "127.0.0.1:1" in controller.fails("bootstrap", "--restore", archive, "--etcd", "http://127.0.0.1:1")
    assert home.controller().config() == settings and not home.replaced_root.exists()

    said = controller.ctl("bootstrap", "--restore", archive, "--store", "etcd").stderr
    assert "ctl continue --all" in said and "machine 1: the backup does not know it, with db/3" in said
    assert controller.json("show-controller")["store"]["kind"] == "etcd"
    eventually(lambda: drift(controller) == {"unit db/1": "missing", "unit db/2": "unknown", "machine 1": "unknown"})
    assert model.agent_pid() == agent
    assert model.ctl("events", "--format", "json").stdout.startswith(events)
    assert model.ctl("debug-log", "--no-tail", "--replay").stdout.startswith(log)
    assert "hunter2" in model.ctl("show-secret", "password", "--reveal").stdout

    # While it holds, no hook runs, and not even a new agent deletes what the backup does not know.
    model.ctl("config", "db", "level=1")
    kill(agent)
    eventually(lambda: model.agent_pid() != agent and len(model.json("breakpoints")["paused"]) == 2)
    model.ctl("exec", "--machine", "0", "true")
    assert "held after a restore" in model.ctl("status").stdout
    assert charm.history("db/0") == history and all(map(is_alive, workloads.values()))
    assert (model.machine_dir().path / "units/unit-db-2/charm").is_dir()

    model.ctl("continue", "--all")
    model.wait()
    assert [hook for hook in charm.history("db/0")[len(history) :] if "-relation-" not in hook] == ["config-changed"]
    assert charm.history("db/1").count("install") == 2

    # What is newer than the backup outlasts the hold, and the next agent too.
    kill(agent := model.agent_pid())
    eventually(lambda: model.agent_pid() != agent)
    model.ctl("exec", "--unit", "db/0", "true")
    assert drift(controller) == {"unit db/2": "unknown", "machine 1": "unknown"}
    assert all(map(is_alive, workloads.values())) and model.machine_dir("1").path.exists()
    assert (model.machine_dir().path / "units/unit-db-2/charm").is_dir()

    model.ctl("continue", "--all", "--delete-newer")
    model.wait()
    eventually(lambda: [number for number, pid in workloads.items() if is_alive(pid)] == [0])
    assert not model.machine_dir("1").path.exists() and controller.json("show-drift") == {}
    assert "db/1002" in model.ctl("add-unit", "db", "--to", "0").stderr
    model.wait()
    controller.ctl("destroy-controller", "--no-prompt", "--force")
    assert not home.path.exists()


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
