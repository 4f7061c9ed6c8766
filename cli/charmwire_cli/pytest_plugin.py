"""The `charmwire` fixture and `pytest --charmwire`.

pytest loads this in every suite of an environment that has charmwire, so it imports the rest only when it is used.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pluggy import Result

    from charmwire_cli.testing import Model, Sandbox

_SANDBOX = pytest.StashKey["Sandbox"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("charmwire").addoption(
        "--charmwire",
        action="store_true",
        help="Run on a throwaway charmwire controller, with its `juju` and `charmcraft` first on PATH.",
    )
    parser.getgroup("charmwire").addoption(
        "--charmwire-machine",
        metavar="KIND",
        help="The kind of machine in each of that controller's models: local (the default), host, container or lxd.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("charmwire"):
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        _activate(_sandbox(config), patch)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # Ahead of every fixture, but only in a process that runs tests: under xdist, each worker has its own controller.
    if item.config.getoption("charmwire"):
        _sandbox(item.config).start()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, "Result[pytest.TestReport]", None]:
    report = (yield).get_result()
    is_ours = item.config.getoption("charmwire") or "charmwire" in getattr(item, "fixturenames", ())
    if report.failed and is_ours and _SANDBOX in item.config.stash:
        report.sections.extend(item.config.stash[_SANDBOX].evidence())


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    # xdist gives a worker little time once its session has finished.
    if _SANDBOX in session.config.stash:
        session.config.stash[_SANDBOX].close()


@pytest.fixture(name="charmwire")
def fresh_model(request: pytest.FixtureRequest) -> Iterator["Model"]:
    """A fresh model on the run's throwaway controller. It is the current model of `juju`, `ctl` and jubilant."""
    sandbox = _sandbox(request.config)
    with pytest.MonkeyPatch.context() as patch:
        _activate(sandbox, patch)
        with sandbox.model() as model:
            yield model


def _sandbox(config: pytest.Config) -> "Sandbox":
    if _SANDBOX not in config.stash:
        from charmwire_cli.testing import Sandbox

        config.stash[_SANDBOX] = sandbox = Sandbox(config.getoption("charmwire_machine"))
        config.add_cleanup(sandbox.close)
    return config.stash[_SANDBOX]


def _activate(sandbox: "Sandbox", patch: pytest.MonkeyPatch) -> None:
    for name, value in sandbox.variables().items():
        if value is None:
            patch.delenv(name, raising=False)
        else:
            patch.setenv(name, value)
