"""Explanations: what a unit, an application or a machine is doing or waiting for, in a few plain lines.

Only a charm knows which keys it needs, so for an idle unit this says what the other side has published and has not.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from charmwire import durations, names
from charmwire.conditions import is_withdrawn, summary
from charmwire.errors import Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter import next_step, retry_time
from charmwire.uniter.unit_view import rollout_holding
from charmwire.v1.charm_pb2 import Endpoint
from charmwire.v1.common_pb2 import Cause, Hint
from charmwire.v1.records_pb2 import Application, Bag, Machine, Relation, RemoteApplication, Task, Unit
from charmwire.v1.reports_pb2 import Activity, Explanation, TieStatus
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.model import links, rollouts
from charmwire_controller.model.hooks import writes
from charmwire_controller.model.notes import Note, note_fields
from charmwire_controller.views import bags, conditions, confinement, tied, workload

MOST_UNITS = 10
MOST_TIES = 5


@dataclasses.dataclass(frozen=True)
class Why:
    state: State
    shared: State
    now: float
    # Show conditions in full, as `tied` says.
    private: bool = False
    # Another model's records by its UUID, if the caller may read them.
    readable: Callable[[str], State | None] = lambda _: None

    def parts(self, target: Unit | Application | Machine | RemoteApplication) -> list[Explanation.Part]:
        if isinstance(target, RemoteApplication):
            return [self._saas(target)]
        if isinstance(target, Unit):
            return [self._unit(target)]
        if isinstance(target, Machine):
            part, units = self._machine(target), self.state.find(tables.UNITS_ON_MACHINE, target.name)
        else:
            holders = self.state.find(tables.APPLICATIONS_NAMED, target.name)
            part = self._application(target)
            units = [unit for holder in holders for unit in self.state.find(tables.UNITS_OF_APPLICATION, holder.id)]
        if len(units) > MOST_UNITS:
            part.details.append(f"these are the {MOST_UNITS} worst off of its {len(units)} units")
        return [part, *map(self._unit, sorted(units, key=self._severity)[:MOST_UNITS])]

    def _severity(self, unit: Unit) -> tuple[int, bool, int, int]:
        current = self._activity(unit)
        severity = workload.STATES.index(workload.unit_status(self.state, unit).state)
        is_whole = not any(map(is_withdrawn, self.state.find(tables.TIES_OF_UNIT, unit.name)))
        return current.kind if current else Activity.UNMET, is_whole, severity, unit.id

    def _activity(self, unit: Unit) -> Activity | None:
        return conditions.stranded(self.state, self.shared, unit) or conditions.unit_activity(
            self.state, unit, self.now
        )

    def _application(self, application: Application) -> Explanation.Part:
        part = Explanation.Part(subject=application.name)
        if blocker := conditions.application_blocker(self.state, application):
            part.summary = f"{'dying' if queries.is_dying(application) else 'not started'}, waiting for {blocker}"
            return part
        status = workload.application_status(self.state, application)
        part.summary = workload.describe(status)
        part.hints.extend(status.hints)
        if not self.state.has(tables.UNITS_OF_APPLICATION, application.id):
            no_units = Hint(text="it has no units", reason=Reason.NO_UNITS, facts={"application": application.name})
            _add_details(part, ["it has no units; relate it to a principal" if application.subordinate else no_units])
        for gate in self.state.find(tables.ROLLOUT_OF, application.id):
            if awaited := [*gate.rollout.admitted, *(unit.name for unit in rollouts.in_the_way(self.state, gate))]:
                listed = names.listing(awaited)
                part.details.append(f"a {rollouts.describe(gate)} goes on once {listed} is settled and active")
        return part

    def _saas(self, saas: RemoteApplication) -> Explanation.Part:
        status = workload.describe(workload.ShownStatus(saas.status.state, saas.status.message, saas.status.since))
        blocker = conditions.saas_blocker(self.state, saas)
        part = Explanation.Part(subject=saas.name, summary=f"dying, waiting for {blocker}" if blocker else status)
        part.details.append(f"it stands for {saas.url}, whose units are in that model")
        for relation in sorted(self.state.find(tables.RELATIONS_OF_APPLICATION, saas.id), key=lambda each: each.id):
            reason = f": {relation.suspension.message}" if relation.suspension.message else ""
            name = queries.relation_name(relation)
            part.details.append(f"relation {relation.id} ({name}) is {links.status_of(self.state, relation)}{reason}")
        return part

    def _machine(self, machine: Machine) -> Explanation.Part:
        part = Explanation.Part(subject=f"machine {machine.name}")
        if lost := conditions.disconnection(self.state, self.shared, machine):
            part.summary = lost.text + self._for(lost.since)
        else:
            facts = queries.facts(self.state, machine.name)
            part.summary = f"connected at {facts.address}, agent pid {facts.pid}"
            holder = self._lock_holder(machine.name)
            part.details.append(f"its hook lock is held by {holder}" if holder else "its hook lock is free")
        if blocker := conditions.machine_blocker(self.state, machine):
            part.details.append(f"dying, waiting for {blocker}")
        return part

    def _unit(self, unit: Unit) -> Explanation.Part:
        progress, current = queries.progress(self.state, unit), self._activity(unit)
        part = Explanation.Part(subject=unit.name, stderr=progress.failure.stderr)
        if current:
            part.summary = current.text + ("" if current.kind == Activity.ERROR else self._for(current.since))
            _add_details(part, self._about(unit, progress, current))
        else:
            part.summary = f"idle, {workload.describe(workload.unit_status(self.state, unit))}"
        if progress.HasField("failure") and not (current and current.kind == Activity.ERROR):
            part.details.append(f"its {progress.unfinished.hook} hook has failed: {progress.failure.reason}")
        part.details.extend(_tie_lines(tied.of_unit(self.state, unit, private=self.private), self.now))
        if queries.is_dying(unit):
            blocker, hints = conditions.unit_blocker(self.state, unit, self.now)
            part.hints.extend(hints)
            part.details.append(f"dying{self._for(unit.removal.since)}, waiting for {blocker}")
        elif current is None:
            if (gate := rollout_holding(self.state, unit)) and rollouts.is_behind(self.state, unit):
                part.details.append(f"a {rollouts.describe(gate)} has yet to reach it")
            _add_details(part, _missing_inputs(self.state, self.shared, unit, self.now, self.readable))
        return part

    def _about(self, unit: Unit, progress: Progress, current: Activity) -> Iterator[Note]:
        if current.kind == Activity.RUNNING:
            if (cause := progress.running.cause).actor:
                how = ", out of band" if cause.out_of_band else ""
                yield f"cause: {self._actor(cause)}, {cause.action or 'a change'}{how}"
            if progress.running.cancel:
                yield "it has been told to end"
        elif current.kind == Activity.DUE and (holder := self._lock_holder(unit.machine)):
            yield f"behind {holder} for the lock of machine {unit.machine}"
        elif current.kind == Activity.PAUSED:
            yield f"held by breakpoint {progress.pause.gate}"
            if keys := {change.key for change in writes.paused_unit(self.state, unit).changes}:
                yield f"it has yet to publish {names.listing(keys)}"
            yield Hint(
                text="it goes on when an operator continues it", reason=Reason.UNIT_PAUSED, facts={"unit": unit.name}
            )
        elif current.kind == Activity.ERROR:
            yield from self._about_failure(unit, progress)

    def _actor(self, cause: Cause) -> str:
        """A stand-in's real name, for a caller who may read its model."""
        if there := self.readable(cause.model) if cause.model else None:
            stand_in, slash, number = cause.actor.partition("/")
            for relation in self.state.find(links.RELATIONS_WITH_MODEL, cause.model):
                far = there.get(Relation, relation.link.relation)
                if far and links.side(relation).remote.application == stand_in:
                    return f"{links.side(far).local.application}{slash}{number} in model {queries.model(there).name}"
        return cause.actor

    def _about_failure(self, unit: Unit, progress: Progress) -> Iterator[Note]:
        count, ago = progress.failure.count, durations.describe(self.now - progress.failure.time)
        yield f"it failed {ago} ago" + (f", {count} times in a row" if count > 1 else "")
        if progress.HasField("running") or next_step(self.state, unit, self.now):
            yield "it is being retried now"
        elif (due := retry_time(self.state, unit)) is None:
            yield "it does not retry by itself: automatically-retry-hooks is off"
        else:
            yield f"it retries in {durations.describe(due - self.now)}, or when its data or config changes"
        yield from confinement.hints(self.state, unit)
        text = "resolving it retries now, or skips the hook"
        yield Hint(text=text, reason=Reason.HOOK_FAILED, facts={"unit": unit.name})

    def _lock_holder(self, machine: str) -> str:
        busy = conditions.units_with(self.state, "running")
        for unit in sorted(busy, key=lambda each: queries.progress(self.state, each).running.reserved):
            run = queries.progress(self.state, unit).running
            task = self.state.get(Task, run.step.task) if run.step.kind == run.step.TASK else None
            if unit.machine == machine and not (task and task.parallel):
                return f"{unit.name} ({conditions.step_name(run.step)}{self._for(run.started)})"
        for task in self.state.find(tables.OPEN_TASKS_OF, machine):
            if task.state == Task.RUNNING and not task.parallel:
                return f"task {task.id} (running{self._for(task.started)})"
        return ""

    def _for(self, since: float) -> str:
        return f" for {durations.describe(self.now - since)}" if since else ""


MOST_REMOTES = 3
# Every unit's bag starts with these.
_AUTOMATIC_KEYS = frozenset(("private-address", "ingress-address", "egress-subnets"))
_FLAGS = ("true", "false", "yes", "no")


def _add_details(part: Explanation.Part, notes: Iterable[Note]) -> None:
    fields = note_fields(list(notes))
    part.details.extend(fields["notes"])
    part.hints.extend(fields["hints"])


def _tie_lines(ties: Iterable[TieStatus], now: float) -> Iterator[str]:
    ordered = sorted(ties, key=lambda tie: not is_withdrawn(tie))
    yield from (f"{names.listing(tie.relations, 4)}: {summary(tie, now)}" for tie in ordered[:MOST_TIES])
    if len(ordered) > MOST_TIES:
        yield f"and {len(ordered) - MOST_TIES} more conditions"


def _missing_inputs(
    state: State, shared: State, unit: Unit, now: float, readable: Callable[[str], State | None]
) -> Iterator[Note]:
    """What an idle unit may be waiting for: endpoints that are not related, and data that is not published."""
    sides = [side for side in queries.sides(state, unit) if not side.relation.removal.forced]
    for endpoint in queries.charm(state, queries.application_of(state, unit).charm).endpoints:
        if endpoint.role != Endpoint.PEER and not any(side.endpoint == endpoint.name for side in sides):
            role = "provides" if endpoint.role == Endpoint.PROVIDER else "requires"
            optional = ", optional" if endpoint.optional else ""
            yield f"{endpoint.name} is not related ({role} {endpoint.interface}{optional})"
    for side in sides:
        if queries.is_dying(side.relation):
            blocker = conditions.relation_blocker(state, side.relation)
            yield f"{side.endpoint}: the relation is dying, waiting for {blocker}"
        elif side.relation.HasField("suspension"):
            reason = f": {side.relation.suspension.message}" if side.relation.suspension.message else ""
            yield f"{side.endpoint}: relation {side.id} is suspended{reason}"
        elif not side.is_implicit and side.remote.endpoint.name != queries.JUJU_INFO.name:
            remotes = bags.counterparts(state, unit, side)
            if side.remote.remote:
                lines = _other_model(state, shared, remotes, side, now, readable(side.relation.link.model))
            else:
                lines = _other_side(state, shared, remotes, side, now)
            yield from (f"{side.endpoint}: {line}" for line in lines)
            if len(remotes) > MOST_REMOTES:
                facts = {"endpoint": side.endpoint, "relation": str(side.id), "units": str(len(remotes))}
                text = f"{side.endpoint}: relation {side.id} has the data of {len(remotes)} units"
                yield Hint(text=text, reason=Reason.MORE_REMOTE_UNITS, facts=facts)


def _other_model(
    state: State, shared: State, remotes: list[str], side: queries.Side, now: float, there: State | None
) -> Iterator[str]:
    """Without the right to read the other model, only what has reached this one."""
    if there and (far := there.get(Relation, side.relation.link.relation)):
        proxy = queries.side(far, links.side(far).remote.application_id)
        lines = _other_side(there, shared, bags.members(there, far, proxy.remote), proxy, now)
        yield from (f"in model {queries.model(there).name}, {line}" for line in lines)
        return
    yield from _other_side(state, shared, remotes, side, now)
    saas = links.stand_in(state, side.relation)
    if not saas.proxy and saas.status.state not in ("active", "unknown"):
        yield f"{saas.url} is {workload.describe(workload.ShownStatus(saas.status.state, saas.status.message, 0))}"


def _other_side(state: State, shared: State, remotes: list[str], side: queries.Side, now: float) -> Iterator[str]:
    if shared_keys := _published(queries.bag(state, side.id, side.remote.application)):
        yield f"application {side.remote.application} has published {shared_keys}"
    if not remotes and not side.is_peer:
        yield f"{side.remote.application} has no units" + (" in the relation" if side.remote.remote else "")
    keys = {each: set(queries.bag(state, side.id, each).values) - _AUTOMATIC_KEYS for each in remotes}
    everyones = set().union(*keys.values())
    for name in sorted(remotes, key=lambda each: len(keys[each]))[:MOST_REMOTES]:
        remote = None if side.remote.remote else queries.need(state, Unit, name)
        ties = tied.in_relation(state, remote, side.id, side.remote.endpoint.name) if remote else ()
        withdrawn = list(filter(is_withdrawn, ties))
        if not (bag := queries.bag(state, side.id, name)).present:
            yield f"{name} has yet to join"
        elif not (keys[name] or withdrawn):
            yield f"{name} has published nothing" + (" of its own" if shared_keys else " yet")
        elif keys[name]:
            lacking = everyones - keys[name]
            unlike_others = f", but not {names.listing(lacking)}" if lacking else ""
            yield f"{name} has published {_published(bag)}{unlike_others}"
        yield from (f"{name}: {summary(tie, now)}" for tie in withdrawn[:MOST_TIES])
        yield from _trouble(state, shared, remote, side, now) if remote else ()


def _published(bag: Bag) -> str:
    """Flags come with their values, since `ready=false` would otherwise read as good news."""
    values = {key: value for key, value in bag.values.items() if key not in _AUTOMATIC_KEYS}
    return names.listing(f"{key}={value}" if value.lower() in _FLAGS else key for key, value in values.items())


def _trouble(state: State, shared: State, remote: Unit, side: queries.Side, now: float) -> Iterator[str]:
    status = workload.unit_status(state, remote)
    if current := conditions.stranded(state, shared, remote) or conditions.unit_activity(state, remote, now):
        yield f"{remote.name}: {current.text}"
    elif status.state not in ("active", "unknown"):
        yield f"{remote.name} is {workload.describe(status)}"
    changes = writes.paused_unit(state, remote).changes
    if held := {change.key for change in changes if change.HasField("relation") and change.relation == side.id}:
        yield f"that pause holds back {names.listing(held)}"
