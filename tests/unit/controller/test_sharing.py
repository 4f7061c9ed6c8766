"""A busy model leaves room for the others. Time is virtual, so the figures repeat exactly."""

import asyncio
import collections
import functools
import gc
import itertools
import random

import pytest
from tests.benchmarks.counting import LATENCY, CountingStore, Rig
from tests.simulation.machinery import VirtualLoop

from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import Counter
from charmwire.v1.reports_pb2 import WaitProgress, WaitRequest
from charmwire_controller.daemon import garbage
from charmwire_controller.db.database import Database
from charmwire_controller.views.pacing import Slices, Turnstile


async def test_a_burst_is_spread_over_turns_in_order_and_holds_up_no_other_model():
    turnstile, passed = Turnstile(), []

    async def enter(model, number):
        await turnstile.enter(model)
        passed.append((model, number))

    tasks = [asyncio.create_task(enter("large", number)) for number in range(500)]
    tasks.append(asyncio.create_task(enter("small", 0)))
    await asyncio.sleep(0)
    assert ("small", 0) in passed
    tasks[100].cancel()
    counts = [0, len(passed)]
    while not all(task.done() for task in tasks):
        await asyncio.sleep(0)
        counts.append(len(passed))
    assert [number for model, number in passed if model == "large"] == [n for n in range(500) if n != 100]
    assert max(after - before for before, after in itertools.pairwise(counts)) <= 8
    assert len(counts) < 200


def seconds_for_a_backlog(other_model_changes_every):
    def put(model, name, change):
        change.partition(model).put(Counter(name=name))

    async def main():
        loop = asyncio.get_running_loop()
        database = Database(CountingStore(collections.Counter()), "/t", clock=loop.wall_time, rng=random.Random(0))

        def change(model, name):
            return database.change(functools.partial(put, model, str(name)), model)

        async def trickle():
            for number in itertools.count():
                await change("small", number)
                await asyncio.sleep(other_model_changes_every)

        tasks = [asyncio.create_task(database.run()), asyncio.create_task(trickle())]
        await asyncio.sleep(0.1)
        began = loop.time()
        await asyncio.gather(*(change("large", number) for number in range(640)))
        assert not any(task.done() for task in tasks)
        return loop.time() - began

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


def test_a_backlog_gives_way_only_while_another_model_is_at_work_and_keeps_half_its_pace():
    alone, beside = seconds_for_a_backlog(5), seconds_for_a_backlog(2 * LATENCY)
    assert alone == pytest.approx(20 * LATENCY)
    assert 1.5 * alone < beside <= 2 * alone


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_wait_ends_as_soon_as_the_model_settles_in_the_midst_of_its_survey(monkeypatch, is_removed):
    monkeypatch.setattr(Slices, "pause", lambda _: asyncio.sleep(1))

    async def story(rig):
        await rig.deploy("app", {}, 10)
        clock = asyncio.get_running_loop().time
        began, replies = clock(), rig.core.api.stream("Reports.Wait", "admin", "", WaitRequest(model="default"))
        first = asyncio.ensure_future(anext(replies))
        if is_removed:
            await rig.call("Applications.Remove", RemoveRequest(model="default", names=["app"]))
        return (await first).outcome, round(clock() - began)

    outcome, seconds = Rig.run(story, 1)
    assert outcome == WaitProgress.DONE
    assert 1 <= seconds < 10


def test_full_collections_are_put_off_in_proportion_to_their_cost_and_then_resume():
    usual, now = gc.get_threshold(), 1.0
    with garbage.paced(lambda: now, itertools.count().__next__):
        gc.collect()
        now += garbage.REST_FACTOR - 1
        gc.collect(0)
        assert gc.get_threshold()[:2] == usual[:2]
        assert gc.get_threshold() != usual
        now += 1
        gc.collect(0)
        assert gc.get_threshold() == usual
        gc.collect()
    assert gc.get_threshold() == usual
