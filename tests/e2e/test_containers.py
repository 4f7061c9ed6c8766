"""Container machines. Their controller has a network namespace, so no packet and no rule reaches the real host."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from tests.support.processes import is_alive, kill
from tests.support.waiting import eventually

from charmwire_host.home import Home
from charmwire_host.nspawn import network as bridges

CHARMS = Path(__file__).parents[2] / "charms"


def processes_of(model, machine):
    """nspawn's pid and its descendants', found from the outside."""
    listed = subprocess.run(["ps", "-ewwo", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = [line.split(None, 2) for line in listed.splitlines()]
    name = f"--machine=charmwire-{model.uuid[-6:]}-{machine} "
    found = [int(pid) for pid, _, args in rows if args.startswith("systemd-nspawn") and name in args]
    assert len(found) == 1, listed
    for parent in found:
        found += [int(pid) for pid, ppid, _ in rows if int(ppid) == parent]
    return found


def host_state(network):
    links = [link["ifname"] for link in json.loads(network.hub.sh("ip -json link"))]
    mounts = [
        line for line in Path("/proc/mounts").read_text().splitlines() if str(network.controller.home.path) in line
    ]
    return links, mounts, network.hub.sh("nft list ruleset; cat /proc/sys/net/ipv4/ip_forward")


@pytest.mark.image
def test_postgresql_serves_a_row_and_recovers_from_a_killed_machine(network):
    before = host_state(network)
    model = network.bootstrap()
    model.ctl("deploy", CHARMS / "guestbook.yaml")
    model.wait(status="active")
    applications = model.json("status")["applications"]
    url = applications["guestbook"]["units"]["guestbook/0"]["workload-status"]["message"].split()[-1]
    database = applications["postgresql"]["units"]["postgresql/0"]["machine"]
    curl = f"curl -fsS --noproxy '*' --max-time 10 {url}"
    assert network.hub.sh(f'{curl} --data-binary "Zoë\'s row"') == "Hello from PostgreSQL\nZoë's row\n"
    password = model.ctl("ssh", "guestbook/0", "sudo sed -n s/^PGPASSWORD=//p /etc/guestbook.env").stdout.strip()
    assert len(password) == 48
    assert (
        password
        not in model.ctl("show-unit", "guestbook/0").stdout + model.ctl("debug-log", "--replay", "--no-tail").stdout
    )

    # systemd, and no hook, says whether it is ready.
    model.ctl("ssh", "postgresql/0", "sudo systemctl stop 'postgresql@*'")
    model.wait("guestbook", status="waiting")
    model.ctl("ssh", "postgresql/0", "sudo systemctl restart postgresql")
    model.wait(status="active")

    killed = processes_of(model, database)
    kill(killed[0])
    eventually(lambda: not any(map(is_alive, killed)))
    eventually(lambda: "Zoë's row" in network.hub.sh(curl))
    model.wait(status="active")

    running = [pid for machine in "01" for pid in processes_of(model, machine)]
    network.controller.ctl("destroy-controller", "--no-prompt", "--force")
    assert running and not any(map(is_alive, running))
    assert host_state(network) == before


@pytest.mark.image
def test_a_container_is_a_machine_of_its_own(network, make_charm):
    mirror = network.add_host()
    network.hub.sh(f"ip route add default via {mirror.address}")
    mirror.sh(f"{sys.executable} -m http.server -d {mirror.folder} 80 >{mirror.folder}/requests 2>&1 &")
    before = host_state(network)
    model = network.bootstrap()
    model.ctl("model-config", "default-machine=container")
    dispatch = """#!/bin/sh
        [ "$JUJU_HOOK_NAME" != start ] || cat /proc/sys/kernel/random/boot_id >>/srv/data/boots
        if [ "$JUJU_HOOK_NAME" = start ] && [ "$(wc -l </srv/data/boots)" = 1 ]; then juju-reboot; fi
    """
    storage = {"data": {"type": "filesystem", "location": "/srv/data"}}
    model.ctl("deploy", make_charm("app", files={"dispatch": dispatch}, storage=storage))
    model.wait()
    boots = (model.home.storage(model.uuid) / "data/0/boots").read_text().split()
    assert len(boots) == len(set(boots)) == 2
    assert (
        model.ctl("ssh", "root@0", "/usr/bin/juju-exec app/0 'storage-get -s data/0 location'").stdout.strip()
        == "/srv/data"
    )
    assert model.ctl("ssh", "nobody@0", "id -un; cat /proc/1/comm").stdout == "nobody\nsystemd\n"

    # It goes out under the host's address, and a neighbour of the host cannot come in.
    eventually(lambda: not model.ctl("ssh", "0", f"curl -fsS http://{mirror.address}/", check=False).returncode)
    assert f"{network.hub.address} - - " in (mirror.folder / "requests").read_text()
    address = model.status().machines[0].facts.address
    mirror.sh(f"ip route add {address} via {network.hub.address}")
    assert mirror.run(f"curl --noproxy '*' --max-time 0.5 http://{address}:1/").returncode == 28  # Not even refused.

    running = processes_of(model, 0)
    kill(network.controller.pid)
    network.controller.ctl("start")
    assert processes_of(model, 0)[:2] == running[:2]
    model.ctl("remove-application", "app")
    model.wait()
    assert not any(map(is_alive, running)) and host_state(network) == before


@pytest.mark.root
def test_images_are_imported_and_a_failed_start_leaves_nothing(network, make_charm, tmp_path):
    before = host_state(network)
    root = tmp_path / "root"
    (root / "usr/lib/systemd").mkdir(parents=True)
    (root / "usr/lib/os-release").write_text('ID=tiny\nVERSION_ID="1"\n')
    pack = ["tar", "-czf", tmp_path / "root.tgz", "-C", root, "."]
    network.images = tmp_path / "images"
    model = network.bootstrap()
    subprocess.run(pack, check=True)
    assert "systemd" in model.fails("add-image", "--from", tmp_path / "root.tgz")
    (root / "usr/lib/systemd/systemd").touch()  # Which cannot run.
    subprocess.run(pack, check=True)
    assert "tiny@1 is ready" in model.ctl("add-image", "--from", tmp_path / "root.tgz").stderr
    assert "ctl add-image huge@2 --from" in model.fails("add-machine", "container", "--base", "huge@2")
    refusal = model.fails("deploy", make_charm("app"), "--to", "container", "--base", "huge@2")
    assert "ctl add-image huge@2 --from" in refusal and "--base tiny@1" in refusal
    assert not model.status().applications

    model.ctl("add-machine", "container", "--base", "tiny@1")
    eventually(lambda: model.status().machines[0].agent.current == "error")
    assert model.json("images")["tiny@1"]["machines"] == 1
    assert "lies on it" in model.fails("remove-image", "tiny@1")
    model.ctl("remove-machine", 0)
    model.wait()
    assert host_state(network) == before
    model.ctl("remove-image", "tiny@1")
    assert model.json("images") == {}


@pytest.mark.root
def test_homes_share_the_hosts_forwarding_and_the_last_turns_it_off(network, tmp_path):
    def call(function, home):
        (Home(tmp_path / home).containers_root).mkdir(parents=True, exist_ok=True)
        code = f"from {bridges.__name__} import *; print({function}(Home('{tmp_path / home}')))"
        return network.hub.sh(f'{sys.executable} -c "{code}"')

    before = host_state(network)
    network.hub.sh("ip route add 10.128.0.0/9 dev lan")
    assert "172." in call("bring_up", "one") and "172." in call("bring_up", "two")
    routes = [route["dst"] for route in json.loads(network.hub.sh("ip -json route")) if route["dev"] != "lan"]
    assert len(set(routes)) == 2
    call("take_down", "one")
    assert host_state(network)[2].endswith("1\n")
    call("take_down", "two")
    assert host_state(network) == before


UDP_ECHO = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 54))
while True:
    server.sendto(*server.recvfrom(9))
"""
UDP_CLIENT = """
import socket, sys
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire_host.nspawn import publishing

def is_answered(ports):
    publishing.publish("cv-test", sys.argv[1], ports)
    try:
        client.send(b"ping")
        return client.recv(9) == b"ping"
    except OSError:
        return False

client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(10)
client.connect(("10.77.0.1", 20001))
print(is_answered([PublishedPort(protocol="udp", first=53, last=54, host_port=20000, cidrs=["0.0.0.0/0"])]))
client.settimeout(0.5)
print(is_answered([]))
"""


@pytest.mark.root
def test_closing_a_moved_range_cuts_a_flow_that_is_under_way(network, tmp_path):
    machine = network.add_host()
    (tmp_path / "echo.py").write_text(UDP_ECHO)
    (tmp_path / "client.py").write_text(UDP_CLIENT)
    machine.sh(f"{sys.executable} {tmp_path}/echo.py >/dev/null 2>&1 &")
    eventually(lambda: ":54 " in machine.sh("ss -Hlun"))
    assert network.hub.sh(f"{sys.executable} {tmp_path}/client.py {machine.address}").split() == ["True", "False"]
