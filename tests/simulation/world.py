"""Two controllers on one store, their models, and whatever kills them."""

import asyncio
import dataclasses
import random

from tests.simulation.checks import CopyWatch
from tests.simulation.crossing import Crossing
from tests.simulation.faults import ADDRESSES, FlakyStore, Weather
from tests.simulation.machinery import Process
from tests.simulation.model import SimulatedModel
from tests.simulation.store import PREFIX, DictStore

from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, Identity, Model
from charmwire_agent.connection.link import Link
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.model import reconcile
from charmwire_controller.model.timing import Timing
from charmwire_controller.store.base import LARGE_LIMITS, STOCK_LIMITS, Limits


@dataclasses.dataclass
class Controller:
    process: Process
    core: Core


class Simulation:
    def __init__(self, seed, loop):
        self.loop = loop
        self.rng = random.Random(seed)
        self.weather = Weather(self.rng)
        self.hook_failures = self.rng.choice([0, 0.03, 0.1])
        # The smallest makes most commands go through staging.
        self.store = DictStore(
            self.rng.choice([LARGE_LIMITS, LARGE_LIMITS, STOCK_LIMITS, Limits(30, STOCK_LIMITS.size)])
        )
        self.failure = loop.create_future()
        # Owns the operator, the provider and the observer, none of which ever dies.
        self.outside = Process("outside", self.fail)
        self.observer = self._database(self.store)
        self.controllers, self.models, self.trace = {}, [], []
        # Those of the models that nobody has asked to destroy.
        self.living = []
        self.crossing, self._copies = Crossing(self), CopyWatch(self)
        # The values that have been tied to a workload that never comes up.
        self.unpublishable = set()

    def note(self, text):
        self.trace.append((self.loop.time(), text))

    def transcript(self):
        return [f"{time:9.4f} {what if isinstance(what, str) else _describe(*what)}" for time, what in self.trace]

    def fail(self, error):
        if not self.failure.done():
            self.failure.set_exception(error)

    def hear_of_fault(self, loop, context):
        """A controller survives a bug in one model and tries again, which must not hide the bug from us."""
        if context["message"].startswith(("cannot carry out a change", "a callback failed")):
            self.fail(context["exception"])

    def link(self, network):
        return Link(network, self.rng.sample(ADDRESSES, 2), random.Random(self.rng.random()))

    async def start(self):
        self.outside.run(self.observer.run())
        await self.observer.change(lambda c: c.shared.put(Identity(id="admin", kind=Identity.OPERATOR, name="admin")))
        for address in ADDRESSES:
            self.start_controller(address)

    async def add_model(self, name):
        self.models.append(model := SimulatedModel(self, name))
        await model.create()
        self.living.append(model)
        return model

    def model(self, uuid):
        return next(each for each in self.models if each.uuid == uuid)

    def pause(self):
        """As long as an operator takes between two commands."""
        return asyncio.sleep(self.rng.choice([0, 0, 0.02, 0.05, 0.1, 0.3, 1]))

    def stop(self):
        agents = (agent.disk.process for model in self.models for agent in model.agents.values())
        for process in (*(each.process for each in self.controllers.values()), self.outside, *agents):
            process.kill()

    async def until(self, condition, what):
        for attempt in range(150):
            await self.observer.sync()
            if condition():
                return
            await asyncio.sleep(min(0.1 * 1.3**attempt, 5))
        unsettled = {model.name: list(model.unsettled()) for model in self.models if model.state.count(Model)}
        raise AssertionError(f"{what} never came: {unsettled}")

    def later(self, seconds, action, *arguments):
        async def act():
            await asyncio.sleep(seconds)
            action(*arguments)

        self.outside.run(act())

    def strike(self):
        """Do one kind of harm, some turns of the loop from now."""
        harm = self.rng.choice(
            [self._kill_controller, self._kill_agent, self._kill_agent, self._cut_agent, self._fill_store]
        )
        self.loop.after_turns(self.rng.randint(1, 600), lambda: self.weather.stormy and harm())

    def observe(self, changes):
        for model in self.models:
            if its_own := [change for change in changes if change.partition == model.uuid]:
                model.observe(its_own)
                if self.observer.revision % 5 == 0:
                    self._check_agenda(model)
                # The journal is not mirrored, so it is taken from the store, as far as the observer has come.
                for entry in self.store.take_journal(model.uuid, self.observer.revision):
                    model.journal.append(entry)
                    self.trace.extend((self.loop.time(), (model.name, event)) for event in entry.events)
        self._copies.observe(changes)

    def _check_agenda(self, model):
        """What is worked out change by change must be what trying every step of the reconciler finds."""
        shared, now = self.observer.partition(SHARED), self.loop.wall_time()
        found = reconcile.has_work(model.state, shared, now, Timing(now, 0))
        if found != reconcile.full_pass_has_work(model.state, shared, Timing(now, 0)):
            self.fail(AssertionError(f"the reconciler's agenda says {found}, and a full pass does not"))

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
            self.later(self.rng.choice([0.01, 0.01, 1, 20]), self.start_controller, address)

    def _machines(self):
        return [(model, name) for model in self.models for name in sorted(model.agents)]

    def _kill_agent(self):
        if machines := self._machines():
            model, name = self.rng.choice(machines)
            model.kill_agent(name)

    def _cut_agent(self):
        if machines := self._machines():
            model, name = self.rng.choice(machines)
            model.cut_agent(name, self.rng.choice([1, 13]))

    def _fill_store(self):
        seconds = self.rng.choice([0.01, 0.05, 1])
        self.note(f"the store is full for {seconds}s")
        self.weather.full_until = self.loop.time() + seconds


def _describe(model, event):
    kind = event.WhichOneof("kind")
    about = getattr(event, kind)
    details = " ".join(str(about).split()) if kind.startswith(("life", "leader", "bag", "paused", "tie")) else ""
    relation = f"#{event.relation}" if event.HasField("relation") else ""
    subject = event.unit or event.machine
    return f"{model}:   {subject} {kind} {event.hook}{relation} {getattr(about, 'remote_unit', details)}"
