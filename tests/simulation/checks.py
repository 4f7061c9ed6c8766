"""What must be true of a run."""

import collections

from tests.simulation.contract import TEARDOWN, UnitHistory
from tests.simulation.hosts import KEYS, VERSIONS
from tests.simulation.operator import GUEST
from tests.simulation.store import PREFIX

from charmwire import names
from charmwire.state import queries, tables
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import (
    Application,
    Bag,
    Offer,
    Presence,
    Relation,
    RemoteApplication,
    Task,
    Tombstone,
    Unit,
)
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.model import links

# The operator told us to count a hook as done, so the charm did not see what it was about.
EXCUSED = object()


class Replay:
    """Goes through the journal, checking each hook against the contract and against what the charm really ran."""

    def __init__(self, model):
        self.model = model
        self.histories = collections.defaultdict(UnitHistory)
        self.leaders = {}
        # By application name: each unit that has not gone, and the id of its application.
        self.holders = collections.defaultdict(dict)
        # The latest that each unit has committed having seen.
        self.seen, self.levels, self.charms = {}, {}, {}
        for run in model.runs.values():
            run.committed = False
        for entry in model.journal:
            for event in entry.events:
                try:
                    self._take(entry, event)
                except AssertionError as error:
                    raise AssertionError(f"{event.unit} {event.hook} #{event.relation}: {error}") from None

    def _take(self, entry, event):
        relation = event.relation if event.HasField("relation") else None
        match event.WhichOneof("kind"):
            case "hook_started":
                about, history = (event.hook, relation, event.hook_started.remote_unit), self.histories[event.unit]
                if self.model.charm_at.get((event.unit, event.hook_started.attempt)) != "ring":
                    history.lose_peers()
                if event.hook.endswith("-relation-created"):
                    history.resume(relation, self.model.resumptions[relation])
                history.check_start(*about)
                holder = self.model.units[event.unit].application_id
                assert holder == min(self.holders[event.application].values()), "its name's old holder was still there"
                run = self.model.runs.get((event.unit, event.hook_started.attempt))
                if run and run.members is not None and not event.hook.startswith("ring"):
                    assert run.members == history.members_during(*about), f"relation-list gave {run.members}"
            case "hook_finished":
                self._finished(entry, event, relation)
            case "hook_failed":
                assert "is full" not in event.hook_failed.reason, "it was blamed for a full store"
            case "task_changed" if event.task_changed.state == Task.COMPLETED:
                for run in self.model.runs.values():
                    run.committed |= run.step.task == event.task_changed.task and run.succeeded
            case "life_changed" if event.life_changed.entity == "unit" and event.life_changed.life == "gone":
                del self.holders[event.application][event.unit]
            case "life_changed" if event.life_changed.entity == "unit":
                self.holders[event.application][event.unit] = self.model.units[event.unit].application_id
            case "leader_changed":
                self.leaders[self.model.units[event.unit].application_id] = (event.unit, event.leader_changed.epoch)

    def _finished(self, entry, event, relation):
        finished, hook = event.hook_finished, event.hook
        run = None if finished.skipped else self.model.runs[event.unit, finished.attempt]
        if run:
            assert run.succeeded and not run.committed, "it was committed twice, or without having succeeded"
            assert run.step.hook == hook, f"{run.step.hook} is what ran"
            run.committed = True
            self.charms[event.unit] = VERSIONS.get(run.step.charm.digest)
            wrote = [each.bag_changed.keys for each in entry.events if each.bag_changed.writer == event.unit]
            # Of a series, only the last hook can have written, and the others have times of their own.
            if not event.time and any("lead" in keys for keys in wrote):
                leader = self.leaders[self.model.units[event.unit].application_id]
                assert leader == (event.unit, run.epoch), "it wrote as a deposed leader"
        elif finished.attempt and not hook.endswith((*TEARDOWN, "-relation-changed")):
            return  # Abandoned.
        elif hook == "upgrade-charm" or hook == "install":
            self.charms[event.unit] = EXCUSED
        self.histories[event.unit].commit(hook, relation, finished.remote_unit)
        if hook == "config-changed":
            self.levels[event.unit] = run.level if run else EXCUSED
        if hook.endswith("-relation-changed"):
            self.seen[event.unit, relation, finished.remote_unit] = run.seen if run else EXCUSED
        if hook.endswith("-relation-broken"):
            self.seen = {key: seen for key, seen in self.seen.items() if key[:2] != (event.unit, relation)}


class CopyWatch:
    """Holds every commit to two promises about the bags that one model has of another's."""

    def __init__(self, world):
        self.world = world
        # By model, relation and unit: what its hooks had last put in its bag and its application's, at any one time.
        self.together = collections.defaultdict(set)

    def observe(self, changes):
        touched = {(each.partition, (each.new or each.old).relation) for each in changes if each.table is Bag}
        for uuid, number in sorted(touched):
            model = self.world.model(uuid)
            if (relation := model.state.get(Relation, number)) and relation.HasField("link"):
                try:
                    self._take(model, links.side(relation))
                except AssertionError as error:
                    self.world.fail(error)

    def _take(self, model, side):
        state, link = model.state, side.relation.link
        for number, written in _hooks_writes(state, side.id, side.local.application):
            self.together[model.uuid, side.id, number].add(written)
        for number, written in _hooks_writes(state, side.id, side.remote.application, only_present=True):
            whole = self.together[link.model, link.relation, number]
            assert written in whole, f"half of a hook's writes crossed to {model.name}: {written} is not in {whole}"
        # Only in the calm, where little else keeps a model busy. In a storm the answer would cost much and say little.
        other = self.world.model(link.model)
        copy = None if self.world.weather.stormy else other.state.get(Relation, link.relation)
        if copy and not (queries.is_closed(copy) or queries.is_closed(side.relation)):
            is_behind = _published(state, side.id, side.local) != _published(
                other.state, copy.id, links.side(copy).remote
            )
            assert not is_behind or any(other.unsettled()), f"{other.name} is settled, with a change on its way to it"


def _hooks_writes(state, relation, application, only_present=False):
    lead = queries.bag(state, relation, application).values.get("lead")
    for bag in state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation}/{application}"):
        if bag.present or not only_present:
            yield names.unit_number(bag.owner), (bag.values.get("twin-1"), lead)


def _published(state, relation, end):
    """One side's data, by unit number, and its application's by ""."""
    bags = [bag for bag in state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation}/{end.application}") if bag.present]
    bags.append(queries.bag(state, relation, end.application))
    return {bag.owner.partition("/")[2]: dict(bag.values) for bag in bags}


def settled_as_asked(model, replay):
    state, wish = model.state, model.operator.wish
    assert sorted(each.name for each in state.all(Application)) == sorted(wish.applications)
    within = [each for each in state.all(Relation) if len(each.ends) == 2 and not each.HasField("link")]
    assert sorted(tuple(queries.relation_name(each).split()) for each in within) == sorted(wish.relations)
    hosts = [provider.split(":")[0] for requirer, provider in wish.relations if requirer.startswith(GUEST)]
    for application in state.all(Application):
        wanted, units = wish.applications[application.name], state.find(tables.UNITS_OF_APPLICATION, application.id)
        if application.name == GUEST:
            principals = [unit for host in hosts for unit in model.operator.units[host]]
            assert sorted(unit.principal for unit in units) == sorted(principals)
        else:
            assert sorted(unit.name for unit in units) == sorted(model.operator.units[application.name])
            assert len(units) == wanted.units
        assert not units or queries.leadership(state, application.id).unit in [unit.name for unit in units]
        for unit in units:
            assert "start" in replay.histories[unit.name].done, f"{unit.name} never started"
            assert replay.levels[unit.name] in (wanted.level, EXCUSED), f"{unit.name} has old config"
            assert replay.charms.get(unit.name, EXCUSED) in (wanted.charm, EXCUSED), f"{unit.name} has old code"
            assert any(side.is_peer for side in queries.sides(state, unit)) == (wanted.charm == "ring")


def crosses_as_asked(model, replay):
    """It has the offers, stand-ins and relations across models that were asked for, and nothing of any others."""
    state, crossing = model.state, model.world.crossing
    offers = {each.name: (each.application, [end.name for end in each.endpoints]) for each in state.all(Offer)}
    assert offers == {name: (o.application, o.endpoints) for (its, name), o in crossing.offers.items() if its is model}
    saas = sorted((each.name, not each.terminated) for each in state.all(RemoteApplication) if not each.proxy)
    consumed = sorted((name, crossing.is_live(o)) for (its, name), o in crossing.consumed.items() if its is model)
    assert saas == consumed, f"{model.name} has the SAAS applications {saas}, not {consumed}"
    wanted = {
        number: each.suspended
        for each in crossing.connections
        for its, number in zip((each.consumer, each.offered.model), each.ids, strict=True)
        if its is model
    }
    found = {each.id: each.HasField("suspension") for each in state.all(Relation) if each.HasField("link")}
    assert found == wanted, f"{model.name} has the relations {found} across models, not {wanted}"
    consumers = {each.application for each in crossing.connections if each.offered.model is model}
    proxies = [each.name for each in state.all(RemoteApplication) if each.proxy]
    assert len(proxies) == len(consumers), f"{model.name} has the proxies {proxies} for {consumers}"
    assert not (left := [bag for bag in state.all(Bag) if not state.get(Relation, bag.relation)]), left
    for unit in state.all(Unit):
        for number, relation in replay.histories[unit.name].relations.items():
            if wanted.get(number) or not state.get(Relation, number):
                assert relation.broken or relation.peer, f"{unit.name} is still in #{number}"


def consumers_saw_final_data(model, replay):
    for unit, side in _memberships(model.state):
        other, _, end = model.far_end(side)
        remotes = {each.name for each in other.state.find(tables.UNITS_OF_APPLICATION, end.application_id)}
        members = {unit.principal} if unit.principal else remotes - ({unit.name} if other is model else set())
        _check_seen(model, replay, unit, side, members)


def nothing_is_on_its_way(model, replay):
    """A settled model has heard of all that the other has done, and no hook that could add to that is running."""
    for unit, side in _memberships(model.state):
        other, relation, end = model.far_end(side)
        if other is model:
            continue
        bags = other.state.find(tables.UNIT_BAGS_OF_SIDE, f"{relation}/{end.application}")
        _check_seen(model, replay, unit, side, {bag.owner for bag in bags if bag.present})
        for remote in other.state.find(tables.UNITS_OF_APPLICATION, end.application_id):
            progress, presence = queries.progress(other.state, remote), other.state.get(Presence, remote.machine)
            is_busy = (
                presence and presence.connected and progress.HasField("running") and not progress.HasField("failure")
            )
            assert not is_busy, f"{model.name} is settled while {remote.name} of {other.name} runs a hook"


def _check_seen(model, replay, unit, side, members):
    """The members are named as in their own model, and their data is read there, not from its copy."""
    other, relation, end = model.far_end(side)
    owners = {f"{side.remote.application}/{names.unit_number(name)}": name for name in members}
    assert replay.histories[unit.name].relations[side.id].members == set(owners), f"{unit.name} in #{side.id}"
    for member, owner in [("", end.application), *sorted(owners.items())]:
        final = dict(queries.bag(other.state, relation, owner).values)
        seen = replay.seen.get((unit.name, side.id, member), {})
        assert seen in (final, EXCUSED), f"{unit.name} last saw {seen} of {member!r} in #{side.id}, not {final}"


def wrong_values(model):
    """A key must hold the value of a call that no other effective call came wholly after.

    If that call has a condition, the key is there exactly if the condition holds.
    """
    yield from model.workloads.wrong_heartbeats()
    effective = [write for write in model.writes if write.run is None or write.run.committed]
    for unit, side in _memberships(model.state):
        values = queries.bag(model.state, side.id, unit.name).values
        for key in KEYS:
            calls = [
                w for w in effective if (w.unit, w.key) == (unit.name, key) and w.target in (side.id, side.endpoint)
            ]
            latest = [write for write in calls if not any(write.returned < other.called for other in calls)]
            right = [write.value if model.workloads.holds(unit.name, write.check) else None for write in latest]
            if values.get(key) not in (right or [None]):
                yield f"{unit.name} #{side.id} {key}={values.get(key)}, not {right}"


def teardown_was_complete(model, replay):
    """Whatever was not forced ran its last hooks."""
    for name, history in replay.histories.items():
        if not model.operator.has_forced(model.units[name]) and "install" in history.done:
            assert "remove" in history.done, f"{name} went without its remove hook"
    for run in model.runs.values():
        if run.step.kind in (Step.RELATION_DEPARTED, Step.RELATION_BROKEN, Step.STOP):
            assert run.step.reason, f"{run.unit} got no reason for {run.step.hook}"


def starts_were_journaled(model):
    """However a hook that has run ends, the journal says that it started."""
    events = (event for entry in model.journal for event in entry.events)
    started = {(event.unit, event.hook_started.attempt) for event in events if event.HasField("hook_started")}
    for (unit, attempt), run in model.runs.items():
        is_excused = run.step.kind == Step.TASK or model.operator.has_forced(model.units[unit])
        assert is_excused or (unit, attempt) in started, f"{unit} ran {run.step.hook}, and nothing says so"


async def journal_reads_as_committed(model):
    """However it has been sealed, and by whichever controllers."""
    committed = [entry.id for entry in model.journal]
    reader = await model.world.observer.history.open(model.uuid, JournalEntry)
    read = [entry.id async for page in reader.pages() for entry in page]
    assert read[: len(committed)] == committed and len(set(read)) == len(read), "the journal was reordered or cut"


async def nothing_is_left(world):
    keys = [entry.key async for page in world.store.range(PREFIX) for entry in page.entries]
    traces = [*(model.uuid for model in world.models), "/Identity/machine", "/ModelName/"]
    left = [key for key in keys if any(trace in key for trace in traces)]
    assert not left, f"the store still holds {left}"
    remembered = world.observer.partition(tables.SHARED).all(Tombstone)
    assert sorted(each.name for each in remembered) == sorted(model.name for model in world.models)


def _memberships(state):
    for unit in sorted(state.all(Unit), key=lambda each: names.natural(each.name)):
        sides = queries.sides(state, unit)
        yield from ((unit, side) for side in sides if not (side.is_implicit or side.relation.HasField("suspension")))
