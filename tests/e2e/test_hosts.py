"""Other hosts, as network namespaces: joined by a command or through a real sshd."""

import json
import os
import time

import pytest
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


def test_the_story_spans_three_hosts_and_outlasts_a_partition(network):
    model = network.bootstrap("--listen", network.hub.address)
    first, second, third = (network.add_host() for _ in range(3))
    join(model, first)
    join(model, second)
    key, known = third.start_sshd()
    add = ("add-machine", f"ssh:root@{third.address}", "--private-key", key)
    assert "Host key verification failed" in model.fails(*add)
    network.known_hosts.write_text(known)
    assert "created machine 2" in model.ctl(*add).stderr

    for machine, charm in enumerate(("database", "identity", "compute")):
        model.ctl("deploy", f"{CHARMS}/{charm}", "--to", machine)
    model.ctl("add-relation", "compute", "identity")
    model.ctl("add-relation", "identity", "database")
    model.ctl("deploy", f"{CHARMS}/cluster", "-n", 3, "--to", "0,1,2")
    model.wait(status="active")
    url = units(model, "compute")["compute/0"]["workload-status"]["message"].split()[-1]
    assert url.startswith(f"http://{third.address}:")
    assert "admin" in network.hub.sh(f"curl -fsS --noproxy '*' {url}/admin")

    # By OpenSSH, with the key that it was added with.
    assert (
        model.ctl("ssh", "compute/0", "-o", "ConnectTimeout=9", "echo $SSH_CONNECTION").stdout.split()[2]
        == third.address
    )
    model.ctl("scp", "--", key, "2:/run/copy")
    assert third.path("/run/copy").read_text() == key.read_text()

    assert leader(model) == "cluster/0"
    (tools,) = first.machines()[0].glob("units/unit-cluster-0/tools/out-of-band")
    write = f"/{tools.relative_to(first.path('/'))}/relation-set -r peers --app by=old"
    with first.cut_off():
        assert first.run(f"{write} --timeout 1s").returncode
        successor = eventually(lambda: (name := leader(model)) != "cluster/0" and name)
    eventually(lambda: model.status().machines[0].connected)
    assert "leader" in first.run(write).stderr
    model.wait(status="active")
    assert leader(model) == successor
    assert "old" not in model.ctl("relation-get", "--unit", successor, "-r", "peers", "--app", "-", "cluster").stdout
    assert "admin" in network.hub.sh(f"curl -fsS --noproxy '*' {url}/admin")

    # One host is out of reach for good, and the others are not.
    with first.cut_off():
        model.ctl("remove-machine", 0, "--force")
        eventually(lambda: len(model.status().machines) == 2)
        network.controller.ctl("destroy-controller", "--no-prompt", "--force")
    for host in (second, third):
        eventually(lambda: not host.machines() and "python" not in host.sh("ps -ewwo args"))  # noqa: B023
        assert not host.path("/usr/bin/juju-exec").exists() and not host.path("/var/lib/juju").exists()


def test_a_joined_host_from_its_token_to_its_removal(network, make_charm):
    model = network.bootstrap("--listen", "0.0.0.0")
    host, other = network.add_host(), network.add_host()
    expiring = model.ctl("add-machine", "--join", "--expires", "1ms").stdout
    assert "expired" in other.run(expiring).stderr
    assert "join command" in model.json("status")["machines"]["0"]["juju-status"]["message"]
    model.ctl("remove-machine", 0)
    command = join(model, host)
    again = other.run(command)
    assert again.returncode and "used already" in again.stderr and not other.machines()
    assert "cut short" in other.run(command.replace("H4sI", "H4sIAAAA")).stderr

    hooks = {"data-storage-attached": "storage-get location >/run/location; echo kept >/run/data/file"}
    storage = {"data": {"type": "filesystem", "location": "/run/data"}}
    model.ctl("deploy", make_charm("app", hooks, storage=storage, provides={"db": "sql"}), "--to", 1)
    model.wait()
    (directory,) = host.machines()
    assert host.sh("cat /run/location").strip() == "/run/data"
    assert (directory / "storage/data/0/file").read_text() == "kept\n"
    assert host.sh("/var/lib/juju/tools/machine-*/jujud version").startswith("3.6.")
    (bound,) = json.loads(host.sh("/usr/bin/juju-exec -u app/0 'network-get db --format json'"))["bind-addresses"]
    assert bound["interface-name"] == "eth0" and f"ether {bound['mac-address']} " in host.sh("ip link show eth0")
    assert bound["addresses"] == [{"hostname": "", "value": host.address, "cidr": "10.77.0.0/24"}]
    assert model.ctl("ssh", "app/0", "cat /run/location").stdout.strip() == "/run/data"
    assert "another host" in model.fails("deploy", make_charm("boxed"), "--to", "lxd:1")

    # With no systemd, a loop starts the agent again. It finds its certificate old, and renews it.
    certificate = directory / "access/certificate.pem"
    before, month_ago = certificate.read_bytes(), time.time() - 30 * 24 * 3600
    os.utime(certificate, (month_ago, month_ago))
    host.sh(f"kill -9 {(directory / 'agent.lock').read_text()}")
    eventually(lambda: certificate.read_bytes() != before)
    assert model.ctl("exec", "--unit", "app/0", "cat /run/data/file").stdout == "kept\n"

    model.ctl("remove-application", "app")
    model.wait()
    assert not host.path("/run/data/file").exists()
    assert "own disk" in model.fails("deploy", make_charm("next", storage=storage), "--attach-storage", "data/0")
    model.ctl("remove-storage", "data/0")
    model.wait()
    assert not (directory / "storage/data/0").exists()

    credentials = tls.Credentials.load(directory / "access")
    model.ctl("remove-machine", 1)
    model.wait()
    assert not host.machines()
    with Connection(credentials, network.controller.socket_addresses) as connection, pytest.raises(Unauthenticated):
        HostsStub(connection).GetInstaller(InstallerRequest())


def test_a_host_that_cannot_reach_the_controller_is_told_why_and_leaves_no_machine(network):
    model = network.bootstrap()
    host = network.add_host()
    key, known = host.start_sshd()
    network.known_hosts.write_text(known)
    assert "--listen" in model.fails("add-machine", f"ssh:root@{host.address}:22", "--private-key", key)
    assert not model.status().machines and not host.machines()
