"""Whether `ctl wait` is done, has failed or is pending at one revision, and what it still waits for."""

import dataclasses
import heapq
from collections.abc import Iterable, Iterator, Mapping

from charmwire import names
from charmwire.conditions import summary
from charmwire.errors import InvalidInput
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import EndpointDefaults, Machine, Presence, Unit
from charmwire.v1.reports_pb2 import Activity, DataCondition, TieStatus, WaitProgress, WaitRequest
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.model import links, lookup, tombstones
from charmwire_controller.views import conditions, settled, tied, workload

MOST_LISTED = 50
# Each is a look at all of an application's units.
MAX_CONDITIONS = 20
# How many of the units that have not published are asked why. Those that have failed or are paused come first.
_MOST_EXAMINED = 200


@dataclasses.dataclass(frozen=True)
class Wait:
    state: State
    shared: State
    now: float
    request: WaitRequest
    models: links.Models | None = None

    def check(self) -> None:
        """Raise if the request names something that cannot come about."""
        if self.request.status and self.request.status not in workload.STATES:
            raise InvalidInput(
                f"cannot wait for status {names.quote(self.request.status)}"
                + names.suggestion(self.request.status, workload.STATES)
            )
        if len(self.request.data) > MAX_CONDITIONS:
            raise InvalidInput(f"cannot wait for more than {MAX_CONDITIONS} keys at once; wait in several commands")
        for name in dict.fromkeys(self.request.applications):
            # An application that has just been removed is as settled as it will ever be.
            if self.request.status or not tombstones.has_gone(self.state, "application", name):
                lookup.application(self.state, name)
        for condition in self.request.data:
            application = lookup.application(self.state, condition.application)
            endpoints = [endpoint.name for endpoint in queries.charm(self.state, application.charm).endpoints]
            if condition.endpoint not in (*endpoints, queries.JUJU_INFO.name):
                raise names.not_found(f"{application.name}'s endpoint", condition.endpoint, endpoints)

    def outcome(self) -> WaitProgress.Outcome.ValueType:
        """This stops at the first obstacle, so it is far cheaper than `progress`."""
        if self._failures():
            return WaitProgress.FAILED
        if self._needs_settling and settled.is_plainly_busy(self.state, self.now, self.request.applications):
            return WaitProgress.PENDING
        if self.request.gone or any(self._obstacles()) or not all(map(self._is_met, self.request.data)):
            return WaitProgress.PENDING
        return WaitProgress.DONE

    def survey(self) -> Iterator[tuple[int, Activity | None]]:
        """Each unit's id and activity, which is most of the work of `progress`. Records may change between two."""
        named = set(self.request.applications)
        for listed in self.state.all(Unit) if self._needs_settling else ():
            if (not named or _belongs(listed, named)) and (unit := self.state.get(Unit, listed.name)):
                yield unit.id, settled.of_unit(self.state, unit, self.now)

    def progress(self, surveyed: Mapping[int, Activity | None] | None = None) -> WaitProgress:
        """The outcome is exact. With a `survey`, what is said of a pending wait's units is as old as that."""
        outcome = self.outcome()
        if outcome == WaitProgress.DONE:
            return WaitProgress(outcome=outcome, now=self.now)
        found = self._failures() or list(self._obstacles(surveyed))
        if surveyed and not found:
            found = list(self._obstacles())
        paused = [unit.name for unit in conditions.units_with(self.state, "pause")]
        named = self._named()
        return WaitProgress(
            outcome=outcome,
            now=self.now,
            activities=_most_severe(found),
            total=len(found),
            tallies=map(self._tally, self.request.data),
            holding_clock=[unit for unit in paused if names.application_of(unit) in named],
            paused=paused,
        )

    @property
    def _needs_settling(self) -> bool:
        """False for a wait that is only for data."""
        return bool(self.request.applications or self.request.status or not self.request.data)

    def _named(self) -> set[str]:
        return {*self.request.applications, *(condition.application for condition in self.request.data)}

    def _failures(self) -> list[Activity]:
        if not self.request.fail_on_error:
            return []
        named = self._named()
        units = (u for u in conditions.units_with(self.state, "failure") if workload.is_in_error(self.state, u))
        found = (conditions.unit_activity(self.state, u, self.now) for u in units if not named or _belongs(u, named))
        return list(filter(None, found))

    def _obstacles(self, surveyed: Mapping[int, Activity | None] | None = None) -> Iterator[Activity]:
        request = self.request
        if not self._needs_settling:
            return
        busy = set()
        named = set(request.applications)
        for each in settled.unsettled(self.state, self.shared, self.now, named, self.models, surveyed):
            if not (request.status == "error" and each.kind == Activity.ERROR):
                busy.add(each.subject)
                yield each
        if request.status:
            yield from (each for each in self._other_statuses() if each.subject not in busy)

    def _other_statuses(self) -> Iterator[Activity]:
        wanted, named = self.request.status, set(self.request.applications)
        for name in sorted(named):
            if not self._units(name):
                yield Activity(kind=Activity.UNMET, subject=name, text=f"has no units to be {wanted}")
        for unit in self.state.all(Unit):
            if named and not _belongs(unit, named):
                continue
            if (found := workload.unit_status(self.state, unit)).state != wanted:
                text = f"not {wanted} but {workload.describe(found)}"
                yield Activity(kind=Activity.UNMET, subject=unit.name, text=text, since=found.since, hints=found.hints)

    def _units(self, name: str) -> list[Unit]:
        holder = queries.newest_application(self.state, name)
        return self.state.find(tables.UNITS_OF_APPLICATION, holder.id) if holder else []

    def _is_met(self, condition: DataCondition) -> bool:
        return len(self._publishers(self._units(condition.application), condition)) >= max(condition.count, 1)

    def _publishers(self, units: list[Unit], condition: DataCondition) -> set[str]:
        """The units that have published, but for those whose agent has gone away: nothing vouches for their word."""
        found = _holders(self.state, units, condition)
        machines = {unit.machine for unit in units if unit.name in found and self.state.get(Presence, unit.machine)}
        away = {name for name in machines if conditions.disconnection(self.state, self.shared, Machine(name=name))}
        return found - {unit.name for unit in units if unit.machine in away}

    def _tally(self, condition: DataCondition) -> WaitProgress.Tally:
        units = self._units(condition.application)
        publishers = self._publishers(units, condition)
        published = len(publishers)
        if published >= max(condition.count, 1):
            return WaitProgress.Tally(condition=condition, published=published)
        stuck = {
            unit.id
            for unit in conditions.units_with(self.state, "failure") + conditions.units_with(self.state, "pause")
        }
        missing = (unit for unit in units if unit.name not in publishers)
        examined = heapq.nsmallest(_MOST_EXAMINED, missing, key=lambda unit: (unit.id not in stuck, unit.id))
        reasons = [self._why_unpublished(unit, condition) for unit in examined]
        if len(units) < max(condition.count, 1):
            text = f"has only {len(units)} {'unit' if len(units) == 1 else 'units'}" if units else "has no units"
            reasons.append(Activity(kind=Activity.UNMET, subject=condition.application, text=text))
        return WaitProgress.Tally(condition=condition, published=published, missing=_most_severe(reasons))

    def _why_unpublished(self, unit: Unit, condition: DataCondition) -> Activity:
        if lost := conditions.stranded(self.state, self.shared, unit):
            return lost
        if busy := conditions.unit_activity(self.state, unit, self.now):
            return busy
        if queries.is_dying(unit):
            text = "is being removed"
        elif tie := next(_ties_holding_back(self.state, unit, condition), None):
            text = summary(tie, self.now)
        elif _published_values(self.state, unit, condition):
            text = f"has published another value of {condition.key}"
        elif not _sides(self.state, unit, condition):
            text = f"its endpoint {condition.endpoint} is not related"
        else:
            text = f"has not set {condition.key}; {workload.describe(workload.unit_status(self.state, unit))}"
        return Activity(kind=Activity.UNMET, subject=unit.name, text=text)


def _belongs(unit: Unit, applications: set[str]) -> bool:
    return names.application_of(unit.name) in applications


def _most_severe(found: Iterable[Activity]) -> list[Activity]:
    return heapq.nsmallest(MOST_LISTED, found, key=lambda each: (each.kind, names.natural(each.subject)))


def _sides(state: State, unit: Unit, condition: DataCondition) -> list[queries.Side]:
    sides = queries.sides(state, unit)
    return [side for side in sides if side.endpoint == condition.endpoint and not queries.is_dying(side.relation)]


def _ties_holding_back(state: State, unit: Unit, condition: DataCondition) -> Iterator[TieStatus]:
    for relation in (None, *(side.id for side in _sides(state, unit, condition))):
        ties = tied.in_relation(state, unit, relation, condition.endpoint)
        yield from (tie for tie in ties if tie.state != Tie.HOLDING and condition.key in tie.keys)


def _published_values(state: State, unit: Unit, condition: DataCondition) -> set[str]:
    """The key's values in the unit's bags, and among what it keeps for future relations."""
    bags = [queries.bag(state, side.id, unit.name).values for side in _sides(state, unit, condition)]
    if standing := state.get(EndpointDefaults, f"{unit.id}/{condition.endpoint}"):
        bags.append(standing.values)
    return {values[condition.key] for values in bags if condition.key in values}


def _holders(state: State, units: list[Unit], condition: DataCondition) -> set[str]:
    """The names of those of one application's units that meet the condition."""
    if not units:
        return set()
    key, wanted = condition.key, condition.value if condition.HasField("value") else None
    living = {unit.id: unit.name for unit in units if not queries.is_dying(unit)}
    holders = [
        (living.get(each.owner_id, ""), each.values)
        for each in state.all(EndpointDefaults)
        if each.endpoint == condition.endpoint
    ]
    for relation in state.find(tables.RELATIONS_OF_APPLICATION, units[0].application_id):
        side = queries.side(relation, units[0].application_id)
        if side.endpoint == condition.endpoint and not (queries.is_dying(relation) or relation.waiting):
            bags = state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation.id}/{condition.application}")
            holders += [(bag.owner, bag.values) for bag in bags]
    found = {name for name, values in holders if key in values and wanted in (None, values[key])}
    return found.intersection(living.values())
