"""The replicator in real controllers, in virtual time."""

import asyncio

from tests.simulation.faults import ADDRESSES
from tests.simulation.hosts import DIGESTS
from tests.simulation.run import simulate

from charmwire.state import queries
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.offers_pb2 import IntegrateRequest, OfferRequest
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest
from charmwire_controller.model import out_of_band
from charmwire_controller.model.crossmodel import replication


def test_what_no_controller_has_sent_is_sent_by_the_next_to_start():
    async def story(world):
        world.weather.stormy, world.hook_failures = False, 0
        await world.start()
        with world.observer.subscribed(world.observe):
            prod, shop = await world.add_model("prod"), await world.add_model("shop")
            for model, units in ((prod, 2), (shop, 1)):
                await model.operator.command(
                    "Applications.Deploy", api.DeployRequest, application="a", charm=DIGESTS["plain"], units=units
                )
            await prod.operator.command("Offers.Add", OfferRequest, application="a", endpoints=["out"], name="db")
            await shop.operator.command("Offers.Integrate", IntegrateRequest, endpoints=["a", "prod.db"])
            await world.until(lambda: prod.is_quiet() and shop.is_quiet(), "settled")
            assert queries.bag(shop.state, 0, "db/1").present

            for controller in world.controllers.values():
                controller.process.kill()
            request = SetBagRequest(actor=Actor(unit="a/0"), relation="out", values={"missed": "yes"})
            await world.observer.transact(prod.uuid, lambda txn: out_of_band.write(txn, request))
            await asyncio.sleep(1)
            assert replication.is_behind(world.observer.partition, (prod.uuid, shop.uuid))
            world.start_controller(ADDRESSES[0])
            await world.until(lambda: "missed" in queries.bag(shop.state, 0, "db/0").values, "the missed write")

            await prod.operator.command("Units.Remove", api.RemoveRequest, names=["a/1"])
            await world.until(lambda: shop.state.get(Bag, "0/db/1") is None, "the end of the departed unit's bag")

    simulate(0, story)
