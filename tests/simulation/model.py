"""One model: its machines and their agents, those who act on it, and the notes that the checks read."""

import asyncio
import collections
import dataclasses

from tests.simulation.chatter import Chatter
from tests.simulation.faults import ADDRESSES, Network
from tests.simulation.hosts import VERSIONS, Disk
from tests.simulation.machinery import Process
from tests.simulation.operator import Operator
from tests.simulation.workloads import Workloads

from charmwire.errors import Unauthenticated
from charmwire.state.tables import SHARED
from charmwire.uniter.progress import runs
from charmwire.v1.operator_pb2 import AddModelRequest
from charmwire.v1.records_pb2 import AgentFacts, Bag, Identity, Machine, Relation, Unit
from charmwire.v1.steps_pb2 import Progress
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter import ties
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_agent.uniter.supervisor import Supervisor
from charmwire_controller.model import links, machines
from charmwire_controller.views import settled


@dataclasses.dataclass
class Agent:
    disk: Disk
    boots: int = 0
    network: Network | None = None

    def addresses(self):
        return list(ADDRESSES)

    def set_addresses(self, addresses):
        pass


class SimulatedModel:
    def __init__(self, world, name):
        self.world, self.name, self.uuid = world, name, None
        self.operator = Operator(self)
        self.chatter = Chatter(self)
        self.workloads = Workloads(self)
        self.agents = {}
        self.journal, self.runs, self.writes = [], {}, []
        # The last record of every unit that there has been.
        self.units = {}
        # The name of the charm that each attempt began with.
        self.charm_at = {}
        # Scales how often its hooks write, and how often they are slow.
        self.liveliness = 1
        # How often each relation has been resumed.
        self.resumptions = collections.Counter()
        self._machines_changed = asyncio.Event()

    @property
    def state(self):
        return self.world.observer.partition(self.uuid)

    def note(self, text):
        self.world.note(f"{self.name}: {text}")

    async def create(self):
        self.uuid = (await self.operator.call("Models.Add", AddModelRequest(name=self.name))).uuid
        self.world.outside.run(self._provide())

    def unsettled(self):
        partition = self.world.observer.partition
        return settled.unsettled(self.state, partition(SHARED), self.world.loop.wall_time(), models=partition)

    def far_end(self, side):
        """The model that the other side's units are in, the relation's id there, and their end of it."""
        if not side.remote.remote:
            return self, side.id, side.remote
        other, link = self.world.model(side.relation.link.model), side.relation.link
        return other, link.relation, links.side(other.state.get(Relation, link.relation)).local

    def is_quiet(self):
        in_flight = any(write.run is None and write.returned == float("inf") for write in self.writes)
        return not in_flight and not any(self.unsettled())

    def observe(self, changes):
        """Take this model's part of one commit."""
        world = self.world
        for _, table, key, old, new in changes:
            if table is Unit or table is Machine:
                self._machines_changed.set()
            if table is Unit:
                self.units[key] = new or old
            elif table is Progress and new:
                self.charm_at |= {(key, run.attempt): VERSIONS.get(new.charm.digest) for run in runs(new)}
            elif table is Relation and old and new:
                self.resumptions[new.id] += old.HasField("suspension") and not new.HasField("suspension")
            elif table is Bag and new:
                if new.values.get("twin-1") != new.values.get("twin-2"):
                    world.fail(AssertionError(f"half of a hook's writes were published: {new}"))
                if not world.unpublishable.isdisjoint(new.values.values()):
                    world.fail(AssertionError(f"a value was published whose workload has never been up: {new}"))

    def start_agent(self, name):
        if (agent := self.agents.get(name)) is None:
            return
        world = self.world
        process = agent.disk.process = Process(name, world.fail)
        agent.network = Network(world, process, self._identity(name))
        link = agent.disk.link = world.link(agent.network)
        facts = AgentFacts(
            boot_id=str(agent.boots), address=f"127.{world.models.index(self)}.{agent.boots // 2}.{name}"
        )

        async def serve():
            view = View(link, name, facts, agent, world.loop.wall_time)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(view.run())
                    await view.ready.wait()
                    machine = MachineAgent(link, view, Logs(link, view), agent.disk)
                    machine.lock.crowd = world.rng.choice([1, 2, 4])  # Or these few units would seldom be a crowd.
                    tasks.create_task(ties.monitor(machine))
                    await Supervisor(machine).run()
            except* Unauthenticated:
                pass

        process.run(serve())

    def kill_agent(self, name):
        world = self.world
        if (agent := self.agents[name]).disk.process.alive:
            agent.boots += world.rng.random() < 0.3
            self.note(f"kill agent {name}, next boot {agent.boots}")
            agent.disk.process.kill()
            world.later(world.rng.choice([0.01, 0.01, 1, 12]), self.start_agent, name)

    def cut_agent(self, name, seconds):
        self.note(f"cut agent {name} off for {seconds}s")
        if agent := self.agents.get(name):
            agent.network.cut_until = self.world.loop.time() + seconds

    async def _provide(self):
        while True:
            await self._machines_changed.wait()
            self._machines_changed.clear()
            for machine in sorted(self.state.all(Machine), key=lambda each: each.name):
                if machines.is_vacated(self.state, machine):
                    if agent := self.agents.pop(machine.name, None):
                        agent.disk.process.kill()
                    await self.world.observer.change(lambda c, m=machine: machines.forget(c.partition(self.uuid), m))
                elif machine.name not in self.agents:
                    await self.world.observer.change(lambda c, m=machine: self._enrol(c, m))
                    self.agents[machine.name] = Agent(Disk(self))
                    self.start_agent(machine.name)

    def _enrol(self, change, machine):
        identity = Identity(id=self._identity(machine.name), kind=Identity.MACHINE, name=machine.name, model=self.uuid)
        with change.partition(self.uuid).edit(machine) as draft:
            draft.identity = change.shared.put(identity).id

    def _identity(self, machine):
        return f"machine-{self.name}-{machine}"
