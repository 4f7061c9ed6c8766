"""Charms on the real ops and charmhelpers, and in shell, which between them call every tool and get every hook."""

import json
import re
import shutil
from pathlib import Path

import jubilant
import pytest
from tests.support.processes import kill
from tests.support.waiting import eventually

from charmwire_agent.hooktools.dispatch import TOOLS
from charmwire_host import processes
from charmwire_host.home import Home

CHARMS = Path(__file__).with_name("charms")

# Those of Juju 3.6 for a machine charm, less metrics, payloads and series upgrades.
JUJU_HOOKS = {
    *("install", "start", "stop", "remove", "config-changed", "upgrade-charm", "update-status"),
    *("leader-elected", "leader-settings-changed", "storage-attached", "storage-detaching"),
    *("relation-created", "relation-joined", "relation-changed", "relation-departed", "relation-broken"),
    *("secret-changed", "secret-rotate", "secret-expired", "secret-remove"),
}
JUJU_TOOLS = {
    *("config-get", "is-leader", "leader-get", "leader-set", "status-get", "status-set", "application-version-set"),
    *("relation-ids", "relation-list", "relation-get", "relation-set", "relation-model-get", "goal-state"),
    *("unit-get", "network-get", "open-port", "close-port", "opened-ports", "juju-log", "juju-reboot"),
    *("action-get", "action-set", "action-fail", "action-log", "state-get", "state-set", "state-delete"),
    *("storage-list", "storage-get", "storage-add", "resource-get", "credential-get"),
    *("secret-add", "secret-set", "secret-get", "secret-info-get", "secret-ids"),
    *("secret-grant", "secret-revoke", "secret-remove"),
}
# Each version of ops must show all that is not left to another test here.
CHARMHELPERS_HOOKS = {"leader-settings-changed"}
CHARMHELPERS_TOOLS = {"leader-get", "leader-set", "unit-get"}
SHELL_TOOLS = {"state-get", "state-set", "state-delete", "secret-ids"}


class Journal:
    """What the charms write down: one entry for each run."""

    def __init__(self, folder):
        self.path = folder / "journal"
        self.path.touch()

    def _entries(self, unit):
        return [entry for entry in map(json.loads, self.path.read_text().splitlines()) if entry["unit"] == unit]

    def events(self, unit):
        return [event for entry in self._entries(unit) for event in entry["events"]]

    def hooks(self, unit):
        return {re.sub(r"^\w+-(?=relation-|storage-)", "", event) for event in self.events(unit)} & JUJU_HOOKS

    def tools(self, unit):
        return {tool for entry in self._entries(unit) for tool in entry["tools"]} & JUJU_TOOLS

    def facts(self, unit, name):
        return [entry["facts"][name] for entry in self._entries(unit) if name in entry["facts"]]


class Witnesses:
    """One unit on the latest ops 3 and one on ops 2.23, each related to the other as provider and as consumer."""

    APPLICATIONS = ("new", "old")

    def __init__(self, charmwire, folder):
        self.charmwire, self.juju, self.folder, self.journal = charmwire, charmwire.juju, folder, Journal(folder)

    def each(self, read, *arguments):
        """What both units recorded, which must be the same."""
        new, old = (read(f"{name}/0", *arguments) for name in self.APPLICATIONS)
        assert new == old
        return new

    def settle(self):
        self.charmwire.wait(fail_on_error=True)

    def blob(self, text):
        (self.folder / "blob").write_text(text)
        return {"blob": str(self.folder / "blob")}

    def deploy(self):
        for name in self.APPLICATIONS:
            shutil.copytree(CHARMS / "witness", self.folder / name)
        (self.folder / "old/requirements.txt").write_text("ops==2.23.*\n")
        config, resources = {"journal": str(self.journal.path)}, self.blob("first")
        for name in self.APPLICATIONS:
            self.juju.deploy(self.folder / name, name, config=config, resources=resources, trust=name == "new")
        self.juju.integrate("new:serves", "old")
        self.juju.integrate("old:serves", "new")
        self.settle()

        self.status, self.uuid = self.juju.status(), self.juju.show_model().model_uuid
        assert jubilant.all_active(self.status) and jubilant.all_agents_idle(self.status)
        assert self.status.apps["new"].version.startswith("3.") and self.status.apps["old"].version.startswith("2.23.")
        assert self.each(self.journal.facts, "motto") == ["010 \U0001f600"]

    def survey(self):
        for name, cloud in {"new": "manual", "old": "denied"}.items():
            unit = self.status.apps[name].units[f"{name}/0"]
            assert sorted(unit.open_ports) == ["80/tcp", "icmp"]
            task = self.juju.run(f"{name}/leader", "survey")
            assert task.log[0].endswith(" surveying")
            assert json.loads(task.results["survey"]["json"]) == {
                "depth": 2,
                "planned": 1,
                "addresses": [unit.public_address],
                "model": self.uuid,
                "statuses": ["témoin", "active"],
                "cloud": cloud,
            }

    def renew_secrets(self):
        for secret in self.juju.secrets():
            self.juju.cli("update-secret", secret.uri, "--rotate-now")
        self.settle()
        for name in self.APPLICATIONS:
            self.juju.run(f"{name}/0", "expire")
        eventually(lambda: self.each(self.journal.facts, "password") == ["1", "2", "3"])
        for name in self.APPLICATIONS:
            with pytest.raises(jubilant.TaskError, match="withdrawn"):
                self.juju.run(f"{name}/0", "withdraw")

    def defer_through_a_kill_and_a_refresh(self):
        for name in self.APPLICATIONS:
            self.juju.config(name, {"hold": True})
            self.charmwire.client.wake(f"{name}/0")
        self.settle()
        for name in self.APPLICATIONS:
            tripwire = self.folder / f"{name}.tripwire"
            tripwire.touch()
            (self.folder / name / "src/added.py").touch()
            self.juju.refresh(name, path=self.folder / name, resources=self.blob("second"))
            eventually(lambda tripwire=tripwire: not tripwire.exists())  # It is in the middle of upgrade-charm.
            machine = self.status.apps[name].units[f"{name}/0"].machine
            kill(processes.holder(Home(self.charmwire.home).machine(self.uuid, machine).lock))
        self.settle()
        assert self.each(self.journal.facts, "blob") == ["second"]
        assert self.each(self.journal.facts, "released") == []

        for name in self.APPLICATIONS:
            self.juju.config(name, reset="hold")
        self.settle()
        # It was deferred in its own hook, then ahead of upgrade-charm, the reboot's start and config-changed.
        assert self.each(self.journal.facts, "released") == [{"upgrades": 1, "deferrals": 4}]

    def dispatch_by_hand(self):
        """As the workers of some charm libraries do, to give their charm an event."""
        for name in self.APPLICATIONS:
            self.juju.exec("JUJU_DISPATCH_PATH=hooks/update-status ./dispatch", unit=f"{name}/0")
        assert len(self.each(self.journal.facts, "released")) == 2

    def remove(self):
        self.juju.remove_relation("new:serves", "old")
        self.juju.remove_application(*self.APPLICATIONS, destroy_storage=True)
        self.settle()
        for name, other in (self.APPLICATIONS, reversed(self.APPLICATIONS)):
            assert self.journal.facts(f"{name}/0", "departed") == [[f"{other}/0", 0]]
            assert self.journal.facts(f"{name}/0", "detached") == [f"{name}/0"] * 2
        assert self.each(self.journal.facts, "broken") == [[False, 0]]


def test_the_agent_has_jujus_tools_and_its_own():
    assert TOOLS.keys() ^ JUJU_TOOLS == {"juju-exec", "juju-run", "unit-allow", "unit-wake"}


def test_the_life_of_an_ops_charm(charmwire, tmp_path, warm_starts):
    witnesses = Witnesses(charmwire, tmp_path)
    witnesses.deploy()
    witnesses.survey()
    witnesses.renew_secrets()
    witnesses.defer_through_a_kill_and_a_refresh()
    witnesses.dispatch_by_hand()
    witnesses.remove()
    assert witnesses.each(witnesses.journal.hooks) == JUJU_HOOKS - CHARMHELPERS_HOOKS
    assert witnesses.each(witnesses.journal.tools) == JUJU_TOOLS - CHARMHELPERS_TOOLS - SHELL_TOOLS
    for name in witnesses.APPLICATIONS:
        assert ("charmwire-warm" in witnesses.journal.facts(f"{name}/0", "parent")) == warm_starts


def test_a_packed_charmhelpers_charm(charmwire, juju, tmp_path):
    journal = Journal(tmp_path)
    charmwire.ctl("pack", CHARMS / "classic", "-o", tmp_path / "classic.charm")
    juju.deploy(tmp_path / "classic.charm", config={"journal": str(journal.path)}, num_units=2)
    charmwire.wait(status="active", fail_on_error=True)
    juju.config("classic", {"port": 8080})
    charmwire.wait(fail_on_error=True)

    units = juju.status().apps["classic"].units
    follower, leader = sorted(units, key=lambda name: units[name].leader)
    assert journal.facts(follower, "chief")[-1] == leader
    for name, other in ((leader, follower), (follower, leader)):
        assert (units[name].workload_status.message, units[name].open_ports) == (name, ["8080/tcp"])
        assert journal.facts(name, "ports") == [[None, 80], [80, 8080]]
        assert journal.facts(name, "peer")[-1] == [[other], units[other].public_address, "010"]
        assert set(journal.facts(name, "unknown relation")) == {None}
    assert journal.hooks(follower) >= CHARMHELPERS_HOOKS
    assert journal.tools(leader) | journal.tools(follower) >= CHARMHELPERS_TOOLS


def test_a_shell_charm(charmwire, juju, make_charm):
    hooks = {
        "install": 'state-set kept=010 dropped=x; secret-add key=value >"$OUT/uri"',
        "config-changed": "state-delete dropped",
        "start": 'state-get --format json >"$OUT/state"; secret-ids >"$OUT/ids"',
    }
    assert set(re.findall(r"[a-z-]+", " ".join(hooks.values()))) >= SHELL_TOOLS
    charm = make_charm("plain", hooks)
    juju.deploy(charm.path)
    charmwire.wait(fail_on_error=True)
    assert json.loads(charm.read("state")) == {"kept": "010"}
    assert charm.read("ids") == charm.read("uri").rpartition("/")[2]
