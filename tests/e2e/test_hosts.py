"""Other hosts, as network namespaces: joined by a command or through a real sshd."""

import json
import os
import time

import pytest
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire.client import tls
from charmwire.client.connection import Connection
from charmwire.errors import Unauthenticated
from charmwire.v1.hosts_pb2 import InstallerRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub

pytestmark = pytest.mark.root

CHARMS = os.path.join(os.path.dirname(__file__), "../../charms")


def join(model, host):
    command = model.ctl("add-machine", "--join").stdout
    assert command.count("\n") == 1 and len(command) < 4096  # A terminal takes no longer line.
    assert f"at {host.address}" in host.sh(command)
    return command


def units(model, application):
    return model.json("status")["applications"][application]["units"]


def leader(model):
    return next((name for name, unit in units(model, "cluster").items() if unit.get("leader")), None)


class TestTheStoryOnThreeHosts(Scenario):
    @stage
    def model(cls, network):
        """Two hosts have joined, and the third has an SSH server."""
        model = network.bootstrap("--listen", network.hub.address)
        cls.first, cls.second, cls.third = (network.add_host() for _ in range(3))
        join(model, cls.first)
        join(model, cls.second)
        cls.key, cls.host_key = cls.third.start_sshd()
        cls.add_third = ("add-machine", f"ssh:root@{cls.third.address}", "--private-key", cls.key)
        return model

    def test_an_unknown_host_key_is_refused(self, model):
        assert "Host key verification failed" in model.fails(*self.add_third)

    @stage
    def url(cls, model, network):
        """Where the deployed story serves."""
        network.known_hosts.write_text(cls.host_key)
        assert "created machine 2" in model.ctl(*cls.add_third).stderr
        for machine, charm in enumerate(("database", "identity", "compute")):
            model.ctl("deploy", f"{CHARMS}/{charm}", "--to", machine)
        model.ctl("add-relation", "compute", "identity")
        model.ctl("add-relation", "identity", "database")
        model.ctl("deploy", f"{CHARMS}/cluster", "-n", 3, "--to", "0,1,2")
        model.wait(status="active")
        return units(model, "compute")["compute/0"]["workload-status"]["message"].split()[-1]

    def test_a_request_crosses_the_hosts(self, url, network):
        assert url.startswith(f"http://{self.third.address}:")
        assert "admin" in network.hub.sh(f"curl -fsS --noproxy '*' {url}/admin")

    def test_ssh_and_scp_use_openssh_with_the_key_that_added_the_host(self, url, model):
        connection = model.ctl("ssh", "compute/0", "-o", "ConnectTimeout=9", "echo $SSH_CONNECTION").stdout
        assert connection.split()[2] == self.third.address
        model.ctl("scp", "--", self.key, "2:/run/copy")
        assert self.third.path("/run/copy").read_text() == self.key.read_text()

    @stage
    def partitioned(cls, url, model):
        """The leader's host was cut off until another unit led, and is back."""
        assert leader(model) == "cluster/0"
        (tools,) = cls.first.machines()[0].glob("units/unit-cluster-0/tools/out-of-band")
        cls.write = f"/{tools.relative_to(cls.first.path('/'))}/relation-set -r peers --app by=old"
        with cls.first.cut_off():
            cls.write_while_cut_off = cls.first.run(f"{cls.write} --timeout 1s")
            cls.successor = eventually(lambda: (name := leader(model)) != "cluster/0" and name)
        eventually(lambda: model.status().machines[0].connected)

    def test_the_old_leader_cannot_write(self, partitioned, model):
        assert self.write_while_cut_off.returncode
        assert "leader" in self.first.run(self.write).stderr
        model.wait(status="active")
        bag = model.ctl("relation-get", "--unit", self.successor, "-r", "peers", "--app", "-", "cluster").stdout
        assert "old" not in bag

    def test_the_successor_stays_and_the_story_serves(self, partitioned, model, network, url):
        model.wait(status="active")
        assert leader(model) == self.successor
        assert "admin" in network.hub.sh(f"curl -fsS --noproxy '*' {url}/admin")

    def test_a_host_that_is_gone_does_not_keep_the_others_from_being_cleaned(self, partitioned, model, network):
        with self.first.cut_off():
            model.ctl("remove-machine", 0, "--force")
            eventually(lambda: len(model.status().machines) == 2)
            network.controller.ctl("destroy-controller", "--no-prompt", "--force")
        for host in (self.second, self.third):
            eventually(lambda: not host.machines() and "python" not in host.sh("ps -ewwo args"))  # noqa: B023
            assert not host.path("/usr/bin/juju-exec").exists() and not host.path("/var/lib/juju").exists()


class TestAJoinedHostFromItsTokenToItsRemoval(Scenario):
    @stage
    def model(cls, network):
        """Machine 0 waits for a host, with a token that has expired."""
        model = network.bootstrap("--listen", "0.0.0.0")
        cls.host, cls.other = network.add_host(), network.add_host()
        cls.expired = model.ctl("add-machine", "--join", "--expires", "1ms").stdout
        return model

    def test_an_expired_token_is_refused(self, model):
        assert "expired" in self.other.run(self.expired).stderr
        assert "join command" in model.json("status")["machines"]["0"]["juju-status"]["message"]

    @stage
    def command(cls, model):
        """The one with which the host has joined."""
        model.ctl("remove-machine", 0)
        return join(model, cls.host)

    def test_a_token_works_once(self, command):
        again = self.other.run(command)
        assert again.returncode and "used already" in again.stderr and not self.other.machines()

    def test_a_damaged_command_is_refused(self, command):
        assert "cut short" in self.other.run(command.replace("H4sI", "H4sIAAAA")).stderr

    @stage
    def deployed(cls, command, model, make_charm):
        hooks = {"data-storage-attached": "storage-get location >/run/location; echo kept >/run/data/file"}
        cls.storage = {"data": {"type": "filesystem", "location": "/run/data"}}
        model.ctl("deploy", make_charm("app", hooks, storage=cls.storage, provides={"db": "sql"}), "--to", 1)
        model.wait()
        (cls.directory,) = cls.host.machines()

    def test_storage_is_mounted_where_the_charm_asks(self, deployed):
        assert self.host.sh("cat /run/location").strip() == "/run/data"
        assert (self.directory / "storage/data/0/file").read_text() == "kept\n"

    def test_jujud_is_where_charms_look_for_it(self, deployed):
        assert self.host.sh("/var/lib/juju/tools/machine-*/jujud version").startswith("3.6.")

    def test_network_get_describes_the_hosts_interface(self, deployed):
        host = self.host
        (bound,) = json.loads(host.sh("/usr/bin/juju-exec -u app/0 'network-get db --format json'"))["bind-addresses"]
        assert bound["interface-name"] == "eth0" and f"ether {bound['mac-address']} " in host.sh("ip link show eth0")
        assert bound["addresses"] == [{"hostname": "", "value": host.address, "cidr": "10.77.0.0/24"}]

    def test_ssh_works_with_no_ssh_server(self, deployed, model):
        assert model.ctl("ssh", "app/0", "cat /run/location").stdout.strip() == "/run/data"

    def test_a_container_on_it_is_refused(self, deployed, model, make_charm):
        assert "another host" in model.fails("deploy", make_charm("boxed"), "--to", "lxd:1")

    def test_with_no_systemd_a_killed_agent_comes_back_and_renews_an_old_certificate(self, deployed, model):
        certificate = self.directory / "access/certificate.pem"
        before, month_ago = certificate.read_bytes(), time.time() - 30 * 24 * 3600
        os.utime(certificate, (month_ago, month_ago))
        self.host.sh(f"kill -9 {(self.directory / 'agent.lock').read_text()}")
        eventually(lambda: certificate.read_bytes() != before)
        assert model.ctl("exec", "--unit", "app/0", "cat /run/data/file").stdout == "kept\n"

    @stage
    def detached(cls, deployed, model):
        model.ctl("remove-application", "app")
        model.wait()

    def test_detached_storage_is_unmounted_and_cannot_move(self, detached, model, make_charm):
        assert not self.host.path("/run/data/file").exists()
        charm = make_charm("next", storage=self.storage)
        assert "own disk" in model.fails("deploy", charm, "--attach-storage", "data/0")

    @stage
    def emptied(cls, detached, model):
        model.ctl("remove-storage", "data/0")
        model.wait()

    def test_removed_storage_is_deleted(self, emptied):
        assert not (self.directory / "storage/data/0").exists()

    def test_a_removed_machine_is_cleaned_and_shut_out(self, emptied, model, network):
        credentials = tls.Credentials.load(self.directory / "access")
        model.ctl("remove-machine", 1)
        model.wait()
        assert not self.host.machines()
        with Connection(credentials, network.controller.socket_addresses) as connection, pytest.raises(Unauthenticated):
            HostsStub(connection).GetInstaller(InstallerRequest())


def test_a_host_that_cannot_reach_the_controller_is_told_why_and_leaves_no_machine(network):
    model = network.bootstrap()
    host = network.add_host()
    key, known = host.start_sshd()
    network.known_hosts.write_text(known)
    assert "--listen" in model.fails("add-machine", f"ssh:root@{host.address}:22", "--private-key", key)
    assert not model.status().machines and not host.machines()
