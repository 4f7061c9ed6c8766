"""One seed's run: a storm, a calm in which both models must settle, and their destruction."""

import asyncio
import logging

from tests.simulation import checks
from tests.simulation.machinery import VirtualLoop
from tests.simulation.world import PREFIX, Simulation

from charmwire.v1 import operator_pb2 as api
from charmwire.v1.gates_pb2 import UnbreakRequest
from charmwire.v1.records_pb2 import Model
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


async def _story(world):
    rng = world.rng
    with world.observer.subscribed(world.observe):
        await world.start()
        for name in ("east", "west"):
            await world.add_model(name)
        for _ in range(rng.choice([3, 4, 4, 5, 5, 6, 7, 12])):
            if rng.random() < 0.25:
                world.strike()
            await rng.choices(world.models, [9, 1])[0].operator.act()
            await asyncio.sleep(rng.choice([0, 0, 0.02, 0.05, 0.1, 0.3, 1]))
        # One run in four is destroyed in the thick of it.
        if rng.random() < 0.75:
            await _calm(world, world.models)
        await _destroy(world)


async def _calm(world, models):
    world.note("calm")
    world.weather.stormy = False
    for model in models:
        await model.operator.make_amends()
    await _settle(world, models, "settled")
    if world.rng.random() < 0.3:
        await models[0].chatter.run()
        await _settle(world, models, "settled after the chatter")
    elif world.rng.random() < 0.4:
        await models[0].workloads.churn()
        await _settle(world, models, "settled after the workloads' churn")
    for model, replay in zip(models, await _let_probes_catch_up(world, models), strict=True):
        checks.settled_as_asked(model, replay)
        checks.consumers_saw_final_data(model, replay)
        assert not (wrong := list(checks.wrong_values(model))), wrong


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
    for model in world.rng.sample(world.models, 2):
        await model.operator.command("Models.Destroy", api.DestroyModelRequest, force=world.rng.random() < 0.5)
        await asyncio.sleep(world.rng.choice([0, 0.1, 1]))
    world.weather.stormy = False
    for model in world.models:
        if model.state.get(Model, "model"):
            await model.operator.command("Gates.Unbreak", UnbreakRequest, may_be_refused=True, all=True)
    await world.until(lambda: all(model.state.is_empty() for model in world.models), "the end of the models")
    for model in world.models:
        checks.teardown_was_complete(model, checks.Replay(model))
    if (await world.store.page(f"{PREFIX}/v2/staging/", f"{PREFIX}/v2/staging0", 1)).entries:
        # A crash left a change half staged, and that is swept on a schedule.
        await asyncio.sleep(2 * maintenance.INTERVAL)
    await checks.nothing_is_left(world)
