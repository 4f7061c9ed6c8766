"""Relations as a hook sees them: the members that it has been told of, and the bags with its own pending writes."""

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, PermissionDenied
from charmwire.state import queries, tables
from charmwire.state.queries import Side
from charmwire.v1.agent_pb2 import OrderWriteRequest
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest, SetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.steps_pb2 import BagWrite, Step
from charmwire_agent.hooktools.context import HookContext, HookResult, Part
from charmwire_agent.hooktools.leadership import Leadership
from charmwire_host.hookargs import flags, pairs, relations


class Relations(Part):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        entered = {scope.relation for scope in hook.state.find(tables.SCOPES_OF_UNIT, hook.unit.name)} | {hook.relation}
        self.sides = {side.id: side for side in queries.sides(hook.state, hook.unit) if side.id in entered}
        self.own = None if hook.relation is None else self.sides.get(hook.relation)
        self._writes: list[BagWrite] = []

    def of_endpoint(self, endpoint: str) -> list[Side]:
        """Without the relation whose end this hook announces."""
        ended = self.own if self.hook.step.kind == Step.RELATION_BROKEN else None
        return [
            side
            for side in self.sides.values()
            if side.endpoint == endpoint and not (side is ended and queries.is_dying(side.relation))
        ]

    def chosen(self, args: flags.Arguments) -> Side:
        """The relation that -r names, or else the hook's."""
        reference = relations.reference(args)
        if not reference:
            if self.own is None:
                raise InvalidInput("no relation id specified; name one with -r")
            return self.own
        if relations.is_id(reference):
            found = [self.sides[int(reference)]] if int(reference) in self.sides else []
        else:
            found = [side for side in self.sides.values() if side.endpoint == reference]
        if len(found) == 1:
            return found[0]
        choices = names.listing(f"{side.endpoint}:{side.id}" for side in found)
        why = f"the endpoint has several relations; choose from {choices}" if found else flags.RELATION_NOT_FOUND
        raise flags.invalid_value("-r", args.text("relation"), why)

    def members(self, side: Side) -> list[str]:
        step = self.hook.step
        told = self.hook.state.find(tables.TOLD_IN_SCOPE, f"{self.hook.unit.name}/{side.id}")
        members = {each.remote_unit for each in told}
        if side is self.own and step.kind == Step.RELATION_BROKEN:
            return []
        if side is self.own and step.kind == Step.RELATION_DEPARTED:
            members.discard(step.remote_unit)
        elif side is self.own and step.remote_unit:
            members.add(step.remote_unit)
        return sorted(members)

    def default_owner(self, side: Side, application: bool) -> str:
        """The hook's remote unit, else its remote application."""
        if self.own is None or self.own.remote.application != side.remote.application:
            raise InvalidInput("no unit or application specified; name one after the key")
        return side.remote.application if application else self.hook.remote_unit or side.remote.application

    async def read(self, side: Side, owner: str) -> dict[str, str]:
        hook = self.hook
        if queries.may_read(hook.state, hook.unit, side, owner):
            stored = hook.state.get(Bag, f"{side.id}/{owner}")
            if stored is None and names.is_unit(owner) and not self._knows(side, owner):
                raise NotFound(f"cannot read settings for unit {names.quote(owner)}: it has not been in the relation")
            return self._with_pending(side, owner, dict(stored.values) if stored else {})
        if owner == side.local.application and await hook.part(Leadership).holds():
            # It was elected after the snapshot, which therefore may lack the bag.
            actor = Actor(unit=hook.unit.name, unit_id=hook.unit.id)
            request = GetBagRequest(actor=actor, relation=str(side.id), owner=owner, application=True)
            fetched = await hook.link.stub(RelationDataStub).Get(request)
            return self._with_pending(side, owner, dict(fetched.values))
        raise PermissionDenied(f"cannot read the data of {owner} in {side.endpoint}:{side.id}: permission denied")

    async def write(self, request: SetBagRequest, side: Side | None, timeout: float | None = None) -> None:
        """Buffer a write to the relation, or with none to every relation of the endpoint that the request names."""
        hook, leadership = self.hook, self.hook.part(Leadership)
        write = BagWrite(application=request.application, values=request.values)
        if side:
            write.relation = side.id
        else:
            write.endpoint = request.relation
        if write.application:
            await leadership.require("write relation settings")
        owner = names.application_of(hook.unit.name) if write.application else hook.unit.name
        for each in [side] if side else self.of_endpoint(write.endpoint):
            bag = self._with_pending(each, owner, dict(queries.bag(hook.state, each.id, owner).values))
            pairs.check_size("the relation data", pairs.merged(bag, write.values))
        asking = OrderWriteRequest(attempt=hook.attempt)
        if request.expect:
            asking.MergeFrom(OrderWriteRequest(write=write, earlier=self._writes, expect=request.expect))
        write.order = (await hook.link.agent.OrderWrite(asking, timeout=timeout)).order
        # Even a write that repeats the snapshot's value is kept: it must beat an out-of-band write made since.
        if write.values:
            self._buffer(write)
            if write.application:
                leadership.rely()

    def finish(self, result: HookResult) -> None:
        result.writes.bags.extend(self._writes)

    def _knows(self, side: Side, unit: str) -> bool:
        """A unit whose bag has been dropped counts, so that a deferred departed event reads no data and goes on."""
        dropped = names.is_valid("unit", unit) and names.unit_number(unit) < side.remote.dropped_below
        return dropped or unit in (self.hook.unit.name, self.hook.remote_unit, *self.members(side))

    def _buffer(self, write: BagWrite) -> None:
        # A key's earlier value can no longer win, so a loop of writes need not grow the buffer.
        for earlier in self._writes:
            if _target(earlier) == _target(write):
                for key in write.values:
                    earlier.values.pop(key, None)
        self._writes = [earlier for earlier in self._writes if earlier.values]
        if self._writes and (_target(last := self._writes[-1]), last.order) == (_target(write), write.order):
            last.values.update(write.values)
        else:
            self._writes.append(write)

    def _with_pending(self, side: Side, owner: str, bag: dict[str, str]) -> dict[str, str]:
        if owner in (self.hook.unit.name, side.local.application):
            for write in self._writes:
                applies = write.endpoint == side.endpoint if write.endpoint else write.relation == side.id
                if applies and write.application != names.is_unit(owner):
                    bag = pairs.merged(bag, write.values)
        return bag


def _target(write: BagWrite) -> tuple[int, str, bool]:
    return write.relation, write.endpoint, write.application
