"""Homes and backups of the last release, made by that commit's own code, under today's."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml
from tests.e2e.test_upgrade import Installation, program_of
from tests.support.processes import is_alive, kill
from tests.support.waiting import eventually

from charmwire.v1.controller_pb2 import ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_host import builds, processes

RELEASE = "e0cd705"
PEER_HOOKS = {
    "start": """
        sleep 600 >/dev/null 2>&1 & echo $! >>"$OUT/pids"
        state-set started=yes; open-port 8080/tcp; status-set active serving; juju-log started
        echo kept >"$(storage-get -s "$(storage-list data)" location)/file"
    """,
    "leader-elected": """
        [ -n "$(leader-get founder)" ] || secret-add --label root password=charms-own
        leader-set founder="$JUJU_UNIT_NAME"
    """,
    "actions/report": "action-log first; action-log second; action-set answer=42",
}
CLIENT_HOOKS = {
    "config-changed": """
        secret-get "$(config-get token)" >/dev/null 2>&1 || true
        case "$(config-get mode)" in
            fail) exit 1 ;;
            write) relation-set -r "$(relation-ids sql)" held=back ;;
        esac
    """
}
# What a user can see. None of it may differ after an upgrade, and the first part not after a restore either.
LASTING_REPORTS = [("config", "db"), ("show-secret", "token", "--reveal"), ("show-task", "2"), ("changes",)]
REPORTS = [
    *LASTING_REPORTS,
    ("secrets",),
    ("storage",),
    ("users",),
    ("breakpoints",),
    ("show-unit", "db/0"),
    ("show-unit", "held/0"),
    ("history", "db/0"),
]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables with which `ctl` is the release's."""
    folder, tops = tmp_path_factory.mktemp("release"), ("proto", "controller", "agent", "cli")
    archive = subprocess.run(["git", "archive", RELEASE, *tops], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        said = archive.stderr.decode().strip()
        pytest.fail(f"cannot get commit {RELEASE} ({said}); use a full clone, or run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / top) for top in tops)}


class Site:
    """A running home of the release, with some of everything that a store holds. `old` is the release's `ctl`."""

    def __init__(self, controller, release, make_charm, folder, store):
        self.controller, self.release = controller, release
        options = {"mode": {"type": "string", "default": ""}, "token": {"type": "string", "default": ""}}
        self.db = make_charm(
            "db",
            PEER_HOOKS,
            config=options,
            actions={"report": {}},
            files={"ballast": os.urandom(600_000).hex()},
            peers={"ring": "ring"},
            provides={"sql": "sql"},
            storage={"data": {"type": "filesystem"}},
        )
        self.web = make_charm("web", CLIENT_HOOKS, config=options, requires={"sql": "sql"})
        client = {"charm": str(self.web), "num_units": 1, "to": ["0"]}
        bundle = {
            "machines": {"0": {}, "1": {}},
            "applications": {
                "db": {"charm": str(self.db), "num_units": 2, "to": ["0", "1"]},
                "broken": client,
                "held": dict(client, to=["1"]),
            },
            "relations": [["db", "broken"], ["db", "held"]],
        }
        (folder / "bundle.yaml").write_text(yaml.safe_dump(bundle))
        (folder / "large.yaml").write_text(yaml.safe_dump({f"part{n}": os.urandom(20_000).hex() for n in range(8)}))

        self.old("bootstrap", "--store", store)
        self.old("model-config", "automatically-retry-hooks=false", "update-status-hook-interval=1h")
        self.old("apply", folder / "bundle.yaml")
        self.old("add-user", "colleague")
        token = self.old("add-secret", "token", "value=hunter2").strip()
        self.old("grant-secret", "token", "held")
        self.old("wait")
        self.old("relation-set", "--unit", "db/0", "-r", "sql", "--all", "--file", folder / "large.yaml")
        self.old("run", "db/0", "report")
        self.old("wait")
        self.old("break", "held", "config-changed", "--after")
        self.old("config", "held", "mode=write", f"token={token}")
        self.old("config", "broken", "mode=fail")
        eventually(lambda: "held" in self.old("breakpoints", "--format", "json").partition('"paused"')[2])
        eventually(lambda: "hook failed" in self.old("status"))

    def old(self, *arguments):
        return self.controller.ctl(*arguments, env=self.release).stdout

    def reports(self):
        return {command: self.old(*command, "--format", "json") for command in REPORTS}

    def history(self):
        return self.old("events", "--format", "json"), self.old("debug-log", "--no-tail", "--replay")

    def hooks(self):
        return self.db.read("history"), self.web.read("history")


@pytest.mark.parametrize("store", ["etcd", "embedded"])
def test_a_running_home_is_upgraded_whole_and_its_backup_restores(release, make_home, make_charm, tmp_path, store):
    controller = make_home()
    site = Site(controller, release, make_charm, tmp_path, store)
    assert builds.current(controller.home).manifest().version == "0.1.0"
    reports, history, hooks = site.reports(), site.history(), site.hooks()

    controller.ctl("upgrade")
    model, build = controller.model(), builds.current(controller.home)
    assert {program_of(pid) for pid in (controller.pid, *map(model.agent_pid, "01"))} == {build.interpreter}
    model.wait("db", status="active")
    probe = 'state-get started; leader-get founder; cat "$(storage-get -s "$(storage-list data)" location)/file"'
    assert site.reports() == reports
    assert all(now.startswith(before) for now, before in zip(site.history(), history, strict=True))
    assert model.ctl("exec", "--unit", "db/0", probe).stdout.split() in (["yes", f"db/{n}", "kept"] for n in "01")
    assert "charms-own" in model.ctl("exec", "--unit", "db/1", "secret-get --label root").stdout
    assert site.hooks() == hooks and all(is_alive(int(pid)) for pid in site.db.read("pids").split())

    # What was under way goes on.
    model.ctl("unbreak", "--all")
    model.ctl("config", "broken", "mode=")
    model.ctl("resolved", "--all", check=False)
    model.wait()
    assert "held: back" in model.ctl("show-unit", "db/0").stdout
    if store == "etcd":
        return

    # The backup that the upgrade saved was written by the release. Here it also changes stores.
    restored = make_home("restored")
    restored.ctl("bootstrap", "--restore", *controller.home.backups_root.iterdir(), "--store", "etcd")
    for command in LASTING_REPORTS:
        assert restored.ctl(*command, "--format", "json", env=release).stdout == reports[command]
    assert restored.ctl("events", "--format", "json", env=release).stdout.startswith(history[0])
    restored.ctl("unbreak", "--all")
    restored.ctl("config", "broken", "mode=")
    restored.ctl("continue", "--all")
    restored.model().wait("db", status="active")
    assert site.db.history("db/0").count("install") == 2


def test_three_controllers_go_back_after_a_failed_upgrade_and_then_forward(release, make_home, make_charm, tmp_path):
    controller, broken = make_home(), Installation(tmp_path / "broken")
    charm = make_charm("app")
    for command in (("bootstrap", "--store", "etcd"), ("deploy", charm), ("enable-ha",), ("wait",)):
        controller.ctl(*command, env=release)
    old, hooks = builds.current(controller.home), charm.history("app/0")

    def programs():
        return [program_of(processes.holder(each.lock)) for each in controller.home.controllers()]

    # It fails once it has migrated the store.
    broken.edit("charmwire_controller/core.py", r"( +)self\.ready\.set\(\)", r"\g<0>\n\1raise OSError")
    assert f"{old.name} runs again" in controller.fails("upgrade", env=broken.env)
    assert programs() == [old.interpreter] * 3
    controller.ctl("add-secret", "later", "value=kept", env=release)

    controller.ctl("upgrade")
    assert programs() == [builds.current(controller.home).interpreter] * 3 != [old.interpreter] * 3
    controller.model().wait()
    assert "kept" in controller.ctl("show-secret", "later", "--reveal").stdout
    assert charm.history("app/0") == hooks


def test_an_agent_of_the_release_works_with_todays_controller(release, make_home, make_charm, tmp_path):
    controller, archive = make_home(), tmp_path / "backup"
    hook = 'leader-set a=b; relation-set -r "$(relation-ids ring)" n="$(config-get n)"; status-set active'
    charm = make_charm(
        "app", {"config-changed": hook}, config={"n": {"type": "int", "default": 0}}, peers={"ring": "r"}
    )
    for command in (
        ("bootstrap", "--store", "embedded"),
        ("deploy", charm),
        ("wait",),
        ("create-backup", "--filename", archive),
        ("deploy", make_charm("newer"), "--to", "0"),
        ("wait",),
    ):
        controller.ctl(*command, env=release)
    old = builds.current(controller.home)
    kill(controller.pid)
    controller.ctl("bootstrap", "--restore", archive, "--store", "embedded")
    model = controller.model()
    assert program_of(model.agent_pid()) == old.interpreter != program_of(controller.pid)

    model.ctl("config", "app", "n=1")
    eventually(lambda: model.json("breakpoints")["paused"])
    model.ctl("continue", "app/0")
    model.wait(status="active")
    assert model.json("relation-get", "--unit", "app/0", "-r", "ring", "n", "app/0") == "1"

    # It would delete the unit that the backup lacks.
    assert "run `ctl upgrade` first" in model.fails("continue", "--all")
    controller.ctl("upgrade", "--no-backup")
    assert "unit newer/0" in model.ctl("continue", "--all").stderr
    model.ctl("exec", "--unit", "app/0", "true")
    assert (model.machine_dir().path / "units/unit-newer-0/charm").is_dir()


@pytest.mark.root
def test_remote_machines_and_the_controllers_on_them_follow(release, network, make_charm):
    controller, charm = network.controller, make_charm("app", peers={"ring": "ring"})
    controller.env |= network.variables
    controller.ctl("bootstrap", "--store", "etcd", "--listen", network.hub.address, env=release)
    for host in (network.add_host(), network.add_host()):
        host.sh(controller.ctl("add-machine", "--join", env=release).stdout)
    for command in (("deploy", charm, "-n", 2, "--to", "0,1"), ("enable-ha", "--to", "0,1"), ("wait",)):
        controller.ctl(*command, env=release)
    hooks = charm.read("history")

    controller.ctl("upgrade", timeout=300)
    details = controller.stub(ControllersStub).Show(ShowControllerRequest())
    assert [each.build for each in (*details.controllers, *details.agents)] == [
        builds.current(controller.home).name
    ] * 5
    controller.model().wait()
    assert hooks and charm.read("history") == hooks
