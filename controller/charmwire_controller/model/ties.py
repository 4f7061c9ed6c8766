"""Ties: relation data that is in its bags only while a condition holds.

A Tie record keeps the values, and the bags follow its state in the same transaction, so consumers read ordinary bags.
The unit's agent reports the state. The controller decides it only for a lost machine and for a heartbeat.
"""

import collections
from collections.abc import Iterable, Sequence

from charmwire import conditions, limits
from charmwire.errors import InvalidInput, Refused
from charmwire.state import queries, tables
from charmwire.state.queries import Side
from charmwire.state.snapshot import State, copy
from charmwire.v1.agent_pb2 import TieReport
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.events_pb2 import TieChanged
from charmwire.v1.records_pb2 import Bag, Presence, Relation, Unit
from charmwire.v1.steps_pb2 import BagWrite, OutOfBandWrites
from charmwire.v1.ties_pb2 import Observation, Tie
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, databags, fencing, leadership, machine_input, workload
from charmwire_controller.model.timing import Timing

MAX_TIES_A_UNIT = 256
# Keeps a transaction small. What is left over is the next pass's.
_TIES_A_PASS = 50
_OBSERVED = (Tie.HOLDING, Tie.FAILING, Tie.DAMPED)

_NOT_WITHDRAWN = tables.Index(Tie, lambda tie: [] if conditions.is_withdrawn(tie) else [True])
_ABOUT_RELATION = tables.Index(
    Tie,
    lambda tie: {
        relation
        for entry in tie.entries
        for relation in (entry.except_relations if entry.endpoint else [entry.relation])
    },
)

# A relation's id or an endpoint's name, and a key.
_Slot = tuple[int | str, str]


def publish(txn: Txn, unit: Unit, calls: Sequence[BagWrite], out_of_band: OutOfBandWrites | None = None) -> bool:
    """Carry out relation-set calls, with or without conditions. Returns whether a bag or a tie changed."""
    for call in calls:
        if call.HasField("condition"):
            conditions.check_write(call.condition, call.values, call.application)
    pending = databags.net_effect(txn, unit, calls, out_of_band)
    stored = txn.find(tables.TIES_OF_UNIT, unit.name)
    if not stored and not any(call.HasField("condition") for call in calls):
        return databags.publish(txn, pending)
    rebinding = _Rebinding(txn, unit, stored, pending)
    changed = rebinding.store()
    changed |= databags.publish(txn, pending)
    for tie in rebinding.revived:
        _write_bags(txn, unit, tie)
    for relation in sorted(rebinding.excepted):
        # A bag that is not stored would go on following the endpoint's values.
        txn.put(txn.get(Bag, f"{relation}/{unit.name}") or Bag(relation=relation, owner=unit.name))
    return changed


def as_visible(state: State, unit: Unit, calls: Iterable[BagWrite]) -> list[BagWrite]:
    """A hook's buffered writes as the plain writes that they would amount to now."""
    ties = state.find(tables.TIES_OF_UNIT, unit.name)
    plain = [copy(call) for call in calls]
    for call in plain:
        call.values.update(dict(conditions.visible_values(ties, call)))
        call.ClearField("condition")
    return plain


def has_ttl(state: State, unit: Unit, keys: Iterable[str]) -> bool:
    """Whether any of the keys depends on a heartbeat, in any of the unit's bags."""
    ties = state.find(tables.TIES_OF_UNIT, unit.name)
    return not {entry.key for tie in ties if tie.condition.ttl for entry in tie.entries}.isdisjoint(keys)


class _Rebinding:
    """Moves each written key to the tie of the call that won it, or out of its tie if that call was a plain one."""

    def __init__(self, txn: Txn, unit: Unit, stored: list[Tie], pending: databags.Pending) -> None:
        self._txn, self._unit, self._pending = txn, unit, pending
        self._owner = databags.owner_for(unit, application=False)
        self._ties = {tie.id: copy(tie) for tie in sorted(stored, key=lambda each: each.id)}
        self._entries: dict[_Slot, tuple[Tie, Tie.Entry]] = {
            (conditions.place_of(entry), entry.key): (self._ties[tie.id], copy(entry))
            for tie in stored
            for entry in tie.entries
        }
        # By the `id` of a call with a condition.
        self._tie_of: dict[int, Tie] = {}
        self._calls: dict[int, BagWrite] = {}
        # By the id of a tie: the stored ties that it has taken keys from.
        self._predecessors: dict[int, dict[int, Tie]] = collections.defaultdict(dict)
        self._stored = {tie.id: tie for tie in stored}
        # The relations that have just been excepted from an endpoint's tie.
        self.excepted: set[int] = set()
        # The expired ties that a heartbeat has brought back.
        self.revived: list[Tie] = []

    def store(self) -> bool:
        """Store the ties, and take what is withdrawn out of the pending values. Returns whether a tie changed."""
        # Endpoints first, since a write to one relation is an exception to them.
        for place, winners in sorted(self._pending.winners.items(), key=lambda each: isinstance(each[0], int)):
            for key, call in winners.items():
                self._bind(place, key, call)
        for tie in self._ties.values():
            tie.ClearField("entries")
        for _, (tie, entry) in sorted(self._entries.items(), key=lambda each: (str(each[0][0]), each[0][1])):
            tie.entries.append(entry)
        if sum(bool(tie.entries) for tie in self._ties.values()) > MAX_TIES_A_UNIT:
            raise Refused(
                f"cannot tie more values of {self._unit.name}: it has {MAX_TIES_A_UNIT} conditions; "
                "use one condition for several keys, or --all"
            )
        for tie_id, call in self._calls.items():
            self._settle(self._ties[tie_id], call)
        self._hide_withdrawn()
        changed = [tie for tie in self._ties.values() if tie != self._stored.get(tie.id)]
        for tie in changed:
            if tie.ByteSize() > limits.MAX_MAP_BYTES:
                raise limits.map_too_large(f"the values that {self._unit.name} ties to one condition")
            _put_or_delete(self._txn, tie)
        return bool(changed)

    def _bind(self, place: int | str, key: str, call: BagWrite) -> None:
        before = self._entries.pop((place, key), None)
        if isinstance(place, int) and not call.endpoint:
            before = self._except(place, key) or before
        if not (call.HasField("condition") and call.values[key]):
            return
        tie = self._tie_for(call)
        if before and before[0].id in self._stored:
            self._predecessors[tie.id][before[0].id] = self._stored[before[0].id]
        if place != conditions.place_of(call):
            return  # The endpoint's entry covers this relation.
        entry = Tie.Entry(key=key, value=call.values[key])
        if call.endpoint:
            entry.endpoint = call.endpoint
            # An out-of-band write to one relation may have overtaken a hook's write to all.
            reached = databags.targets(self._txn, self._unit, call)
            entry.except_relations.extend(
                sorted(side.id for side in reached if self._pending.winners[side.id].get(key) is not call)
            )
            self.excepted.update(entry.except_relations)
        else:
            entry.relation = call.relation
        self._entries[place, key] = tie, entry

    def _except(self, relation: int, key: str) -> tuple[Tie, Tie.Entry] | None:
        """Take the relation out of its endpoint's entry for the key. Returns that entry, if it covered the relation."""
        side, _ = self._pending.bags[relation, self._owner]
        found = self._entries.get((side.endpoint, key))
        if found is None or relation in found[1].except_relations:
            return None
        found[1].except_relations[:] = sorted([*found[1].except_relations, relation])
        self.excepted.add(relation)
        return found

    def _tie_for(self, call: BagWrite) -> Tie:
        if id(call) not in self._tie_of:
            if (tie := conditions.tie_of(self._ties.values(), call)) is None:
                txn = self._txn
                tie = Tie(
                    unit=self._unit.name,
                    id=counters.next_id(txn),
                    condition=call.condition,
                    since=txn.now,
                    created=txn.now,
                    cause=txn.cause,
                )
                self._ties[tie.id] = tie
            self._tie_of[id(call)], self._calls[tie.id] = tie, call
        return self._tie_of[id(call)]

    def _settle(self, tie: Tie, call: BagWrite) -> None:
        """Give a new tie its first state if that is known, and revive an expired one whose heartbeat this is."""
        txn, is_new = self._txn, tie.id not in self._stored
        predecessors = self._predecessors[tie.id].values()
        if is_new:
            # Or a workload that crashes at every start would escape damping by its new pid.
            tie.withdrawals.extend(max((list(each.withdrawals)[::-1] for each in predecessors), default=[])[::-1])
        seen = Observation(state=Tie.HOLDING, time=txn.now) if tie.condition.ttl else call.observation
        if not (is_new or tie.condition.ttl) or not tie.entries or not _is_credible(txn, self._unit, seen):
            return
        if seen.state == tie.state or (seen.state == Tie.HOLDING and conditions.is_flapping(tie, txn.now)):
            return
        is_news = not (is_new and seen.state == Tie.HOLDING and any(each.state == seen.state for each in predecessors))
        _change_state(txn, self._unit, tie, seen.state, seen.reason, wake=is_news)
        if not is_new:
            self.revived.append(tie)

    def _hide_withdrawn(self) -> None:
        txn, owner = self._txn, self._owner
        for place, winners in self._pending.winners.items():
            if isinstance(place, str):
                values = self._pending.defaults[place, owner]
                present = databags.endpoint_defaults(txn, owner, place).values
            else:
                side, values = self._pending.bags[place, owner]
                present = databags.bag_or_defaults(txn, side, owner).values
            for key, call in winners.items():
                tie = self._tie_of.get(id(call))
                # Until its first check, tying a value that is published already must not make it blink.
                if tie and tie.state != Tie.HOLDING and (tie.state, present.get(key)) != (Tie.UNCHECKED, values[key]):
                    values[key] = ""


def report(txn: Txn, request: TieReport) -> Notes:
    """Take what an agent has observed, unless the tie has moved on since it looked."""
    seen = request.observation
    unit, stored = txn.get(Unit, request.unit), txn.get(Tie, f"{request.unit}/{request.tie}")
    if not (unit and stored and stored.version == request.version and _is_credible(txn, unit, seen)):
        return Notes()
    tie = copy(stored)
    if conditions.parse(tie.condition).kind == conditions.Kind.PID and not tie.condition.process:
        tie.condition.process = machine_input.one_line(seen.process)
    txn.cause.actor, txn.cause.out_of_band = unit.name, True
    _change_state(txn, unit, tie, seen.state, seen.reason)
    _write_bags(txn, unit, txn.put(tie))
    return Notes()


def withdraw_lost(txn: Txn, machine: str, timing: Timing) -> None:
    """Withdraw a machine's values if it is lost, by the rule that replaces its leaders."""
    # Looking at the base keeps the ties that stay out of this transaction's guards.
    state, lost = txn.base, []
    if (state.get(Presence, machine) or Presence()).connected or not state.has(_NOT_WITHDRAWN, True):
        return
    for unit in state.find(tables.UNITS_ON_MACHINE, machine):
        for tie in state.find(tables.TIES_OF_UNIT, unit.name):
            if not conditions.is_withdrawn(tie) and leadership.is_silent(state, unit, timing):
                lost.append((tie.id, unit))
    for tie_id, unit in sorted(lost, key=lambda each: each[0])[:_TIES_A_PASS]:
        if (stored := txn.get(Tie, f"{unit.name}/{tie_id}")) and leadership.is_silent(txn, unit, timing):
            tie = copy(stored)
            _change_state(txn, unit, tie, Tie.LOST, f"machine {unit.machine} is lost", wake=False)
            _write_bags(txn, unit, txn.put(tie))


def forget_relation(txn: Txn, relation: Relation) -> None:
    for stored in txn.find(_ABOUT_RELATION, relation.id):
        tie = copy(stored)
        del tie.entries[:]
        for entry in stored.entries:
            if conditions.place_of(entry) != relation.id:
                kept = tie.entries.add()
                kept.CopyFrom(entry)
                kept.except_relations[:] = [each for each in entry.except_relations if each != relation.id]
        _put_or_delete(txn, tie)


def _is_credible(txn: Txn, unit: Unit, seen: Observation) -> bool:
    """Every condition implies that the machine is not lost, and only a recent check can say that one holds."""
    if seen.state not in (Tie.UNCHECKED, *_OBSERVED):
        raise InvalidInput("invalid observation: its state is unknown")
    if seen.state != Tie.HOLDING:
        return seen.state != Tie.UNCHECKED
    presence = txn.get(Presence, unit.machine)
    is_there = presence is not None and (presence.connected or txn.now - presence.since < leadership.SILENCE)
    return is_there and txn.now - seen.time < conditions.FRESH


def _change_state(txn: Txn, unit: Unit, tie: Tie, state: Tie.State.ValueType, reason: str, wake: bool = True) -> None:
    """Edit the draft, and tell the journal and the unit's charm. The caller stores it and writes the bags."""
    before, reason = tie.state, "" if state == Tie.HOLDING else machine_input.one_line(reason)
    if (before, tie.reason) == (state, reason):
        return
    if Tie.HOLDING in (before, state):
        tie.since = txn.now
    if (before, state) == (Tie.HOLDING, Tie.FAILING):
        tie.withdrawals[:] = [*tie.withdrawals, txn.now][-conditions.FLAP_COUNT :]
    tie.state, tie.reason = state, reason
    tie.version += 1
    keys = sorted({entry.key[:200] for entry in tie.entries})[:200]
    event = fencing.event(unit)
    event.tie_changed.CopyFrom(
        TieChanged(tie=tie.id, condition=conditions.describe(tie.condition), keys=keys, state=state, reason=reason)
    )
    txn.emit(event)
    if not wake or before == state or queries.is_dying(unit):
        return
    if before != Tie.UNCHECKED or state == Tie.HOLDING:
        workload.request_update(txn, unit)
    elif state == Tie.FAILING and conditions.parse(tie.condition).kind == conditions.Kind.PID:
        # Any other workload may still be starting. This one has crashed, and a restart at once would spin.
        workload.request_update(txn, unit, conditions.FLAP_HOLD)


def _write_bags(txn: Txn, unit: Unit, tie: Tie) -> None:
    """Publish or withdraw the tie's values, as its state says."""
    owner, pending = databags.owner_for(unit, application=False), databags.Pending()
    for entry in tie.entries:
        value, excepted = entry.value if tie.state == Tie.HOLDING else "", set(entry.except_relations)
        if entry.endpoint:
            pending.defaults.setdefault((entry.endpoint, owner), {})[entry.key] = value
        for side in (*databags.targets(txn, unit, entry), *(() if value else _dying_with(txn, unit, entry))):
            if side.id not in excepted:
                pending.bags.setdefault((side.id, owner), (side, {}))[1][entry.key] = value
    databags.publish(txn, pending)


def _dying_with(state: State, unit: Unit, entry: Tie.Entry) -> list[Side]:
    """The endpoint's dying relations that hold the value. No write to all reaches them, but they must not keep it."""
    dying = (side for side in queries.sides(state, unit) if queries.is_dying(side.relation))
    return [
        side
        for side in dying
        if side.endpoint == entry.endpoint
        and queries.bag(state, side.id, unit.name).values.get(entry.key) == entry.value
    ]


def _put_or_delete(txn: Txn, tie: Tie) -> None:
    if tie.entries:
        txn.put(tie)
    else:
        txn.delete_all([tie])
