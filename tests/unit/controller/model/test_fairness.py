"""Whatever is due gets its turn, however busy something else is."""

import itertools
import random

import pytest

from charmwire.state import queries
from charmwire.state.snapshot import RemoteUnitQueue
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import LeaderSettings, Unit
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire.v1.secrets_pb2 import SecretReader
from charmwire_controller.model import applications, out_of_band, refresh, removal, rollouts, tasks, units

BEATS = itertools.count(1)


def configure(bench):
    request = api.ConfigureRequest(application="web", set={"level": Value(integer=next(BEATS))})
    bench.do(applications.configure, request)


def set_leader_settings(bench):
    application = queries.newest_application(bench.state, "web")
    bench.state.put(LeaderSettings(application_id=application.id, version=next(BEATS)))


def new_code(bench, **fields):
    charm = bench.charm("web", requires={"sql": "sql", "log": "log"})
    bench.do(refresh.refresh, api.RefreshRequest(application="web", charm=charm, **fields))


def add_member(bench):
    (name,) = bench.do(units.add_requested, api.AddUnitsRequest(application="db", placements=["0"])).names
    bench.settle(name)


def new_revision(letter):
    secret = letter * 20

    def write(bench):
        uri = f"secret:{secret}"
        bench.state.put(SecretReader(unit="web/1", secret=secret, uri=uri, tracked=1, told=1, latest=next(BEATS) + 1))

    return write, lambda step: step.secret.endswith(secret)


def writes(unit, endpoint, application=False):
    about = (f"{endpoint}-relation-changed", "" if application else unit)
    return (
        lambda bench: bench.set(unit, endpoint, application=application, beat=str(next(BEATS))),
        lambda step: (step.hook, step.remote_unit) == about,
    )


def runs(hook):
    return lambda step: step.hook == hook


# What makes each source of web/1 due, and how to know its step.
SOURCES = {
    "a member": writes("db/0", "sql"),
    "another member": writes("db/1", "sql"),
    "the application's bag": writes("db/0", "sql", application=True),
    "another relation": writes("logs/0", "log"),
    "joins": (add_member, runs("sql-relation-joined")),
    "config": (configure, runs("config-changed")),
    "leader settings": (set_leader_settings, runs("leader-settings-changed")),
    "refreshes": (new_code, runs("upgrade-charm")),
    "a secret": new_revision("a"),
    "another secret": new_revision("b"),
    "tasks": (lambda bench: bench.do(tasks.enqueue, api.EnqueueRequest(units=["web/1"], command="true")), runs("exec")),
    "wake-ups": (
        lambda bench: bench.do(out_of_band.wake, WakeRequest(actor=Actor(unit="web/1"))),
        runs("update-status"),
    ),
}


@pytest.fixture
def model(bench):
    bench.deploy("db", units=2, provides={"sql": "sql"})
    bench.deploy("logs", provides={"log": "log"})
    bench.deploy("web", units=2, requires={"sql": "sql", "log": "log"})
    bench.relate("db", "web")
    bench.relate("logs", "web")
    bench.settle()
    return bench


def busy(bench, chatty, count, unit="web/1", failing=()):
    """The unit's next steps, while those sources become due again during their own hooks."""
    for name in chatty:
        SOURCES[name][0](bench)
    ran = []
    while len(ran) < count and bench.state.get(Unit, unit) and (step := bench.next(unit)):
        ran.append(step)
        attempt = bench.begin(unit)
        for write, is_its in map(SOURCES.get, chatty):
            if is_its(step):
                write(bench)
        if attempt.attempt:
            bench.finish(attempt, failed=step.hook in failing)
    return ran


@pytest.mark.parametrize("chatty", SOURCES)
def test_a_source_waits_for_at_most_one_turn_of_a_chatty_one(model, chatty):
    is_chatty = SOURCES[chatty][1]
    for quiet in SOURCES:
        if quiet != chatty:
            busy(model, [chatty], 1)
            write, is_quiet = SOURCES[quiet]
            write(model)
            ran = busy(model, [chatty], 6)
            before = list(itertools.takewhile(lambda step, is_quiet=is_quiet: not is_quiet(step), ran))
            assert len(before) < len(ran) and sum(map(is_chatty, before)) <= 1, (quiet, [step.hook for step in ran])
            model.settle("web/1")


def test_every_source_is_served_when_all_are_chatty(model):
    ran = busy(model, SOURCES, 120)
    for name, (_, is_its) in SOURCES.items():
        assert sum(map(is_its, ran[60:])) >= 1, name
    for step, following in itertools.pairwise(ran):
        if step.hook == "sql-relation-joined":
            assert following.hook in ("sql-relation-changed", "upgrade-charm", "leader-settings-changed")


def test_sources_that_become_due_together_run_in_jujus_order(model):
    order = ["leader settings", "a secret", "tasks", "config", "the application's bag", "a member", "wake-ups"]
    for name in reversed(order):
        SOURCES[name][0](model)
    ran = busy(model, [], 10)
    assert [name for step in ran for name in order if SOURCES[name][1](step)] == order


@pytest.mark.parametrize("chatty", ["a member", "config", "tasks"])
def test_another_applications_removal_gets_its_turn(model, chatty):
    model.do(removal.remove_applications, api.RemoveRequest(names=["logs"]))
    assert "log-relation-broken" in [step.hook for step in busy(model, [chatty], 4)]


def test_tasks_do_not_keep_out_a_teardown(model):
    model.do(removal.remove_units, api.RemoveRequest(names=["web/1"]))
    assert busy(model, ["tasks"], 14)[-1].hook == "remove"


def test_tasks_do_not_keep_out_a_retry(model):
    configure(model)
    model.settle("web/1", failing=["config-changed"])
    model.now += 10
    assert [step.hook for step in busy(model, ["tasks"], 3)] == ["exec", "config-changed", "exec"]


def test_a_source_keeps_its_place_while_another_hook_is_retried(model):
    SOURCES["wake-ups"][0](model)
    busy(model, ["config"], 1, failing=["config-changed"])
    assert [step.hook for step in busy(model, ["config"], 2)] == ["config-changed", "update-status"]


@pytest.mark.parametrize("chatty", ["config", "leader settings"])
def test_a_new_unit_starts_however_chatty_its_application_is(model, chatty):
    model.do(units.add_requested, api.AddUnitsRequest(application="web"))
    model.reconcile()
    hooks = [step.hook for step in busy(model, [chatty], 10, unit="web/2")]
    firsts = [hooks.index(hook) for hook in ("log-relation-created", "leader-settings-changed", "config-changed")]
    assert firsts == sorted(firsts) and firsts[-1] < hooks.index("start")


def test_a_unit_that_is_never_idle_does_not_stall_a_rolling_refresh(model):
    new_code(model, batch=1)
    model.reconcile()
    busy(model, ["a member"], 5)
    model.reconcile()
    assert model.next("web/0").hook != "upgrade-charm"
    busy(model, ["a member"], rollouts.BUSY_STEPS)
    model.reconcile()
    assert model.next("web/0").hook == "upgrade-charm"


def test_the_first_member_is_the_lowest_whatever_came_and_went():
    rng, members, ranks = random.Random(0), RemoteUnitQueue(), {}
    for _ in range(2000):
        number, turn = rng.randrange(12), rng.randrange(5)
        if rng.random() < 0.5:
            members.add(f"db/{number}", turn)
            ranks[f"db/{number}"] = (turn, number)
        else:
            members.discard(f"db/{number}")
            ranks.pop(f"db/{number}", None)
        assert len(members) == len(ranks)
        assert not ranks or members.first() == min(ranks, key=ranks.get)
