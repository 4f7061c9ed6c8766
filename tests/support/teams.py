"""Two real cores on one store, in virtual time, with two models and users who call them."""

import asyncio
import functools
import inspect
import random

from google.protobuf import descriptor_pool, message_factory
from tests.simulation.machinery import VirtualLoop
from tests.simulation.store import DictStore

from charmwire.state.tables import SHARED
from charmwire.v1.access_pb2 import Access
from charmwire.v1.charm_pb2 import Charm, Endpoint, Option
from charmwire.v1.records_pb2 import AgentFacts, Archive, ControllerRun, Identity
from charmwire_controller.core import Core
from charmwire_controller.db.database import Database
from charmwire_controller.model import machines
from charmwire_controller.store.base import LARGE_LIMITS

USERS = ("ann", "bob")
_PLAIN = Charm(
    name="plain",
    options={"word": Option(type=Option.STRING)},
    endpoints=[
        Endpoint(name="ring", role=Endpoint.PEER, interface="ring"),
        Endpoint(name="out", role=Endpoint.PROVIDER, interface="sql"),
        Endpoint(name="in", role=Endpoint.REQUIRER, interface="sql"),
    ],
)
_SUBORDINATE = Charm(
    name="sub",
    subordinate=True,
    endpoints=[Endpoint(name="info", role=Endpoint.REQUIRER, interface="juju-info", container_scope=True)],
)


def request_of(method, **fields):
    described = descriptor_pool.Default().FindMethodByName(f"charmwire.v1.{method}")
    return message_factory.GetMessageClass(described.input_type)(**fields)


class Teams:
    """The models "red" and "blue" hold the charms "plain", "newer" and "sub". USERS start with login alone."""

    def __init__(self, cores):
        self.cores, self.database = cores, cores[0].database
        self.uuids = {}

    async def call(self, who, method, /, request_id="", **fields):
        return await self.cores[0].api.unary(method, who, request_id, request_of(method, **fields))

    def stream(self, who, method, /, **fields):
        """Served by the other controller."""
        return self.cores[1].api.stream(method, who, "", request_of(method, **fields))

    async def grant(self, user, level, *models, by="admin", method="Users.Grant", **fields):
        return await self.call(by, method, user=user, level=Access.Level.Value(level.upper()), models=models, **fields)

    revoke = functools.partialmethod(grant, method="Users.Revoke")

    async def add_model(self, name, owner=""):
        self.uuids[name] = (await self.call("admin", "Models.Add", name=name, owner=owner)).uuid

        def upload(txn):
            for digest, charm in (("plain", _PLAIN), ("newer", _PLAIN), ("sub", _SUBORDINATE)):
                txn.put(Archive(digest=digest, state=Archive.READY, charm=charm, reserved_until=txn.now + 1e6))

        await self.database.transact(self.uuids[name], upload)

    async def connect(self, model, machine):
        run = self.cores[0].this
        await self.database.transact(
            self.uuids[model], lambda txn: machines.agent_connected(txn, machine, "session", run, AgentFacts())
        )

    async def add_user(self, name):
        """Their certificate's common name is their name."""
        await self.database.transact(SHARED, lambda txn: txn.put(Identity(id=name, kind=Identity.USER, name=name)))


def played(story):
    """Make a test of a coroutine function whose first parameter is the Teams."""

    async def main(**parameters):
        store, clock = DictStore(LARGE_LIMITS), asyncio.get_running_loop().wall_time
        cores = [
            Core(
                Database(store, "/test", clock=clock, rng=random.Random(number)),
                ControllerRun(controller=str(number), run=f"run{number}"),
                bytes(32),
            )
            for number in range(2)
        ]
        running = [asyncio.create_task(core.run()) for core in cores]
        for core in cores:
            await core.ready.wait()
        teams = Teams(cores)
        await teams.database.transact(
            SHARED, lambda txn: txn.put(Identity(id="admin", kind=Identity.OPERATOR, name="admin"))
        )
        for name in USERS:
            await teams.add_user(name)
        for name in ("red", "blue"):
            await teams.add_model(name)
        async with asyncio.timeout(3600):
            await story(teams, **parameters)
        assert not any(task.done() for task in running)

    @functools.wraps(story)
    def test(**parameters):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main(**parameters))

    signature = inspect.signature(story)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del test.__wrapped__
    return test
