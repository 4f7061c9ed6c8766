"""Several tests of one expensive story, which is played once.

    class TestRestart(Scenario):
        @stage
        def deployed(cls, controller, make_charm):
            cls.charm = make_charm("web")
            controller.ctl("deploy", cls.charm)

        @stage
        def stopped(cls, deployed, controller):
            cls.said = controller.ctl("stop").stderr

        def test_stop_says_what_goes_on(self, stopped):
            assert "Workloads keep running" in self.said

A stage acts, and names the stage before it. A test checks one behaviour and leaves nothing that a later one needs, so
it can fail alone and be run alone. Write the tests in the order of their stages, which is the order they run in.
"""

import functools
import itertools

import pytest

# What a failure's report shows the logs of, on the test or on its class.
_LOG_SOURCES = pytest.StashKey[list]()
_model_numbers = itertools.count()


def stage(function):
    """Make a method a fixture that runs once for its class. It keeps what the tests need on `cls`."""
    return pytest.fixture(scope="class")(classmethod(function))


def new_model(request, controller):
    """A fresh Model, which is destroyed by force when the requesting fixture ends."""
    model = controller.add_model(f"test-{next(_model_numbers)}")
    request.addfinalizer(model.destroy)
    return show_logs(request, model)


def new_home(request, folder, name="home"):
    """A Controller that is not yet bootstrapped, which is destroyed when the requesting fixture ends."""
    from tests.support.controller import Controller

    controller = Controller(folder / name)
    request.addfinalizer(controller.destroy)
    return show_logs(request, controller)


def show_logs(request, source):
    request.node.stash.setdefault(_LOG_SOURCES, []).append(source)
    return source


class Scenario:
    """In a subclass, these fixtures of tests/conftest.py last for the whole class."""

    @stage
    def tmp_path(cls, tmp_path_factory):
        return tmp_path_factory.mktemp(cls.__name__[:30])

    @stage
    def make_model(cls, request, shared_controller):
        return functools.partial(new_model, request, shared_controller)

    @stage
    def model(cls, make_model):
        return make_model()

    @stage
    def make_home(cls, request, tmp_path):
        return functools.partial(new_home, request, tmp_path)

    @stage
    def controller(cls, make_home):
        return make_home().bootstrap()

    @stage
    def make_charm(cls, tmp_path):
        from tests.support.charms import Charm

        return functools.partial(Charm, tmp_path / "charms")

    @stage
    def network(cls, request, tmp_path):
        from tests.support.hosts import Network

        with Network(tmp_path) as made:
            yield show_logs(request, made)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that share a class's or a module's fixture on one xdist worker, so that it is set up once."""
    for item in items:
        scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
        if "module" in scopes:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
        elif "class" in scopes:
            item.add_marker(pytest.mark.xdist_group(item.cls.__name__))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the daemons' logs with a failure, before the fixtures remove them."""
    report = yield
    if report.failed and report.when != "teardown":
        for node in item.listchain():
            for source in node.stash.get(_LOG_SOURCES, []):
                report.sections.extend(source.logs().items())
    return report
