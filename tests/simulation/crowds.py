"""A story with enough units on one machine, and in one relation, for hooks to be reserved in numbers and in series."""

import asyncio

from tests.simulation.hosts import DIGESTS
from tests.simulation.operator import Wanted

from charmwire.v1 import operator_pb2 as api
from charmwire.v1.gates_pb2 import BreakRequest, UnbreakRequest
from charmwire.v1.records_pb2 import Machine
from charmwire.v1.steps_pb2 import Progress


async def gather(model):
    """Relate one provider to a machine full of consumers, and harm it while it works through them."""
    world, operator, rng = model.world, model.operator, model.world.rng
    model.liveliness = rng.choice([0.1, 0.1, 0.5])
    await _deploy(operator, "a", 1, [])
    await operator.command("Machines.Add", api.AddMachinesRequest, count=1)
    await world.observer.sync()
    count = rng.randint(4, 6)
    await _deploy(operator, "b", count, [max(each.name for each in model.state.all(Machine))] * count)
    await asyncio.sleep(rng.choice([0.05, 5, 5]))
    await operator.command("Relations.Add", api.RelationRequest, endpoints=["b:in", "a:out"])
    operator.wish.relations.add(("b:in", "a:out"))
    for _ in range(2):
        await _until_reserved_in_numbers(model)
        match rng.randrange(4):
            case 0:
                await _break(model)
            case 1:
                model.kill_agent(rng.choice(sorted(model.agents)))
            case 2:
                world.strike()
            case _:
                await rng.choice([operator.unrelate, operator.remove_unit, operator.meddle, operator.configure])()


async def _deploy(operator, name, count, placements):
    fields = {"application": name, "charm": DIGESTS["plain"], "units": count, "placements": placements}
    reply = await operator.command("Applications.Deploy", api.DeployRequest, **fields)
    operator.wish.applications[name], operator.units[name] = Wanted("plain", count), list(reply.units)
    operator.births[name] += 1


async def _until_reserved_in_numbers(model):
    for _ in range(100):
        runs = [each.running for each in model.state.all(Progress) if each.running.reserved]
        if len(runs) > 2 or any(run.later for run in runs):
            break
        await asyncio.sleep(0.005)
    await asyncio.sleep(model.world.rng.uniform(0, 0.015))


async def _break(model):
    """No reserved hook starts past the breakpoint, even on a machine that is cut off and does not hear of it."""
    for name in sorted(model.agents) if model.world.rng.random() < 0.5 else ():
        model.cut_agent(name, model.world.rng.choice([1, 8]))
    gate = await model.operator.command("Gates.Break", BreakRequest, target="*", hook="*")
    before = len(model.runs)
    await asyncio.sleep(model.world.rng.choice([0.1, 4]))
    late = [f"{run.unit} {run.step.hook}" for run in list(model.runs.values())[before:] if run.was_reserved]
    assert not late, f"{late} started past a breakpoint"
    await model.operator.command("Gates.Unbreak", UnbreakRequest, ids=[gate.id])
