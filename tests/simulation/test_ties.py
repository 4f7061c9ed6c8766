"""Tied values in virtual time: what takes too long, or too many controllers, to be worth real processes."""

import asyncio
import functools

import pytest
from tests.simulation.faults import ADDRESSES
from tests.simulation.hosts import DIGESTS
from tests.simulation.run import simulate
from tests.simulation.workloads import BEATING, TTL

from charmwire import conditions
from charmwire.state import queries
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest


def story(test):
    """Run the test in a calm world in which a/0 provides to b/0, with `ready` tied to its workload and a heartbeat."""

    async def play(world):
        world.weather.stormy = False
        with world.observer.subscribed(world.observe):
            await world.start()
            model = await world.add_model("simulated")
            operator = model.operator
            for name in "ab":
                await operator.command(
                    "Applications.Deploy", api.DeployRequest, application=name, charm=DIGESTS["plain"], units=1
                )
            await operator.command("Relations.Add", api.RelationRequest, endpoints=["a:out", "b:in"])
            await world.until(lambda: not any(model.unsettled()), "settled")
            model.workloads.up["a/0", "tcp:1"] = True
            request = SetBagRequest(actor=Actor(model=model.uuid, unit="a/0"), values={"ready": "true"})
            request.condition.check = "tcp:1"
            await operator.call("RelationData.SetWhile", request)
            model.workloads.start_heart("a/0")
            await asyncio.sleep(5)
            assert published(model) == {"ready", BEATING}
            await test(model)

    return functools.partial(simulate, 0, play)


def published(model):
    return {"ready", BEATING} & set(queries.bag(model.state, 0, "a/0").values)


def changes(model):
    return [event.tie_changed for entry in model.journal for event in entry.events if event.HasField("tie_changed")]


async def seconds_until(model, keys):
    began = model.world.loop.time()
    while published(model) != keys:
        assert model.world.loop.time() - began < 60, f"it has {published(model)}"
        await asyncio.sleep(0.01)
    return model.world.loop.time() - began


def test_probes_and_heartbeats_through_either_controller_store_nothing():
    @story
    async def play(model):
        entries = len(model.journal)
        await asyncio.sleep(60)
        assert len(model.journal) == entries

    play()


def test_a_heartbeat_expires_after_its_ttl_and_no_sooner():
    @story
    async def play(model):
        model.workloads.up["a/0", BEATING] = False
        assert TTL * 2 / 3 <= await seconds_until(model, {"ready"}) <= TTL + 0.1

    play()


@pytest.mark.parametrize("killed", [ADDRESSES[:1], ADDRESSES[1:], ADDRESSES])
def test_an_outage_of_controllers_withdraws_nothing(killed):
    @story
    async def play(model):
        before = changes(model)
        for address in killed:
            model.world.controllers[address].process.kill()
        await asyncio.sleep(60)
        for address in killed:
            model.world.start_controller(address)
        await asyncio.sleep(30)
        assert changes(model) == before

    play()


def test_a_restart_of_the_agent_withdraws_nothing():
    @story
    async def play(model):
        before = changes(model)
        model.agents["0"].disk.process.kill()
        await asyncio.sleep(2 * TTL)
        model.start_agent("0")
        await asyncio.sleep(30)
        assert changes(model) == before

    play()


def test_a_machine_that_is_cut_off_loses_its_values_until_it_is_back():
    @story
    async def play(model):
        model.cut_agent("0", 20)
        assert 8 <= await seconds_until(model, set()) <= 11.1
        assert await seconds_until(model, {"ready", BEATING}) <= 13

    play()


def test_the_defaults_publish_within_250_ms_and_withdraw_within_5_s():
    @story
    async def play(model):
        model.workloads.up["a/0", "tcp:1"] = False
        assert await seconds_until(model, {BEATING}) < 5
        await asyncio.sleep(1)
        model.workloads.up["a/0", "tcp:1"] = True
        assert await seconds_until(model, {"ready", BEATING}) < 0.25

    play()


@pytest.mark.parametrize("workload", ["tcp:1", BEATING])
def test_a_flapping_workload_is_damped_and_returns_once_it_is_steady(workload):
    @story
    async def play(model):
        bag_version = queries.bag(model.state, 0, "a/0").version
        for _ in range(10):
            for is_up, seconds in ((False, 4.5), (True, 1.2)):
                model.workloads.up["a/0", workload] = is_up
                await asyncio.sleep(seconds)
        assert queries.bag(model.state, 0, "a/0").version - bag_version == 2 * conditions.FLAP_COUNT - 1
        assert await seconds_until(model, {"ready", BEATING}) <= conditions.FLAP_HOLD + 1

    play()
