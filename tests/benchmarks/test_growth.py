"""What one hook costs is bounded, and must not grow with the model. These tests count, and never time."""

import asyncio

import pytest
from tests.benchmarks.bench import PEERS, PROVIDES, REQUIRES
from tests.benchmarks.counting import Rig

from charmwire.v1.operator_pb2 import RelationRequest, RemoveRequest
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest

MACHINES = 2
# Longer names and numbers take a few bytes more, and commits are not grouped quite alike.
SLACK = 1.15

NAMES = ("transactions", "calls", "bytes to the store", "bytes to and from agents", "Python calls")
# The most that each hook may cost at the larger size: about a sixth more than it does.
BOUNDS = {
    "deploy": (0.12, 0.1, 2000, 1050, 2600),
    "the provider writes": (0.14, 0.22, 2700, 1350, 3900),
    # The write, the hook's start and its end.
    "one consumer writes": (3, 2, 9600, 2100, 9500),
    "update-status": (0.24, 0.22, 3400, 1200, 6500),
    "remove": (0.45, 0.54, 4300, 1300, 4100),
    "peers": (0.17, 0.3, 2650, 1100, 2900),
}


async def fan_out(rig, size):
    await rig.deploy("hub", PROVIDES, 1)
    await rig.deploy("spoke", REQUIRES, size)
    await rig.call("Relations.Add", RelationRequest(model="default", endpoints=["hub", "spoke"]))


def write(rig, unit):
    request = SetBagRequest(actor=Actor(model="default", unit=unit), values={"ready": "true"})
    return rig.call("RelationData.Set", request)


async def life_of_a_fan_out(rig, size):
    return {
        "deploy": await rig.per_hook(fan_out(rig, size)),
        "the provider writes": await rig.per_hook(write(rig, "hub/0")),
        "one consumer writes": await rig.per_hook(write(rig, "spoke/1")),
        "update-status": await rig.per_hook(asyncio.sleep(360)),
        "remove": await rig.per_hook(rig.call("Applications.Remove", RemoveRequest(model="default", names=["spoke"]))),
    }


async def peer_relation(rig, size):
    return {"peers": await rig.per_hook(rig.deploy("ring", PEERS, size))}


@pytest.mark.parametrize(("story", "small", "large"), [(life_of_a_fan_out, 6, 42), (peer_relation, 4, 10)])
def test_the_cost_of_a_hook_is_bounded_and_does_not_grow(story, small, large):
    before, after = (Rig.run(lambda rig, size=size: story(rig, size), MACHINES) for size in (small, large))
    grown = {
        (phase, name): (round(before[phase][name], 1), round(cost, 1))
        for phase, costs in after.items()
        for name, cost in costs.items()
        if cost > before[phase][name] * SLACK
    }
    assert not grown
    over = {
        (phase, name): round(costs[name], 2)
        for phase, costs in after.items()
        for name, bound in zip(NAMES, BOUNDS[phase], strict=True)
        if costs[name] > bound
    }
    assert not over


def test_an_idle_model_leaves_the_store_alone():
    async def idle(rig):
        await fan_out(rig, 4)
        await rig.settle()
        before = rig.counts["transactions"]
        await asyncio.sleep(120)  # Less than the earliest update-status.
        return rig.counts["transactions"] - before

    assert Rig.run(idle, MACHINES) == 0
