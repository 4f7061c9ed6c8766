"""Real jubilant, through the `juju` shim."""

import json
import os

import jubilant
import pytest

from charmwire_cli import shim_scripts

ACTIONS = {
    "actions/greet": 'action-log hello; action-set who.name="$(action-get name)"; echo said',
    "actions/refuse": "action-fail 'timed out, says the charm'",
    "actions/crash": "echo 'timed out, says the charm' >&2; exit 3",
    "actions/hang": "gate hang",
}


@pytest.fixture
def juju(shared_controller, tmp_path, monkeypatch):
    shim_scripts.write(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CHARMWIRE_HOME", str(shared_controller.home.path))
    config = {"test-mode": True, "update-status-hook-interval": "1h"}
    with jubilant.temp_model(controller="concierge-lxd", cloud="lxd", config=config) as juju:
        yield juju


def test_models_config_and_status(juju, make_charm):
    assert juju.version().tuple[:2] == (3, 6)
    assert juju.model.endswith(f":{juju.show_model().short_name}")
    with pytest.raises(jubilant.CLIError, match="already exists"):
        jubilant.Juju().add_model(juju.model.partition(":")[2])
    juju.model_config(
        {"automatically-retry-hooks": False, "enable-os-upgrade": False, "new-in-juju": 1}, reset="logging-config"
    )
    settings = juju.model_config()
    assert (settings["automatically-retry-hooks"], settings["update-status-hook-interval"]) == (False, "1h")
    assert juju.model_constraints() == {}
    juju.model_constraints({"arch": "amd64", "mem": "2G"})
    assert juju.model_constraints() == {"arch": "amd64", "mem": 2048}

    options = {"n": {"type": "float", "default": 0.5}, "on": {"type": "boolean"}, "text": {"type": "string"}}
    charm = make_charm("web", {"start": "status-set active"}, config=options)
    juju.deploy(charm.path, config={"on": True, "text": "a=b"}, bind="alpha", base="ubuntu@24.04", trust=True)
    assert juju.config("web") == {"n": 0.5, "on": True, "text": "a=b"}
    juju.config("web", {"n": 2, "text": ""}, reset=["on"])
    assert juju.config("web") == {"n": 2.0, "text": ""}
    assert juju.config("web", app_config=True) == {"trust": True}
    juju.trust("web", remove=True)
    assert juju.config("web", app_config=True) == {"trust": False}

    juju.add_unit("web", to="0")
    juju.cli("expose", "web")
    charm.write("README", "new")
    juju.refresh("web", path=charm.path, force=True)
    juju.remove_unit("web/0")
    status = juju.wait(
        lambda now: jubilant.all_active(now) and list(now.apps["web"].units) == ["web/1"], delay=0, successes=1
    )
    assert (status.apps["web"].exposed, status.apps["web"].charm_rev) == (True, 1)

    def shown(*arguments, **options):
        return json.loads(juju.cli(*arguments, "--format", "json", **options))

    assert shown("machines")["machines"]["0"]["instance-id"] == status.machines["0"].instance_id
    assert shown("show-application", "web")["web"].items() >= {"charm": "web", "exposed": True}.items()
    me, listed = shown("whoami", include_model=False), shown("controllers", include_model=False)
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
