"""Committing a hook's buffered writes, and previewing those of a paused hook. `databags` merges relation data."""

from charmwire import conditions, limits, names
from charmwire.errors import Refused
from charmwire.ports import Span
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.gates_pb2 import PausedUnit
from charmwire.v1.records_pb2 import PortRange, Ports, Unit, UnitState
from charmwire.v1.steps_pb2 import BagWrite, OutOfBandWrites, Writes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags, leadership, machine_input, storage, ties
from charmwire_controller.model.secrets import hooks as secret_hooks


def publish(txn: Txn, unit: Unit, writes: Writes) -> None:
    machine_input.check_writes(writes)
    if any(call.application for call in writes.bags):
        leadership.require(txn, unit, "write relation settings", writes.leader_epoch)
    if writes.bags:
        ties.publish(txn, unit, writes.bags, txn.get(OutOfBandWrites, unit.name))
    if writes.state or writes.state_deleted:
        _publish_state(txn, unit, writes)
    if writes.HasField("ports"):
        _publish_ports(txn, unit, writes.ports)
    if writes.add_storage and not queries.is_dying(unit):
        storage.add(txn, unit, writes.add_storage)
    if writes.HasField("secrets"):
        secret_hooks.commit(txn, unit, writes.secrets)


def paused_unit(state: State, unit: Unit) -> PausedUnit:
    """The unit's pause, with what continuing would change. That omits keys since written out of band."""
    pause = queries.progress(state, unit).pause
    paused = PausedUnit(unit=unit.name, gate=pause.gate, when=pause.when, step=pause.step, since=pause.since)
    _describe(state, unit, pause.writes, paused)
    return paused


def _describe(state: State, unit: Unit, writes: Writes, paused: PausedUnit) -> None:
    pending = databags.net_effect(state, unit, writes.bags, state.get(OutOfBandWrites, unit.name))
    places = [
        (side.id, side.endpoint, owner, databags.bag_or_defaults(state, side, owner).values, values)
        for (_, owner), (side, values) in pending.bags.items()
    ]
    future = [
        (None, endpoint, owner, databags.endpoint_defaults(state, owner, endpoint).values, values)
        for (endpoint, owner), values in pending.defaults.items()
    ]
    for relation, endpoint, owner, before, values in (*places, *future):
        for key in sorted(values):
            if (old := before.get(key, "")) != values[key]:
                paused.changes.add(
                    relation=relation, endpoint=endpoint, owner=owner.name, key=key, old=old, new=values[key]
                )
    winners = ((key, call) for each in pending.winners.values() for key, call in each.items())
    tied = {(key, conditions.describe(call.condition)) for key, call in winners if _ties(call, key)}
    paused.other_changes.extend(f"ties {names.quote(key)} to {condition}" for key, condition in sorted(tied))
    paused.other_changes.extend(f"sets state {names.quote(key)}" for key in sorted(writes.state))
    paused.other_changes.extend(f"deletes state {names.quote(key)}" for key in writes.state_deleted)
    if writes.HasField("ports"):
        spans = ", ".join(str(Span.of(each)) for each in writes.ports.ranges)
        paused.other_changes.append(f"leaves open: {spans or 'no ports'}")
    paused.other_changes.extend(f"adds {count} of storage {name}" for name, count in sorted(writes.add_storage.items()))
    paused.other_changes.extend(secret_hooks.describe_writes(writes.secrets))


def _ties(call: BagWrite, key: str) -> bool:
    return call.HasField("condition") and bool(call.values[key])


def _publish_state(txn: Txn, unit: Unit, writes: Writes) -> None:
    with txn.edit(UnitState(unit=unit.name)) as kept:
        for key in writes.state_deleted:
            kept.values.pop(key, None)
        kept.values.update(writes.state)
        limits.check_map_size(f"the state of {unit.name}", kept.values)


def _publish_ports(txn: Txn, unit: Unit, ports: Ports) -> None:
    # The tool has checked too, but a parallel action or a held hook may have opened the same port since.
    for other in txn.base.find(tables.UNITS_ON_MACHINE, unit.machine):
        theirs = txn.get(Ports, other.name) if other.name != unit.name else None
        if theirs and (own := _first_overlap(ports, theirs)):
            raise Refused(f"cannot open {Span.of(own)}: {other.name} has it open on the same machine")
    if ports.ranges:
        txn.put(Ports(unit=unit.name, ranges=ports.ranges))
    else:
        txn.delete(Ports, unit.name)


def _first_overlap(own: Ports, theirs: Ports) -> PortRange | None:
    """One of our ranges that shares a port with one of theirs, found in one sweep from the lowest port up."""
    ranges = [(each, ports is own) for ports in (own, theirs) for each in ports.ranges]
    # By protocol and side, the range so far that reaches highest.
    highest: dict[tuple[str, bool], PortRange] = {}
    for each, is_own in sorted(ranges, key=lambda pair: pair[0].first):
        if (other := highest.get((each.protocol, not is_own))) and Span.of(other).overlaps(Span.of(each)):
            return each if is_own else other
        if each.last > highest.setdefault((each.protocol, is_own), each).last:
            highest[each.protocol, is_own] = each
    return None
