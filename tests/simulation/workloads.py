"""Workloads that come and go, the conditions that stand for them, and the probes that look at them."""

import asyncio
import collections

from charmwire.errors import NotFound
from charmwire.state import queries
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest
from charmwire.v1.ties_pb2 import Condition
from charmwire_agent.uniter.interface import Probe

# Each unit has a workload for each of these. The last never comes up.
CHANGING, NEVER = ("tcp:1", "tcp:2"), "tcp:9"
TTL = 3.0
BEATING = "beating"


class Workloads:
    def __init__(self, model):
        self.model, self.world = model, model.world
        # By unit and condition, or by unit and BEATING.
        self.up = collections.defaultdict(bool)
        # The units that have sent a heartbeat.
        self.hearts = set()

    def holds(self, unit, check):
        """A plain write has no condition."""
        return check in ("", "agent") or self.up[unit, check]

    def choose(self, write):
        """The write's condition, after perhaps giving it one. Its workload may start or stop around then."""
        rng = self.world.rng
        if not write.check and rng.random() < 0.6:
            return None
        check = write.check = write.check or rng.choice([*CHANGING, *CHANGING, "agent", NEVER])
        if check == NEVER:
            self.world.unpublishable.add(write.value)
        elif check in CHANGING:
            self.world.outside.run(self._come_and_go(write.unit, check))
        return Condition(check=check)

    async def churn(self):
        """A second storm, on a settled model, that is long enough for published values to be withdrawn."""
        model, world, rng = self.model, self.world, self.world.rng
        related = [(unit, side) for unit in model.state.all(Unit) for side in queries.sides(model.state, unit)]
        related = sorted((unit.name, side.endpoint) for unit, side in related if not side.is_implicit)
        if not related:
            return
        unit, endpoint = rng.choice(related)
        check = rng.choice(CHANGING)
        self.up[unit, check] = True
        await model.operator.write(unit, endpoint, "p", check)
        world.weather.stormy = True
        self.start_heart(unit)
        for _ in range(rng.randint(1, 3)):
            rng.choice([world.strike, lambda: model.cut_agent(model.units[unit].machine, rng.choice([4, 13]))])()
            await self._come_and_go(unit, check)
            await asyncio.sleep(2)
        world.weather.stormy = False

    def start_heart(self, unit):
        """Send heartbeats for the key BEATING whenever that workload is up, to either controller."""
        if unit not in self.hearts:
            self.hearts.add(unit)
            self.up[unit, BEATING] = True
            self.world.outside.run(self._beat(unit))
        self.world.outside.run(self._come_and_go(unit, BEATING))

    def wrong_heartbeats(self):
        state = self.model.state
        for unit in filter(None, (state.get(Unit, name) for name in sorted(self.hearts))):
            for side in queries.sides(state, unit):
                is_there = BEATING in queries.bag(state, side.id, unit.name).values
                if side.endpoint == "out" and is_there != self.up[unit.name, BEATING]:
                    yield f"{unit.name} #{side.id} has {'a dead' if is_there else 'no'} heartbeat"

    async def _come_and_go(self, unit, check):
        rng = self.world.rng
        for _ in range(rng.choice([1, 1, 2, 3])):
            await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3, 2]))
            if self.world.weather.stormy:
                self.up[unit, check] = not self.up[unit, check]
                self.model.note(f"{check} of {unit} is {'up' if self.up[unit, check] else 'down'}")

    async def _beat(self, unit):
        operator, actor = self.model.operator, Actor(model=self.model.uuid, unit=unit)
        request = SetBagRequest(actor=actor, relation="out", all=True, values={BEATING: "yes"}, condition={"ttl": TTL})
        while self.model.state.count(Unit):
            if self.up[unit, BEATING]:
                self.world.rng.shuffle(operator.link.addresses)
                try:
                    await operator.call("RelationData.SetWhile", request)
                except NotFound:
                    return
            await asyncio.sleep(TTL / 3)


class WorkloadProbe(Probe):
    def __init__(self, model, process, tie):
        self._weather, self._process = model.world.weather, process
        self._holds = lambda: model.workloads.holds(tie.unit, tie.condition.check)
        self._held = None

    async def check(self):
        self._process.require_alive()
        self._held = None
        held = self._holds()
        await asyncio.sleep(60 if self._weather.chance(0.03) else 0.001)
        self._held = held
        return "" if held else "connection refused"

    def may_have_changed(self):
        return self._held != self._holds()
