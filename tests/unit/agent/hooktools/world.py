"""web/0 in a small model, with a scripted controller behind a real Link."""

import asyncio
import contextlib
import types
from pathlib import Path

from charmwire import values
from charmwire.errors import Unavailable
from charmwire.state.snapshot import Snapshot
from charmwire.v1.agent_pb2 import HoldLeadershipReply, OrderWriteReply
from charmwire.v1.charm_pb2 import Charm, CharmRef, Endpoint, Option, ResourceSpec, StorageSpec
from charmwire.v1.records_pb2 import (
    AgentFacts,
    Application,
    Archive,
    Bag,
    Model,
    PortRange,
    Ports,
    Presence,
    Relation,
    Storage,
    Unit,
    UnitState,
)
from charmwire.v1.steps_pb2 import Progress, Scope, SeenRemoteUnit, Step
from charmwire_agent.connection.link import Link
from charmwire_agent.hooktools.context import HookContext
from charmwire_agent.hooktools.dispatch import dispatch
from charmwire_agent.uniter.interface import Job, StopRequest

UNIT = Unit(id=10, name="web/0", application_id=1, machine="0")
REFERENCE = CharmRef(digest="d", resources={"blob": "b"})
DB, PEERS = Endpoint(name="db", role=Endpoint.REQUIRER), Endpoint(name="peers", role=Endpoint.PEER)
CHARM = Charm(
    endpoints=[DB, Endpoint(name="logs", role=Endpoint.PROVIDER), PEERS],
    extra_bindings=["admin"],
    options={
        "port": Option(type=Option.INT, default=values.encode(80)),
        "debug": Option(type=Option.BOOLEAN, default=values.encode(False)),
        "title": Option(),
    },
    storage={"data": StorageSpec(maximum=3)},
    resources={"blob": ResourceSpec(), "absent": ResourceSpec()},
)


def relation(number, application, application_id):
    provider = Relation.End(application_id=application_id, application=application, endpoint=Endpoint(name="sql"))
    return Relation(id=number, ends=[provider, Relation.End(application_id=1, application="web", endpoint=DB)])


def records():
    """web/0 has entered db:7 and peers:0, but not db:12. It has been told of pg/0, but not of pg/1."""
    return [
        Model(uuid="the-uuid"),
        Archive(digest="d", charm=CHARM),
        Application(id=1, name="web", charm=REFERENCE, config={"port": values.encode(8080)}),
        UNIT,
        Unit(id=11, name="other/0", application_id=5, machine="0"),
        Ports(unit="other/0", ranges=[PortRange(protocol="tcp", first=9000, last=9010), PortRange(protocol="icmp")]),
        Presence(machine="0", facts=AgentFacts(address="127.1.0.2")),
        Progress(unit="web/0", charm=REFERENCE, attached_storage=["data/0"]),
        Storage(name="data/0", unit="web/0"),
        UnitState(unit="web/0", values={"old": "1"}),
        relation(7, "pg", 2),
        relation(12, "my", 3),
        Relation(id=0, ends=[Relation.End(application_id=1, application="web", endpoint=PEERS)]),
        Scope(unit="web/0", relation=7, created=True),
        Scope(unit="web/0", relation=0, created=True),
        SeenRemoteUnit(unit="web/0", relation=7, remote_unit="pg/0"),
        Bag(relation=7, owner="pg/0", values={"host": "a", "port": "010"}),
        Bag(relation=7, owner="pg/1", values={"host": "b"}),
        Bag(relation=7, owner="pg", values={"name": "shop"}),
        Bag(relation=7, owner="web/0", values={"ready": "true"}),
        Bag(relation=0, owner="web", values={"token": "t"}),
    ]


def relation_step(kind, remote_unit=""):
    return Step(kind=kind, relation=7, endpoint="db", remote_application="pg", remote_unit=remote_unit)


class Controller:
    """A Transport. `replies` maps a method to its reply, an error, or an async function of the request."""

    def __init__(self):
        self.calls = []
        self.replies = {
            "Agent.OrderWrite": OrderWriteReply(),
            "Agent.HoldLeadership": HoldLeadershipReply(leader=False),
        }
        self.streamed = asyncio.Queue()

    def requests(self, name):
        return [request for method, _, request in self.calls if method == name]

    async def unary(self, address, method, request_id, request):
        self.calls.append((method.name, request_id, request))
        reply = self.replies.get(method.name, method.parse(b""))
        if isinstance(reply, Exception):
            raise reply
        return await reply(request) if callable(reply) else reply

    async def stream(self, address, method, request_id, request):
        self.calls.append((method.name, request_id, request))
        while True:
            reply = await self.streamed.get()
            if isinstance(reply, Unavailable):
                raise reply
            yield reply


class ScriptedUnit:
    def __init__(self):
        self.state = Snapshot()
        self.state.put(*records())
        self.controller = Controller()
        self.link = Link(self.controller, ["controller"])
        self.log = []
        self.killed = False
        self.pins = contextlib.ExitStack()

    def lead(self, leader=True):
        self.controller.replies["Agent.HoldLeadership"] = HoldLeadershipReply(leader=leader, epoch=4)

    def hook(self, step=None):
        async def fetch(name):
            return Path("/resources", name)

        runner = types.SimpleNamespace(
            log=lambda *line: self.log.append(line),
            storage_location=lambda name: Path("/storage", name),
            fetch_resource=fetch,
            kill=lambda: setattr(self, "killed", True),
        )
        job = Job(UNIT, Step(charm=REFERENCE), 3, self.pins.enter_context(self.state.pinned()), StopRequest())
        job.step.MergeFrom(step or Step(kind=Step.CONFIG_CHANGED))
        return HookContext(job, self.link, runner)


class Invocation:
    """A tool's caller that is no process: its files and its output are in memory."""

    bookmark, waited, exit_code, stdout, stderr = b"", 0, 0, "", ""

    def __init__(self, request_id, files):
        self.request_id, self.files = request_id, files

    async def read(self, path):
        return self.files[path]

    async def print(self, data, bookmark=b""):
        self.stdout += data.decode(errors="replace")

    async def print_error(self, data):
        self.stderr += data.decode(errors="replace")


async def invoke(hook, argv, files=None):
    """Run a tool in the hook, with no socket or process."""
    caller = Invocation(hook.link.new_id(), files or {})
    caller.exit_code = await dispatch(argv, caller, hook, None)
    return caller
