import pytest

# The suite is run by a pytest of its own.
collect_ignore = ["charms", "suite"]


@pytest.fixture
def juju(charmwire):
    """Real jubilant, on a fresh model, through the `juju` shim."""
    return charmwire.juju
