"""Bootstrap clears away only what an earlier attempt left."""

import pytest

from charmwire.errors import Refused
from charmwire_cli.admin import bootstrap, teardown
from charmwire_host.home import Home


@pytest.fixture
def home(tmp_path):
    bootstrap.claim(home := Home(tmp_path), created=False)
    return home


def test_a_controller_that_an_interrupted_restore_set_aside_is_kept(home):
    (aside := home.replaced_root / "0-1").mkdir(parents=True)
    with pytest.raises(Refused, match="set aside"):
        bootstrap.claim(home, created=False)
    assert aside.exists()


def test_a_failed_bootstrap_keeps_released_storage_and_backups(home):
    kept = [home.storage("uuid") / "data/0/file", home.backups_root / "old.backup"]
    for path in kept:
        path.parent.mkdir(parents=True)
        path.touch()
    bootstrap.claim(home, created=False)
    teardown.undo_bootstrap(home)
    assert all(path.exists() for path in (*kept, home.marker))
