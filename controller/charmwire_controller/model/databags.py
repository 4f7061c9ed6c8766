"""Databags: merging writes into them, and dropping those of departed units.

Writes merge key by key, and for one key the later call wins, whenever it commits. A departed unit's bag stays until
every unit that knew of it has run its departed hook.
"""

import dataclasses
from collections.abc import Iterable, Mapping, MutableMapping

from google.protobuf.message import Message

from charmwire import limits, names, settings
from charmwire.errors import ExpectationFailed, InvalidInput
from charmwire.state import queries, tables
from charmwire.state.queries import Side
from charmwire.state.snapshot import State, copy
from charmwire.uniter.progress import runs
from charmwire.v1.events_pb2 import BagChanged, Event
from charmwire.v1.records_pb2 import Bag, EndpointDefaults, Relation, Unit
from charmwire.v1.steps_pb2 import BagWrite, OutOfBandWrites, Progress, SeenRemoteUnit
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import key_writes


@dataclasses.dataclass(frozen=True)
class Owner:
    """The unit or application that a bag belongs to."""

    name: str
    id: int


def owner_for(unit: Unit, application: bool) -> Owner:
    return Owner(names.application_of(unit.name), unit.application_id) if application else Owner(unit.name, unit.id)


def merge(target: MutableMapping[str, str], values: Mapping[str, str]) -> list[str]:
    """An empty value deletes its key. Returns the keys that changed."""
    changed = sorted(key for key, value in values.items() if target.get(key, "") != value)
    for key in changed:
        if values[key]:
            target[key] = values[key]
        else:
            del target[key]
    return changed


def endpoint_defaults(state: State, owner: Owner, endpoint: str) -> EndpointDefaults:
    """The values from `relation-set --all`, which the endpoint's future relations start with."""
    return state.get(EndpointDefaults, f"{owner.id}/{endpoint}") or EndpointDefaults(
        owner_id=owner.id, endpoint=endpoint
    )


def bag_or_defaults(state: State, side: Side, owner: Owner) -> Bag:
    """The owner's bag. One that has not been stored yet holds the owner's endpoint defaults."""
    stored = state.get(Bag, f"{side.id}/{owner.name}")
    return stored or Bag(
        relation=side.id, owner=owner.name, values=endpoint_defaults(state, owner, side.endpoint).values
    )


def write(txn: Txn, side: Side, owner: Owner, values: Mapping[str, str]) -> bool:
    """Merge the values into a bag. A write that alters nothing wakes nobody."""
    stored = queries.bag(txn, side.id, owner.name)
    bag = copy(bag_or_defaults(txn, side, owner))
    changed = merge(bag.values, values)
    keys = changed if stored.version else sorted(bag.values)
    if not (keys or changed):
        return False
    # Counting key by key takes long in a large bag, and a record is never smaller than its keys and values.
    if bag.ByteSize() > limits.MAX_MAP_BYTES:
        limits.check_map_size(f"the data of {owner.name} in relation {side.endpoint}:{side.id}", bag.values)
    bag.version += 1
    bag.cause.CopyFrom(txn.cause)
    key_writes.record(bag, stored.writes, keys, txn.now)
    txn.put(bag)
    txn.emit(_event(side.local, bag, keys))
    return bool(changed)


def replace(txn: Txn, end: Relation.End, bag: Bag) -> None:
    """Store the latest copy of another model's bag."""
    stored = queries.bag(txn, bag.relation, bag.owner)
    old, new = stored.values, bag.values
    keys = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    key_writes.record(bag, stored.writes, keys, txn.now)
    event = _event(end, bag, keys)
    event.cause.CopyFrom(bag.cause)
    txn.put(bag)
    txn.emit(event)


def _event(end: Relation.End, bag: Bag, keys: list[str]) -> Event:
    change = BagChanged(
        owner=bag.owner,
        endpoint=end.endpoint.name,
        keys=[key[:200] for key in keys[:200]],
        out_of_band=bag.cause.out_of_band,
        writer=bag.cause.actor,
        version=bag.version,
    )
    unit = bag.owner if names.is_unit(bag.owner) else ""
    return Event(application=end.application, unit=unit, relation=bag.relation, bag_changed=change)


def write_addresses(txn: Txn, side: Side, unit: Unit, *, keep_own: bool = False) -> None:
    """With `keep_own`, an address that the unit has published by itself stays."""
    address = queries.facts(txn, unit.machine).address
    subnets = ",".join(settings.egress_subnets(queries.model(txn), side.relation, address))
    values = {"ingress-address": address, "private-address": address, "egress-subnets": subnets}
    owner = owner_for(unit, application=False)
    kept = bag_or_defaults(txn, side, owner).values if keep_own else ()
    write(txn, side, owner, {key: value for key, value in values.items() if key not in kept})


def targets(state: State, unit: Unit, call: BagWrite | Tie.Entry) -> list[Side]:
    """The relations that a relation-set reaches. A hook's relation may have gone since it was forced."""
    if call.endpoint:
        sides = queries.sides(state, unit, waiting=True)
        return [side for side in sides if side.endpoint == call.endpoint and not queries.is_dying(side.relation)]
    relation = state.get(Relation, call.relation)
    if relation is None or all(end.application_id != unit.application_id for end in relation.ends):
        return []
    return [queries.side(relation, unit.application_id)]


@dataclasses.dataclass
class Pending:
    """The net effect of some relation-set calls: for each bag and endpoint, the values that win."""

    bags: dict[tuple[int, Owner], tuple[Side, dict[str, str]]] = dataclasses.field(default_factory=dict)
    defaults: dict[tuple[str, Owner], dict[str, str]] = dataclasses.field(default_factory=dict)
    # For the unit's own data, by relation id or endpoint and then by key: the call whose value wins.
    winners: dict[int | str, dict[str, BagWrite]] = dataclasses.field(default_factory=dict)


def net_effect(
    state: State, unit: Unit, calls: Iterable[BagWrite], out_of_band: OutOfBandWrites | None = None
) -> Pending:
    """Fold relation-set calls together. A hook's write of a key loses to an out-of-band write called after it."""
    orders = (out_of_band or OutOfBandWrites()).orders

    def last_order(place: int | str, call: BagWrite, key: str) -> int:
        return orders.get(tables.out_of_band_key(place, call.application, key), 0)

    pending = Pending()

    def fold(call: BagWrite, into: dict[str, str], *places: int | str) -> None:
        surviving = {
            key: value
            for key, value in call.values.items()
            if not orders or all(last_order(place, call, key) <= call.order for place in places)
        }
        into.update(surviving)
        if not call.application:
            pending.winners.setdefault(places[0], {}).update(dict.fromkeys(surviving, call))

    for call in calls:
        owner = owner_for(unit, call.application)
        if "" in call.values:
            raise InvalidInput("a relation key cannot be empty")
        if call.endpoint:
            names.check("endpoint", call.endpoint)
            fold(call, pending.defaults.setdefault((call.endpoint, owner), {}), call.endpoint)
        for side in targets(state, unit, call):
            fold(call, pending.bags.setdefault((side.id, owner), (side, {}))[1], side.id, side.endpoint)
    return pending


def publish(txn: Txn, pending: Pending) -> bool:
    # Bags before endpoint defaults: a bag that is not stored yet must start from the old ones to see what changed.
    changed = [write(txn, side, owner, values) for (_, owner), (side, values) in pending.bags.items()]
    for (endpoint, owner), values in pending.defaults.items():
        kept = copy(endpoint_defaults(txn, owner, endpoint))
        changed.append(bool(merge(kept.values, values)))
        limits.check_map_size(f"the values that {owner.name} keeps for {endpoint}", kept.values)
        if kept.values:
            txn.put(kept)
        else:
            txn.delete_all([kept])
    return any(changed)


def check_expected(state: State, unit: Unit, call: BagWrite, expect: Mapping[str, str], earlier: Pending) -> None:
    """The expectation must hold in every bag that the call reaches, or in the endpoint defaults if it reaches none."""
    owner = owner_for(unit, call.application)
    holders = [
        {**bag_or_defaults(state, side, owner).values, **earlier.bags.get((side.id, owner), (side, {}))[1]}
        for side in targets(state, unit, call)
    ] or [{**endpoint_defaults(state, owner, call.endpoint).values, **earlier.defaults.get((call.endpoint, owner), {})}]
    for values in holders:
        for key in sorted(expect):
            if (found := values.get(key, "")) != expect[key]:
                now, wanted = (names.quote(value, 60) if value else "unset" for value in (found, expect[key]))
                raise ExpectationFailed(
                    f"nothing was written: expected {names.quote(key)} to be {wanted}, but it is {now}"
                )


def record_out_of_band(txn: Txn, unit: Unit, calls: Iterable[BagWrite]) -> None:
    """Record these keys, changed or not, so that they win over what a hook of the unit has buffered so far."""
    with txn.edit(OutOfBandWrites(unit=unit.name)) as out_of_band:
        out_of_band.count += 1
        for call in calls:
            place = call.endpoint or call.relation
            for key in call.values:
                out_of_band.orders[tables.out_of_band_key(place, call.application, key)] = out_of_band.count


def _bags_needed_by(record: Message | None) -> set[str]:
    """Their keys. A joined hook needs its remote unit's bag before there is any SeenRemoteUnit."""
    if isinstance(record, SeenRemoteUnit):
        return {f"{record.relation}/{record.remote_unit}"}
    if isinstance(record, Progress):
        steps = (record.unfinished, record.pause.step, *(run.step for run in runs(record)))
        return {f"{step.relation}/{step.remote_unit}" for step in steps if step.remote_unit}
    return set()


_TOLD_OF = tables.Index(SeenRemoteUnit, _bags_needed_by)
_HOOKS_ABOUT = tables.Index(Progress, _bags_needed_by)


def has_left(state: State, relation: int, unit: str) -> bool:
    """Whether the unit has gone for good, or is another model's and not there now. Nobody may then hear it join."""
    bag = queries.bag(state, relation, unit)
    return not bag.present and (bag.remote or state.get(Unit, unit) is None)


def drop_if_departed(txn: Txn, bag: Bag) -> None:
    """Delete the bag of a unit that has left, once nobody has yet to hear of that."""
    # No guard on other units' progress: once a unit has left, nobody who does not need its bag can come to.
    state, key = txn.base, tables.key_of(bag)
    if not has_left(state, bag.relation, bag.owner) or state.has(_TOLD_OF, key) or state.has(_HOOKS_ABOUT, key):
        return
    # A dying relation takes its bags with it, and until then its broken hooks may read them.
    relation = txn.get(Relation, bag.relation)
    if relation is None or queries.is_dying(relation):
        return
    txn.delete(Bag, key)
    with txn.edit(relation) as draft:
        for end in draft.ends:
            if end.application == names.application_of(bag.owner):
                end.dropped_below = max(end.dropped_below, names.unit_number(bag.owner) + 1)
