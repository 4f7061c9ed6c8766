"""A controller and its agents in one thread with virtual time, which count what they do. The counts repeat exactly."""

import asyncio
import collections
import contextlib
import cProfile
import hashlib
import io
import itertools
import random
import types
import zipfile

import yaml
from tests.benchmarks.simulated import EmptyHost, run_agent
from tests.simulation.machinery import VirtualLoop
from tests.simulation.store import DictStore

from charmwire.state.snapshot import copy
from charmwire.state.tables import SHARED
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.records_pb2 import AgentFacts, ControllerRun, Identity
from charmwire_agent.connection.link import Link
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.store.base import LARGE_LIMITS, NoneNewer, weigh
from charmwire_controller.views import settled

# How long a message and a commit take. They decide only what is grouped.
LATENCY = 0.001


class CountingStore(DictStore):
    def __init__(self, counts):
        super().__init__(LARGE_LIMITS)
        self._counts = counts

    async def transact(self, guards, writes):
        await asyncio.sleep(LATENCY)
        self._counts["transactions"] += 1
        self._counts["bytes to the store"] += weigh(guards) + weigh(writes)
        # etcd reads every key of a range that it compares.
        starts = tuple(guard.key for guard in guards if isinstance(guard, NoneNewer))
        self._counts["keys compared"] += len(guards) + sum(map(str.startswith, self._entries, itertools.repeat(starts)))
        return await super().transact(guards, writes)


class CountingTransport:
    def __init__(self, rig, identity):
        self._core, self._counts, self._identity = rig.core, rig.counts, identity

    async def unary(self, address, method, request_id, request):
        await asyncio.sleep(LATENCY)
        reply = await self._core.api.unary(method.name, self._identity, request_id, copy(request))
        self._counts["calls"] += 1
        self._counts["bytes to and from agents"] += request.ByteSize() + reply.ByteSize()
        return copy(reply)

    async def stream(self, address, method, request_id, request):
        requests = self._counted(request)
        async with contextlib.aclosing(self._core.api.stream(method.name, self._identity, "", requests)) as replies:
            async for reply in replies:
                self._counts["bytes to and from agents"] += reply.ByteSize()
                yield reply

    async def _counted(self, heartbeats):
        async for heartbeat in heartbeats:
            await asyncio.sleep(LATENCY)
            self._counts["calls"] += heartbeat.HasField("steps")
            self._counts["bytes to and from agents"] += heartbeat.ByteSize()
            yield heartbeat


class Rig:
    def __init__(self):
        self.counts = collections.Counter()
        self._clock = asyncio.get_running_loop().wall_time
        self._database = Database(CountingStore(self.counts), "/counted", clock=self._clock, rng=random.Random(0))
        self.core = Core(self._database, ControllerRun(controller="0", address="here", run="1"), bytes(32))
        self._ids = (f"{number:032x}" for number in itertools.count())
        self._tasks, self._hosts, self._machines = [], [], []

    @classmethod
    def run(cls, story, machines):
        """The result of a coroutine function that takes a Rig."""

        async def main():
            rig = cls()
            await rig._start(machines)
            telling = asyncio.create_task(story(rig))
            ended, _ = await asyncio.wait([telling, *rig._tasks], return_when=asyncio.FIRST_COMPLETED)
            return ended.pop().result()

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(main())

    async def call(self, method, request):
        return await self.core.api.unary(method, "admin", next(self._ids), request)

    async def deploy(self, name, endpoints, units):
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            metadata = {"name": name, "summary": name, "description": name, **endpoints}
            archive.writestr(zipfile.ZipInfo("metadata.yaml"), yaml.safe_dump(metadata))
        data, digest = data.getvalue(), hashlib.sha256(data.getvalue()).hexdigest()

        async def upload():
            yield api.UploadRequest(model="default", digest=digest, size=len(data), charm=True, data=data)

        await self.call("Archives.Upload", upload())
        placements = itertools.islice(itertools.cycle(self._machines), units)
        request = api.DeployRequest(model="default", charm=digest, units=units, placements=placements)
        await self.call("Applications.Deploy", request)

    async def settle(self):
        """Return when the store has been quiet for a while. Asking whether the model is settled has a cost."""
        before = None
        while before != self.counts["transactions"]:
            before = self.counts["transactions"]
            await asyncio.sleep(0.5)

    async def per_hook(self, work):
        """What the work and the hooks that follow from it cost, for each of those hooks."""
        await self.settle()
        before, hooks = self.counts.copy(), self._hooks()
        with cProfile.Profile() as self.profile:
            await work
            await self.settle()
        state, shared = self._database.partition(self._model), self._database.partition(SHARED)
        assert not list(settled.unsettled(state, shared, self._clock()))
        spent = self.counts - before
        spent["Python calls"] = sum(each.callcount for each in self.profile.getstats())
        return {name: count / (self._hooks() - hooks) for name, count in spent.items()}

    def _hooks(self):
        return sum(host.hooks for host in self._hosts)

    async def _start(self, machines):
        self._tasks.append(asyncio.create_task(self.core.run()))
        await self.core.ready.wait()
        await self.core.initialize(Identity(id="admin", kind=Identity.OPERATOR, name="admin"))
        [self._model] = self._database.models()
        added = await self.call("Machines.Add", api.AddMachinesRequest(model="default", count=machines))
        book = types.SimpleNamespace(addresses=lambda: ["here"])
        for name in added.names:
            identity = Identity(id=f"machine-{name}", kind=Identity.MACHINE, name=name, model=self._model)
            await self.core.database.transact(SHARED, lambda txn, identity=identity: txn.put(identity))
            link = Link(CountingTransport(self, identity.id), ["here"], random.Random(name))
            facts = AgentFacts(boot_id="boot", address=f"127.1.0.{name}")
            self._machines.append(name)
            self._hosts.append(host := EmptyHost())
            self._tasks.append(asyncio.create_task(run_agent(link, name, facts, book, host, clock=self._clock)))
