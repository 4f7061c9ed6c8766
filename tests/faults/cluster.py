"""A controller on each of three hosts, set up as an operator would."""

import contextlib

from tests.faults import hosts
from tests.support.controller import SHARED_FOLDERS, Controller
from tests.support.waiting import eventually

from charmwire.client.connection import Connection
from charmwire.v1.controller_pb2 import ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire_host.machine_dir import MachineDir

# Longer than any fault lasts, so that a call that runs out of it is a failure.
PATIENCE = 90.0


class Cluster(contextlib.ExitStack):
    """Machine N of the default model and controller N are on host N. The home is on host 0."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        self.hosts = []

    def start(self):
        hosts.make_bridge()
        first = self._add_host(0)
        self.controller = Controller(self.path / "home", prefix=first.prefix)
        self.home, self.ctl = self.controller.home, self.controller.ctl
        SHARED_FOLDERS.append(self.path)
        self.callback(SHARED_FOLDERS.remove, self.path)
        self.controller.bootstrap("--store", "etcd", "--listen", first.address)
        self.callback(lambda: self.controller.connection.close())
        self.model = self.controller.model()
        self.ctl("add-machine")
        first.controllers, first.machine = self.home.controllers_root, self.model.machine_dir("0")
        for number in (1, 2):
            self.join_host(number)
        self.model.wait()
        self.ctl("enable-ha", "--to", "1,2")

    def join_host(self, number):
        host = self._add_host(number)
        host.sh(self.ctl("add-machine", "--join").stdout)
        (path,) = host.machines()
        host.controllers, host.machine = path / "controllers", MachineDir(path)
        return host

    def connect(self, first=0):
        """A connection of its own, which starts at that host's controller."""
        addresses = sorted(
            self.home.client.addresses(), key=lambda each: not each.startswith(f"{self.hosts[first].address}:")
        )
        return self.enter_context(Connection(self.home.client.credentials(), lambda: addresses, patience=PATIENCE))

    def details(self):
        return self.controller.stub(ControllersStub).Show(ShowControllerRequest())

    def wait_until_whole(self):
        def is_whole():
            details = self.details()
            assert len(details.store.healthy) == 3 and details.store.leader, details.store
            assert not any(run.lost for run in details.controllers), details.controllers
            assert all(agent.pid for agent in details.agents), details.agents
            for address in self.home.client.addresses():
                with Connection(self.home.client.credentials(), lambda: [address], patience=1) as each:  # noqa: B023
                    ControllersStub(each).Show(ShowControllerRequest())
            return True

        eventually(is_whole, PATIENCE)

    def replace_last_host(self):
        """Lose it for good, and move its controller to a new one."""
        self.hosts.pop().close()
        self.join_host(3)
        eventually(lambda: self.details().agents[3].pid)
        self.ctl("enable-ha", "--replace", "2", "--to", "3")
        self.ctl("remove-machine", "2", "--force", "--no-prompt")
        assert [(seat.name, seat.machine) for seat in self.details().seats] == [("0", ""), ("1", "1"), ("3", "3")]

    def destroy(self):
        self.ctl("destroy-controller", "--no-prompt")
        for host in self.hosts:
            eventually(lambda host=host: host.daemons() == [])
            assert not host.controllers.exists(), f"the control plane's keys were left in {host.controllers}"

    def _add_host(self, number):
        host = hosts.Host(number, self.path)
        self.callback(lambda: host in self.hosts and host.close())
        self.hosts.append(host)
        return host
