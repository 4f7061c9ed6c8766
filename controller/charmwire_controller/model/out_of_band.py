"""Out-of-band calls: reading and writing relation data as a unit, outside its hooks and with their permissions."""

import math

from charmwire import conditions, names
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.queries import Side
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import Bag, Unit
from charmwire.v1.relation_data_pb2 import (
    Actor,
    BagValues,
    GetBagRequest,
    ListRelationsReply,
    ListRelationsRequest,
    SetBagReply,
    SetBagRequest,
    WakeRequest,
)
from charmwire.v1.steps_pb2 import BagWrite, OutOfBandWrites, Scope, Wake
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags, lookup, ties, workload

MAX_TIMERS = 32


def acting_unit(state: State, actor: Actor) -> Unit:
    unit = lookup.unit(state, actor.unit)
    if actor.unit_id not in (0, unit.id):
        raise NotFound(f"unit {unit.name} not found: it was removed, and another unit has its name now")
    return unit


def find_side(state: State, unit: Unit, text: str) -> Side:
    """The relation that "7", "auth:7", "auth" or "" means to the unit."""
    number = text.rpartition(":")[2]
    if names.is_number(number):
        # By its id, a dying relation is still there for a unit that has not left it.
        found = [
            side
            for side in queries.sides(state, unit, waiting=True)
            if side.id == int(number)
            and (not queries.is_dying(side.relation) or state.get(Scope, f"{unit.name}/{side.id}"))
        ]
    else:
        found = _current_sides(state, unit, text)
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidInput(f"{unit.name} has several relations there; choose one with -r: {_labels(found)}")
    hint = f"{unit.name} has {_labels(live) if (live := live_sides(state, unit)) else 'no relations'}"
    raise NotFound(
        f"invalid value {names.quote(text)} for option -r: relation not found; {hint}", Reason.RELATION_NOT_FOUND
    )


def live_sides(state: State, unit: Unit, endpoint: str = "") -> list[Side]:
    return [
        side
        for side in queries.sides(state, unit, waiting=True)
        if endpoint in ("", side.endpoint) and not queries.is_dying(side.relation) and not side.is_implicit
    ]


def _current_sides(state: State, unit: Unit, endpoint: str) -> list[Side]:
    """The live relations or, for a departing unit that has none there, the dying ones that it has yet to leave."""
    if (live := live_sides(state, unit, endpoint)) or not queries.is_dying(unit):
        return live
    return [
        side
        for side in queries.sides(state, unit)
        if endpoint in ("", side.endpoint) and not side.is_implicit and state.get(Scope, f"{unit.name}/{side.id}")
    ]


def has_endpoint(state: State, unit: Unit, name: str) -> bool:
    return name in _endpoints(state, unit)


def remote_units(state: State, unit: Unit, side: Side) -> list[str]:
    present = [
        bag.owner
        for bag in state.find(tables.UNIT_BAGS_OF_SIDE, f"{side.id}/{side.remote.application}")
        if bag.present and bag.owner != unit.name and queries.may_read(state, unit, side, bag.owner)
    ]
    return sorted(present, key=names.natural)


def get(state: State, request: GetBagRequest) -> BagValues:
    unit = acting_unit(state, request.actor)
    side = find_side(state, unit, request.relation)
    owners = owners_meant(state, unit, side, request)
    if len(owners) > 1:
        raise InvalidInput(f"{side.remote.application} has several units here; name one of {names.listing(owners)}")
    return read(state, unit, side, owners[0]) if owners else BagValues(relation=side.id, endpoint=side.endpoint)


def owners_meant(state: State, unit: Unit, side: Side, request: GetBagRequest) -> list[str]:
    if request.application:
        return [names.application_of(request.owner) or side.remote.application]
    if request.owner and not names.is_valid("unit", request.owner):
        raise InvalidInput(f"expected a unit's name, not {names.quote(request.owner)}; pass --app for an application")
    return [request.owner] if request.owner else remote_units(state, unit, side)


def read(state: State, unit: Unit, side: Side, owner: str) -> BagValues:
    members = {side.local.application, side.remote.application}
    if names.application_of(owner) not in members:
        raise NotFound(f"{names.quote(owner)} is not in relation {_labels([side])}; it joins {names.listing(members)}")
    if not queries.may_read(state, unit, side, owner):
        raise PermissionDenied(f"permission denied: {unit.name} may not read the data of {owner} in {_labels([side])}")
    if owner == unit.name:
        bag = databags.bag_or_defaults(state, side, databags.owner_for(unit, application=False))
    else:
        if names.is_unit(owner) and not (state.get(Bag, f"{side.id}/{owner}") or state.get(Unit, owner)):
            # Not through `lookup`, whose help would name units that this one may not know of.
            raise names.not_found("unit", owner, remote_units(state, unit, side))
        bag = queries.bag(state, side.id, owner)
    return BagValues(relation=side.id, endpoint=side.endpoint, owner=owner, values=bag.values, version=bag.version)


def write(txn: Txn, request: SetBagRequest) -> SetBagReply:
    if request.HasField("condition"):
        raise InvalidInput("cannot take a condition in RelationData.Set; call RelationData.SetWhile")
    return _write(txn, request)


def write_while(txn: Txn, request: SetBagRequest) -> SetBagReply:
    conditions.check_write(request.condition, request.values, request.application)
    return _write(txn, request)


def as_write(state: State, unit: Unit, request: SetBagRequest) -> BagWrite:
    call = BagWrite(application=request.application, values=request.values)
    if request.HasField("condition"):
        call.condition.CopyFrom(request.condition)
    if request.all:
        call.endpoint = _endpoint_for_all(state, unit, request.relation)
    else:
        call.relation = find_side(state, unit, request.relation).id
    return call


def _write(txn: Txn, request: SetBagRequest) -> SetBagReply:
    unit = _act(txn, request.actor)
    call = as_write(txn, unit, request)
    if request.application and not queries.is_leader(txn, unit):
        raise PermissionDenied(f"cannot write relation settings: {unit.name} is not the leader")
    if request.expect:
        databags.check_expected(txn, unit, call, request.expect, databags.Pending())
    changed = ties.publish(txn, unit, [call])
    progress = queries.progress(txn, unit)
    if progress.HasField("running") or progress.pause.HasField("writes"):
        overtakes = txn.get(OutOfBandWrites, unit.name) or OutOfBandWrites()
        # A mere heartbeat stores nothing, unless there is a buffered write for it to overtake.
        if changed or not call.condition.ttl or overtakes.races_heartbeat:
            databags.record_out_of_band(txn, unit, [call])
    return SetBagReply(changed=changed)


def list_relations(state: State, request: ListRelationsRequest) -> ListRelationsReply:
    unit = acting_unit(state, request.actor)
    if request.HasField("relation"):
        sides = [find_side(state, unit, request.relation)]
    else:
        sides = _current_sides(state, unit, request.endpoint)
    reply = ListRelationsReply()
    for side in sides:
        reply.relations.add(
            id=side.id,
            endpoint=side.endpoint,
            remote_application=side.remote.application,
            remote_model=side.relation.link.model or queries.model(state).uuid,
            remote_units=remote_units(state, unit, side),
        )
    return reply


def wake(txn: Txn, request: WakeRequest) -> Notes:
    if not (math.isfinite(request.after) and request.after >= 0):
        raise InvalidInput("cannot wake a unit in the past; give a delay of 0s or more")
    unit = _act(txn, request.actor)
    workload.request_update(txn, unit, request.after)
    if request.after and sum(timer.due > txn.now for timer in queries.need(txn, Wake, unit.name).timers) > MAX_TIMERS:
        raise Refused(f"cannot wake {unit.name}: it has {MAX_TIMERS} timers; use the same delay to join one")
    return Notes()


def _act(txn: Txn, actor: Actor) -> Unit:
    unit = acting_unit(txn, actor)
    txn.cause.out_of_band = True
    if txn.cause.actor == f"machine-{unit.machine}":
        txn.cause.actor = unit.name
    return unit


def _endpoint_for_all(state: State, unit: Unit, text: str) -> str:
    if has_endpoint(state, unit, text):
        return text
    if not text or names.is_number(text.rpartition(":")[2]):
        return find_side(state, unit, text).endpoint
    raise names.not_found("endpoint", text, _endpoints(state, unit))


def _endpoints(state: State, unit: Unit) -> list[str]:
    return [endpoint.name for endpoint in queries.charm(state, queries.application_of(state, unit).charm).endpoints]


def _labels(sides: list[Side]) -> str:
    return names.listing(f"{side.endpoint}:{side.id}" for side in sides)
