import asyncio
import contextlib

import pytest

from charmwire.errors import Refused, Unavailable
from charmwire.v1.common_pb2 import Notes, Value
from charmwire.v1.records_pb2 import (
    AgentFacts,
    Bag,
    Leadership,
    LogBatch,
    Model,
    Presence,
    Relation,
    Task,
    Unit,
    UnitState,
)
from charmwire.v1.steps_pb2 import Progress
from charmwire_agent.connection import logs as logs_module
from charmwire_agent.connection import view
from charmwire_agent.connection.logs import Logs


async def test_a_call_keeps_its_id_through_an_outage_and_a_silence(stage):
    calling = stage.start(stage.link.agent.Log(LogBatch()))
    first = await stage.expect("Agent.Log")
    first.answer(Unavailable("down"))
    second = await stage.expect("Agent.Log")
    await stage.link.abandon("b")
    third = await stage.expect("Agent.Log")
    third.answer(Notes(notes=["ok"]))
    assert (await calling).notes == ["ok"]
    assert [(call.address, call.id) for call in (first, second, third)] == [(each, first.id) for each in "aba"]


async def test_a_refusal_is_not_retried_and_a_timeout_ends_the_retries(stage):
    calling = asyncio.ensure_future(stage.link.agent.Log(LogBatch()))
    (await stage.expect("Agent.Log")).answer(Refused("no"))
    with pytest.raises(Refused):
        await calling
    with pytest.raises(Unavailable, match="did not answer within 10ms"):
        await stage.link.agent.Log(LogBatch(), timeout=0.01)


async def test_the_view_applies_whole_changes_and_leaves_a_silent_controller(stage, monkeypatch):
    state, one, two = stage.view.state, Unit(name="a/1"), Unit(name="a/2")
    stage.start(stage.view.run())
    stream = await stage.expect("Agent.Connect")
    assert (await anext(stream.request)).facts.boot_id == "boot"
    stream.answer(stage.delta(one, complete=True, continued=True))
    assert await stage.is_quiet() and state.is_empty()
    stream.answer(stage.delta(Presence(machine="0", facts=AgentFacts(boot_id="old")), now=5e9, controllers=["a", "c"]))
    assert await stage.is_quiet() and state.all(Unit) == [one]
    assert not stage.view.ready.is_set()
    assert stage.view.now() >= 5e9 - 1 and stage.book == ["a", "c"]

    monkeypatch.setattr(view, "SILENCE", 0)
    stream.answer(stage.delta(Unit(name="half/0"), continued=True))
    stream = await stage.expect("Agent.Connect")
    assert stream.address == "c"
    stream.answer(stage.delta(two, Presence(machine="0", facts=AgentFacts(boot_id="boot")), complete=True))
    await stage.view.ready.wait()
    assert state.all(Unit) == [two]


WAKES = {
    "progress is one unit's": (Progress(unit="db/0", version=1), ["db/0"]),
    "a unit's bag is for the other side": (Bag(relation=7, owner="db/0", version=1), ["db/0", "web/0"]),
    "a remote unit's bag too": (Bag(relation=7, owner="web/9", version=1), ["db/0", "db/1"]),
    "an application's bag is for both": (Bag(relation=7, owner="web", version=1), ["db/0", "db/1", "web/0"]),
    "a new leader": (Leadership(application_id=1, unit="db/1", epoch=2), ["db/0", "db/1"]),
    "stored state": (UnitState(unit="db/0", values={"a": "b"}), []),
    "a bare command": (Task(id=1, machine="0"), ["machine"]),
    "the settings": (Model(name="m"), ["db/0", "db/1", "web/0", "idle/0", "machine"]),
}


@pytest.mark.parametrize(("record", "woken"), WAKES.values(), ids=WAKES.keys())
async def test_a_change_wakes_only_whom_it_concerns(stage, record, woken):
    units = {"db/0": 1, "db/1": 1, "web/0": 2, "idle/0": 3}
    ends = [Relation.End(application_id=1, application="db"), Relation.End(application_id=2, application="web")]
    stage.show(*(Unit(name=name, application_id=number) for name, number in units.items()))
    stage.show(Relation(id=7, ends=ends), Leadership(application_id=1, unit="db/0", epoch=1))
    events = {name: asyncio.Event() for name in [*units, "machine"]}
    with contextlib.ExitStack() as watches:
        for name, event in events.items():
            watches.enter_context(stage.view.watching(name, event))
        stage.show(record)
    assert [name for name, event in events.items() if event.is_set()] == woken


async def test_logging_config_filters_by_the_nearest_module(stage):
    stage.show(Model(settings={"logging-config": Value(text="<root>=ERROR;unit=INFO;unit.db/0.install=DEBUG")}))
    logs = Logs(stage.link, stage.view)
    assert logs.wants("DEBUG", "unit.db/0.install") and logs.wants("INFO", "unit.db/0.juju-log")
    assert not logs.wants("DEBUG", "unit.db/0.start") and not logs.wants("WARNING", "juju.worker.uniter")


async def test_logs_are_bounded_while_disconnected_and_outlive_a_refused_commit(stage, monkeypatch):
    monkeypatch.setattr(logs_module, "BUFFER_BYTES", 1000)
    logs = Logs(stage.link, stage.view)
    for number in range(100):
        logs.juju_log("db/0", "INFO", f"line {number} \udcff")

    async def commit():
        with pytest.raises(Refused):
            async with logs.last_batch():
                raise Refused("stale")

    stage.start(commit())
    notice, *lines = (await stage.expect("Agent.Log")).request.lines
    assert notice.message.startswith(f"dropped {100 - len(lines)} log lines")
    assert len(lines) < 5 and lines[-1].message == "line 99 \\udcff"


async def test_lines_wait_for_an_expected_commit_and_later_ones_do_not(stage, monkeypatch):
    monkeypatch.setattr(logs_module, "LINGER", 0)
    logs = Logs(stage.link, stage.view)
    stage.start(logs.run())
    logs.juju_log("db/0", "INFO", "first")
    logs.expect_commit()
    for _ in range(10):
        await asyncio.sleep(0)
    async with logs.last_batch() as batch:
        assert [line.message for line in batch.lines] == ["first"]
    logs.juju_log("db/0", "INFO", "second")
    assert [line.message for line in (await stage.expect("Agent.Log")).request.lines] == ["second"]
