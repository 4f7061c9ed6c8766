"""The RelationData service: reading, writing and watching databags out of band."""

from collections.abc import AsyncIterator

from charmwire import names
from charmwire.errors import NotFound
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Bag, EndpointDefaults, Leadership, Relation, Unit
from charmwire.v1.relation_data_pb2 import BagValues, GetBagRequest
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import out_of_band


def routes() -> Routes:
    return {
        "RelationData.ListRelations": Read(out_of_band.list_relations),
        "RelationData.Set": Write(out_of_band.write, "relation-set"),
        "RelationData.Wake": Write(out_of_band.wake, "wake"),
        "RelationData.Get": Read(_get),
        "RelationData.Watch": Handler(_watch),
    }


def _get(state: State, request: GetBagRequest) -> BagValues:
    return _narrowed(out_of_band.get(state, request), request.key)


async def _watch(call: ApiCall, request: GetBagRequest) -> AsyncIterator[BagValues]:
    relation = request.relation
    sent: dict[str, int] = {}
    side: queries.Side | None = None

    def matters(change: RecordChange) -> bool:
        """Of the bags, which hooks write all the time, only those that may be sent."""
        if not isinstance(bag := change.new or change.old, Bag):
            return True
        if side is None or bag.relation != side.id:
            return False
        if request.application:
            return not names.is_unit(bag.owner)
        return (
            bag.owner == request.owner if request.owner else names.application_of(bag.owner) == side.remote.application
        )

    async for state in call.follow([Bag, Relation, Unit, Leadership, EndpointDefaults], matters):
        unit = out_of_band.acting_unit(state, request.actor)
        try:
            side = out_of_band.find_side(state, unit, relation)
        except NotFound:
            if out_of_band.has_endpoint(state, unit, relation):
                continue
            raise
        relation = f"{side.endpoint}:{side.id}"
        owners = out_of_band.owners_meant(state, unit, side, request)
        # Read them all before the first yield, while the state is still one moment's.
        changed = [
            out_of_band.read(state, unit, side, owner)
            for owner in owners
            if sent.get(owner) != queries.bag(state, side.id, owner).version
        ]
        for bag in changed:
            sent[bag.owner] = bag.version
            yield _narrowed(bag, request.key)


def _narrowed(bag: BagValues, key: str) -> BagValues:
    """Whoever waits for one key is not sent the rest of a large bag at each write."""
    if key:
        kept = {key: bag.values[key]} if key in bag.values else {}
        bag.values.clear()
        bag.values.update(kept)
    return bag
