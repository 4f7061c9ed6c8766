"""The relation-* tools. In a hook they read its snapshot and buffer writes; out of band they call the controller."""

import asyncio
import contextlib
import dataclasses
import itertools

from charmwire import conditions, limits, names
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Unavailable
from charmwire.state import queries, tables
from charmwire.state.queries import Side
from charmwire.v1.agent_pb2 import OrderWriteRequest
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest, SetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.steps_pb2 import BagWrite, Step
from charmwire_agent.hooktools.context import (
    HookContext,
    HookResult,
    NotInHook,
    OutOfBand,
    Toolbox,
    ToolCall,
    ToolState,
)
from charmwire_agent.hooktools.leadership import Leadership
from charmwire_host import workloads
from charmwire_host.hookargs import flags, output, pairs, relations
from charmwire_host.hookargs.relations import BagFollower

toolbox = Toolbox()
MODEL_GET = flags.Spec(
    "relation-model-get", "", "Print the model of a relation's other side.", (relations.RELATION, *output.FORMATS)
)


def own_side(hook: HookContext) -> Side | None:
    """The relation that the hook or the command is about."""
    if (relation := hook.relation) is None:
        return None
    return next((side for side in queries.sides(hook.state, hook.unit) if side.id == relation), None)


class Relations(ToolState):
    """Relations as a hook sees them: the members that it has been told of, and the bags with its pending writes."""

    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        entered = {scope.relation for scope in hook.state.find(tables.SCOPES_OF_UNIT, hook.unit.name)} | {hook.relation}
        self.sides = {side.id: side for side in queries.sides(hook.state, hook.unit) if side.id in entered}
        self.own = None if hook.relation is None else self.sides.get(hook.relation)
        self._writes: list[BagWrite] = []

    def of_endpoint(self, endpoint: str) -> list[Side]:
        """The endpoint's relations, without one that is dying or suspended and whose relation-broken hook this is."""
        ended = self.own if self.hook.step.kind == Step.RELATION_BROKEN else None
        return [
            side
            for side in self.sides.values()
            if side.endpoint == endpoint and not (side is ended and queries.is_closed(side.relation))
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
        told = self.hook.state.find(tables.SEEN_IN_SCOPE, f"{self.hook.unit.name}/{side.id}")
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
        if owner == side.local.application and await hook.tool_state(Leadership).holds():
            # It was elected after the snapshot, which therefore may lack the bag.
            actor = Actor(unit=hook.unit.name, unit_id=hook.unit.id)
            request = GetBagRequest(actor=actor, relation=str(side.id), owner=owner, application=True)
            fetched = await hook.link.stub(RelationDataStub).Get(request)
            return self._with_pending(side, owner, dict(fetched.values))
        raise PermissionDenied(f"cannot read the data of {owner} in {side.endpoint}:{side.id}: permission denied")

    async def write(self, request: SetBagRequest, side: Side | None, timeout: float | None = None) -> None:
        """Buffer a write to the relation, or with none to every relation of the endpoint that the request names."""
        hook, leadership = self.hook, self.hook.tool_state(Leadership)
        write = BagWrite(application=request.application, values=request.values)
        if request.HasField("condition"):
            write.condition.CopyFrom(request.condition)
        if side:
            write.relation = side.id
        else:
            write.endpoint = request.relation
        if write.application:
            await leadership.require("write relation settings")
        owner = names.application_of(hook.unit.name) if write.application else hook.unit.name
        for each in [side] if side else self.of_endpoint(write.endpoint):
            bag = self._with_pending(each, owner, dict(queries.bag(hook.state, each.id, owner).values))
            limits.check_map_size("the relation data", pairs.merged(bag, write.values))
        asking = OrderWriteRequest(attempt=hook.attempt, keys=() if write.application else write.values)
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
        if self._writes and _can_join(last := self._writes[-1], write):
            last.values.update(write.values)
        else:
            self._writes.append(write)

    def _with_pending(self, side: Side, owner: str, bag: dict[str, str]) -> dict[str, str]:
        if owner in (self.hook.unit.name, side.local.application):
            ties = self.hook.state.find(tables.TIES_OF_UNIT, self.hook.unit.name)
            for write in self._writes:
                applies = write.endpoint == side.endpoint if write.endpoint else write.relation == side.id
                if applies and write.application != names.is_unit(owner):
                    bag = pairs.merged(bag, conditions.visible_values(ties, write))
        return bag


def _target(write: BagWrite) -> tuple[int, str, bool]:
    return write.relation, write.endpoint, write.application


def _can_join(earlier: BagWrite, later: BagWrite) -> bool:
    """Two heartbeats stay apart, since each speaks for its own keys."""
    alike = (_target(earlier), earlier.order, earlier.condition) == (_target(later), later.order, later.condition)
    return alike and not later.condition.ttl


def _with_process(request: SetBagRequest, boot_id: str) -> SetBagRequest:
    """Say which process pid:N means now. By the time that the write is stored, another might have the pid."""
    if request.condition.check and (check := conditions.parse(request.condition)).kind == conditions.Kind.PID:
        request.condition.process = workloads.fingerprint(int(check.subject), boot_id) or conditions.NO_PROCESS
    return request


def _own_relation(hook: HookContext) -> dict[str, str]:
    side = hook.tool_state(Relations).own
    return {"relation": f"{side.endpoint}:{side.id}"} if side else {}


def _no_waiting(read: relations.Read) -> NotInHook:
    return NotInHook(
        f"cannot use {'--wait' if read.wait else '--follow'} inside a running hook, which holds the machine's lock; "
        "exit and let relation-changed run when the data comes, or run `setsid -f $CHARMWIRE_TOOLS/relation-get ...`"
    )


@toolbox.in_hook(relations.GET, defaults=_own_relation)
async def relation_get(hook: HookContext, call: ToolCall) -> object:
    read = relations.Read.parse(call.args)
    if read.wait or read.follow:
        raise _no_waiting(read)
    seen = hook.tool_state(Relations)
    side = seen.chosen(call.args)
    return read.pick(await seen.read(side, read.owner or seen.default_owner(side, read.application)))


@toolbox.out_of_band(relations.GET)
async def relation_get_out_of_band(outside: OutOfBand, call: ToolCall) -> object:
    read, origin = relations.Read.parse(call.args), outside.origin
    waits = read.wait or read.follow
    if origin.relation and read.relation in ("", origin.relation):
        read = dataclasses.replace(read, relation=origin.relation)
        if not read.owner and not read.application:
            read = dataclasses.replace(read, owner=origin.remote_unit, application=not (origin.remote_unit or waits))
    if not waits:
        reply = await call.ask(outside.link.stub(RelationDataStub).Get, read.request(outside.actor))
        return read.pick(reply.values)
    call.caller.limit_wait_in_hook(_no_waiting(read))
    follower = BagFollower(read, call.args.text("format"), call.caller.bookmark)
    try:
        async with asyncio.timeout(call.time_left):
            await _follow(outside, call, follower)
    except TimeoutError:
        follower.time_is_up(relations.timeout(call.args) or 0, asyncio.get_running_loop().time())
    return None


async def _follow(outside: OutOfBand, call: ToolCall, follower: BagFollower) -> None:
    watch = outside.link.stub(RelationDataStub).Watch
    for failures in itertools.count(1):
        try:
            async with contextlib.aclosing(watch(follower.read.request(outside.actor))) as bags:
                async for bag in bags:
                    if text := follower.take(bag):
                        await call.print(text, follower.bookmark if follower.read.follow else b"")
                    if follower.done:
                        return
        except Unavailable:
            follower.failed_at = asyncio.get_running_loop().time()
        await outside.link.pause(failures)


@toolbox.in_hook(relations.SET, defaults=_own_relation)
async def relation_set(hook: HookContext, call: ToolCall) -> None:
    seen = hook.tool_state(Relations)
    boot_id = queries.facts(hook.state, hook.unit.machine).boot_id
    request = _with_process(relations.write(call.args, call.files), boot_id)
    endpoints = [endpoint.name for endpoint in hook.charm.endpoints]
    if not request.all:
        await seen.write(request, seen.chosen(call.args), call.hook_timeout)
        return
    if not request.relation or relations.is_id(request.relation):
        request.relation = seen.chosen(call.args).endpoint
    elif request.relation not in endpoints:
        why = f"there is no such endpoint{names.suggestion(request.relation, endpoints)}"
        raise flags.invalid_value("-r", request.relation, why)
    await seen.write(request, None, call.hook_timeout)


@toolbox.out_of_band(relations.SET)
async def relation_set_out_of_band(outside: OutOfBand, call: ToolCall) -> None:
    written = relations.write(call.args, call.files, outside.origin.relation, outside.origin.endpoint)
    request = _with_process(written, outside.boot_id)
    request.actor.CopyFrom(outside.actor)
    stub = outside.link.stub(RelationDataStub)
    await call.ask(stub.SetWhile if request.HasField("condition") else stub.Set, request, writes=True)


@toolbox.in_hook(relations.IDS)
async def relation_ids(hook: HookContext, call: ToolCall) -> list[str]:
    seen = hook.tool_state(Relations)
    endpoint = call.args.operands(optional=1)[0] or (seen.own.endpoint if seen.own else "")
    if not endpoint:
        raise InvalidInput("no endpoint name specified")
    return sorted(f"{endpoint}:{side.id}" for side in seen.of_endpoint(endpoint))


@toolbox.out_of_band(relations.IDS)
async def relation_ids_out_of_band(outside: OutOfBand, call: ToolCall) -> list[str]:
    request = relations.ids_request(call.args, outside.actor, outside.origin.endpoint)
    return relations.ids(await call.ask(outside.link.stub(RelationDataStub).ListRelations, request))


@toolbox.in_hook(relations.LIST, defaults=_own_relation)
async def relation_list(hook: HookContext, call: ToolCall) -> object:
    call.args.operands()
    seen = hook.tool_state(Relations)
    side = seen.chosen(call.args)
    return side.remote.application if call.args.on("app") else seen.members(side)


@toolbox.out_of_band(relations.LIST)
async def relation_list_out_of_band(outside: OutOfBand, call: ToolCall) -> object:
    request = relations.members_request(call.args, outside.actor, outside.origin.relation)
    return relations.members(call.args, await call.ask(outside.link.stub(RelationDataStub).ListRelations, request))


@toolbox.in_hook(MODEL_GET, defaults=_own_relation)
async def relation_model_get(hook: HookContext, call: ToolCall) -> object:
    call.args.operands()
    side = hook.tool_state(Relations).chosen(call.args)
    return {"uuid": side.relation.link.model or queries.model(hook.state).uuid}


@toolbox.out_of_band(MODEL_GET)
async def relation_model_get_out_of_band(outside: OutOfBand, call: ToolCall) -> object:
    request = relations.members_request(call.args, outside.actor, outside.origin.relation)
    reply = await call.ask(outside.link.stub(RelationDataStub).ListRelations, request)
    return {"uuid": reply.relations[0].remote_model}
