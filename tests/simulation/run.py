"""One seed's run: a storm, a calm in which both models must settle, and their destruction."""

import asyncio
import functools
import logging

from tests.simulation import checks, crowds
from tests.simulation.machinery import VirtualLoop
from tests.simulation.store import PREFIX
from tests.simulation.world import Simulation

from charmwire.v1 import operator_pb2 as api
from charmwire.v1.gates_pb2 import UnbreakRequest
from charmwire.v1.records_pb2 import Model, Unit
from charmwire_controller.db import maintenance

# The longest cut of the storm, and the probes after it.
NOTICED_WITHIN = 50


class Failed(AssertionError):
    def __init__(self, seed, transcript):
        super().__init__(f"seed {seed} failed; replay it with: python -m tests.simulation {seed} -v")
        self.transcript = transcript


def simulate(seed, story=None):
    """Returns a function that tells all that happened."""
    logging.disable(logging.WARNING)
    worlds = []

    async def main():
        world = Simulation(seed, asyncio.get_running_loop())
        worlds.append(world)
        world.loop.set_exception_handler(world.hear_of_fault)
        try:
            told = world.outside.spawn((story or _story)(world))
            await asyncio.wait([told, world.failure], return_when=asyncio.FIRST_COMPLETED)
            (world.failure if world.failure.done() else told).result()
        finally:
            world.stop()

    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main())
    except Exception as error:
        raise Failed(seed, worlds[0].transcript) from error
    finally:
        logging.disable(logging.NOTSET)
    return worlds[0].transcript


async def _story(world, is_crowded=False, liveliness=1):
    rng = world.rng
    with world.observer.subscribed(world.observe):
        await world.start()
        for name in ("east", "west"):
            (await world.add_model(name)).liveliness = liveliness
        # One run in sixteen has many units, which cost as much as several others.
        is_crowded |= rng.random() < 1 / 16
        for act in (_crowd_commands if is_crowded else _commands)(world):
            if rng.random() < 0.25:
                world.strike()
            await act()
            await world.pause()
        # One run in four is destroyed in the thick of it.
        if rng.random() < 0.75:
            await _calm(world, world.living)
        await _destroy(world)


crowded_story = functools.partial(_story, is_crowded=True)
# Every hook of the storm writes.
lively_story = functools.partial(_story, liveliness=4)


def _crowd_commands(world):
    crowded, other = world.models
    yield lambda: _in_turn(functools.partial(crowds.gather, crowded), functools.partial(other.operator.deploy, "a", 0))
    yield world.crossing.relate


def _commands(world):
    """Two applications with a relation, an offer with a consumer, and then anything."""
    rng, crossing = world.rng, world.crossing
    one, other = rng.sample(world.models, 2)
    yield functools.partial(one.operator.deploy, "a")
    if rng.random() < 0.65:
        yield functools.partial(other.operator.deploy, rng.choice("ab"))
        yield crossing.relate
    else:
        yield functools.partial(one.operator.deploy, "b")
        # With no units, the other model adds little to the run's cost until one of the later commands gives it some.
        yield lambda: _in_turn(one.operator.relate, functools.partial(other.operator.deploy, "a", 0), crossing.relate)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 2, 3, 8])):
        if len(world.living) == 2 and rng.random() < 0.04:
            yield functools.partial(_destroy_one, world, rng.choice(world.living))
        elif rng.random() < 0.35:
            yield crossing.act
        else:
            sizes = [len(each.operator.wish.applications) ** 2 + 0.5 for each in world.living]
            yield rng.choices(world.living, sizes)[0].operator.act


async def _in_turn(*acts):
    for act in acts:
        await act()


async def _destroy_one(world, model):
    await model.operator.command("Models.Destroy", api.DestroyModelRequest, force=world.rng.random() < 0.5)
    world.living.remove(model)
    world.crossing.forget_model(model)


async def _calm(world, models):
    world.note("calm")
    world.weather.stormy = False
    for model in models:
        await model.operator.make_amends()
    await world.crossing.make_amends()
    # Whatever the other model is doing, one that says it is settled has heard all that there is to hear.
    first = world.rng.choice(models)
    await world.until(first.is_quiet, f"{first.name} settled")
    checks.nothing_is_on_its_way(first, checks.Replay(first))
    await _settle(world, models, "settled")
    busiest = max(world.rng.sample(models, len(models)), key=lambda model: model.state.count(Unit))
    if world.rng.random() < 0.3:
        await busiest.chatter.run()
        await _settle(world, models, "settled after the chatter")
    elif world.rng.random() < 0.4:
        await busiest.workloads.churn()
        await _settle(world, models, "settled after the workloads' churn")
    elif world.rng.random() < 0.6:
        # Most of the storm's commands come before the units have joined.
        world.weather.stormy = True
        world.strike()
        await world.rng.choice([world.crossing.suspend, world.crossing.act])()
        world.weather.stormy = False
        await _settle(world, models, "settled after a last command across models")
    for model, replay in zip(models, await _let_probes_catch_up(world, models), strict=True):
        checks.settled_as_asked(model, replay)
        checks.crosses_as_asked(model, replay)
        checks.consumers_saw_final_data(model, replay)
        assert not (wrong := list(checks.wrong_values(model))), wrong
    await checks.journal_reads_as_committed(busiest)


async def _settle(world, models, what):
    await world.until(lambda: all(model.is_quiet() for model in models), what)


async def _let_probes_catch_up(world, models):
    """A settled model may have a workload whose change has yet to be noticed. Returns the journals' replays."""
    deadline = world.loop.time() + NOTICED_WITHIN
    while True:
        replays = [checks.Replay(model) for model in models]
        if world.loop.time() > deadline or not any(any(checks.wrong_values(model)) for model in models):
            return replays
        await asyncio.sleep(3)
        await _settle(world, models, "settled after the probes")


async def _destroy(world):
    world.weather.stormy = True
    world.strike()
    for model in world.rng.sample(world.living, len(world.living)):
        await _destroy_one(world, model)
        await asyncio.sleep(world.rng.choice([0, 0.1, 1]))
    world.weather.stormy = False
    for model in world.models:
        if model.state.get(Model, "model"):
            await model.operator.command("Gates.Unbreak", UnbreakRequest, may_be_refused=True, all=True)
    await world.until(lambda: all(model.state.is_empty() for model in world.models), "the end of the models")
    for model in world.models:
        checks.starts_were_journaled(model)
        checks.teardown_was_complete(model, checks.Replay(model))
    if (await world.store.page(f"{PREFIX}/v2/staging/", f"{PREFIX}/v2/staging0", 1)).entries:
        # A crash left a change half staged, and that is swept on a schedule.
        await asyncio.sleep(2 * maintenance.INTERVAL)
    await checks.nothing_is_left(world)
