"""Status, waits, events, logs and explanations of real models."""

import contextlib
import json
import os
import pty
import select

import jubilant
import pytest
import yaml
from tests.support.controller import CTL
from tests.support.processes import kill
from tests.support.scenario import Scenario, stage
from tests.support.waiting import eventually


@pytest.fixture
def pair(make_charm):
    return db_and_web(make_charm)


def db_and_web(make_charm):
    db = make_charm(
        "db",
        {
            "start": "status-set active; application-version-set 16.4; juju-log -l WARNING 'db is up'",
            "db-relation-joined": "relation-set host=here",
        },
        provides={"db": "sql"},
    )
    web = make_charm(
        "web",
        {
            "start": "status-set waiting 'no database'",
            "store-relation-changed": '[ -z "$(relation-get ready || true)" ] || status-set active',
        },
        requires={"store": "sql", "cache": "redis"},
    )
    return db, web


@contextlib.contextmanager
def running(model, *arguments, **options):
    with model.spawn(*arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def on_terminal(model, *arguments):
    """Yields the process, and a function that waits until it has drawn some text."""
    ours, theirs = pty.openpty()
    drawn = bytearray()

    def has_drawn(text):
        while select.select([ours], [], [], 0)[0]:
            drawn.extend(os.read(ours, 65536))
        return text.encode() in drawn

    try:
        with running(model, *arguments, stdout=theirs, stderr=theirs, env=model.env | {"TERM": "xterm"}) as process:
            yield process, lambda text: eventually(lambda: has_drawn(text))
    finally:
        os.close(ours)
        os.close(theirs)


def events(model, *arguments):
    return [json.loads(line) for line in model.ctl("events", "--format", "json", *arguments).stdout.splitlines()]


class TestFollowingAWakeUpAcrossApplications(Scenario):
    @stage
    def waiting(cls, model, make_charm):
        for charm in db_and_web(make_charm):
            model.ctl("deploy", charm)
        model.ctl("integrate", "web", "db")
        model.ctl("wait")

    def test_why_says_what_a_unit_waits_for(self, waiting, model):
        why = model.ctl("why", "web/0").stdout
        assert (
            "idle, waiting: no database" in why and "cache is not related" in why and "db/0 has published host" in why
        )

    def test_status_imports_little_since_that_is_most_of_its_time(self, waiting, model):
        report = model.ctl("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        slow = {"yaml", "rich", "cryptography", "psutil", "json", "dataclasses", "tempfile", "charmwire_host"}
        assert "grpc" in loaded and not loaded & {*slow, "charmwire.state", "charmwire.v1.steps_pb2"}
        ours = sorted(name for name in loaded if name.startswith("charmwire"))
        assert len(ours) <= 46, ours

    def test_a_wait_that_times_out_says_who_is_late(self, waiting, model):
        late = model.fails("wait", "--data", "db:db", "ready=true", "--timeout", "0.1s")
        assert "0 of 1 units" in late and "db/0: has not set ready" in late

    @stage
    def woken(cls, waiting, model):
        cursor = events(model)[-1]["cursor"]
        with running(model, "events", "--follow", "--format", "json", "--from", cursor) as follower:
            model.ctl("relation-set", "--unit", "db/0", "-r", "db", "ready=true")
            model.ctl("wait", "--data", "db:db", "ready=true", "--status", "active")
            cls.later = events(model, "--from", cursor)
            cls.followed = [json.loads(follower.stdout.readline()) for _ in cls.later]

    def test_a_follower_gets_the_same_events(self, woken):
        assert self.followed == self.later

    def test_events_lead_from_the_write_to_the_hook(self, woken):
        later = self.later
        assert [each["kind"] for each in later] == ["bag-changed", "hook-started", "status-changed", "hook-finished"]
        assert (later[0]["keys"], later[0]["out-of-band"], later[3]["unit"]) == (["ready"], True, "web/0")

    def test_history_gives_a_hooks_trigger_and_effects(self, woken, model):
        run = model.json("history", "web/0")["runs"][-1]
        assert (run["hook"], run["result"]) == ("store-relation-changed", "succeeded")
        assert (run["trigger"]["entry"], run["trigger-keys"]) == (self.later[0]["cause"]["entry"], ["ready"])
        assert [effect["state"] for effect in run["effects"]] == ["active"]
        assert "wrote host to db:" in model.ctl("history", "db").stdout

    def test_jubilant_reads_the_reports(self, woken, model, monkeypatch):
        monkeypatch.setenv("CHARMWIRE_HOME", str(model.home.path))
        juju = jubilant.Juju(model=model.name, cli_binary=CTL)
        status = juju.status()
        assert jubilant.all_active(status) and jubilant.all_agents_idle(status) and status.apps["db"].version == "16.4"
        assert juju.show_unit("web/0").relation_info[0].related_units["db/0"].data["ready"] == "true"
        assert " WARNING unit.db/0.juju-log db is up\n" in juju.debug_log()

    def test_status_as_yaml_names_the_agent(self, woken, model):
        status = yaml.safe_load(model.ctl("status", "--format", "yaml").stdout)
        assert status["machines"]["0"]["agent-pid"] == model.agent_pid()

    def test_show_relation_has_the_value(self, woken, model):
        assert "ready: true" in model.ctl("show-relation", "web", "db").stdout

    def test_the_status_log_has_the_change(self, woken, model):
        statuses = model.json("show-status-log", "web/0", "--type", "workload")
        assert [each["status"] for each in statuses][-2:] == ["waiting", "active"]

    def test_wait_for(self, woken, model):
        model.ctl("wait-for", "application", "web", "--query", 'forEach(units, u => u.agent-status=="idle")')
        assert "does not exist" in model.fails("wait-for", "unit", "web/7", "--timeout", "0.5s")

    def test_wait_for_gets_one_answer_however_short_its_time_out(self, woken, model):
        assert model.ctl("wait-for", "application", "web", "--timeout", "1ms").returncode == 0


def test_a_failure_is_reported_and_its_cure_is_not_mistaken_for_it(model, make_charm):
    hook = '[ "$(config-get ok)" = yes ] || { echo "no disk" >&2; exit 3; }; gate cure'
    charm = make_charm("db", {"config-changed": hook}, config={"ok": {"type": "string", "default": "no"}})
    model.ctl("deploy", charm)
    assert 'db/0: hook failed: "config-changed" (exit status 3)' in model.fails("wait", "--fail-on-error")
    assert "`ctl why db/0`" in model.ctl("status").stdout
    assert "    no disk\n" in model.ctl("why", "db/0").stdout

    model.ctl("config", "db", "ok=yes")
    with (
        on_terminal(model, "wait", "--fail-on-error") as (waiter, shows),
        on_terminal(model, "status", "--watch") as (_, watches),
    ):
        shows("db/0: running config-changed hook")
        watches("(config-changed)")
        charm.open("cure")
        watches("idle")
        assert waiter.wait() == 0


def test_a_waits_clock_does_not_start_behind_a_breakpoint(model, pair):
    model.ctl("break", "db", "install")
    for charm in pair:
        model.ctl("deploy", charm)
    eventually(lambda: model.status().applications[0].units[0].agent.current == "paused")
    with running(model, "wait", "db", "--timeout", "1s") as waiter:
        assert "db/0" in waiter.stderr.readline()
        # This one's own time-out is longer, so the first has been outlasted when it returns.
        other = model.fails("wait", "web", "--status", "active", "--timeout", "1.5s")
        assert "timed out" in other and "paused at a breakpoint: db/0" in other
        assert waiter.poll() is None
        model.ctl("continue", "db/0")
        assert "clock has started" in waiter.stderr.readline()


def test_two_sides_that_keep_triggering_each_other_are_pointed_out(model, make_charm):
    bounce = {"game-relation-changed": 'n=$(relation-get n || true); [ "${n:-0}" -gt 14 ] || relation-set n=$((n + 1))'}
    model.ctl("deploy", make_charm("ping", bounce, provides={"game": "ball"}))
    model.ctl("deploy", make_charm("pong", bounce, requires={"game": "ball"}))
    model.ctl("integrate", "ping", "pong")
    model.wait()
    assert "ping/0, pong/0 keep triggering each other" in model.ctl("why", "ping/0").stdout
    assert model.json("history", "pong/0")["loops"][0]["keys"] == ["n"]


def test_waits_and_followers_outlive_the_controller(controller, make_charm):
    model = controller.model()
    charm = make_charm("db", {"install": "juju-log before; gate slow; juju-log after"})
    model.ctl("deploy", charm)
    with (
        on_terminal(model, "wait") as (waiter, shows),
        on_terminal(model, "debug-log") as (_, logs),
        running(model, "events", "--follow", "--format", "json") as follower,
    ):
        shows("running install hook")
        logs("juju-log before")
        followed = [json.loads(follower.stdout.readline())]
        kill(controller.pid)
        shows("cannot reach the controller")
        controller.ctl("start")
        charm.open("slow")
        logs("juju-log after")
        assert waiter.wait() == 0
        kept = events(model)
        assert followed + [json.loads(follower.stdout.readline()) for _ in kept[1:]] == kept
