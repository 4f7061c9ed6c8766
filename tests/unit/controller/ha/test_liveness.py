"""What the other controllers make of one that dies, in virtual time."""

import asyncio
import random

import pytest
from tests.simulation.machinery import Process, VirtualLoop
from tests.simulation.store import DictStore

from charmwire.errors import Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.controller_pb2 import ShowControllerRequest
from charmwire.v1.records_pb2 import AgentFacts, ControllerRun, DebuggerSession, Identity, Presence
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.ha import election
from charmwire_controller.model import machines
from charmwire_controller.store.base import LARGE_LIMITS


class Cable:
    """One controller's way to the store, which the test can pull."""

    def __init__(self, store):
        self._store, self.is_cut = store, False

    def __getattr__(self, name):
        if self.is_cut and name != "limits":
            raise Unavailable("the cable is cut")
        return getattr(self._store, name)


class Pair:
    """Controllers a and b. a has an agent's stream and a debugger's, and looks after the machines."""

    async def start(self):
        self.store, self.keepers, self.errors = DictStore(LARGE_LIMITS), [], []
        self.cables, self.cores, self.processes = {}, {}, {}
        for name in "ab":
            await self.start_controller(name)
        await (a := self.cores["a"]).initialize(Identity(id="admin", kind=Identity.OPERATOR, name="admin"))
        (self.model,) = a.database.models()
        await asyncio.sleep(30)

    async def connect(self):
        def work(txn):
            machines.agent_connected(txn, machines.add(txn, {}, ""), "session", self.cores["a"].this, AgentFacts())
            txn.put(DebuggerSession(id="debugger", controller="a", run="a"))

        await self.cores["b"].database.transact(self.model, work)

    async def start_controller(self, name):
        async def keep():
            self.keepers.append(name)
            try:
                await asyncio.Future()
            finally:
                self.keepers.remove(name)

        clock = asyncio.get_running_loop().wall_time
        self.cables[name] = Cable(self.store)
        database = Database(self.cables[name], "/test", clock=clock, rng=random.Random(name))
        core = self.cores[name] = Core(database, ControllerRun(controller=name, run=name, started=clock()), bytes(32))
        process = self.processes[name] = Process(name, self.errors.append)
        process.run(core.run())
        await core.ready.wait()
        process.run(election.while_primary(database, core.this, keep))

    def callers_of_a(self):
        state = self.cores["b"].database.partition(self.model)
        return state.get(Presence, "0").connected, state.get(DebuggerSession, "debugger") is not None

    def is_lost(self, name):
        return bool(self.cores["b"].database.partition(SHARED).get(ControllerRun, name).lost)


@pytest.fixture
def play():
    def run(story):
        async def main():
            await (pair := Pair()).start()
            await story(pair)
            assert not pair.errors

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main())

    return run


def test_idle_controllers_write_nothing(play):
    async def story(pair):
        _, before = await pair.store.get("")
        await asyncio.sleep(120)
        assert (await pair.store.get(""))[1] == before
        assert pair.keepers == ["a"]

    play(story)


def test_the_callers_of_a_dead_controller_are_lost_after_the_usual_silence(play):
    async def story(pair):
        pair.processes["a"].kill()
        await pair.connect()
        await asyncio.sleep(8)
        assert pair.is_lost("a") and pair.keepers == ["b"] and pair.callers_of_a() == (True, True)
        await asyncio.sleep(4.5)
        assert pair.callers_of_a() == (False, False)

    play(story)


def test_they_get_a_fresh_silence_after_an_outage(play):
    async def story(pair):
        pair.processes["a"].kill()
        await pair.connect()
        pair.cables["b"].is_cut = True
        await asyncio.sleep(60)
        pair.cables["b"].is_cut = False
        await asyncio.sleep(9)
        assert pair.is_lost("a") and not pair.is_lost("b") and pair.callers_of_a() == (True, True)
        await asyncio.sleep(3)
        assert pair.callers_of_a() == (False, False)

    play(story)


def test_one_that_is_cut_off_refuses_at_once_steps_down_first_and_comes_back(play):
    async def story(pair):
        pair.cables["a"].is_cut = True
        for _ in range(100):
            await asyncio.sleep(0.1)
            assert len(pair.keepers) <= 1
        assert pair.is_lost("a") and pair.keepers == ["b"]
        with pytest.raises(Unavailable, match="no quorum"):
            await pair.cores["a"].api.unary("Models.List", "admin", "", ShowControllerRequest())
        pair.cables["a"].is_cut = False
        await asyncio.sleep(3)
        assert not pair.is_lost("a") and len(pair.keepers) == 1

    play(story)
