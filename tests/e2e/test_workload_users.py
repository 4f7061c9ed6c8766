"""unit-allow, with real other users. They run inside the machine, where a workload would."""

import shlex
from pathlib import Path

import pytest
from tests.support.processes import kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually

from charmwire_host import public_tools

pytestmark = pytest.mark.root


def as_user(user, script):
    """A command for a hook, which runs the script as a service would: with its tools' path and nothing else."""
    switch = f"setpriv --reuid {user} --regid nogroup --clear-groups"
    return f'(cd /; {switch} env -i T="$CHARMWIRE_TOOLS" PATH=/usr/bin:/bin sh -c {shlex.quote(script)})'


class OnAnyMachine(Scenario):
    placement = ()

    @stage
    def allowed(cls, model, make_charm):
        install = "unit-allow www-data\n" + as_user("www-data", '"$T/relation-set" -r db --all early=yes')
        model.ctl("deploy", make_charm("server", {"install": install}, provides={"db": "sql"}), *cls.placement)
        cls.machine = model.status().machines[0].name
        model.ctl("deploy", make_charm("client", requires={"db": "sql"}), "--to", cls.machine)
        model.ctl("add-relation", "server", "client")
        model.wait()
        cls.tools = cls.hook(model, 'echo "$CHARMWIRE_TOOLS"').strip()

    @staticmethod
    def hook(model, script, unit="server/0"):
        return model.ctl("exec", "--unit", unit, "--", f"exec 2>&1; {script}; true").stdout

    def workload(self, model, script, user="www-data", unit="server/0"):
        return self.hook(model, as_user(user, script), unit)

    def test_the_user_writes_reads_and_wakes_from_the_hook_that_allows_it_on(self, allowed, model):
        script = '"$T/relation-set" -r db ready=true && "$T/unit-wake" && "$T/relation-get" -r db - server/0'
        assert {'early: "yes"', 'ready: "true"'} <= set(self.workload(model, script).replace("'", '"').splitlines())

    def test_it_can_read_none_of_the_machines_files(self, allowed, model):
        listing = 'find "${CHARM_DIR%/units/*}" -type f -not -path "*/unit-server-0/tools/*"'
        each = 'while read -r file; do if [ -r "$file" ]; then echo "$file"; else echo private; fi; done'
        assert set(self.hook(model, f"{listing} | {as_user('www-data', each)}").split()) == {"private"}

    def test_neither_another_user_nor_another_unit_is_allowed(self, allowed, model):
        assert "Permission denied" in self.workload(model, '"$T/relation-ids"', user="nobody")
        assert "Permission denied" in self.workload(model, '"$T/relation-ids"', unit="client/0")


class TestOnALocalMachine(OnAnyMachine):
    def test_it_gets_no_other_tool_and_no_condition_that_lends_it_rights(self, allowed, model):
        calls = [
            "juju-exec id",
            "secret-get --label any",
            "config-get",
            "leader-get",
            "unit-allow nobody",
            "relation-set -r db --while exec:true k=v",
            "relation-set -r db --while tcp:127.0.0.9:1 k=v",
        ]
        said = self.workload(model, "; ".join(f'"$T"/{call}' for call in calls)).splitlines()
        assert len(said) == len(calls) and all("as www-data: permission denied" in line for line in said), said

    def test_it_may_tie_a_value_to_its_own_process(self, allowed, model):
        script = '"$T/relation-set" -r db --while pid:$$ tied=1 && "$T/relation-get" -r db --wait tied server/0'
        assert self.workload(model, script) == "1\n"

    def test_files_are_opened_with_its_own_rights(self, allowed, model):
        private = self.hook(model, 'echo "$CHARM_DIR"').strip()
        script = f'"$T/relation-set" -r db --file {private}/metadata.yaml; "$T/relation-ids" -o {private}/ids'
        assert self.workload(model, script).count("Permission denied") == 2

    def test_the_kernels_word_counts_and_not_the_sockets_mode(self, allowed, model):
        socket = f"{self.tools}/../agent.sock"
        call = as_user("nobody", '"$T/relation-ids"')
        assert "may not call this unit's tools" in self.hook(model, f"chmod 666 {socket}; {call}; chmod 600 {socket}")

    def test_root_keeps_every_tool(self, allowed, model):
        assert self.hook(model, '"$CHARMWIRE_TOOLS/is-leader"') == "True\n"

    def test_a_user_that_does_not_exist_changes_nothing(self, allowed, model):
        assert "has no such user" in self.hook(model, "unit-allow no-such-user")
        assert self.workload(model, '"$T/relation-list"') == "client/0\n"


class TestOnAHostMachine(OnAnyMachine):
    placement = ("--to", "host")

    @stage
    def restarted(cls, allowed, model):
        kill(model.agent_pid(cls.machine))

    def test_it_survives_the_agent(self, restarted, model):
        assert self.workload(model, 'echo "$T"; "$T/relation-list"') == f"{self.tools}\nclient/0\n"

    @stage
    def withdrawn(cls, restarted, model):
        follow = as_user("www-data", '"$T/relation-get" -r db --follow early server/0')
        script = f"{follow} >said 2>&1 & until [ -s said ]; do sleep 0.02; done; unit-allow --none; wait; cat said"
        cls.follower_said = cls.hook(model, script)

    def test_withdrawing_ends_open_calls(self, withdrawn):
        assert self.follower_said.startswith("yes\nERROR user ")

    def test_and_later_ones(self, withdrawn, model):
        assert "Permission denied" in self.workload(model, '"$T/relation-ids"')

    @stage
    def removed(cls, withdrawn, model):
        model.ctl("remove-application", "server", "--no-prompt")
        model.wait()

    def test_the_tools_go_with_the_unit(self, removed):
        eventually(lambda: not Path(self.tools).parent.exists())


@pytest.mark.image
class TestInAContainer(OnAnyMachine):
    placement = ("--to", "container")

    @stage
    def model(cls, network):
        return network.bootstrap()


class TestOnARemoteHost(OnAnyMachine):
    placement = ("--to", "0")

    @stage
    def model(cls, network):
        model = network.bootstrap("--listen", network.hub.address)
        network.add_host().sh(model.ctl("add-machine", "--join").stdout)
        return model


def test_a_private_machines_public_folders_go_when_it_does(tmp_path, monkeypatch):
    monkeypatch.setattr(public_tools, "ROOT", tmp_path / "public")
    private = {name: tmp_path / name / "tools" for name in ("1", "10", "deleted")}
    for name in ("1", "10"):
        private[name].mkdir(parents=True)
    folders = {name: public_tools.create(path) for name, path in private.items()}
    public_tools.remove_all([tmp_path / "1"])
    assert list(public_tools.ROOT.iterdir()) == [folders["10"]]
    assert public_tools.origin(f"{folders['10']}/out-of-band") == str(private["10"])
