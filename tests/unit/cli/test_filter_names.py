"""Names in the filters of debug-log and operations."""

from types import SimpleNamespace

import pytest

from charmwire.errors import NotFound
from charmwire.state.snapshot import Snapshot
from charmwire.v1.records_pb2 import Application, Machine, Unit
from charmwire_cli.commands import filter_names
from charmwire_controller.api import reports


@pytest.fixture
def session():
    """A model in which my-db/0 has been removed."""
    state = Snapshot()
    state.put(Application(id=1, name="my-db", next_unit=2), Unit(id=2, name="my-db/1"), Machine(name="0"))
    stub = SimpleNamespace(GetStatusLog=lambda request: reports._target(state, request.entity))
    return SimpleNamespace(model="m", stub=lambda _: stub)


def test_what_exists_or_has_gone_passes_by_name_and_by_tag(session, capsys):
    given = ["my-db", "my-db/0", "my-db/1", "0", "unit-my-db-0", "application-my-db", "machine-0"]
    filter_names.check(session, given)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["mydb", "my-db/2", "unit-my-db-2", "7", "machine-7"])
def test_what_never_existed_is_refused(session, name):
    with pytest.raises(NotFound, match=name):
        filter_names.check(session, [name])


def test_a_follower_is_only_warned(session, capsys):
    filter_names.check(session, ["web"], may_come=True)
    assert '"web" not found' in capsys.readouterr().err
