"""The operators' commands for relations across models, and their account of what they have asked for."""

import dataclasses

from tests.simulation.operator import GUEST

from charmwire.state import queries
from charmwire.v1 import offers_pb2 as offers
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.bundles_pb2 import Difference
from charmwire.v1.records_pb2 import Relation

# None is an application's name, which a SAAS application could not share.
OFFERS, ALIAS = ("db", "mq"), "far"
_OPPOSITE = {"in": "out", "out": "in"}


@dataclasses.dataclass(eq=False)
class Offered:
    model: object
    name: str
    application: str
    endpoints: list

    @property
    def url(self):
        return f"{self.model.name}.{self.name}"


@dataclasses.dataclass(eq=False)
class Connection:
    consumer: object
    application: str
    saas: str
    offered: Offered
    # The offer's.
    endpoint: str
    # In the consuming model, and in the offering one.
    ids: tuple = ()
    suspended: bool = False

    @property
    def ends(self):
        """The requirer's first."""
        ends = [f"{self.application}:{_OPPOSITE[self.endpoint]}", f"{self.saas}:{self.endpoint}"]
        return ends if self.endpoint == "out" else ends[::-1]


class Crossing:
    """Either model offers and consumes. An Offered that is consumed but no longer in `offers` is terminated."""

    def __init__(self, world):
        self.world, self.rng = world, world.rng
        # Both by model and name.
        self.offers, self.consumed = {}, {}
        self.connections = []

    async def act(self):
        if not self.connections and self.rng.random() < 0.5:
            return await self.relate()
        weights = {
            self.offer: 1,
            self.consume: 1,
            self.relate: 3,
            self.unrelate: 3,
            self.suspend: 4,
            self.remove_offer: 2,
            self.remove_saas: 2,
        }
        return await self.rng.choices(list(weights), list(weights.values()))[0]()

    async def offer(self, model=None):
        model = model or self.rng.choice(self.world.living)
        name, endpoints = self.rng.choice(OFFERS), self.rng.choice([["out"], ["out"], ["in"], ["in", "out"]])
        old = self.offers.get((model, name))
        if not (application := old.application if old else self._principal(model)):
            return None
        drops_used = any(each.offered is old and each.endpoint not in endpoints for each in self.connections)
        fields = {"application": application, "name": name, "endpoints": endpoints}
        if await model.operator.command("Offers.Add", offers.OfferRequest, is_refused=drops_used, **fields):
            self.offers.setdefault((model, name), Offered(model, name, application, [])).endpoints = endpoints
        return self.offers[model, name]

    async def consume(self, offered=None):
        offered = offered or self._pick(self.offers.values())
        if not (offered and (model := self._other(offered.model))):
            return None
        alias = self.rng.choice([offered.name, ALIAS])
        if self._is_taken(model, alias, offered):
            alias = offered.name
        await model.operator.command("Offers.Consume", offers.ConsumeRequest, url=offered.url, alias=alias)
        self.consumed[model, alias] = offered
        return alias

    async def relate(self, offered=None):
        if not offered and (not self.offers or self.rng.random() < 0.3):
            offered = await self.offer()
        offered = offered or self._pick(self.offers.values())
        if not (offered and (model := self._other(offered.model)) and (application := self._principal(model))):
            return
        endpoint = self.rng.choice(offered.endpoints)
        if self._has_twin(model, application, offered, endpoint):
            return
        alias = await self.consume(offered) if self.rng.random() < 0.5 else None
        await self._add(Connection(model, application, alias or offered.name, offered, endpoint), by_url=not alias)

    async def unrelate(self):
        if connection := self._pick(self.connections):
            sides = [(connection.consumer, connection.ids[0]), (connection.offered.model, connection.ids[1])]
            for model, relation in self.rng.sample(sides, self.rng.choice([1, 1, 2])):
                fields = {"endpoints": [str(relation)], "force": self.rng.random() < 0.25}
                await model.operator.command("Relations.Remove", api.RelationRequest, **fields)
            self.connections.remove(connection)
            if self.rng.random() < 0.5:
                await self._add(dataclasses.replace(connection, suspended=False), by_url=False)

    async def suspend(self):
        if connection := self._pick(self.connections):
            for _ in range(self.rng.choice([1, 1, 2, 2, 3])):
                await self._set_suspended(connection, not connection.suspended)
                await self.world.pause()

    async def remove_offer(self):
        if offered := self._pick(self.offers.values()):
            await self._remove(offered, force=self.rng.random() < 0.7)
            if self.rng.random() < 0.5:
                await self.relate()

    async def remove_saas(self):
        if key := self._pick(self.consumed):
            for _ in range(self.rng.choice([1, 2])):
                fields = {"names": [key[1]], "force": self.rng.random() < 0.3}
                await key[0].operator.command("Offers.RemoveSaas", api.RemoveRequest, **fields)
            offered = self.consumed.pop(key)
            self._disconnect(lambda each: (each.consumer, each.saas) == key)
            if self.is_live(offered) and self.rng.random() < 0.5:
                await self.relate(offered)

    async def make_amends(self):
        """A model settles with a relation suspended, so only some are resumed."""
        for connection in self.connections:
            if connection.suspended and self.rng.random() < 0.4:
                await self._set_suspended(connection, False)

    async def release(self, model, applications):
        """Force away the offers that would keep these applications from being removed."""
        for offered in list(self.offers.values()):
            if offered.model is model and offered.application in applications and self._is_connected(offered):
                await self._remove(offered, force=True)

    def is_used(self, model, applications):
        return any(
            each.offered.model is model and each.offered.application in applications for each in self.connections
        )

    def may_hinder_rollback(self, differences):
        """A rollback ends no consumer's relation, and cannot relate to an endpoint that is no longer offered."""
        return bool(self.consumed) and any(each.entity in ("application", "offer", "relation") for each in differences)

    def is_live(self, offered):
        return self.offers.get((offered.model, offered.name)) is offered

    def forget_applications(self, model, gone):
        self.offers = {
            key: each for key, each in self.offers.items() if key[0] is not model or each.application not in gone
        }
        self._disconnect(lambda each: each.consumer is model and each.application in gone)

    def forget_model(self, model):
        self.forget_applications(model, model.operator.wish.applications)
        self.consumed = {key: each for key, each in self.consumed.items() if key[0] is not model}

    def fill(self, model, bundle):
        """Have a bundle keep most of what the model offers, consumes and relates to, and perhaps add to it."""
        applications = {each.name: each for each in bundle.applications if each.name != GUEST}
        for offered in self.offers.values():
            stays = offered.model is model and offered.application in applications
            if stays and (self._is_connected(offered) or self.rng.random() < 0.7):
                applications[offered.application].offers[offered.name].endpoints.extend(offered.endpoints)
        if applications and (name := self._pick(each for each in OFFERS if (model, each) not in self.offers)):
            self._pick(applications.values()).offers[name].endpoints.append("out")
        consumed = {alias: each for (its, alias), each in self.consumed.items() if its is model and self.is_live(each)}
        consumed |= {name: each for (its, name), each in self.offers.items() if its is not model}
        kept = {alias: each for alias, each in consumed.items() if self.rng.random() < 0.8}
        for alias, offered in kept.items():
            bundle.saas.add(name=alias, url=offered.url)
        for each in self.connections:
            if each.consumer is model and each.saas in kept and each.application in applications:
                bundle.relations.add(endpoints=each.ends)

    async def adopt(self, model, differences):
        """Take an apply's or a rollback's word for what it did across models. The checks hold the models to it."""
        found = {kind: {} for kind in Difference.Kind.values()}
        for each in differences:
            found[each.kind].setdefault(each.entity, {})[each.name] = each.detail
        removed, added = found[Difference.REMOVE], found[Difference.ADD]
        for name in removed.get("offer", ()):
            del self.offers[model, name]
        assert not (cut := [each for each in self.connections if not self.is_live(each.offered)]), f"it ended {cut}"
        for name in removed.get("saas", ()):
            del self.consumed[model, name]
        self._disconnect(lambda each: each.consumer is model and " ".join(each.ends) in removed.get("relation", ()))
        for name, detail in {**added.get("offer", {}), **found[Difference.CHANGE].get("offer", {})}.items():
            application, _, endpoints = detail.split()[-1].partition(":")
            self.offers.setdefault((model, name), Offered(model, name, application, [])).endpoints = endpoints.split(
                ","
            )
        for name, url in added.get("saas", {}).items():
            self.consumed[model, name] = self.offers[self._other(model), url.rpartition(".")[2]]
        await self.world.observer.sync()
        for relation in sorted(model.state.all(Relation), key=lambda each: each.id):
            is_new = queries.relation_name(relation) in added.get("relation", ()) and not queries.is_dying(relation)
            if is_new and relation.link.consuming:
                local, saas = sorted(relation.ends, key=lambda end: end.remote)
                offered, ids = self.consumed[model, saas.application], (relation.id, relation.link.relation)
                self.connections.append(
                    Connection(model, local.application, saas.application, offered, saas.endpoint.name, ids)
                )

    async def _add(self, connection, by_url):
        model, offered = connection.consumer, connection.offered
        ends = [each.replace(f"{offered.name}:", f"{offered.url}:") if by_url else each for each in connection.ends]
        method = ("Offers.Integrate", offers.IntegrateRequest) if by_url else ("Relations.Add", api.RelationRequest)
        relation = (await model.operator.command(*method, endpoints=self.rng.sample(ends, 2))).relation
        connection.ids = (relation.id, relation.link.relation)
        # A URL means the alias that its offer has been consumed under, if any.
        connection.saas = next(end.application for end in relation.ends if end.remote)
        self.consumed[model, connection.saas] = offered
        self.connections.append(connection)

    async def _remove(self, offered, force):
        is_refused = self._is_connected(offered) and not force
        fields = {"names": [offered.name], "force": force}
        if await offered.model.operator.command("Offers.Remove", api.RemoveRequest, is_refused=is_refused, **fields):
            del self.offers[offered.model, offered.name]
            self._disconnect()

    async def _set_suspended(self, connection, suspended):
        fields = {"relations": [connection.ids[1]], "suspended": suspended}
        await connection.offered.model.operator.command("Offers.Suspend", offers.SuspendRequest, **fields)
        connection.suspended = suspended

    def _disconnect(self, is_removed=lambda connection: False):
        self.connections = [each for each in self.connections if self.is_live(each.offered) and not is_removed(each)]

    def _is_connected(self, offered):
        return any(each.offered is offered for each in self.connections)

    def _is_taken(self, model, alias, offered):
        holder = self.consumed.get((model, alias), offered)
        return holder is not offered and self.is_live(holder)

    def _has_twin(self, model, application, offered, endpoint):
        """Two endpoints are related once, through whichever offer."""
        return any(
            (each.consumer, each.application, each.offered.application, each.endpoint)
            == (model, application, offered.application, endpoint)
            for each in self.connections
        )

    def _other(self, model):
        return next((each for each in self.world.living if each is not model), None)

    def _principal(self, model):
        return self._pick(sorted(set(model.operator.wish.applications) - {GUEST}))

    def _pick(self, choices):
        choices = list(choices)
        return self.rng.choice(choices) if choices else None
