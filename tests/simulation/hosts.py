"""Machines without files or processes, and the one charm that they run, which does random things and keeps notes."""

import asyncio
import dataclasses
import hashlib
import io
import zipfile

from tests.simulation.workloads import WorkloadProbe

from charmwire.errors import CharmwireError, NotFound, PermissionDenied
from charmwire.state import queries
from charmwire.v1.records_pb2 import Relation, TaskResult, Unit
from charmwire.v1.relation_data_pb2 import SetBagRequest
from charmwire.v1.secret_calls_pb2 import ReadSecretRequest, StageSecretRequest
from charmwire.v1.secrets_pb2 import SecretEdit
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire_agent.hooktools.context import HookContext
from charmwire_agent.hooktools.leadership import Leadership
from charmwire_agent.hooktools.relations import Relations
from charmwire_agent.hooktools.secrets import Secrets
from charmwire_agent.uniter.interface import StepResult

KEYS = ("p", "q")

_ENDPOINTS = "provides: {out: wire}\nrequires: {in: wire}\n"
_METADATA = {
    "plain": _ENDPOINTS,
    "ring": _ENDPOINTS + "peers: {ring: wire}\n",
    # Its config-changed always fails.
    "broken": _ENDPOINTS,
    "guest": "subordinate: true\nrequires: {host: {interface: juju-info, scope: container}}\n",
}


def _pack(name):
    charm = "guest" if name == "guest" else "host"  # The others are versions of one charm.
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo("metadata.yaml"), f"name: {charm}\nsummary: {name}\ndescription: d\n{_METADATA[name]}"
        )
        archive.writestr(zipfile.ZipInfo("config.yaml"), "options: {level: {type: int, default: 0}}")
    return data.getvalue()


ARCHIVES = {name: _pack(name) for name in _METADATA}
DIGESTS = {name: hashlib.sha256(data).hexdigest() for name, data in ARCHIVES.items()}
VERSIONS = {digest: name for name, digest in DIGESTS.items()}


@dataclasses.dataclass
class Write:
    """One relation-set: to a relation's id, or with --all to an endpoint."""

    unit: str
    target: int | str
    key: str
    value: str
    called: float
    returned: float = float("inf")
    # The run that buffered it; None out of band.
    run: "Run | None" = None
    # What it gave to --while, if anything.
    check: str = ""


@dataclasses.dataclass
class Run:
    """What the charm did in one attempt."""

    unit: str
    attempt: int
    step: Step
    was_reserved: bool = False
    succeeded: bool = False
    committed: bool = False
    seen: dict | None = None
    members: list | None = None
    level: int | None = None
    epoch: int = 0


class Disk:
    """A machine's Host. What it holds outlives the agent's process."""

    def __init__(self, model):
        self.model = model
        self.outcomes = {}
        self.opened = {}
        self.running = None
        self.process = self.link = None

    def units(self):
        return list(self.opened)

    async def open(self, unit):
        self.opened[unit.name] = None
        return Workspace(self, unit.name)

    async def remove(self, unit):
        self.process.require_alive()
        self.opened.pop(unit, None)

    async def fetch(self, digest):
        pass

    def collect(self, state):
        pass

    async def run_command(self, task, stop):
        return TaskResult(return_code=0)

    def probe(self, tie, wake):
        return WorkloadProbe(self.model, self.process, tie)


class Workspace:
    def __init__(self, disk, unit):
        self.disk, self.unit, self.model, self.world = disk, unit, disk.model, disk.model.world
        self.process, self.link = disk.process, disk.link
        self.synced_attempt = 0

    def can_inspect(self, step):
        return True

    has_code = is_ready_for = can_inspect

    async def save(self, finish, *, sync=False):
        await asyncio.sleep(0.001)
        self.process.require_alive()
        self.disk.outcomes[self.unit] = finish
        if sync:
            self.synced_attempt = finish.attempt.attempt

    def saved(self):
        return self.disk.outcomes.get(self.unit)

    def forget_saved(self):
        self.process.require_alive()
        self.disk.outcomes.pop(self.unit, None)

    async def run(self, job):
        self.process.require_alive()
        assert self.disk.running is not self.process, f"{self.unit} ran a hook while another held the machine's lock"
        assert (self.unit, job.attempt) not in self.model.runs, f"{self.unit} ran attempt {job.attempt} twice"
        if job.step.kind == Step.RELATION_JOINED and job.start is not None and job.start.earlier:
            assert self.synced_attempt == job.attempt, f"a power cut would hide that {self.unit} was told of a member"
        run = self.model.runs[self.unit, job.attempt] = Run(self.unit, job.attempt, job.step, job.start is not None)
        context = HookContext(job, self.link, None)
        self.disk.running = self.process
        hook = asyncio.create_task(self._hook(context, run))
        stop = asyncio.create_task(job.stop.requested.wait())
        try:
            await asyncio.wait([hook, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hook.cancel()
            stop.cancel()
            if self.disk.running is self.process:
                self.disk.running = None
        run.succeeded = hook.done() and not hook.cancelled() and hook.result()
        outcome = Outcome(kind=Outcome.SUCCEEDED if run.succeeded else Outcome.FAILED, reason=job.stop.reason)
        outcome.task.return_code = int(not run.succeeded)
        if run.succeeded:
            outcome.writes.CopyFrom((await context.close()).writes)
        return StepResult(outcome)

    async def _hook(self, context, run):
        weather, step, relations = self.world.weather, run.step, context.tool_state(Relations)
        try:
            if step.kind == Step.CONFIG_CHANGED:
                config = queries.config_of(context.state, context.unit).config
                run.level = config["level"].integer if "level" in config else 0
            if relations.own:
                run.members = relations.members(relations.own)
            if step.kind == Step.RELATION_CHANGED:
                run.seen = await relations.read(relations.own, step.remote_unit or step.remote_application)
                if uri := run.seen.get("secret"):
                    await self._read_secret(context, relations.own, uri, run.seen["secret-of"])
            if weather.chance(0.25 * self.model.liveliness):
                await self._write(context, relations, run)
        except CharmwireError:
            return False
        await self.model.chatter.during(run)
        await asyncio.sleep(
            weather.rng.choice([0.3, 0.3, 3]) if weather.chance(0.12 * self.model.liveliness) else 0.005
        )
        if VERSIONS.get(step.charm.digest) == "broken" and step.kind == Step.CONFIG_CHANGED:
            return False
        return not weather.chance(self.world.hook_failures)

    async def _write(self, context, relations, run):
        rng, loop = self.world.weather.rng, self.world.loop
        sides = [side for side in relations.sides.values() if not side.is_implicit]
        if not sides:
            return
        side, everywhere = rng.choice(sides), rng.random() < 0.2
        value = f"{self.model.name} {self.unit}#{run.attempt}"
        target = side.endpoint if everywhere else side.id
        write = Write(self.unit, target, rng.choice(KEYS), f"in {value}", loop.time(), run=run)
        condition = self.model.workloads.choose(write)
        self.model.writes.append(write)
        # The twins go in separate calls, and must appear together or not at all.
        await relations.write(SetBagRequest(values={"twin-1": value}), side)
        request = SetBagRequest(relation=side.endpoint, values={write.key: write.value}, condition=condition)
        await relations.write(request, None if everywhere else side)
        write.returned = loop.time()
        await relations.write(SetBagRequest(values={"twin-2": value}), side)
        if side.remote.remote and rng.random() < 0.25:
            await self._share_secret(context, relations, side)
        if rng.random() < 0.3:  # Like a workload that the hook has just started.
            self.world.outside.run(self.model.operator.write(self.unit, side.id, write.key))
        if rng.random() < 0.5 and await context.tool_state(Leadership).holds():
            await relations.write(SetBagRequest(application=True, values={"lead": value}), side)
            run.epoch = (await context.link.agent.HoldLeadership(context.attempt)).epoch
            if self.world.weather.chance(0.15):  # For longer than its leadership is held.
                self.model.cut_agent(context.unit.machine, 40)

    async def _share_secret(self, context, relations, side):
        stage = context.tool_state(Secrets).stage
        uri = await stage(
            StageSecretRequest(edit={"creation": SecretEdit.FOR_UNIT}, values={"owner": self.unit.encode()})
        )
        await stage(StageSecretRequest(secret=uri, edit={"access": [{"relation": side.id}]}))
        await relations.write(SetBagRequest(values={"secret": uri, "secret-of": self.unit}), side)

    async def _read_secret(self, context, side, uri, owner):
        """A secret that a bag names can be read, unless its owner or its relation has begun to go since."""
        try:
            values = await context.tool_state(Secrets).read(ReadSecretRequest(secret=uri))
        except (NotFound, PermissionDenied) as error:
            await self.world.observer.sync()
            link = side.relation.link
            ends = (self.model, side.id, self.unit), (self.world.model(link.model), link.relation, owner)
            for model, number, name in ends:
                relation, unit = model.state.get(Relation, number), model.state.get(Unit, name)
                if (
                    not (relation and unit)
                    or queries.is_closed(relation)
                    or queries.is_dying(unit)
                    or model.resumptions[number]
                ):
                    return
            self.world.fail(AssertionError(f"{self.unit} cannot read the secret that a bag names: {error}"))
        else:
            assert values == {"owner": owner.encode()}
