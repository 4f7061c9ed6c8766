"""The calls about tied relation data: tying it, the agents' reports, and heartbeats, which are kept only in memory."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable

from charmwire import conditions
from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import LastHeartbeat, TieName
from charmwire.v1.relation_data_pb2 import SetBagReply, SetBagRequest
from charmwire.v1.steps_pb2 import BagWrite
from charmwire.v1.ties_pb2 import Tie
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import out_of_band, ties

# How long a write waits for the first check of its condition, so that its caller reads the result.
FIRST_CHECK = 1.0


def routes(connections: Connections) -> Routes:
    return {
        "RelationData.SetWhile": Handler(functools.partial(_set_while, connections), "relation-set"),
        "Agent.ReportTie": Write(ties.report, "check", once=False),
        "Agent.GetLastHeartbeat": Handler(functools.partial(_get_last_heartbeat, connections)),
    }


def note_heartbeats(connections: Connections, call: ApiCall, unit: str, writes: Iterable[BagWrite]) -> None:
    """Count the writes with a ttl, which the call has just committed, as heartbeats."""
    state = call.database.partition(call.model or "")
    for write in writes:
        if write.condition.ttl and (tie := _tie_of(state, unit, write)):
            connections.note_heartbeat(call.model or "", tie.id, tie.condition.ttl)


async def _set_while(connections: Connections, call: ApiCall, request: SetBagRequest) -> SetBagReply:
    # What the request came to mean in the transaction. It stays empty if this is a retry of one that has been applied.
    written: list[tuple[str, BagWrite]] = []

    def work(txn: Txn) -> SetBagReply:
        reply = out_of_band.write_while(txn, request)
        unit = out_of_band.acting_unit(txn, request.actor)
        written[:] = [(unit.name, out_of_band.as_write(txn, unit, request))]
        return reply

    reply = await call.change(work)
    for unit, write in written:
        note_heartbeats(connections, call, unit, [write])
        if reply.changed and (tie := _tie_of(call.current(), unit, write)):
            await _until_checked(call, tables.key_of(tie))
    return reply


def _tie_of(state: State, unit: str, write: BagWrite) -> Tie | None:
    return conditions.tie_of(state.find(tables.TIES_OF_UNIT, unit), write)


async def _until_checked(call: ApiCall, key: str) -> None:
    with call.watch([Tie]) as changed, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(FIRST_CHECK):
            while (tie := call.database.partition(call.model or "").get(Tie, key)) and tie.state == Tie.UNCHECKED:
                await changed.wait()
                changed.clear()


async def _get_last_heartbeat(connections: Connections, call: ApiCall, name: TieName) -> LastHeartbeat:
    # A fresh read, since a controller that cannot reach the store takes no heartbeats and must not answer.
    tie = (await call.read()).get(Tie, f"{name.unit}/{name.tie}")
    heard = connections.last_heartbeat(call.model or "", tie.id) if tie else None
    now = call.database.now()
    return LastHeartbeat(age=None if heard is None else now - heard, listening_for=now - connections.listening_since)
