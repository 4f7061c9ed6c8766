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
