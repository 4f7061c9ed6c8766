"""The relation-* tools."""

import asyncio
import contextlib
import dataclasses
import itertools

from charmwire import names
from charmwire.errors import InvalidInput, Unavailable
from charmwire.state import queries
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire_agent.hooktools.bags import Relations
from charmwire_agent.hooktools.context import HookContext
from charmwire_agent.hooktools.tool import Call, NotInHook, OutOfBand, Toolbox
from charmwire_host.hookargs import flags, output, relations
from charmwire_host.hookargs.following import Follower

toolbox = Toolbox()

MODEL_GET = flags.Spec(
    "relation-model-get", "", "Print the model of a relation's other side.", (relations.RELATION, *output.FORMATS)
)


def _own_relation(hook: HookContext) -> dict[str, str]:
    side = hook.part(Relations).own
    return {"relation": f"{side.endpoint}:{side.id}"} if side else {}


def _no_waiting(read: relations.Read) -> NotInHook:
    return NotInHook(
        f"cannot use {'--wait' if read.wait else '--follow'} inside a running hook, which holds the machine's lock; "
        "exit and let relation-changed run when the data comes, or run $CHARMWIRE_TOOLS/relation-get in the background"
    )


@toolbox.in_hook(relations.GET, defaults=_own_relation)
async def relation_get(hook: HookContext, call: Call) -> object:
    read = relations.Read.parse(call.args)
    if read.wait or read.follow:
        raise _no_waiting(read)
    seen = hook.part(Relations)
    side = seen.chosen(call.args)
    return read.pick(await seen.read(side, read.owner or seen.default_owner(side, read.application)))


@toolbox.out_of_band(relations.GET)
async def relation_get_now(outside: OutOfBand, call: Call) -> object:
    read, origin = relations.Read.parse(call.args), outside.origin
    waits = read.wait or read.follow
    if origin.relation and read.relation in ("", origin.relation):
        read = dataclasses.replace(read, relation=origin.relation)
        if not read.owner and not read.application:
            read = dataclasses.replace(read, owner=origin.remote_unit, application=not (origin.remote_unit or waits))
    if not waits:
        reply = await call.ask(outside.link.stub(RelationDataStub).Get, read.request(outside.actor))
        return read.pick(reply.values)
    call.caller.refuse_if_awaited(_no_waiting(read))
    follower = Follower(read, call.args.text("format"), call.caller.bookmark)
    try:
        async with asyncio.timeout(call.time_left):
            await _follow(outside, call, follower)
    except TimeoutError:
        follower.time_is_up(relations.timeout(call.args) or 0, asyncio.get_running_loop().time())
    return None


async def _follow(outside: OutOfBand, call: Call, follower: Follower) -> None:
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
async def relation_set(hook: HookContext, call: Call) -> None:
    seen = hook.part(Relations)
    request = relations.write(call.args, call.files)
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
async def relation_set_now(outside: OutOfBand, call: Call) -> None:
    request = relations.write(call.args, call.files, outside.origin.relation, outside.origin.endpoint)
    request.actor.CopyFrom(outside.actor)
    await call.ask(outside.link.stub(RelationDataStub).Set, request, writes=True)


@toolbox.in_hook(relations.IDS)
async def relation_ids(hook: HookContext, call: Call) -> list[str]:
    seen = hook.part(Relations)
    endpoint = call.args.operands(optional=1)[0] or (seen.own.endpoint if seen.own else "")
    if not endpoint:
        raise InvalidInput("no endpoint name specified")
    return sorted(f"{endpoint}:{side.id}" for side in seen.of_endpoint(endpoint))


@toolbox.out_of_band(relations.IDS)
async def relation_ids_now(outside: OutOfBand, call: Call) -> list[str]:
    request = relations.ids_request(call.args, outside.actor, outside.origin.endpoint)
    return relations.ids(await call.ask(outside.link.stub(RelationDataStub).ListRelations, request))


@toolbox.in_hook(relations.LIST, defaults=_own_relation)
async def relation_list(hook: HookContext, call: Call) -> object:
    call.args.operands()
    seen = hook.part(Relations)
    side = seen.chosen(call.args)
    return side.remote.application if call.args.on("app") else seen.members(side)


@toolbox.out_of_band(relations.LIST)
async def relation_list_now(outside: OutOfBand, call: Call) -> object:
    request = relations.members_request(call.args, outside.actor, outside.origin.relation)
    return relations.members(call.args, await call.ask(outside.link.stub(RelationDataStub).ListRelations, request))


@toolbox.in_hook(MODEL_GET, defaults=_own_relation)
async def relation_model_get(hook: HookContext, call: Call) -> object:
    call.args.operands()
    hook.part(Relations).chosen(call.args)
    return {"uuid": queries.model(hook.state).uuid}


@toolbox.out_of_band(MODEL_GET)
async def relation_model_get_now(outside: OutOfBand, call: Call) -> object:
    await relation_list_now(outside, call)
    await outside.unit()
    return {"uuid": queries.model(outside.view).uuid}
