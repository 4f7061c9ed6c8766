"""An impatient operator: random commands with no waits between them, and its own account of what it has asked for."""

import asyncio
import contextlib
import copy
import dataclasses
from collections import Counter

from tests.simulation.faults import Network
from tests.simulation.hosts import ARCHIVES, DIGESTS, KEYS, Write

from charmwire.errors import NotFound, Refused
from charmwire.v1 import bundles_pb2 as bundles
from charmwire.v1 import gates_pb2 as gates
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import Gate, Machine
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest, WakeRequest
from charmwire_agent.connection.link import Method

NAMES = ("a", "b", "c")
GUEST = "guest"
CHARMS = ("plain", "plain", "plain", "ring", "ring", "broken")


@dataclasses.dataclass
class Wanted:
    charm: str
    units: int
    level: int = 0


@dataclasses.dataclass
class Wish:
    applications: dict = dataclasses.field(default_factory=dict)
    # Each is (requirer's endpoint, provider's endpoint).
    relations: set = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class Listed:
    """The last change that a rollback would undo."""

    before: Wish
    after: Wish
    # The operator's `births` once it was made.
    births_after: Counter
    differences: list


def _pair(requirer, provider):
    return (f"{GUEST}:host", f"{provider}:juju-info") if requirer == GUEST else (f"{requirer}:in", f"{provider}:out")


class Operator:
    def __init__(self, model):
        world = model.world
        self.model, self.world, self.rng = model, world, world.rng
        self.link = world.link(Network(world, world.outside, "admin"))
        self.wish = Wish()
        self.last_change = None
        # How often each application's name and each relation has been created, which tells namesakes apart.
        self.births = Counter()
        self.units = {}
        self._count = 0
        self._forced = []

    async def call(self, method, request):
        return await self.link.call(Method("/." + method.replace(".", "/"), None, None), request)

    async def command(self, method, message, *, may_be_refused=False, is_refused=False, **fields):
        """The reply, or None if it is refused."""
        self.model.note(f"{method} {' '.join(str(message(**fields)).split())}")
        while True:
            try:
                reply = await self.call(method, message(model=self.model.uuid, **fields))
            except (Refused, NotFound) as error:
                if "upload it again" in str(error):
                    await self._upload(str(error).split('"')[-2])
                elif may_be_refused or is_refused:
                    return None
                else:
                    raise
            else:
                assert not is_refused, f"{method} was not refused"
                if fields.get("force") and method in ("Applications.Remove", "Units.Remove", "Models.Destroy"):
                    self._forced.append((fields.get("names"), self.world.loop.wall_time()))
                return reply

    def has_forced(self, unit):
        """Whether the unit was there when it, its principal, the application of either or the model was forced."""
        its_names = {name for each in (unit.name, unit.principal) for name in (each, each.split("/")[0])}
        return any(unit.created <= time and (not names or its_names & set(names)) for names, time in self._forced)

    async def act(self):
        principals = sorted(set(self.wish.applications) - {GUEST})
        if not principals and self.rng.random() < 0.8:
            return await self.deploy()
        if len(principals) > 1 and not self.wish.relations and self.rng.random() < 0.6:
            return await self.relate()
        weights = {
            self.deploy: 2,
            self.relate: 7 * bool(self._possible(self.wish) - self.wish.relations),
            self.unrelate: 2 * bool(self.wish.relations),
            self.remove_application: 2,
            self.add_unit: 1.5,
            self.remove_unit: 1.5,
            self.configure: 1,
            self.refresh: 1.5,
            self.apply: 1.5,
            self.rollback: 1,
            self.meddle: 3,
            self.write_somewhere: 5,
            self.start_heart: 1,
        }
        return await self.rng.choices(list(weights), list(weights.values()))[0]()

    async def deploy(self, name=None, units=None):
        name = name or self._pick({*NAMES, *[GUEST] * (self.rng.random() < 0.5)} - set(self.wish.applications))
        if name:
            wanted = self._new(name)
            wanted.units = wanted.units if units is None else units
            fields = {"application": name, "charm": DIGESTS[wanted.charm], "units": wanted.units}
            shared = self._pick(each.name for each in self.model.state.all(Machine)) if wanted.units else None
            reply = shared and await self.command(
                "Applications.Deploy", api.DeployRequest, may_be_refused=True, placements=[shared], **fields
            )
            reply = reply or await self.command("Applications.Deploy", api.DeployRequest, **fields)
            self.wish.applications[name], self.units[name] = wanted, list(reply.units)
            self.births[name] += 1

    async def remove_application(self):
        if name := self._pick(self.wish.applications):
            fields = {"names": [name], "force": self.rng.random() < 0.25}
            if self.world.crossing.is_used(self.model, [name]) and not fields["force"]:
                await self.command("Applications.Remove", api.RemoveRequest, is_refused=True, **fields)
                await self.world.crossing.release(self.model, [name])
            removals = [self.command("Applications.Remove", api.RemoveRequest, **fields) for _ in range(2)]
            await asyncio.gather(*removals)
            del self.wish.applications[name]
            self.world.crossing.forget_applications(self.model, [name])
            self.wish.relations = {pair for pair in self.wish.relations if name not in (e.split(":")[0] for e in pair)}

    async def add_unit(self):
        if name := self._pick(set(self.wish.applications) - {GUEST}):
            self.units[name] += (await self.command("Units.Add", api.AddUnitsRequest, application=name, count=1)).names
            self.wish.applications[name].units += 1

    async def remove_unit(self):
        if unit := self._some_unit():
            await self.command("Units.Remove", api.RemoveRequest, names=[unit], force=self.rng.random() < 0.25)
            self.units[unit.split("/")[0]].remove(unit)
            self.wish.applications[unit.split("/")[0]].units -= 1

    async def relate(self):
        if pair := self._pick(self._possible(self.wish) - self.wish.relations):
            await self.command("Relations.Add", api.RelationRequest, endpoints=self.rng.sample(pair, 2))
            self.wish.relations.add(pair)
            self.births[pair] += 1

    async def unrelate(self):
        if pair := self._pick(self.wish.relations):
            await self.command("Relations.Remove", api.RelationRequest, endpoints=pair, force=self.rng.random() < 0.2)
            self.wish.relations.remove(pair)
            if self.rng.random() < 0.5:
                await self.command("Relations.Add", api.RelationRequest, endpoints=pair)
                self.wish.relations.add(pair)
                self.births[pair] += 1

    async def configure(self):
        if name := self._pick(self.wish.applications):
            wish = copy.deepcopy(self.wish)
            level = wish.applications[name].level = self.rng.randint(1, 3)
            if wish != self.wish:
                self._list(wish)
            fields = {"application": name, "set": _options(level), "batch": level % 2}
            await self.command("Applications.Configure", api.ConfigureRequest, **fields)

    async def refresh(self, name=None, charm=None):
        if name := name or self._pick(set(self.wish.applications) - {GUEST}):
            wish = copy.deepcopy(self.wish)
            charm = wish.applications[name].charm = charm or self.rng.choice(CHARMS)
            self._list(wish)
            fields = {"application": name, "charm": DIGESTS[charm], "batch": self.rng.choice([0, 0, 1])}
            await self.command("Applications.Refresh", api.RefreshRequest, **fields)

    async def apply(self):
        wish = Wish({name: self._new(name) for name in self.rng.sample([*NAMES, GUEST], self.rng.randint(1, 2))})
        wish.relations = {pair for pair in sorted(self._possible(wish)) if self.rng.random() < 0.6}
        bundle = bundles.Bundle(relations=[{"endpoints": pair} for pair in sorted(wish.relations)])
        for name, wanted in wish.applications.items():
            wanted.level = self.rng.randint(1, 3)
            bundle.applications.add(
                name=name, charm=DIGESTS[wanted.charm], units=wanted.units, options=_options(wanted.level)
            )
        crossing, left_out = self.world.crossing, self.wish.applications.keys() - wish.applications.keys()
        crossing.fill(self.model, bundle)
        if crossing.is_used(self.model, left_out):
            await self.command("Bundles.Apply", bundles.ApplyRequest, is_refused=True, bundle=bundle, prune=True)
            await crossing.release(self.model, left_out)
        batch = wanted.level % 2
        plan = await self.command("Bundles.Apply", bundles.ApplyRequest, bundle=bundle, prune=True, batch=batch)
        if plan.change:
            self._list(wish, plan.differences)
            await crossing.adopt(self.model, plan.differences)
        assert wish == self.wish, "an apply that changed the model was not listed"
        again = await self.command("Bundles.Apply", bundles.ApplyRequest, bundle=bundle, prune=True)
        assert not again.differences, f"a second identical apply changed {again}"

    async def rollback(self):
        """Undo the last listed change, as far as its applications and relations are still the same ones."""
        may_be_refused = not self.last_change or self.world.crossing.may_hinder_rollback(self.last_change.differences)
        plan = await self.command("Bundles.Rollback", bundles.RollbackRequest, may_be_refused=may_be_refused)
        if not (self.last_change and plan):
            assert not (plan and plan.differences), f"a repeated rollback changed {plan}"
            return
        wish = self._without(self.last_change)
        self._adopt(wish, plan.differences)
        await self.world.crossing.adopt(self.model, plan.differences)
        if plan.change:
            self.last_change = None

    def _without(self, change):
        wish = copy.deepcopy(self.wish)
        before, after = change.before.applications, change.after.applications
        same = {name for name in wish.applications if self.births[name] == change.births_after[name]}
        revived = before.keys() - after.keys() - wish.applications.keys()
        wish.applications |= {name: copy.copy(before[name]) for name in revived}
        for name in same & after.keys():
            if name not in before:
                del wish.applications[name]
                continue
            wanted = wish.applications[name]
            wanted.charm, wanted.level = before[name].charm, before[name].level
            for each in change.differences:
                if each.entity == "unit" and each.name.split("/")[0] == name:
                    wanted.units += 1 if each.kind == bundles.Difference.REMOVE else -self.units[name].count(each.name)
        for pair in change.after.relations - change.before.relations:
            if self.births[pair] == change.births_after[pair]:
                wish.relations.discard(pair)
        wish.relations |= {
            pair
            for pair in change.before.relations - change.after.relations
            if {end.split(":")[0] for end in pair} <= (same & after.keys()) | revived
        }
        wish.relations &= self._possible(wish)
        return wish

    async def meddle(self):
        """Commands that must not change where the model ends up."""
        if unit := self._some_unit():
            hook = self.rng.choice(["*", "*-changed", "install", "*-departed"])
            method, message, fields = self.rng.choice(
                [
                    ("Units.Elect", api.UnitRequest, {"unit": unit}),
                    ("Units.Elect", api.UnitRequest, {"unit": unit}),
                    ("Units.CancelHook", api.UnitRequest, {"unit": unit}),
                    ("Units.Resolve", api.ResolveRequest, {"all": True, "no_retry": self.rng.random() < 0.5}),
                    ("Gates.Break", gates.BreakRequest, self._breakpoint(unit, hook)),
                    ("Gates.Continue", gates.ContinueRequest, self._continuation()),
                    ("Tasks.Enqueue", api.EnqueueRequest, {"units": [unit], "command": "true"}),
                ]
            )
            await self.command(method, message, may_be_refused=True, **fields)
            await self.call("RelationData.Wake", WakeRequest(actor=Actor(model=self.model.uuid, unit=unit)))

    async def write_somewhere(self):
        if unit := self._some_unit():
            target = self.rng.choice(["in", "out", self.rng.randint(0, 3), self.rng.randint(0, 3)])
            self.world.outside.run(self.write(unit, target, self.rng.choice(KEYS)))

    async def start_heart(self):
        if unit := self._some_unit():
            self.model.workloads.start_heart(unit)

    async def write(self, unit, target, key, check=""):
        self._count += 1
        write = Write(
            unit, target, key, f"{self.model.name} out of band {self._count}", self.world.loop.time(), check=check
        )
        values, condition = {key: write.value}, self.model.workloads.choose(write)
        request = SetBagRequest(relation=str(target), all=isinstance(target, str), values=values, condition=condition)
        request.actor.CopyFrom(Actor(model=self.model.uuid, unit=unit))
        self.model.writes.append(write)
        try:
            await self.call("RelationData.SetWhile" if condition else "RelationData.Set", request)
        except NotFound:
            self.model.writes.remove(write)
        write.returned = self.world.loop.time()
        self.model.note(f"wrote {write}")

    async def make_amends(self):
        """Undo what would rightly keep the model from settling."""
        await self.command("Gates.Unbreak", gates.UnbreakRequest, all=True)
        for name, wanted in sorted(self.wish.applications.items()):
            if wanted.charm == "broken":
                await self.refresh(name, "plain")

    def _new(self, name):
        return Wanted(GUEST, 0) if name == GUEST else Wanted(self.rng.choice(CHARMS), self.rng.choice([1, 1, 1, 2]))

    def _list(self, wish, differences=()):
        before = self.wish
        self._adopt(wish, differences)
        self.last_change = Listed(before, copy.deepcopy(wish), self.births.copy(), list(differences))

    def _adopt(self, wish, differences):
        self.births.update(wish.applications.keys() - self.wish.applications.keys())
        self.births.update(wish.relations - self.wish.relations)
        self.wish = copy.deepcopy(wish)
        for each in differences:
            if (each.entity, each.kind) == ("application", bundles.Difference.ADD):
                self.units[each.name] = []
        for each in differences:
            if each.entity == "unit":
                units = self.units[each.name.split("/")[0]]
                units.append(each.name) if each.kind == bundles.Difference.ADD else units.remove(each.name)

    def _breakpoint(self, unit, hook):
        return {
            "target": unit,
            "hook": hook,
            "when": self.rng.choice(Gate.When.values()),
            "once": self.rng.random() < 0.5,
        }

    def _continuation(self):
        return {"all": True, "rerun": self.rng.random() < 0.3, "step": self.rng.random() < 0.3}

    def _possible(self, wish):
        names = set(wish.applications)
        return {_pair(requirer, provider) for requirer in names for provider in names - {requirer, GUEST}}

    def _some_unit(self):
        return self._pick(unit for name in self.wish.applications for unit in self.units[name])

    def _pick(self, choices):
        choices = sorted(choices)
        return self.rng.choice(choices) if choices else None

    async def _upload(self, digest):
        data = next(ARCHIVES[name] for name in DIGESTS if DIGESTS[name] == digest)

        async def parts():
            yield api.UploadRequest(model=self.model.uuid, digest=digest, size=len(data), charm=True, data=data)

        with contextlib.suppress(NotFound):
            await self.call("Archives.Upload", parts)


def _options(level):
    return {"level": Value(integer=level)}
