"""Two controllers on one store, the agents of one model, and whatever kills them."""

import asyncio
import dataclasses
import random

from tests.simulation.chatter import Chatter
from tests.simulation.faults import FlakyStore, Network, Weather
from tests.simulation.hosts import VERSIONS, Disk
from tests.simulation.machinery import Process
from tests.simulation.store import DictStore
from tests.simulation.workloads import Workloads

from charmwire.errors import Unauthenticated
from charmwire.state import queries
from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import AgentFacts, Bag, ControllerRun, Identity, Machine, Unit
from charmwire.v1.steps_pb2 import Progress
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter import ties
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_agent.uniter.supervisor import Supervisor
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.model import machines
from charmwire_controller.store.base import LARGE_LIMITS, STOCK_LIMITS, Limits
from charmwire_controller.views import settled

PREFIX = "/simulation"
ADDRESSES = ("first", "second")


@dataclasses.dataclass
class Controller:
    process: Process
    core: Core


@dataclasses.dataclass
class Agent:
    disk: Disk
    boots: int = 0
    network: Network | None = None

    def addresses(self):
        return list(ADDRESSES)

    def set_addresses(self, addresses):
        pass


class Simulation:
    def __init__(self, seed, loop):
        self.loop = loop
        self.rng = random.Random(seed)
        self.weather = Weather(self.rng)
        self.chatter = Chatter(self)
        self.workloads = Workloads(self)
        self.hook_failures = self.rng.choice([0, 0.03, 0.1])
        # The smallest makes most commands go through staging.
        self.store = DictStore(
            self.rng.choice([LARGE_LIMITS, LARGE_LIMITS, STOCK_LIMITS, Limits(30, STOCK_LIMITS.size)])
        )
        self.failure = loop.create_future()
        # Owns the operator, the provider and the observer, none of which ever dies.
        self.outside = Process("outside", self.fail)
        self.observer = self._database(self.store)
        self.controllers, self.agents = {}, {}
        self.model = self.operator = None
        self.trace, self.journal, self.runs, self.writes = [], [], {}, []
        # The last record of every unit that there has been.
        self.units = {}
        # The name of the charm that each attempt began with.
        self.charm_at = {}
        self._machines_changed = asyncio.Event()

    @property
    def state(self):
        return self.observer.partition(self.model)

    def note(self, text):
        self.trace.append((self.loop.time(), text))

    def transcript(self):
        return [f"{time:9.4f} {what if isinstance(what, str) else _describe(what)}" for time, what in self.trace]

    def fail(self, error):
        if not self.failure.done():
            self.failure.set_exception(error)

    def hear_of_fault(self, loop, context):
        """A controller survives a bug in one model and tries again, which must not hide the bug from us."""
        if context["message"].startswith("cannot carry out a change"):
            self.fail(context["exception"])

    def link(self, network):
        return Link(network, self.rng.sample(ADDRESSES, 2), random.Random(self.rng.random()))

    async def start(self):
        self.outside.run(self.observer.run())
        self.outside.run(self._provide())
        await self.observer.change(lambda c: c.shared.put(Identity(id="admin", kind=Identity.OPERATOR, name="admin")))
        for address in ADDRESSES:
            self.start_controller(address)

    def stop(self):
        for process in (*(each.process for each in self.controllers.values()), self.outside):
            process.kill()
        for agent in self.agents.values():
            agent.disk.process.kill()

    async def until(self, condition, what):
        for attempt in range(150):
            await self.observer.sync()
            if condition():
                return
            await asyncio.sleep(min(0.1 * 1.3**attempt, 5))
        raise AssertionError(f"{what} never came: {list(self.unsettled()) if self.state.count(Machine) else ''}")

    def unsettled(self):
        return settled.unsettled(self.state, self.observer.partition(SHARED), self.loop.wall_time())

    @staticmethod
    def level_in(state, unit):
        config = queries.application_of(state, unit).config
        return config["level"].integer if "level" in config else 0

    def strike(self):
        """Do one kind of harm, some turns of the loop from now."""
        harm = self.rng.choice(
            [self._kill_controller, self._kill_agent, self._kill_agent, self._cut_agent, self._fill_store]
        )
        self.loop.after_turns(self.rng.randint(1, 600), lambda: self.weather.stormy and harm())

    def cut_agent(self, name, seconds):
        self.note(f"cut agent {name} off for {seconds}s")
        if agent := self.agents.get(name):
            agent.network.cut_until = self.loop.time() + seconds

    def observe(self, changes):
        entries = [change.new for change in changes if change.table is JournalEntry and change.new]
        for entry in sorted(entries, key=lambda each: each.sequence):
            self.journal.append(entry)
            self.trace.extend((self.loop.time(), event) for event in entry.events)
        for change in changes:
            if change.table in (Unit, Machine):
                self._machines_changed.set()
            if change.table is Progress and change.new:
                self.charm_at[change.key, change.new.running.attempt] = VERSIONS.get(change.new.charm.digest)
            if change.table is Unit:
                self.units[change.key] = change.new or change.old
            if (
                change.table is Bag
                and change.new
                and change.new.values.get("twin-1") != change.new.values.get("twin-2")
            ):
                self.fail(AssertionError(f"half of a hook's writes were published: {change.new}"))
            if change.table is Bag and change.new and self.workloads.unpublishable & set(change.new.values.values()):
                self.fail(AssertionError(f"a value was published whose workload has never been up: {change.new}"))

    def _database(self, store):
        return Database(store, PREFIX, clock=self.loop.wall_time, rng=random.Random(self.rng.random()))

    def start_controller(self, address):
        process = Process(address, self.fail)
        this = ControllerRun(controller=address, address=address, run=f"{self.rng.getrandbits(32):x}")
        core = Core(self._database(FlakyStore(self.store, process, self.weather)), this, bytes(32))
        self.controllers[address] = Controller(process, core)
        process.run(core.run())

    def _kill_controller(self):
        address = self.rng.choice(ADDRESSES)
        if (process := self.controllers[address].process).alive:
            self.note(f"kill controller {address}")
            process.kill()
            self.outside.run(self._later(self.rng.choice([0.01, 0.01, 1, 20]), self.start_controller, address))

    def start_agent(self, name):
        if (agent := self.agents.get(name)) is None:
            return
        process = agent.disk.process = Process(name, self.fail)
        agent.network = Network(self, process, f"machine-{name}")
        link = agent.disk.link = self.link(agent.network)
        facts = AgentFacts(boot_id=str(agent.boots), address=f"127.1.{agent.boots // 2}.{name}")

        async def serve():
            view = View(link, name, facts, agent, self.loop.wall_time)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(view.run())
                    await view.ready.wait()
                    machine = MachineAgent(link, view, Logs(link, view), agent.disk)
                    tasks.create_task(ties.monitor(machine))
                    await Supervisor(machine).run()
            except* Unauthenticated:
                pass

        process.run(serve())

    def _kill_agent(self):
        if not self.agents:
            return
        name = self.rng.choice(sorted(self.agents))
        if (agent := self.agents[name]).disk.process.alive:
            agent.boots += self.rng.random() < 0.3
            self.note(f"kill agent {name}, next boot {agent.boots}")
            agent.disk.process.kill()
            self.outside.run(self._later(self.rng.choice([0.01, 0.01, 1, 12]), self.start_agent, name))

    def _cut_agent(self):
        if self.agents:
            self.cut_agent(self.rng.choice(sorted(self.agents)), self.rng.choice([1, 13]))

    def _fill_store(self):
        seconds = self.rng.choice([0.01, 0.05, 1])
        self.note(f"the store is full for {seconds}s")
        self.weather.full_until = self.loop.time() + seconds

    async def _later(self, seconds, action, *arguments):
        await asyncio.sleep(seconds)
        action(*arguments)

    async def _provide(self):
        while True:
            await self._machines_changed.wait()
            self._machines_changed.clear()
            for machine in sorted(self.state.all(Machine) if self.model else (), key=lambda each: each.name):
                if machines.is_vacated(self.state, machine):
                    if agent := self.agents.pop(machine.name, None):
                        agent.disk.process.kill()
                    await self.observer.change(lambda c, m=machine: machines.forget(c.partition(self.model), m))
                elif machine.name not in self.agents:
                    await self.observer.change(lambda c, m=machine: self._enrol(c, m))
                    self.agents[machine.name] = Agent(Disk(self))
                    self.start_agent(machine.name)

    def _enrol(self, change, machine):
        identity = Identity(id=f"machine-{machine.name}", kind=Identity.MACHINE, name=machine.name, model=self.model)
        with change.partition(self.model).edit(machine) as draft:
            draft.identity = change.shared.put(identity).id


def _describe(event):
    kind = event.WhichOneof("kind")
    about = getattr(event, kind)
    details = " ".join(str(about).split()) if kind.startswith(("life", "leader", "bag", "paused", "tie")) else ""
    relation = f"#{event.relation}" if event.HasField("relation") else ""
    return f"  {event.unit or event.machine} {kind} {event.hook}{relation} {getattr(about, 'remote_unit', details)}"
