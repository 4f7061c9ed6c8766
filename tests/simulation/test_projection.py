"""A watcher's status through a whole storm, with offers and relations between the models."""

import asyncio
import contextlib

import pytest
from tests.simulation import run

from charmwire import status_deltas
from charmwire.errors import NotFound
from charmwire.v1.records_pb2 import Model
from charmwire.v1.reports_pb2 import ModelStatus
from charmwire_controller.views import status
from charmwire_controller.views.projection import Projections


@pytest.mark.parametrize(("seed", "patterns"), [(0, ()), (1, ()), (2, ("a", "executing"))])
def test_the_deltas_always_add_up_to_the_status_from_scratch(seed, patterns):
    crossings = []

    async def watch(world, index):
        while len(world.models) <= index or not world.models[index].state.get(Model, "model"):
            await asyncio.sleep(0.01)
        model, seen = world.models[index], ModelStatus()
        with contextlib.suppress(NotFound), Projections(world.observer).open(model.uuid, patterns) as projection:
            async with contextlib.aclosing(projection.deltas()) as deltas:
                async for delta in deltas:
                    # Virtual time uses up no slice, so nothing has changed since the delta was worked out.
                    status_deltas.apply(seen, delta)
                    assert seen == status.of_model(model.state, seen.now, patterns)
                    crossings.extend([*delta.changed.offers, *delta.changed.saas])

    async def story(world):
        for index in range(2):
            world.outside.run(watch(world, index))
        await run._story(world)

    run.simulate(seed, story)
    assert crossings
