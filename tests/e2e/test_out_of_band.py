"""Relation data outside hooks, with real agents and a real controller."""

import contextlib
import json
import subprocess

import pytest
from tests.support.processes import kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import TIMEOUT, eventually

REMEMBER_TOOLS = 'echo "$CHARMWIRE_TOOLS" >"$OUT/tools"'
RECORD = '[ -z "$JUJU_REMOTE_UNIT" ] || relation-get --format=json -o "$OUT/seen"'


class Workload:
    """Calls a unit's $CHARMWIRE_TOOLS as cron would: with an empty environment, from elsewhere."""

    def __init__(self, charm):
        self.charm = charm

    @contextlib.contextmanager
    def start(self, tool, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [f"{self.charm.read('tools')}/{tool}", *arguments]
        with subprocess.Popen(command, env={}, cwd="/", encoding="utf-8", **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command, input="", code=0):
        with self.start(*command) as process:
            stdout, stderr = process.communicate(input, TIMEOUT)
        assert process.returncode == code, stderr
        return stdout + stderr


@pytest.fixture
def charms(make_charm):
    return server_and_client(make_charm)


def server_and_client(make_charm):
    server = make_charm("server", {"install": REMEMBER_TOOLS}, provides={"db": "sql", "web": "http"})
    client = make_charm("client", {"install": REMEMBER_TOOLS, "db-relation-changed": RECORD}, requires={"db": "sql"})
    return server, client


def deploy(model, charms, relate=True):
    for charm in charms:
        model.ctl("deploy", charm)
    if relate:
        model.ctl("add-relation", "server", "client")
    model.wait()
    return map(Workload, charms)


def seen(client):
    """What the client's last relation-changed read, without the addresses."""
    with contextlib.suppress(json.JSONDecodeError):
        bag = json.loads(client.read("seen"))
        return {key: value for key, value in bag.items() if not key.endswith(("-address", "-subnets"))}


class TestAWorkloadAndAnOperator(Scenario):
    AS_SERVER, AS_CLIENT = ("--unit", "server/leader"), ("--unit=client/0",)

    @stage
    def deployed(cls, model, make_charm):
        cls.server, cls.client = charms = server_and_client(make_charm)
        cls.serving, cls.consuming = deploy(model, charms, relate=False)

    def test_a_write_needs_a_relation(self, deployed):
        assert "relation not found" in self.serving.run("relation-set", "-r", "db", "ready=true", code=2)

    @stage
    def related(cls, deployed, model):
        with cls.consuming.start("relation-get", "-r", "db", "--wait", "ready") as waiting:
            cls.serving.run("relation-set", "-r", "db", "--all", "ready=true")
            model.ctl("add-relation", "server", "client")
            cls.waited_for = waiting.communicate(timeout=TIMEOUT)
        model.wait()

    def test_a_value_for_all_relations_reaches_a_later_one(self, related):
        assert self.waited_for == ("true\n", "")
        assert seen(self.client) == {"ready": "true"}

    def test_a_write_that_changes_nothing_wakes_nobody(self, related, model):
        hooks = self.client.history("client/0")
        self.serving.run("relation-set", "ready=true")
        self.serving.run("relation-set", "--expect", "ready=false", "ready=maybe", code=1)
        model.wait()
        assert self.client.history("client/0") == hooks

    def test_a_large_value_reaches_a_hook(self, related, model):
        big = "é" * 2**20
        self.serving.run("relation-set", "--expect", "big=", "--file", "-", input=json.dumps({"big": big}))
        model.wait()
        arrived = seen(self.client)
        model.ctl("relation-set", "big=", *self.AS_SERVER, "-r", "db")
        assert arrived == {"ready": "true", "big": big}

    def test_an_operator_writes_and_reads_the_applications_bag(self, related, model):
        big = "é" * 2**20
        model.ctl("relation-set", *self.AS_SERVER, "--file", "-", "--app", input=f"big: {big}\nversion: 1.10")
        assert model.json("relation-get", *self.AS_CLIENT, "--app") == {"big": big, "version": "1.10"}

    def test_no_write_of_many_at_once_is_lost(self, related, model):
        with contextlib.ExitStack() as stack:
            writers = [stack.enter_context(self.serving.start("relation-set", f"k{n}={n}")) for n in range(200)]
            assert {(*writer.communicate(timeout=TIMEOUT), writer.returncode) for writer in writers} == {("", "", 0)}
        model.wait()
        assert seen(self.client) == {"ready": "true"} | {f"k{n}": str(n) for n in range(200)}

    def test_both_list_the_relation_and_its_members(self, related, model):
        relation = self.serving.run("relation-ids").strip()
        assert model.json("relation-ids", *self.AS_CLIENT, "db") == [relation]
        assert model.ctl("relation-list", *self.AS_CLIENT, "-r", relation).stdout == "server/0\n"
        assert self.consuming.run("relation-list", "--app") == "server\n"

    def test_a_workload_learns_about_its_unit(self, related):
        assert self.serving.run("is-leader") == "True\n"
        assert self.serving.run("unit-get", "private-address") == self.consuming.run("relation-get", "ingress-address")

    def test_a_broken_file_is_refused(self, related):
        assert "cannot read" in self.consuming.run("relation-set", "--file", "-", input="[", code=1)

    @pytest.mark.parametrize(
        ("arguments", "code", "message"),
        [
            (("-r", "99", "ready"), 2, "relation not found"),
            (("-", "server"), 2, "expected unit name"),
            (("--wait", "--timeout", "0.2s", "never"), 1, 'waiting for "never": it is not set'),
        ],
    )
    def test_both_are_refused_alike(self, related, model, arguments, code, message):
        refused = model.ctl("relation-get", *self.AS_CLIENT, *arguments, check=False)
        assert refused.returncode == code and message in refused.stderr
        assert message in self.consuming.run("relation-get", *arguments, code=code)

    def test_both_wake_a_unit(self, related, model):
        self.serving.run("unit-wake")
        model.ctl("wake", "client/0", "--after", "0.1s")
        eventually(lambda: "update-status" in self.server.history("server/0"))
        eventually(lambda: "update-status" in self.client.history("client/0"))


def test_the_later_call_wins_whenever_it_commits(model, charms):
    server, client = charms
    server.set_hook(
        "update-status", "relation-set -r db ready=false late=hook; gate busy; relation-set -r db late=same"
    )
    serving, _ = deploy(model, charms)
    serving.run("relation-set", "ready=true", "late=same")
    serving.run("unit-wake")
    server.wait_at("busy")

    serving.run("relation-set", "ready=true", "late=workload")
    eventually(lambda: seen(client) == {"ready": "true", "late": "workload"})
    server.open("busy")
    model.wait()
    assert seen(client) == {"ready": "true", "late": "same"}


def test_a_daemon_shares_its_hooks_fate_and_then_goes_out_of_band(model, charms):
    server, client = charms
    server.set_hook(
        "db-relation-joined",
        """
        if [ ! -e "$OUT/failed" ]; then
            relation-set dropped=yes &
            wait
            touch "$OUT/failed"
            exit 1
        fi
        relation-get --wait never 2>"$OUT/refused" || true
        juju-exec true 2>>"$OUT/refused" || true
        (gate later; echo 'it still holds stdout'; relation-set daemon="$(relation-get --wait go)") &
        (for n in $(seq 40); do relation-set "k$n=$n"; done; touch "$OUT/raced") &
        until [ -n "$(relation-get k5 "$JUJU_UNIT_NAME")" ]; do :; done
        """,
    )
    for charm in charms:
        model.ctl("deploy", charm)
    model.ctl("add-relation", "server", "client")
    eventually(lambda: (server.out / "failed").exists() and model.ctl("resolved", "server/0", check=False))
    eventually((server.out / "raced").exists)
    model.wait()
    raced = {f"k{n}": str(n) for n in range(1, 41)}
    assert seen(client) == raced
    assert server.read("refused").count("inside a running hook") == 2

    server.open("later")
    Workload(client).run("relation-set", "go=now")
    eventually(lambda: seen(client) == raced | {"daemon": "now"})


def test_exec_runs_as_a_hook_and_ends_with_its_caller(model, charms):
    server, client = charms
    serving, _ = deploy(model, charms)
    assert "juju-exec" in serving.run("status-set", "active", code=1)
    assert (
        serving.run("juju-exec", "-r", "db", "relation-set lost=yes; echo out; echo err >&2; exit 7", code=7)
        == "out\nerr\n"
    )
    assert "inside a running hook" in serving.run("juju-run", "server/0", "juju-exec true", code=1)
    assert "did not finish" in serving.run("juju-exec", "--timeout", "0.3s", "sleep 600", code=1)
    with serving.start("juju-exec", f"touch '{server.out}/began'; sleep 600"):
        eventually((server.out / "began").exists)
    serving.run("juju-exec", "-r", "db", "--remote-unit", "client/0", 'relation-set to="$JUJU_REMOTE_UNIT"')
    model.wait()
    assert seen(client) == {"to": "client/0"}


def test_calls_outlast_the_controller_and_the_agents(make_home, charms):
    controller = make_home('it\'s a "long" home ' + "x" * 120).bootstrap()
    model = controller.model()
    serving, consuming = deploy(model, charms)
    serving.run("relation-set", "n=1")
    with (
        consuming.start("relation-get", "--follow", "n") as following,
        model.spawn("relation-get", "--unit", "client/0", "--follow", "n") as operator,
    ):
        try:
            assert following.stdout.readline() == operator.stdout.readline() == "1\n"
            kill(controller.pid)
            assert "did not answer within" in serving.run("relation-set", "--timeout", "0.2s", "n=lost", code=1)
            model.fails("relation-set", "--unit", "server/0", "--timeout", "0.2s", "n=lost")
            with serving.start("relation-set", "n=2") as writing:
                kill(model.agent_pid("0"), model.agent_pid("1"))
                controller.ctl("start")
                assert (*writing.communicate(timeout=TIMEOUT), writing.returncode) == ("", "", 0)
            assert following.stdout.readline() == operator.stdout.readline() == "2\n"
            model.ctl("remove-relation", "server", "client")
            assert following.wait(TIMEOUT) == operator.wait(TIMEOUT) == 2
        finally:
            operator.kill()
