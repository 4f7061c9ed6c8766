"""Real jubilant, through the `juju` shim."""

import contextlib
import json
import os

import jubilant
import pytest
from tests.support.scenario import Scenario, stage

from charmwire_cli import shim_scripts

ACTIONS = {
    "actions/greet": 'action-log hello; action-set who.name="$(action-get name)"; echo said',
    "actions/refuse": "action-fail 'timed out, says the charm'",
    "actions/crash": "echo 'timed out, says the charm' >&2; exit 3",
    "actions/hang": "gate hang",
}


@contextlib.contextmanager
def temp_model(controller, tmp_path):
    shim_scripts.write(tmp_path / "bin")
    config = {"test-mode": True, "update-status-hook-interval": "1h"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("CHARMWIRE_HOME", str(controller.home.path))
        with jubilant.temp_model(controller="concierge-lxd", cloud="lxd", config=config) as juju:
            yield juju


@pytest.fixture
def juju(shared_controller, tmp_path):
    with temp_model(shared_controller, tmp_path) as juju:
        yield juju


def shown(juju, *arguments, **options):
    return json.loads(juju.cli(*arguments, "--format", "json", **options))


class TestModelsConfigAndStatus(Scenario):
    @stage
    def juju(cls, shared_controller, tmp_path):
        with temp_model(shared_controller, tmp_path) as juju:
            yield juju

    def test_the_version_is_jujus(self, juju):
        assert juju.version().tuple[:2] == (3, 6)

    def test_the_model_exists_once(self, juju):
        assert juju.model.endswith(f":{juju.show_model().short_name}")
        with pytest.raises(jubilant.CLIError, match="already exists"):
            jubilant.Juju().add_model(juju.model.partition(":")[2])

    def test_model_config(self, juju):
        juju.model_config(
            {"automatically-retry-hooks": False, "enable-os-upgrade": False, "new-in-juju": 1}, reset="logging-config"
        )
        settings = juju.model_config()
        assert (settings["automatically-retry-hooks"], settings["update-status-hook-interval"]) == (False, "1h")

    def test_model_constraints(self, juju):
        assert juju.model_constraints() == {}
        juju.model_constraints({"arch": "amd64", "mem": "2G"})
        assert juju.model_constraints() == {"arch": "amd64", "mem": 2048}

    @stage
    def charm(cls, juju, make_charm):
        options = {"n": {"type": "float", "default": 0.5}, "on": {"type": "boolean"}, "text": {"type": "string"}}
        charm = make_charm("web", {"start": "status-set active"}, config=options)
        juju.deploy(charm.path, config={"on": True, "text": "a=b"}, bind="alpha", base="ubuntu@24.04", trust=True)
        return charm

    def test_config(self, charm, juju):
        assert juju.config("web") == {"n": 0.5, "on": True, "text": "a=b"}
        juju.config("web", {"n": 2, "text": ""}, reset=["on"])
        assert juju.config("web") == {"n": 2.0, "text": ""}

    def test_trust(self, charm, juju):
        assert juju.config("web", app_config=True) == {"trust": True}
        juju.trust("web", remove=True)
        assert juju.config("web", app_config=True) == {"trust": False}

    @stage
    def status(cls, charm, juju):
        juju.add_unit("web", to="0")
        juju.cli("expose", "web")
        charm.write("README", "new")
        juju.refresh("web", path=charm.path, force=True)
        juju.remove_unit("web/0")
        return juju.wait(
            lambda now: jubilant.all_active(now) and list(now.apps["web"].units) == ["web/1"], delay=0, successes=1
        )

    def test_status_shows_expose_and_refresh(self, status):
        assert (status.apps["web"].exposed, status.apps["web"].charm_rev) == (True, 1)

    def test_other_reports_agree_with_status(self, status, juju):
        assert shown(juju, "machines")["machines"]["0"]["instance-id"] == status.machines["0"].instance_id
        assert shown(juju, "show-application", "web")["web"].items() >= {"charm": "web", "exposed": True}.items()

    def test_whoami_agrees_with_controllers(self, juju):
        me, listed = shown(juju, "whoami", include_model=False), shown(juju, "controllers", include_model=False)
        assert listed["controllers"][me["controller"]]["user"] == me["user"] == "admin"


def test_every_outcome_of_run_and_exec(juju, make_charm):
    declared = {"greet": {"params": {"name": {"type": "string"}}}, "refuse": {}, "crash": {}, "hang": {}}
    juju.deploy(make_charm("web", ACTIONS, actions=declared).path)
    juju.cli("wait")

    task = juju.run("web/leader", "greet", {"name": "é"})
    assert (task.results, task.stdout, task.log[0].split()[-1]) == ({"who": {"name": "é"}}, "said\n", "hello")
    for action, code in (("refuse", 0), ("crash", 3)):
        with pytest.raises(jubilant.TaskError, match="says the charm") as failure:
            juju.run("web/0", action)
        assert (failure.value.task.status, failure.value.task.return_code) == ("failed", code)
    for arguments in (("web/9", "greet"), ("web/0", "gret"), ("web/0", "greet", {"name": 1})):
        with pytest.raises(ValueError, match="error running action"):
            juju.run(*arguments)

    assert juju.exec("is-leader --format json | tr a-z A-Z", unit="web/0").stdout == "TRUE\n"
    assert juju.exec("echo", "a  b", "-n", machine=0).stdout == "a  b -n\n"
    with pytest.raises(jubilant.TaskError) as failure:
        juju.exec("echo timed out >&2; exit 4", unit="web/0")
    assert (failure.value.task.status, failure.value.task.return_code) == ("completed", 4)
    with pytest.raises(ValueError, match="not found"):
        juju.exec("true", machine=9)
    with pytest.raises(TimeoutError):
        juju.exec("sleep 600", unit="web/0", wait=0.2)
    with pytest.raises(TimeoutError):
        juju.run("web/0", "hang", wait=0.2)
