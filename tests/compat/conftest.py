import pytest
from tests.support.controller import sharing

# The suite is run by a pytest of its own.
collect_ignore = ["charms", "suite"]


@pytest.fixture
def juju(charmwire):
    """Real jubilant, on a fresh model, through the `juju` shim."""
    return charmwire.juju


@pytest.fixture
def charmwire(charmwire):
    """The plugin's fixture, whose hooks can also use the tests' folders."""
    charmwire.ctl("model-config", sharing())
    return charmwire


@pytest.fixture(params=[True, False], ids=["warm", "cold"])
def warm_starts(request, charmwire):
    """Runs a test both ways. The setting bears only on charms whose dispatch starts Python, so only theirs need it."""
    charmwire.ctl("model-config", f"warm-starts={request.param}")
    return request.param
