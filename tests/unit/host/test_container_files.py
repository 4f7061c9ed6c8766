"""The host follows no link that it finds in a container's files, and knows a container that is no boundary."""

import fcntl
import os
import subprocess
from subprocess import PIPE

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


@pytest.mark.parametrize(("flags", "expected"), [("", True), ("--private-users=1073741824:65536", False)])
def test_a_container_that_runs_with_no_user_namespace_is_recognised(container, flags, expected):
    assert not container.is_privileged()
    nspawn = f"sh -c 'echo; read line' systemd-nspawn --machine={container.hostname} {flags}; exit"
    with container.lock.open("w") as lock, subprocess.Popen(["sh", "-c", nspawn], stdin=PIPE, stdout=PIPE) as boot:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(boot.pid, file=lock, flush=True)
        boot.stdout.readline()
        assert container.is_privileged() == expected
