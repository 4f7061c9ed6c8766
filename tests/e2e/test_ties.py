"""`relation-set --while` and `--ttl`, with real agents, controllers and workloads."""

import contextlib
import json
import os
import signal
import time

import psutil
import pytest
from tests.support.processes import is_alive, kill
from tests.support.scenario import Scenario, stage
from tests.support.servers import Server
from tests.support.waiting import eventually

import charmwire
from charmwire.client.tls import Credentials
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.model.leadership import SILENCE
from charmwire_host import ca

# It notes each bag that it is told of, and uses the first provider that is ready.
CONSUME = """
    [ -z "$JUJU_REMOTE_UNIT" ] || relation-get --format=json >>"$OUT/seen"
    using=nobody
    for unit in $(relation-list); do
        if [ -n "$(relation-get ready "$unit")" ]; then using=$unit; break; fi
    done
    echo "$using" >"$OUT/using"
"""
# Each runs until its file is removed. The first writes the pid that its machine knows it by.
PROCESS = """sh -c 'echo $$ >"$0.pid"; while [ -e "$0" ]; do sleep 0.1; done' "$OUT/process" >/dev/null 2>&1 &"""
HEART = """while [ -e "$OUT/heart" ]; do
    "$CHARMWIRE_TOOLS/relation-set" -r db --all --ttl 3s ttl=up; sleep 0.5
done >/dev/null 2>&1 &"""


class Pair:
    """A provider whose start hook is given, related to a consumer."""

    def __init__(self, request, model, make_charm, name, start):
        self.model, self.name = model, name
        self.provider = make_charm(name, {"start": start}, provides={"db": "sql"})
        self.consumer = make_charm(f"{name}-user", {"db-relation-changed": CONSUME}, requires={"db": "sql"})
        self.client = charmwire.Client(model.name, home=model.home.path)
        request.addfinalizer(self.client.close)

    def deploy(self, *options):
        self.model.ctl("deploy", self.provider, *options)
        self.model.ctl("deploy", self.consumer)
        self.model.ctl("add-relation", self.name, f"{self.name}-user")
        self.model.wait()

    def seen(self):
        """The keys of each bag that the consumer has read, without the addresses."""
        bags = map(json.loads, self.consumer.read("seen").splitlines())
        return [{key for key in bag if not key.endswith(("-address", "-subnets"))} for bag in bags]

    def hooks(self):
        return self.provider.read("history"), self.consumer.read("history")

    def changes(self, key):
        events = (event.tie_changed for event in self.client.events(follow=False))
        return [(change.state, change.reason) for change in events if key in change.keys]

    def run(self, command):
        self.model.ctl("exec", "--unit", f"{self.name}/0", f"OUT={self.provider.out}; {command}")


def server(request, *arguments, **options):
    made = Server(*arguments, **options)
    request.addfinalizer(made.stop)
    return made


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class TestEveryCondition(Scenario):
    KEYS = ("tcp", "http", "https", "exec", "pid", "ttl")

    @stage
    def tied(cls, request, model, make_charm, tmp_path):
        """While no workload is up. The three ways to call are each used."""
        start = """
            relation-set -r db --all --while "exec:test -e $OUT/file" exec=up
            relation-set -r db --all --while agent agent=up
        """
        cls.pair = pair = Pair(request, model, make_charm, "every", start)
        pair.deploy()
        ca.issue(ca.new_authority("other"), "nobody").save(tmp_path / "tls")
        address = model.status().machines[0].facts.address
        cls.plain = server(request, address)
        cls.secure = server(request, certificate=Credentials.paths(tmp_path / "tls")[1:])
        model.ctl("relation-set", "-u", "every/0", "--while", f"tcp:{cls.plain.port}", "tcp=up")
        pair.client.relation_set("every/0", "db", {"http": "up"}, while_=f"http://:{cls.plain.port}/")
        pair.run(f"$CHARMWIRE_TOOLS/relation-set --while https://127.0.0.1:{cls.secure.port}/ https=up")
        model.wait()

    def test_nothing_is_ever_seen_of_a_workload_that_is_not_up(self, tied):
        assert set().union(*self.pair.seen()) == {"agent"}

    @classmethod
    def start_all(cls):
        cls.plain.start()
        cls.secure.start()
        cls.pair.run(
            f'cd "$OUT"; rm -f process.pid; touch file process heart; {PROCESS} {HEART}'
            " until [ -s process.pid ]; do sleep 0.01; done; relation-set -r db --while pid:$(cat process.pid) pid=up"
        )

    @stage
    def up(cls, tied):
        cls.start_all()

    @pytest.mark.parametrize("key", KEYS)
    def test_it_is_published_when_its_workload_comes_up(self, up, key):
        eventually(lambda: key in self.pair.seen()[-1])

    def test_a_hook_that_repeats_a_tie_reads_its_value_and_wakes_nobody(self, up, model):
        eventually(lambda: self.pair.seen()[-1] >= set(self.KEYS))
        model.wait()
        provider, consumer = self.pair.hooks()
        self.pair.run('relation-set -r db --all --while agent agent=up; [ "$(relation-get -r db agent every/0)" = up ]')
        model.wait()
        assert self.pair.hooks() == (provider, consumer)

    @stage
    def down(cls, up, model):
        eventually(lambda: cls.pair.seen()[-1] >= set(cls.KEYS))
        model.wait()
        cls.updates = cls.pair.provider.history("every/0").count("update-status")
        cls.plain.stop()
        cls.secure.stop()
        for name in ("file", "process", "heart"):
            (cls.pair.provider.out / name).unlink()

    @pytest.mark.parametrize("key", KEYS)
    def test_it_is_withdrawn_with_a_reason_when_its_workload_stops(self, down, key):
        reason = {
            "https": f"connection refused on 127.0.0.1:{self.secure.port}",
            "exec": "exit status 1",
            "pid": f"process {self.pair.provider.read('process.pid')} has exited",
            "ttl": "no heartbeat for 3s",
        }.get(key, f"connection refused on {self.plain.port}")
        eventually(lambda: key not in self.pair.seen()[-1])
        eventually(lambda: self.pair.changes(key)[-1] == (Tie.FAILING, reason))

    def test_the_unit_s_own_update_status_runs(self, down):
        eventually(lambda: self.pair.provider.history("every/0").count("update-status") > self.updates)

    @stage
    def back(cls, down):
        eventually(lambda: cls.pair.seen()[-1] == {"agent"})
        cls.start_all()

    def test_all_return_with_their_workloads(self, back):
        eventually(lambda: self.pair.seen()[-1] == {"agent", *self.KEYS})

    @stage
    def hanging(cls, back):
        eventually(lambda: cls.pair.seen()[-1] >= set(cls.KEYS))
        cls.plain.status = None
        cls.command = f"sleep 600.{os.getpid()}"
        cls.pair.client.relation_set("every/0", "db", {"hung": "up"}, while_=f"exec:{cls.command} & wait")

    def test_a_server_that_accepts_and_never_answers_is_withdrawn(self, hanging):
        eventually(lambda: self.pair.changes("http")[-1] == (Tie.FAILING, "no answer within 1s"))

    def test_a_command_that_hangs_holds_up_no_hook_and_is_ended_with_its_children(self, hanging):
        def sleepers():
            found = psutil.process_iter(["cmdline"])
            return [each.pid for each in found if " ".join(each.info["cmdline"] or ()) == self.command]

        first = eventually(sleepers)
        self.pair.run("true")
        eventually(lambda: not any(map(is_alive, first)))
        eventually(lambda: self.pair.changes("hung") == [(Tie.FAILING, "no answer within 1s")])

    def test_a_workload_that_is_up_appears_with_the_hook_s_other_writes(self, hanging):
        self.pair.run(f"relation-set -r db plain=1; relation-set -r db --while tcp:127.0.0.1:{self.secure.port} new=1")
        assert "new" in eventually(lambda: next((keys for keys in self.pair.seen() if "plain" in keys), None))

    @stage
    def rebooted(cls, hanging):
        """A local machine's processes outlive its reboot."""
        cls.pair.run('"$CHARMWIRE_TOOLS/relation-set" --while pid:$(cat "$OUT/process.pid") outside=up')
        eventually(lambda: cls.pair.seen()[-1] >= {"pid", "outside"})
        cls.pair.run("juju-reboot")

    def test_a_reboot_ends_a_tie_to_a_process_until_it_is_tied_again(self, rebooted):
        eventually(lambda: self.pair.seen()[-1].isdisjoint({"pid", "outside"}))
        self.pair.run('relation-set -r db --while pid:$(cat "$OUT/process.pid") pid=up')
        eventually(lambda: "pid" in self.pair.seen()[-1])


class TestLostMachinesAndOutages(Scenario):
    """Both take longer than the ten seconds after which a machine is lost, so they share the wait."""

    @stage
    def controller_away(cls, request, controller, make_charm):
        """`calm` has nothing change, and `stopping` loses its workload meanwhile."""
        steady, cls.stopped = server(request).start(), server(request).start()
        tie = "relation-set -r db --all --while tcp:127.0.0.1:{} ready=true".format
        heart = f'touch "$OUT/heart"; {HEART}'
        cls.calm = Pair(request, controller.model(), make_charm, "calm", f"{tie(steady.port)}; {heart}")
        cls.stopping = Pair(request, controller.model(), make_charm, "stopping", tie(cls.stopped.port))
        cls.calm.deploy()
        cls.stopping.deploy("--to", "0")
        eventually(lambda: cls.calm.seen()[-1] == {"ready", "ttl"} and cls.stopping.seen()[-1] == {"ready"})
        controller.model().wait()
        cls.before = cls.calm.hooks()
        kill(controller.pid, controller.etcd_pid)
        cls.stopped.stop()
        return time.monotonic()

    @stage
    def two_providers(cls, request, model, make_charm):
        start = f"""
            OUT=$OUT/$JUJU_MACHINE_ID; mkdir -p "$OUT"; touch "$OUT/process"
            {PROCESS}
            relation-set -r db --all --while pid:$! ready=true
        """
        cls.pair = Pair(request, model, make_charm, "db", start)
        cls.pair.deploy("-n", "2")
        eventually(lambda: cls.pair.consumer.read("using") == "db/0")

    @stage
    def first_frozen(cls, controller_away, two_providers, model):
        with contextlib.ExitStack() as stack:
            stack.enter_context(frozen(model.agent_pid("0")))
            yield stack.close

    def test_a_consumer_fails_over_from_a_frozen_machine(self, first_frozen):
        eventually(lambda: self.pair.consumer.read("using") == "db/1")
        assert self.pair.changes("ready")[-1] == (Tie.LOST, "machine 0 is lost")

    @stage
    def controller_back(cls, controller_away, first_frozen, controller):
        eventually(lambda: time.monotonic() - controller_away > SILENCE + 1)
        controller.ctl("start")
        return time.monotonic()

    def test_a_workload_that_stopped_during_the_outage_is_withdrawn_after_it(self, controller_back):
        eventually(lambda: self.stopping.seen()[-1] == set())

    @stage
    def thawed(cls, first_frozen, controller_back):
        eventually(lambda: cls.pair.consumer.read("using") == "db/1")
        first_frozen()

    def test_the_values_return_with_the_machine(self, thawed):
        eventually(lambda: self.pair.consumer.read("using") == "db/0")

    @stage
    def first_killed(cls, thawed, model):
        """Its agent comes back and finds that the workload has not."""
        eventually(lambda: cls.pair.consumer.read("using") == "db/0")
        os.kill(agent := model.agent_pid("0"), signal.SIGSTOP)  # So that it cannot report what happens next.
        (cls.pair.provider.out / "0/process").unlink()
        kill(agent)

    def test_a_consumer_fails_over_from_a_killed_machine(self, first_killed):
        eventually(lambda: self.pair.consumer.read("using") == "db/1")

    def test_an_outage_in_which_nothing_changed_runs_no_hook(self, first_killed, controller_back, controller):
        eventually(lambda: time.monotonic() - controller_back > SILENCE + 1)
        controller.model().wait()
        assert self.calm.hooks() == self.before


@pytest.mark.image
def test_a_value_follows_a_systemd_service(network, make_charm):
    model = network.bootstrap()
    model.ctl("model-config", "default-machine=container")
    dispatch = """#!/bin/sh -e
        [ "$JUJU_HOOK_NAME" = start ] || exit 0
        printf '[Service]\\nExecStart=/bin/sleep infinity\\n' >/etc/systemd/system/work.service
        relation-set -r ring --all --while service:work ready=true
        relation-set -r ring --all --while service:template@ never=true
    """
    model.ctl("deploy", make_charm("app", files={"dispatch": dispatch}, peers={"ring": "ring"}))
    model.wait()

    def published():
        return {"ready", "never"} & model.json("relation-get", "-u", "app/0", "-", "app/0").keys()

    assert not published()
    model.ctl("ssh", "0", "sudo systemctl start work")
    eventually(lambda: published() == {"ready"})
    model.ctl("ssh", "0", "sudo systemctl kill work")
    eventually(lambda: not published())
