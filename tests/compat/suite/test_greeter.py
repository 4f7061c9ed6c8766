"""A suite as charm authors write them for Juju. It knows nothing of charmwire."""

import pathlib
import subprocess

import jubilant
import pytest

SOURCE = pathlib.Path(__file__).with_name("greeter")


@pytest.mark.juju_setup
def test_deploy(juju):
    subprocess.run(["charmcraft", "pack"], cwd=SOURCE, check=True)
    juju.deploy(next(SOURCE.glob("greeter_*.charm")), config={"greeting": "hi"}, constraints={"mem": "1G"})
    status = juju.wait(jubilant.all_active, error=jubilant.any_error, delay=0.1, successes=1)
    assert status.apps["greeter"].charm == "local:greeter-0"
    assert juju.version().tuple[:2] == (3, 6)
    assert juju.show_model().short_name == juju.model


def test_config(juju):
    assert juju.show_unit("greeter/0").relation_info[0].app_data == {"greeting": "hi"}
    juju.config("greeter", reset="greeting")
    assert juju.config("greeter") == {"greeting": "hello"}
    assert juju.model_config()["update-status-hook-interval"] == "5m"


def test_actions(juju):
    assert juju.run("greeter/leader", "greet", {"name": "Zoë"}).results == {"said": "hello, Zoë"}
    with pytest.raises(jubilant.TaskError, match="nobody is here"):
        juju.run("greeter/0", "greet", {"name": "nobody"})
    with pytest.raises(ValueError):
        juju.run("greeter/0", "wave")


def test_exec(juju):
    assert juju.exec("echo", "a  b", machine=0).stdout == "a  b\n"
    with pytest.raises(TimeoutError):
        juju.exec("sleep 600", unit="greeter/0", wait=0.1)
    with pytest.raises(jubilant.TaskError) as failure:
        juju.exec("is-leader; exit 3", unit="greeter/0")
    assert (failure.value.task.return_code, failure.value.task.stdout) == (3, "True\n")


def test_secrets(juju):
    uri = juju.add_secret("login", {"password": "one"})
    juju.grant_secret(uri, "greeter")
    juju.update_secret("login", {"password": "two"})
    assert juju.exec("secret-get", uri, "password", unit="greeter/0").stdout == "two\n"
    assert juju.show_secret(uri, reveal=True, revision=1).content == {"password": "one"}
