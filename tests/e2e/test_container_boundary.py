"""One container that the last release made and one of today's: their users, storage and published ports."""

import pytest
from tests.e2e.test_release import release  # noqa: F401
from tests.support.hosts import Network
from tests.support.processes import kill
from tests.support.scenario import Scenario, show_logs, stage
from tests.support.waiting import eventually

DISPATCH = """#!/bin/sh
[ "$JUJU_HOOK_NAME" = install ] || exit 0
systemctl disable --now postgresql
mkdir -p /srv/www && echo "$JUJU_UNIT_NAME" >/srv/www/index.html
printf '[Service]\\nExecStart=python3 -m http.server -d /srv/www 80\\n[Install]\\nWantedBy=multi-user.target\\n' \\
    >/etc/systemd/system/www.service
systemctl enable --now www
open-port 80
"""
STORAGE = {"data": {"type": "filesystem", "location": "/srv/data", "multiple": {"range": "0-1"}}}
OWNER = "stat -c %U /srv/data/file; cat /srv/data/file"


def fetch(host, address):
    return host.run(f"curl -fsS --noproxy '*' --max-time 2 http://{address}/").stdout.strip()


def addresses(model):
    units = model.json("status")["applications"]["web"]["units"]
    return {
        name: unit["published-ports"]["80/tcp"]["address"] for name, unit in units.items() if "published-ports" in unit
    }


@pytest.mark.image
class TestContainers(Scenario):
    @stage
    def upgraded(cls, request, tmp_path, make_charm, release):  # noqa: F811
        cls.network = network = Network(tmp_path)
        request.addfinalizer(network.close)
        show_logs(request, network)
        cls.neighbour = network.add_host()
        network.hub.sh(f"ip route add default via {cls.neighbour.address}")
        controller = network.controller
        controller.env |= network.variables
        charm = make_charm("web", files={"dispatch": DISPATCH}, storage=STORAGE)
        write = "echo kept >/srv/data/file; chown www-data /srv/data/file"
        for command in (
            ("bootstrap", "--store", "embedded"),
            ("deploy", charm, "--to", "container", "--storage", "data=1"),
            ("expose", "web"),
            ("wait",),
            ("ssh", "0", write),
        ):
            controller.ctl(*command, env=release)
        controller.ctl("upgrade", "--no-backup")
        model = controller.model()
        model.env |= network.variables
        return model

    def test_an_old_container_runs_on_with_its_data(self, upgraded):
        assert upgraded.ctl("ssh", "0", OWNER).stdout == "www-data\nkept\n"

    def test_the_old_mark_opens_no_port(self, upgraded):
        assert "dnat to" not in self.network.hub.sh("nft list ruleset")
        assert "`ctl expose web` publishes its ports" in upgraded.ctl("status").stdout

    @stage
    def exposed(cls, upgraded):
        upgraded.ctl("expose", "web")
        eventually(lambda: fetch(cls.neighbour, "10.77.0.1:80") == "web/0")
        cls.network.controller.ctl("stop", "--workloads")
        cls.network.controller.ctl("start")
        upgraded.ctl("add-unit", "web", "--to", "container")
        upgraded.wait()
        eventually(lambda: len(addresses(upgraded)) == 2 and fetch(cls.neighbour, "10.77.0.1:20000"))
        return upgraded

    def test_each_has_a_root_of_its_own_and_the_old_one_its_files(self, exposed):
        roots = [exposed.ctl("ssh", machine, "cat /proc/self/uid_map").stdout.split()[1] for machine in "01"]
        assert len({"0", *roots}) == 3
        assert exposed.ctl("ssh", "0", OWNER).stdout == "www-data\nkept\n"

    def test_it_looks_like_jujus(self, exposed):
        script = "id -un; pwd; sudo id -un; head -c 9 /var/lib/juju/agents/unit-web-1/charm/dispatch"
        assert exposed.ctl("ssh", "web/1", script).stdout == "ubuntu\n/home/ubuntu\nroot\n#!/bin/sh"
        assert exposed.ctl("exec", "--unit", "web/1", "echo $JUJU_CHARM_DIR").stdout.split() == [
            "/var/lib/juju/agents/unit-web-1/charm"
        ]

    def test_two_units_with_one_port_are_both_reached(self, exposed):
        found = addresses(exposed)
        assert found == {"web/0": "10.77.0.1:80", "web/1": "10.77.0.1:20000"}
        for unit, address in found.items():
            assert fetch(self.neighbour, address) == fetch(self.network.hub, address) == unit
        assert exposed.ctl("ssh", "1", f"curl -fsS --max-time 9 http://{found['web/0']}/").stdout == "web/0\n"
        assert "web/1 80/tcp is published at 10.77.0.1:20000" in exposed.ctl("status").stdout

    def test_a_port_is_forwarded(self, exposed):
        with exposed.spawn("port-forward", "web/1", "8080:80") as forwarding:
            try:
                assert fetch(self.network.hub, forwarding.stdout.readline().split()[1]) == "web/1"
            finally:
                forwarding.kill()

    def test_storage_is_seen_only_where_it_is_attached(self, exposed):
        def seen(machine):
            return exposed.ctl("ssh", f"root@{machine}", "find /var/lib/charmwire/storage /srv -name file").stdout

        assert seen(0) and not seen(1)
        exposed.ctl("detach-storage", "data/0")
        exposed.ctl("remove-storage", "data/1", "--force")
        exposed.wait()
        exposed.ctl("attach-storage", "web/1", "data/0")
        exposed.wait()
        assert exposed.ctl("ssh", "1", OWNER).stdout == "www-data\nkept\n"
        assert not seen(0)

    @stage
    def narrowed(cls, exposed):
        exposed.ctl("expose", "web", "--to-cidrs", cls.network.hub.address)
        eventually(lambda: exposed.ctl("status").stdout.count("for 10.77.0.1/32") == 2)
        kill(cls.network.controller.pid)
        cls.without_controller = fetch(cls.network.hub, "10.77.0.1:20000")
        cls.network.controller.ctl("start")
        return exposed

    def test_ports_stay_through_a_restart_of_the_controller(self, narrowed):
        assert self.without_controller == fetch(self.network.hub, addresses(narrowed)["web/1"]) == "web/1"

    def test_other_networks_are_kept_out(self, narrowed):
        assert not fetch(self.neighbour, "10.77.0.1:80")

    @stage
    def unexposed(cls, narrowed):
        narrowed.ctl("unexpose", "web")
        eventually(lambda: not addresses(narrowed))

    def test_unexpose_closes_them(self, unexposed):
        assert not fetch(self.network.hub, "10.77.0.1:80") and not fetch(self.network.hub, "10.77.0.1:20000")
