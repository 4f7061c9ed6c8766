"""The host follows no link that it finds in a container's files."""

import os

import pytest

from charmwire.errors import Refused
from charmwire_host.home import Home
from charmwire_host.nspawn import containers


@pytest.fixture
def container(tmp_path):
    made = containers.Container(Home(tmp_path / "home"), "model", "0")
    for folder in (made.upper, made.machine.path, tmp_path / "outside"):
        folder.mkdir(parents=True)
    return made


WRITES = {
    "upper/etc": lambda container: containers.before_each_boot(container, "10.0.0.2"),
    "upper/etc/systemd": lambda container: containers.before_each_boot(container, "10.0.0.2"),
    "machine/access": lambda container: container.set_access(["127.0.0.1:1"]),
}


@pytest.mark.parametrize("folder", WRITES)
def test_a_link_in_place_of_a_folder_is_refused(container, tmp_path, folder):
    (container.path / folder).parent.mkdir(exist_ok=True)
    (container.path / folder).symlink_to(tmp_path / "outside")
    with pytest.raises(Refused, match="make it a folder again"):
        WRITES[folder](container)
    assert not os.listdir(tmp_path / "outside")


def test_a_fifo_in_place_of_the_addresses_is_replaced_unread(container):
    container.machine.access.path.mkdir()
    os.mkfifo(container.machine.access.path / "controllers")
    container.set_access(["127.0.0.1:1"])
    assert container.machine.access.addresses() == ["127.0.0.1:1"]
