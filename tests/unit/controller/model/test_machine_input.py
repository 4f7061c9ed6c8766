"""A real core: what a machine is sent, what it is told in refusals, and what becomes of what it says."""

import math

import pytest
from tests.benchmarks.counting import Rig

from charmwire import globs
from charmwire.charm import actions
from charmwire.errors import CharmwireError, InvalidInput, NotFound, PermissionDenied, TooLarge
from charmwire.state.snapshot import copy
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.agent_pb2 import BeginStepRequest
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.charm_pb2 import Action
from charmwire.v1.records_pb2 import AgentFacts, Archive, LogBatch, LogLine, Ports, TaskResult, Unit
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest, SetBagRequest
from charmwire.v1.reports_pb2 import LogsRequest
from charmwire.v1.steps_pb2 import Outcome, Progress, Step
from charmwire_controller.api import dispatcher
from charmwire_controller.db import txn
from charmwire_controller.feed import keys_under
from charmwire_controller.model import machine_input, tasks, units


def play(story):
    """db/0 and web/0 are related and on machine 0. db/1, vault/0 and safe/0 are on 1, and the last two are related."""

    async def main(rig):
        sql = {"sql": {"interface": "sql"}}
        await rig.deploy("db", {"provides": sql}, 2)
        await rig.deploy("web", {"requires": sql}, 1)
        rig._machines.reverse()
        await rig.deploy("vault", {"provides": sql}, 1)
        await rig.deploy("safe", {"requires": sql}, 1)
        for pair in (["db", "web"], ["vault", "safe"]):
            await rig.call("Relations.Add", api.RelationRequest(model="default", endpoints=pair))
        await rig.settle()
        await story(rig, lambda method, request: rig.core.api.unary(method, "machine-0", "", request))

    Rig.run(main, machines=2)


async def logged(rig):
    pages = rig.core.api.stream("Reports.Logs", "admin", "", LogsRequest(model="default"))
    return [line async for page in pages for line in page.lines if "mark" in line.message]


def test_a_call_that_declares_nothing_is_refused():
    async def story(rig, _):
        with pytest.raises(PermissionDenied, match="does not declare"):
            await rig.call("Models.New", api.ModelRequest())

    play(story)


def test_a_feed_holds_only_what_the_machines_units_may_read():
    async def story(rig, _):
        for unit, application in (("db/1", False), ("vault/0", False), ("vault/0", True)):
            values = {"from": f"{unit}-value"}
            actor = Actor(model="default", unit=unit)
            await rig.call("RelationData.Set", SetBagRequest(actor=actor, application=application, values=values))
        await rig.call("Tasks.Enqueue", api.EnqueueRequest(model="default", units=["db/1"], command="hush"))
        await rig.settle()
        [session] = [each for each in rig.core.feed.sessions() if each.machine == "0"]
        state = rig.core.database.partition(session.model)
        keys = {key for topic in session.topics for key in keys_under(state, topic)}
        text = "".join(str(state.get(*key)) for key in keys)
        assert "db/1-value" in text
        assert not [word for word in ("vault", "safe", "hush") if word in text]
        assert {key for table, key in keys if table in (Unit, Progress)} == {"db/0", "web/0"}

    play(story)


@pytest.mark.parametrize(
    ("method", "asked"),
    [
        ("RelationData.Get", GetBagRequest(actor=Actor(unit="vaul/0"))),
        ("RelationData.Get", GetBagRequest(actor=Actor(unit="vaul/leader"))),
        ("RelationData.Get", GetBagRequest(actor=Actor(unit=""))),
        ("RelationData.Get", GetBagRequest(actor=Actor(unit="web/0"), owner="db/999999999999999")),
        ("Tasks.Enqueue", api.EnqueueRequest(units=["vaul/0"], command="true")),
        ("Tasks.Enqueue", api.EnqueueRequest(applications=["vaul"], command="true")),
        ("Tasks.Enqueue", api.EnqueueRequest(machines=["7"], command="true")),
        ("Tasks.Enqueue", api.EnqueueRequest(all_machines=True, command="true")),
        ("Tasks.Enqueue", api.EnqueueRequest(units=["web/0"], action="any")),
        ("Agent.BeginStep", BeginStepRequest(unit="web/0", step=Step(kind=Step.RELATION_BROKEN, hook="x", relation=1))),
    ],
)
def test_a_refusal_names_nothing_that_is_not_the_machines(method, asked):
    async def story(_, as_machine):
        with pytest.raises((PermissionDenied, NotFound)) as refusal:
            await as_machine(method, asked)
        assert "vault" not in str(refusal.value) and "safe" not in str(refusal.value)

    play(story)


def test_a_machine_logs_only_as_itself_and_its_units():
    async def story(rig, as_machine):
        lines = [
            LogLine(entity="unit-web-0", module="unit.web/0.juju-log", level="ERROR", message="mark", time=1),
            LogLine(entity="unit-vault-0", module="unit.vault/0.juju-log", level="LOUD", message="mark", time=math.nan),
            LogLine(entity="machine-1", module="juju\x1b", message="mark", time=1e300),
        ]
        await as_machine("Agent.Log", LogBatch(id="a", lines=lines))
        await as_machine("Agent.Log", LogBatch(id="a", lines=[LogLine(message="mark of a rewrite")]))
        found = await logged(rig)
        assert [(line.entity, line.module, line.level, line.message) for line in found] == [
            ("unit-web-0", "unit.web/0.juju-log", "ERROR", "mark"),
            ("machine-0", "unit.unknown", "INFO", "(as unit-vault-0) mark"),
            ("machine-0", r"juju\x1b", "INFO", "(as machine-1) mark"),
        ]
        assert all(line.time <= rig.core.database.now() for line in found)

    play(story)


def test_what_only_informs_is_cut_to_size(bench):
    long = "x" * 3_000_000
    facts = machine_input.facts(AgentFacts(hostname=f"\n{long}", interfaces=[{"addresses": ["$(id)", "10.0.0.1/8"]}]))
    assert facts.ByteSize() < 300 and facts.hostname.isprintable()
    assert facts.interfaces[0].addresses == ["10.0.0.1/8"]
    outcome = machine_input.outcome(Outcome(reason=long, inputs=long, task=TaskResult(stdout=long.encode())))
    assert outcome.ByteSize() < machine_input.MAX_OUTPUT_BYTES + 3000
    batch = machine_input.log_batch(bench.state, "0", LogBatch(lines=[LogLine(message=long[:50_000])] * 100), 0)
    assert batch.ByteSize() < machine_input.MAX_LOG_BYTES + 1000 and "dropped 69 " in batch.lines[-1].message


def test_what_steers_the_model_is_refused_if_malformed(bench):
    for check in (
        lambda: machine_input.facts(AgentFacts(address="10.0.0.1; true")),
        lambda: machine_input.check_step(bench.state, "a/0", Step(kind=Step.START, hook="start\x1b")),
        lambda: machine_input.check_step(bench.state, "a/0", Step(kind=999, hook="start")),
        lambda: machine_input.outcome(Outcome(kind=9)),
        lambda: machine_input.inventory("0", Inventory(units=[{"name": "../x"}])),
    ):
        with pytest.raises(InvalidInput):
            check()


@pytest.mark.parametrize(
    ("theirs", "own", "refusal"),
    [
        ([(1, 100), (5, 6)], ("tcp", 50, 50), "a/0 has it open"),
        ([(80, 80)], ("tcp", 1, 80), "a/0 has it open"),
        ([(80, 80)], ("udp", 80, 80), ""),
        ([(80, 80), (82, 82)], ("tcp", 81, 81), ""),
        ([], ("tcp", 80, 70_000), "invalid port range"),
        ([], ("\x1b", 80, 80), "invalid port range"),
    ],
)
def test_ports_must_be_valid_and_free(bench, theirs, own, refusal):
    bench.deploy("a")
    bench.deploy("b", placements=["0"])
    bench.reconcile()
    bench.state.put(Ports(unit="a/0", ranges=[{"protocol": "tcp", "first": a, "last": b} for a, b in theirs]))
    bench.finish(bench.begin("b/0"), ports=Ports(ranges=[dict(zip(("protocol", "first", "last"), own, strict=True))]))
    reason = bench.state.get(Progress, "b/0").failure.reason
    assert refusal in reason and bool(reason) == bool(refusal)


def test_parameters_are_checked_once_for_all_units(bench, monkeypatch):
    bench.deploy("a", units=30)
    archive = copy(bench.state.all(Archive)[0])
    archive.charm.actions["go"].CopyFrom(Action())
    bench.state.put(archive)
    checks = []
    monkeypatch.setattr(actions, "parameters", lambda action, given: checks.append(action) or given)
    assert len(bench.do(tasks.enqueue, api.EnqueueRequest(applications=["a"], action="go")).tasks) == 30
    assert len(checks) == 1


def test_the_work_that_one_request_can_ask_for_is_bounded(bench, monkeypatch):
    bench.deploy("a", units=100)
    monkeypatch.setattr(tasks, "MAX_OPEN", 1)
    bench.do(tasks.enqueue, api.EnqueueRequest(units=["a/0"], command="x"))
    for message, asked in {
        "more than 10 targets": api.EnqueueRequest(units=[f"b/{n}" for n in range(1000)], command="x"),
        "64 MiB": api.EnqueueRequest(applications=["a"], command="x" * 2**20),
        "are waiting": api.EnqueueRequest(units=["a/0"], command="x"),
    }.items():
        with pytest.raises(CharmwireError, match=message):
            bench.do(tasks.enqueue, asked)
    with pytest.raises(TooLarge):
        dispatcher.check_size(api.DeployRequest(config={"a": {"list": {"items": [{}] * dispatcher.MAX_ENTRIES}}}))
    with pytest.raises(InvalidInput, match="100 globs"):
        globs.matcher(f"{n}*" for n in range(101))
    assert not globs.matcher(["*a" * 90 + "b"])("a" * 100)


def test_a_change_that_would_add_too_many_records_adds_none(bench, monkeypatch):
    bench.deploy("a")
    monkeypatch.setattr(txn, "MAX_NEW_RECORDS", 50)
    with pytest.raises(InvalidInput, match="add them in several"):
        bench.do(units.add_requested, api.AddUnitsRequest(application="a", count=60, placements=["0"] * 60))
    assert bench.state.count(Unit) == 1
