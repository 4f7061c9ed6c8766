"""One seed's run: a storm, a calm in which the model must settle, and its destruction."""

import asyncio
import logging

from tests.simulation import checks
from tests.simulation.machinery import VirtualLoop
from tests.simulation.operator import Operator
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
    with world.observer.subscribed(world.observe):
        await world.start()
        operator = world.operator = Operator(world)
        world.model = (await operator.call("Models.Add", api.AddModelRequest(name="simulated"))).uuid
        for _ in range(world.rng.choice([3, 4, 4, 5, 5, 6, 7, 12])):
            if world.rng.random() < 0.25:
                world.strike()
            await operator.act()
            await asyncio.sleep(world.rng.choice([0, 0, 0.02, 0.05, 0.1, 0.3, 1]))
        # One run in four is destroyed in the thick of it.
        if world.rng.random() < 0.75:
            await _calm(world)
        await _destroy(world)


async def _calm(world):
    world.note("calm")
    world.weather.stormy = False
    await world.operator.make_amends()
    await world.until(lambda: _is_quiet(world), "settled")
    if world.rng.random() < 0.3:
        await world.chatter.run()
        await world.until(lambda: _is_quiet(world), "settled after the chatter")
    elif world.rng.random() < 0.4:
        await world.workloads.churn()
        await world.until(lambda: _is_quiet(world), "settled after the workloads' churn")
    replay = await _let_probes_catch_up(world)
    checks.settled_as_asked(world, replay)
    checks.consumers_saw_final_data(world, replay)
    assert not (wrong := list(checks.wrong_values(world))), wrong


async def _let_probes_catch_up(world):
    """A settled model may have a workload whose change has yet to be noticed. Returns the journal's replay."""
    deadline = world.loop.time() + NOTICED_WITHIN
    while True:
        replay = checks.Replay(world)
        if world.loop.time() > deadline or not any(checks.wrong_values(world)):
            return replay
        await asyncio.sleep(3)
        await world.until(lambda: _is_quiet(world), "settled after the probes")


def _is_quiet(world):
    in_flight = any(write.run is None and write.returned == float("inf") for write in world.writes)
    return not in_flight and not any(world.unsettled())


async def _destroy(world):
    world.weather.stormy = True
    world.strike()
    await world.operator.command("Models.Destroy", api.DestroyModelRequest, force=world.rng.random() < 0.5)
    await asyncio.sleep(world.rng.choice([0, 0.1, 1]))
    world.weather.stormy = False
    if world.state.get(Model, "model"):
        await world.operator.command("Gates.Unbreak", UnbreakRequest, may_be_refused=True, all=True)
    await world.until(world.state.is_empty, "the end of the model")
    checks.teardown_was_complete(world, checks.Replay(world))
    if (await world.store.page(f"{PREFIX}/v2/staging/", f"{PREFIX}/v2/staging0", 1)).entries:
        # A crash left a change half staged, and that is swept on a schedule.
        await asyncio.sleep(2 * maintenance.INTERVAL)
    await checks.nothing_is_left(world)
