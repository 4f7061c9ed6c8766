"""What the operator does to help a unit reaches it, and ends its error at once."""

import pytest

from charmwire.v1.charm_pb2 import Option
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import ConfigureRequest, DeployRequest, RefreshRequest
from charmwire.v1.records_pb2 import Archive, Unit
from charmwire.v1.secret_calls_pb2 import GrantSecretRequest
from charmwire.v1.secrets_pb2 import Secret
from charmwire_controller.model import applications, refresh
from charmwire_controller.model.secrets import commands
from charmwire_controller.views import workload

CURES = {
    "new code": lambda bench: bench.do(refresh.refresh, RefreshRequest(application="db", charm=bench.charm("db"))),
    "new config": lambda bench: configure(bench, level=Value(integer=1)),
}


def configure(bench, **values):
    bench.do(applications.configure, ConfigureRequest(application="db", set=values))


def is_in_error(bench):
    return workload.is_in_error(bench.state, bench.state.get(Unit, "db/0"))


def grant(bench, name):
    bench.do(commands.grant, GrantSecretRequest(secret=name, applications=["db"]))


@pytest.mark.parametrize("cure", CURES)
def test_a_retry_that_began_before_the_cure_is_no_error(bench, cure):
    bench.deploy("db")
    bench.settle(failing=["start"])
    bench.now += 10
    bench.begin("db/0")
    assert is_in_error(bench)
    CURES[cure](bench)
    assert not is_in_error(bench)


@pytest.fixture
def ungranted(bench):
    """db's config names the secret `login`, and not `other`."""
    bench.state.put(Secret(id="a" * 20, label="login"), Secret(id="b" * 20, label="other"))
    digest = bench.charm("db")
    bench.state.get(Archive, digest).charm.options["login"].type = Option.SECRET
    bench.do(applications.deploy, DeployRequest(charm=digest, config={"login": Value(text=f"secret:{'a' * 20}")}))
    return bench


def test_a_grant_runs_config_changed_once_if_the_config_names_the_secret(ungranted):
    ungranted.settle()
    grant(ungranted, "other")
    assert ungranted.settle() == {}
    grant(ungranted, "login")
    assert ungranted.settle() == {"db/0": ["config-changed"]}
    grant(ungranted, "login")
    configure(ungranted)
    assert ungranted.settle() == {}


def test_a_grant_retries_a_failed_hook_at_once(ungranted):
    ungranted.settle(failing=["install"])
    grant(ungranted, "login")
    assert not is_in_error(ungranted)
    assert ungranted.next("db/0").hook == "install"
