"""The fixtures of the end-to-end tests. tests/support has the classes behind them, and `eventually`.

def test_start_runs(model, make_charm):
    charm = make_charm("web", {"start": "status-set active"})
    model.ctl("deploy", charm)
    model.wait(status="active")
    assert charm.history("web/0")[-1] == "start"
"""

import functools
import os
import signal

import pytest

# Tests spawn processes beside live channels. Both are read when grpc is first imported.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# They start thousands of Python processes, which should not each compile our sources again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A run in the background or under nohup ignores these, and so would the processes to which the tests send them.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.privileges", "tests.support.scenario"]


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    """No test sees the home, the cache, the model or the LXD of the person who runs it, or a real charm store."""
    from tests.support import NO_STORE
    from tests.support.controller import SHARED_FOLDERS, default_machine

    SHARED_FOLDERS.append(tmp_path_factory.getbasetemp())
    tmp_path_factory.getbasetemp().chmod(0o711)  # A workload that is another user passes through to its tools.
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("JUJU_", "CHARMWIRE_", "LXD_", "INCUS_"))]:
            patch.delenv(name)
        patch.setenv("CHARMWIRE_CHARMHUB_URL", NO_STORE)
        for name in ("LXD_DIR", "LXD_CONF"):
            patch.setenv(name, str(tmp_path_factory.getbasetemp() / "no-lxd"))
        patch.setenv("CHARMWIRE_HOME", str(tmp_path_factory.getbasetemp() / "no-home"))
        patch.setenv("CHARMWIRE_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name, value in default_machine().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def shared_controller(tmp_path_factory):
    """A Controller on real etcd, one for each test process. Do not stop it or switch its current model."""
    from tests.support.controller import Controller

    controller = Controller(tmp_path_factory.mktemp("shared") / "home")
    controller.home.path.parent.chmod(0o711)
    try:
        yield controller.bootstrap()
    finally:
        controller.destroy()


@pytest.fixture
def make_model(request, shared_controller):
    """Makes a fresh Model on the shared controller. Each is destroyed by force after the test."""
    from tests.support.scenario import new_model

    return functools.partial(new_model, request, shared_controller)


@pytest.fixture
def model(make_model):
    """A fresh Model on the shared controller: the cheapest way to a real one. Its agents may be killed."""
    return make_model()


@pytest.fixture
def client(model):
    """A charmwire.Client of `model`."""
    import charmwire

    with charmwire.Client(model.name, home=model.home.path) as client:
        yield client


@pytest.fixture
def make_home(request, tmp_path):
    """Makes a Controller that is not yet bootstrapped, in a folder of that name. None leaves a process behind."""
    from tests.support.scenario import new_home

    return functools.partial(new_home, request, tmp_path)


@pytest.fixture
def controller(make_home):
    """A Controller on real etcd for this test alone, to stop or kill. `controller.model()` is its default model."""
    return make_home().bootstrap()


@pytest.fixture
def make_charm(tmp_path):
    """Makes a shell Charm: `make_charm(name, hooks, provides=..., config=...)`."""
    from tests.support.charms import Charm

    return functools.partial(Charm, tmp_path / "charms")


@pytest.fixture
def network(request, tmp_path):
    """A tests.support.hosts.Network, with a Controller in it that is not yet bootstrapped. Mark the test `root`."""
    from tests.support.hosts import Network
    from tests.support.scenario import show_logs

    with Network(tmp_path) as made:
        yield show_logs(request, made)
