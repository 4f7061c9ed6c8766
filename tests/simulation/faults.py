"""A network and a store connection that delay, lose and repeat."""

import asyncio
import contextlib

from google.protobuf.message import Message

from charmwire.errors import CharmwireError, Unavailable
from charmwire.state.snapshot import copy
from charmwire.v1.agent_pb2 import Delta, Heartbeat
from charmwire_controller.store.base import StoreFull

ADDRESSES = ("first", "second")
# A request that changed nothing leaves no record, so these are the ones that may arrive again after later ones.
REPEATED = (
    "Agent.TakeSteps",
    "Applications.Deploy",
    "Applications.Refresh",
    "Units.Add",
    "Relations.Add",
)


class Weather:
    """How bad things are, for one run."""

    def __init__(self, rng):
        self.rng = rng
        self.loss = rng.choice([0, 0.01, 0.05])
        self.stormy = True
        self.full_until = 0

    def chance(self, probability):
        return self.stormy and self.rng.random() < probability

    def delay(self):
        return asyncio.sleep(self.rng.uniform(0, 0.5) if self.chance(0.02) else self.rng.uniform(0.0002, 0.003))


class FlakyStore:
    """One controller's connection to the store."""

    def __init__(self, store, process, weather):
        self._store, self._process, self._weather = store, process, weather

    def __getattr__(self, name):
        self._process.require_alive()
        return getattr(self._store, name)

    async def get(self, key):
        return await self._call(self._store.get, key)

    async def transact(self, guards, writes):
        if writes and asyncio.get_running_loop().time() < self._weather.full_until:
            await self._call(asyncio.sleep, 0)
            raise StoreFull("the store is full")
        return await self._call(self._store.transact, guards, writes)

    async def defragment(self):
        """It is no help: the weather decides when there is room again."""

    async def watch(self, prefix, after):
        async with contextlib.aclosing(self._store.watch(prefix, after)) as commits:
            async for commit in commits:
                if self._weather.chance(0.1):
                    await self._weather.delay()
                if self._weather.chance(self._weather.loss / 10):
                    raise Unavailable("the watch broke")
                yield commit

    async def _call(self, method, *arguments):
        self._process.require_alive()
        await self._weather.delay()
        result = await method(*arguments)
        if self._weather.chance(self._weather.loss / 3):
            raise Unavailable("the store's reply was lost")
        return result


class Network:
    """The transport under one caller's link."""

    def __init__(self, world, process, identity):
        self._world, self._process, self._identity = world, process, identity
        self._weather = world.weather
        self.cut_until = 0

    async def unary(self, address, method, request_id, request):
        weather = self._weather
        controller = await self._reach(address)
        if weather.chance(weather.loss):
            raise Unavailable("the request was lost")
        reply = await self._call(controller, method.name, request_id, request)
        self._maybe_repeat(method.name, request_id, request)
        if weather.chance(weather.loss):
            raise Unavailable("the reply was lost")
        return reply

    async def stream(self, address, method, request_id, request):
        controller = await self._reach(address)
        replies = asyncio.Queue()

        async def serve():
            requests = self._uncut(request)
            async with contextlib.aclosing(
                controller.core.api.stream(method.name, self._identity, "", requests)
            ) as stream:
                async for reply in stream:
                    replies.put_nowait(reply)

        serving = controller.process.spawn(serve())
        serving.add_done_callback(self._report_bug)
        serving.add_done_callback(replies.put_nowait)
        try:
            while isinstance(reply := await replies.get(), Message):
                await self._while_cut()
                if self._weather.chance(0.1):
                    await self._weather.delay()
                if isinstance(reply, Delta) and reply.HasField("answers") and self._weather.chance(self._weather.loss):
                    raise Unavailable("the stream broke before the answer came")
                yield reply
            await self._while_cut()
            self._result(serving)
        finally:
            # Across a partition, the controller does not learn that the caller has hung up.
            if self.cut_until <= self._world.loop.time():
                serving.cancel()

    async def disconnect(self, address):
        pass

    async def _reach(self, address):
        self._process.require_alive()
        await self._while_cut()
        await self._weather.delay()
        controller = self._world.controllers[address]
        if not (controller.process.alive and controller.core.ready.is_set()):
            raise Unavailable("connection refused")
        return controller

    async def _call(self, controller, method, request_id, request):
        request = copy(request) if isinstance(request, Message) else request()
        serving = controller.process.spawn(controller.core.api.unary(method, self._identity, request_id, request))
        serving.add_done_callback(self._report_bug)
        await asyncio.wait([serving])
        return copy(self._result(serving))

    def _maybe_repeat(self, method, request_id, request):
        weather = self._weather
        if method in REPEATED and weather.chance(weather.loss * 2):
            again = copy(request)
            # A restarted agent sends an outcome again under a new id. Everyone else repeats the old one.
            for call in again.calls if method == "Agent.TakeSteps" else ():
                if call.HasField("finish") and weather.chance(0.5):
                    call.request_id = f"{weather.rng.getrandbits(128):032x}"
            self._world.outside.run(self._repeat(method, request_id, again))

    async def _repeat(self, method, request_id, request):
        """The same request arrives once more, late and at any controller."""
        await asyncio.sleep(self._weather.rng.choice([0.01, 0.2, 2]))
        controller = self._weather.rng.choice(list(self._world.controllers.values()))
        if controller.process.alive and controller.core.ready.is_set():
            with contextlib.suppress(CharmwireError):
                await self._call(controller, method, request_id, request)

    async def _while_cut(self):
        while (left := self.cut_until - self._world.loop.time()) > 1e-5:
            await asyncio.sleep(left)

    async def _uncut(self, requests):
        async for request in requests:
            await self._while_cut()
            if not self._process.alive:
                return
            if isinstance(request, Heartbeat) and request.HasField("steps"):
                await self._weather.delay()
                self._maybe_repeat("Agent.TakeSteps", "", request.steps)
            yield request

    def _report_bug(self, task):
        if not task.cancelled() and not isinstance(task.exception(), CharmwireError | None):
            self._world.fail(task.exception())

    def _result(self, task):
        self._report_bug(task)
        if task.cancelled():
            raise Unavailable("the controller died")
        if self._identity == "admin" and isinstance(task.exception(), StoreFull):
            raise Unavailable("the operator tries again")
        return task.result()
