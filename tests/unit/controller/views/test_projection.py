"""What is kept up to date from changes always equals what is worked out from scratch."""

import asyncio
import collections
import contextlib
import math

import pytest
from tests.unit.controller.model.conftest import ModelHarness
from tests.unit.controller.model.test_random_commands import CHARMS, RELATIONS, Player
from tests.unit.controller.views.records import NOW

from charmwire import status_deltas
from charmwire.errors import CharmwireError, NotFound
from charmwire.state.snapshot import copy
from charmwire.v1.operator_pb2 import DestroyModelRequest, ModelHealth
from charmwire.v1.records_pb2 import Bag, Leadership, Machine, Model, Presence, Unit, WorkloadStatus
from charmwire.v1.reports_pb2 import ModelStatus
from charmwire.v1.secrets_pb2 import Secret
from charmwire.v1.steps_pb2 import Progress
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import models
from charmwire_controller.model.tracking import Tracker
from charmwire_controller.views import health, pacing, projection, status
from charmwire_controller.views.projection import Projection, Projections

FILTERS = [(), ("error", "blocked", "down"), ("db/leader", "mon"), ("executing", "1")]


def tell(state, *listeners):
    """Have the listeners hear of every change to the records, as they would from the mirror."""
    store = state.set

    def set(table, key, record):
        old = store(table, key, record)
        for listener in listeners if old != record else ():
            listener(RecordChange("u", table, key, old, record))
        return old

    state.set = set


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(projection, "GATHER", 0)
    monkeypatch.setattr(projection, "REST_FACTOR", 0)
    monkeypatch.setattr(pacing, "_BREATHER", 0)


@pytest.fixture
def built(monkeypatch):
    """The names of the units whose status has been built."""
    names, real = [], status.of_unit
    monkeypatch.setattr(status, "of_unit", lambda state, unit, now: names.append(unit.name) or real(state, unit, now))
    return names


def disturb(player):
    """What charms and the network do, which the player's commands leave out."""
    state, choice = player.state, player.random.choice
    if (unit := state.get(Unit, player.some(Unit))) is None:
        return
    owner = choice([unit.id, unit.id, unit.id, unit.application_id])
    shown = choice(["active", "blocked", "waiting", "maintenance"])
    version = choice(["", "1", "2"])
    state.put(WorkloadStatus(owner_id=owner, state=shown, set_by_charm=player.maybe(), workload_version=version))
    if player.maybe() and (presence := state.get(Presence, unit.machine)):
        presence = copy(presence)
        presence.connected, presence.facts.base = player.maybe(0.6), choice(["", "ubuntu@22.04", "ubuntu@24.04"])
        state.put(presence)
    if player.maybe():
        state.put(Tie(unit=unit.name, id=1, condition={"check": "tcp:1"}, state=choice([Tie.HOLDING, Tie.FAILING])))
    player.bench.now += choice([0, 1, 1, 7, 200])


def counted(found):
    units = [(application.name, unit) for application in found.applications for unit in application.units]
    by_application = {application.name: collections.Counter() for application in found.applications}
    for application, unit in units:
        by_application[application][unit.workload.current] += 1
    return health.Counts(
        units=by_application,
        withdrawn=collections.Counter(name for name, unit in units if any(t.state > Tie.HOLDING for t in unit.ties)),
        paused=None,
        lost_machines=sum(machine.agent.current == "down" for machine in found.machines),
        failed_machines=sum(machine.agent.current == "error" for machine in found.machines),
        in_error=[unit.name for _, unit in units if unit.workload.current == "error"][:5],
    )


@pytest.mark.parametrize("seed", range(len(FILTERS)))
async def test_a_projection_its_deltas_and_the_counts_equal_a_status_from_scratch(seed, stack):
    bench = ModelHarness()
    player, patterns = Player(bench, seed), FILTERS[seed % len(FILTERS)]
    kept, tally = Projection(bench.state, lambda: bench.now, patterns), health.Tally(bench.state)
    tell(bench.state, kept.notice, tally.notice)
    deltas = await stack.enter_async_context(contextlib.aclosing(kept.deltas()))
    seen = status_deltas.applied(ModelStatus(), [await anext(deltas)])

    async def check():
        expected = status.of_model(bench.state, bench.now, patterns)
        assert await kept.current() == expected
        seen.now = bench.now
        if seen != expected:
            status_deltas.apply(seen, await anext(deltas))
            assert seen == expected
        counts = await tally.counts()
        assert vars(counts) | {"paused": None} == vars(counted(status.of_model(bench.state, bench.now)))

    for name in CHARMS:
        player.deploy(name)
    for ends in player.random.sample(RELATIONS, 5):
        bench.relate(*ends.split())
    for turn in range(45):
        with contextlib.suppress(CharmwireError):
            player.command()
        if turn == 40:
            bench.do(models.destroy, DestroyModelRequest(destroy_storage=True))
        await check()
        player.tidy()
        for _ in range(12):
            player.turn(player.some(Unit), failures=0.1)
        if bench.state.is_empty():
            break
        await check()
        disturb(player)
        await check()


async def test_time_alone_brings_a_delta(world, stack):
    world.state.put(Secret(id="s", owner={"id": world.unit("db/0").id, "name": "db/0"}, rotates=NOW + 0.01))
    loop = asyncio.get_running_loop()
    times = iter([NOW])
    kept = Projection(world.state, lambda: next(times, None) or NOW + loop.time() - began)
    deltas = await stack.enter_async_context(contextlib.aclosing(kept.deltas()))
    assert (await anext(deltas)).changed.applications[0].units[0].agent.current == "idle"
    began = loop.time()
    assert [unit.agent.message for unit in (await anext(deltas)).units] == ["about to run secret-rotate hook"]


def test_a_cell_is_stale_from_the_moment_that_a_comparison_turns_or_the_clock_goes_back(world):
    tracker = Tracker()
    for now, stale in (
        (5, set()),
        (10, {"at"}),
        (math.nextafter(10, 11), {"after"}),
        (99, set()),
        (7, {"at", "after"}),
    ):
        tracker.advance(now)
        assert tracker.stale == stale
        tracker.evaluate("at", world.state, now, lambda state, now: now >= 10)
        tracker.evaluate("after", world.state, now, lambda state, now: now > 10)


async def test_a_change_costs_the_same_for_ten_watchers_and_any_number_of_units(world, built, stack):
    for number in range(1, 50):
        world.add_unit(f"db/{number}", "0")
    kept = Projection(world.state, lambda: NOW)
    tell(world.state, kept.notice)
    watchers = [await stack.enter_async_context(contextlib.aclosing(kept.deltas())) for _ in range(10)]
    await asyncio.gather(*map(anext, watchers))
    assert len(built) == 51
    built.clear()
    world.edit(Leadership, world.unit("db/0").application_id, hold_until=NOW + 30)
    world.edit_application("db", next_unit=99)
    world.edit(WorkloadStatus, world.unit("db/7").id, state="blocked")
    first, *others = await asyncio.gather(*map(anext, watchers))
    assert built == ["db/7"] and all(each is first for each in others)
    assert [unit.name for unit in first.units] == ["db/7"] and not first.changed.machines
    assert [(each.status.current, len(each.units)) for each in first.changed.applications] == [("blocked", 0)]


async def test_a_long_update_lets_others_work_shows_one_moment_and_survives_being_cancelled(world, monkeypatch):
    monkeypatch.setattr(pacing.Slices.__init__, "__defaults__", (0,))
    kept = Projection(world.state, lambda: NOW)
    tell(world.state, kept.notice)
    for turns in range(1, 30):
        world.edit(Bag, "0/db/0", version=turns)
        world.edit(Presence, "1", connected=bool(turns % 2))
        expected = status.of_model(world.state, NOW)
        asking = asyncio.create_task(kept.current() if turns > 1 else status.of_live_model(world.state, NOW))
        for _ in range(1 + turns // 2):
            await asyncio.sleep(0)
        assert turns > 4 or not asking.done()
        world.add_unit(f"web/{turns}", "1")
        if turns % 3:
            assert await asking == expected
        else:
            asking.cancel()
    assert await kept.current() == status.of_model(world.state, NOW)


async def test_a_reader_that_falls_far_behind_gets_the_whole_again(world, monkeypatch, stack):
    monkeypatch.setattr(projection, "SLACK", 0)
    kept = Projection(world.state, lambda: NOW)
    tell(world.state, kept.notice)
    deltas = await stack.enter_async_context(contextlib.aclosing(kept.deltas()))
    await anext(deltas)
    for number in range(10):
        world.edit(WorkloadStatus, world.unit("db/0").id, message=str(number))
        await kept.current()
    delta = await anext(deltas)
    assert delta.full and delta.changed == status.of_model(world.state, NOW)
    world.state.set(Model, "model", None)
    with pytest.raises(NotFound):
        await anext(deltas)


async def test_a_projection_is_shared_and_goes_with_its_last_user(world):
    listeners = []

    class Database:
        partition, now = staticmethod(lambda _: world.state), staticmethod(lambda: NOW)

        @contextlib.contextmanager
        def subscribed(self, listener, *_):
            listeners.append(listener)
            yield
            listeners.remove(listener)

    projections = Projections(Database())
    with projections.open("u", []) as first:
        with projections.open("u", []) as second:
            assert first is second
        assert await projections.status("u", []) == status.of_model(world.state, NOW) and len(listeners) == 1
    assert not listeners


HEALTH = {
    "well": (lambda w: None, ModelHealth.HEALTHY, ""),
    "busy": (lambda w: w.edit(WorkloadStatus, w.unit("db/0").id, state="waiting"), ModelHealth.BUSY, "1 unit waiting"),
    "paused": (lambda w: w.edit(Progress, "db/0", pause={"gate": 1}), ModelHealth.DEGRADED, "1 unit paused"),
    "withdrawn": (lambda w: w.state.put(Tie(unit="db/0", state=Tie.FAILING)), ModelHealth.DEGRADED, "1 unit not ready"),
    "no machine": (
        lambda w: w.state.put(Machine(name="7", problem="no room")),
        ModelHealth.FAILING,
        "1 machine failed to start",
    ),
    "the worst first": (
        lambda w: (w.edit(Presence, "0", connected=False), w.fail("db/0"), w.fail("web/0")),
        ModelHealth.FAILING,
        "2 units in error, 1 machine lost",
    ),
}


@pytest.mark.parametrize(("change", "level", "message"), HEALTH.values(), ids=HEALTH.keys())
async def test_health(world, change, level, message):
    change(world)
    found = health.summary(await health.Tally(world.state).counts())
    assert (found.level, found.message) == (level, message)


async def test_ordinary_hooks_cost_the_counts_nothing(world, monkeypatch):
    tally = health.Tally(world.state)
    tell(world.state, tally.notice)
    before = await tally.counts()
    world.edit(Progress, "db/0", version=10, status_checked=NOW + 300)
    world.edit(WorkloadStatus, world.unit("db/0").id, message="serving 7 clients")
    monkeypatch.delattr(health.workload, "unit_status")
    assert await tally.counts() == before
