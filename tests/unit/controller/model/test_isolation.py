"""A real core in virtual time: what one model or one stream must not do to another."""

import asyncio
import random

import pytest
from tests.simulation.machinery import VirtualLoop
from tests.simulation.store import DictStore

from charmwire.errors import PermissionDenied, Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.agent_pb2 import Heartbeat
from charmwire.v1.gates_pb2 import AttachRequest
from charmwire.v1.operator_pb2 import DestroyModelRequest, TasksRequest
from charmwire.v1.records_pb2 import AgentFacts, ControllerRun, DebuggerSession, Identity, Storage
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.model import machines, models
from charmwire_controller.store.base import LARGE_LIMITS


def play(story):
    async def main():
        clock = asyncio.get_running_loop().wall_time
        database = Database(DictStore(LARGE_LIMITS), "/test", clock=clock, rng=random.Random(0))
        core = Core(database, ControllerRun(controller="0", run="run"), bytes(32))
        running = asyncio.create_task(core.run())
        await core.ready.wait()
        made = [
            await core.database.transact(SHARED, lambda txn, n=name: models.create(txn, n, "admin", {}))
            for name in "ab"
        ]
        await story(core, *(model.uuid for model in made))
        assert not running.done()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_a_model_that_cannot_be_reconciled_holds_up_no_other_and_can_recover(caplog):
    async def story(core, broken, sound):
        await core.database.transact(
            broken, lambda txn: txn.put(Storage(name="data/0", unit="missing/0", detaching=True))
        )
        for model in (broken, sound):
            await core.database.transact(
                model, lambda txn: models.destroy(txn, DestroyModelRequest(release_storage=True))
            )
        await asyncio.sleep(1)
        assert core.database.models() == [broken]
        assert [broken in record.message for record in caplog.records] == [True]
        await core.database.transact(broken, lambda txn: txn.delete(Storage, "data/0"))
        await asyncio.sleep(5)
        assert core.database.models() == []

    play(story)


def test_a_machine_does_not_learn_which_other_models_there_are():
    async def story(core, own, other):
        await core.database.transact(
            SHARED, lambda txn: txn.put(Identity(id="m", kind=Identity.MACHINE, name="0", model=own))
        )
        for model in ("", "a", own):
            await core.api.unary("Tasks.Cancel", "m", "", TasksRequest(model=model))
        for model in ("b", other, "unknown"):
            with pytest.raises(PermissionDenied, match="belongs to another model"):
                await core.api.unary("Tasks.Cancel", "m", "", TasksRequest(model=model))

    play(story)


def test_an_agent_connects_afresh_when_a_late_write_of_its_old_stream_has_it_lost():
    async def heartbeats():
        yield Heartbeat(facts=AgentFacts(boot_id="first"))
        while True:
            await asyncio.sleep(2)
            yield Heartbeat()

    async def story(core, model, other):
        identity = await core.database.transact(model, lambda txn: machines.enrol(txn, machines.add(txn, {}, "")))
        deltas = core.api.stream("Agent.Connect", identity, "", heartbeats())
        await anext(deltas)
        await core.database.transact(
            model, lambda txn: machines.agent_connected(txn, "0", "old", ControllerRun(), AgentFacts())
        )
        await core.database.transact(model, lambda txn: machines.agent_lost(txn, "0", "old", txn.now))
        with pytest.raises(Unavailable):
            async with asyncio.timeout(30):
                async for _ in deltas:
                    pass

    play(story)


def test_an_attachment_outlives_the_stream_that_it_was_taken_over_from():
    async def story(core, model, other):
        await core.initialize(Identity(id="admin", kind=Identity.OPERATOR))
        old = core.api.stream("Gates.Attach", "admin", "", AttachRequest(model=model))
        token = (await anext(old)).id
        new = core.api.stream("Gates.Attach", "admin", "", AttachRequest(model=model, id=token))
        await anext(new)
        for stream, stays in ((old, True), (new, False)):
            await stream.aclose()
            await asyncio.sleep(2)
            assert bool(core.database.partition(model).get(DebuggerSession, token)) == stays

    play(story)
