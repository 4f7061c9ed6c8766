"""ctl's commands that change a model, as a person types them."""

import json
import os
import pty
import signal

import pytest
import yaml
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

OPTIONS = {"port": {"type": "int", "default": 80}, "motd": {"type": "string"}, "debug": {"type": "boolean"}}


class TestAnApplicationFromDeployToRemoval(Scenario):
    @stage
    def deployed(cls, model, make_charm, tmp_path):
        cls.web = make_charm(
            "web",
            {
                "config-changed": 'config-get --format json >"$OUT/config"',
                "upgrade-charm": 'cat "$(resource-get page)" >"$OUT/page"',
            },
            requires={"db": "sql"},
            config=OPTIONS,
            resources={"page": {"type": "file", "filename": "index.html"}},
            storage={"data": {"type": "filesystem", "multiple": {"range": "0-3"}}},
            series=["trusty"],
        )
        (tmp_path / "motd").write_text("héllo\nworld\n")
        cls.added = model.ctl("add-machine").stderr
        flags = "--to", "0", "--config", "port=81", "--constraints", "mem=1G"
        cls.warned = model.ctl("deploy", cls.web, "site", *flags).stderr
        model.ctl("deploy", make_charm("db", provides={"db": "sql"}), "--to", "0")
        cls.related = model.ctl("relate", "site", "db").stderr

    def test_commands_say_what_they_made(self, deployed):
        assert "created machine 0" in self.added
        assert "db:db and site:db" in self.related

    def test_a_charm_for_another_base_gets_a_warning(self, deployed):
        assert "WARNING charm web is made for ubuntu@14.04" in self.warned

    def test_constraints_are_kept(self, deployed, model):
        assert model.json("constraints", "site") == {"mem": 1024}

    def test_config_comes_from_files_and_applies_whole_or_not_at_all(self, deployed, model, tmp_path):
        flags = "--file", "-", f"motd=@{tmp_path}/motd", "--reset", "port"
        model.ctl("config", "site", *flags, input="site: {debug: yes}")
        assert "expected int" in model.fails("config", "site", "motd=lost", "port=x")
        assert model.ctl("config", "site", "debug").stdout == "true\n"
        model.wait()
        assert json.loads(self.web.read("config")) == {"port": 80, "motd": "héllo\nworld\n", "debug": True}

    @stage
    def attached(cls, deployed, model, tmp_path):
        model.wait()
        model.ctl("attach-resource", "site", f"page={tmp_path}/motd")
        model.ctl("add-storage", "site/0", "data")
        model.wait()

    def test_a_resource_reaches_the_charm(self, attached, model):
        assert self.web.read("page") == "héllo\nworld"
        assert "fingerprint" in model.json("resources", "site")["resources"][0]

    def test_added_storage_is_attached(self, attached, model):
        assert model.json("storage")["storage"]["data/0"]["status"]["current"] == "attached"

    @pytest.mark.parametrize(
        ("line", "offer"), [("remove-unit s", "site/0"), ("config site p", "port"), ("relate db site : d", "db")]
    )
    def test_the_shell_completes_names_from_the_model(self, attached, model, line, offer):
        variables = {
            "_CTL_COMPLETE": "bash_complete",
            "COMP_WORDS": f"ctl {line}",
            "COMP_CWORD": str(len(line.split())),
        }
        assert [each.partition(",")[2] for each in model.ctl(env=variables).stdout.split()] == [offer]

    @stage
    def removed(cls, attached, model):
        model.ctl("remove-relation", "site", "db")
        model.ctl("destroy-service", "site", "db")
        model.wait()

    def test_storage_outlasts_its_application(self, removed, model):
        assert "detached" in model.ctl("storage").stdout

    def test_the_model_can_be_emptied(self, removed, model):
        model.ctl("remove-storage", "data/0")
        model.ctl("remove-machine", "0")
        model.wait()
        status = model.status()
        assert not (status.applications or status.machines or status.storage)


class TestChoosingAndDestroyingModels(Scenario):
    @stage
    def added(cls, controller):
        controller.ctl("add-model", "other", "--config", "hook-timeout=1m")

    def test_a_new_model_is_the_current_one(self, added, controller):
        assert controller.ctl("model-config", "hook-timeout").stdout == "1m\n"
        assert "other*" in controller.ctl("models").stdout

    def test_the_environment_overrides_the_current_model(self, added, controller):
        assert controller.ctl("switch", env={"JUJU_MODEL": "default"}).stdout == "default\n"

    def test_a_misspelt_name_gets_a_suggestion(self, added, controller):
        assert 'did you mean "default"' in controller.fails("switch", "defualt")
        assert 'did you mean "hook-timeout"' in controller.fails("model-config", "hook-timeuot=1s")

    @stage
    def switched(cls, added, controller):
        controller.ctl("switch", "default")

    def test_another_controllers_model_is_not_taken_for_ours(self, switched, controller):
        assert "not found" in controller.fails("destroy-model", "production:other", "--no-prompt")

    def test_printed_settings_can_be_read_back(self, switched, controller):
        printed = controller.ctl("model-config", "-m", "other", "--format", "yaml").stdout
        controller.ctl("model-config", "--file", "-", input=printed)
        assert controller.json("model-config")["hook-timeout"] == {"Value": "1m", "Source": "model"}

    @stage
    def charm(cls, switched, controller, make_charm):
        controller.ctl("deploy", "-m", "charmwire:admin/other", charm := make_charm("web"))
        controller.model("other").wait()
        return charm

    def test_destroying_needs_consent(self, charm, controller):
        assert "1 application with 1 unit: web" in controller.fails("destroy-model", "other", input="n\n")
        assert "--no-prompt" in controller.fails("destroy-model", "other")

    @stage
    def destroyed(cls, charm, controller):
        controller.ctl("destroy-model", "other", input="y\n")

    def test_the_model_goes_after_its_units_last_hooks(self, destroyed, charm, controller):
        assert charm.history("web/0")[-2:] == ["stop", "remove"]
        assert [each["short-name"] for each in controller.json("models")["models"]] == ["default"]

    def test_destroying_it_again_is_harmless(self, destroyed, controller):
        assert "already" in controller.ctl("destroy-model", "other").stderr


def on_a_terminal(model, answer, *arguments):
    ours, theirs = pty.openpty()
    with model.spawn(*arguments, stdin=theirs, stderr=theirs) as process:
        os.write(ours, f"{answer}\n".encode())
        code = process.wait()
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return code, shown


class TestBundles(Scenario):
    @stage
    def written(cls, make_charm, tmp_path):
        make_charm("web", requires={"db": "sql"}, config=OPTIONS)
        make_charm("db", provides={"db": "sql"})
        web = {"charm": "./charms/web", "num_units": 1, "to": ["new"], "options": {"port": 81}}
        cls.both, cls.alone = tmp_path / "both.yaml", tmp_path / "alone.yaml"
        cls.both.write_text(
            json.dumps({"services": {"web": web, "db": {"charm": "./charms/db"}}, "relations": [["web", "db"]]})
        )
        cls.alone.write_text(json.dumps({"applications": {"web": web}}))

    def test_a_dry_run_changes_nothing(self, written, model):
        assert "+ application db" in model.ctl("deploy", self.both, "--dry-run").stdout
        assert not model.status().applications

    @stage
    def deployed(cls, written, model):
        model.ctl("deploy", cls.both)

    def test_applying_it_again_changes_nothing(self, deployed, model):
        assert model.ctl("apply", self.both).stdout == "No changes.\n"

    def test_an_export_makes_the_same_model(self, deployed, model, make_model):
        exported, copy = model.ctl("export-bundle").stdout, make_model()
        assert yaml.safe_load(exported)["applications"]["web"]["options"] == {"port": 81}
        copy.ctl("deploy", "/dev/stdin", input=exported)
        assert copy.ctl("export-bundle").stdout == exported

    def test_an_export_can_save_the_charms(self, deployed, model, tmp_path):
        model.ctl("export-bundle", "--filename", tmp_path / "whole.yaml", "--charms", tmp_path / "saved")
        assert "./saved/web-" in (tmp_path / "whole.yaml").read_text()
        assert model.json("apply", tmp_path / "whole.yaml", "--prune") == {"differences": []}

    def test_pruning_can_be_declined(self, deployed, model):
        code, shown = on_a_terminal(model, "n", "apply", self.alone, "--prune")
        assert code == 1 and "remove 1 application" in shown
        assert [each.name for each in model.status().applications if not each.dying] == ["db", "web"]

    def test_pruning_can_be_rolled_back(self, deployed, model):
        assert on_a_terminal(model, "y", "apply", self.alone, "--prune")[0] == 0
        model.wait()
        rolled_back = model.ctl("rollback")
        assert "+ application db" in rolled_back.stdout and "empty" in rolled_back.stderr
        model.wait()
        changes = [(each["kind"], each["status"]) for each in model.json("changes")]
        assert changes[-2:] == [("apply", "done"), ("rollback", "done")]


def test_breakpoints_show_held_writes_and_refresh_moves_on(model, make_charm):
    db = make_charm("db", {"db-relation-created": "relation-set 'host=a\tb'"}, provides={"db": "sql"})
    assert model.ctl("break", "db", "db-relation-c*", "--after").stdout == "Breakpoint 1: db after db-relation-c*\n"
    model.ctl("deploy", db)
    model.ctl("deploy", make_charm("web", requires={"db": "sql"}), "--to", "0")
    model.ctl("integrate", "web", "db")

    def paused():
        return [(each["hook"], each["when"]) for each in model.json("breakpoints")["paused"]]

    eventually(paused)
    assert "    + host=a\\tb\n" in model.ctl("breakpoints").stdout
    model.ctl("continue", "db/0", "--rerun")
    eventually(lambda: db.history("db/0").count("db-relation-created") == 2 and paused())
    model.ctl("step", "db/0")
    eventually(lambda: paused()[0][1] == "before")
    model.ctl("unbreak", "--all")
    model.ctl("continue", "--all")
    model.wait()

    db.set_hook("upgrade-charm", "status-set active")
    refreshed = model.ctl("upgrade-charm", "db", "--batch", "1")
    assert "revision 1" in refreshed.stderr
    model.wait("db", status="active")


@pytest.fixture
def worker(model, make_charm):
    hooks = {
        "actions/echo": 'action-log working; action-set got="$(action-get a.b)"; echo out',
        "actions/slow": "gate slow",
    }
    charm = make_charm("worker", hooks, actions={"echo": {"params": {"a": {"type": "object"}}}, "slow": {}})
    model.ctl("deploy", charm, "-n", "2")
    model.wait()
    return charm


def test_actions_by_hand(model, worker):
    assert list(model.json("actions", "worker")) == ["echo", "slow"]
    assert model.json("show-action", "worker", "echo") == model.json("actions", "worker", "--schema")["echo"]
    result = model.ctl("run", "worker/leader", "echo", "a.b=x", "--params", "-", input="a: {b: overridden}")
    assert result.stdout == "got: x\nout\n" and "working" in result.stderr
    partly = model.ctl("run", "--format", "json", "worker/0", "worker/1", "worker/9", "echo", "a.b=1", check=False)
    assert list(json.loads(partly.stdout)) == ["worker/0", "worker/1"]
    assert partly.returncode == 1 and 'unit "worker/9" not found' in partly.stderr

    task = model.json("run", "worker/0", "slow", "--background")["worker/0"]["id"]
    worker.wait_at("slow")
    assert "timed out" in model.fails("show-task", task, "--wait", "0.1s")
    (running,) = model.json("operations", "--status", "running").values()
    assert list(running["tasks"]) == [task]
    model.ctl("cancel-task", task)
    assert model.json("show-task", task, "--watch")["status"] == "aborted"
    assert model.ctl("operations", "--actions", "echo").stdout.count("completed") == 2


def test_exec_keeps_what_it_can_and_frees_the_lock(model, worker):
    assert model.ctl("exec", "--unit", "worker/0", "--", "printf", "%s|", "a b", "$HOME").stdout == "a b|$HOME|"
    one_hangs = 'echo "$JUJU_UNIT_NAME"; [ "$JUJU_UNIT_NAME" = worker/0 ] || sleep 600'
    result = model.ctl("exec", "--application", "worker", "--wait", "3s", "--format", "json", one_hangs, check=False)
    assert result.returncode == 1 and "timed out waiting for results from worker/1" in result.stderr
    assert json.loads(result.stdout)["worker/0"]["results"]["stdout"] == "worker/0\n"

    with model.spawn("exec", "--unit", "worker/1", f"touch {worker.out}/began; sleep 600") as process:
        eventually((worker.out / "began").exists)
        process.send_signal(signal.SIGKILL)
    assert model.ctl("exec", "--all", "echo free").stdout == "machine 0:\nfree\nmachine 1:\nfree\n"
