"""Recording the end of streams: agents that are lost, and debuggers that have detached."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession, Presence
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import presence
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.leadership import SILENCE
from charmwire_controller.workers import faults
from charmwire_host.supervision import wait_for_event

if TYPE_CHECKING:
    from charmwire_controller.core import Core

TICK = 1.0
# A tick this late means that we were frozen or starved, and that the silence was ours.
STALL = 3.0


async def run(core: "Core") -> NoReturn:
    # When each controller that has left altogether was first missed.
    missed: dict[str, float] = {}
    while True:
        before = core.database.now()
        await wait_for_event(core.stream_ended, TICK)
        if core.database.now() - before > TICK + STALL:
            core.awake_since = core.database.now()
        for session in core.feed.sessions.values():
            if core.database.now() - max(session.last_heard, core.listening_since) >= SILENCE:
                session.end()
            # Another controller may have recorded its loss, or late, that of an older stream. It must connect afresh.
            # A session has topics only once its own connection is stored.
            stored = core.database.partition(session.model).get(Presence, session.machine)
            if session.topics and stored and not stored.connected:
                session.end()
        ended = [session.id for session in core.feed.sessions.values() if session.ended]
        losses = [*_losses(core), *_orphans(core, missed)]
        await asyncio.gather(
            *(faults.succeeds(model, functools.partial(core.change, model, work)) for model, work in losses)
        )
        for session_id in ended:
            core.feed.sessions.pop(session_id, None)


def _losses(core: "Core") -> Iterator[tuple[str, Callable[[Txn], None]]]:
    now, this = core.database.now(), core.this
    for model in core.database.models():
        state = core.database.partition(model)
        for each in state.all(Presence):
            if not each.connected or each.controller != this.controller:
                continue
            session = core.feed.sessions.get(each.session)
            # With no session it was connected to our last run, and has until the usual silence to come back.
            if session.ended if session else now - core.listening_since >= SILENCE:
                heard = session.last_heard if session else core.listening_since
                yield (
                    model,
                    functools.partial(presence.lose, machine=each.machine, session=each.session, last_heard=heard),
                )
        for attachment in state.all(DebuggerSession):
            if attachment.controller != this.controller or attachment.id in core.attachments or core.stopping:
                continue
            # Like an agent, the client of our last run has until the usual silence to come back.
            if attachment.run == this.run or now - core.listening_since >= SILENCE:
                yield model, functools.partial(breakpoints.lose, attachment=attachment)


def _orphans(core: "Core", missed: dict[str, float]) -> Iterator[tuple[str, Callable[[Txn], None]]]:
    """The streams of a dead controller, whose callers have had the usual silence to turn to another."""
    now, shared = core.database.now(), core.database.partition(SHARED)

    def silent_since(controller: str) -> float | None:
        run = shared.get(ControllerRun, controller)
        if controller == core.this.controller or (run and not run.lost):
            return None
        since = max(run.lost if run else missed.setdefault(controller, now), core.listening_since)
        return since if now - since >= SILENCE else None

    for model in core.database.models():
        state = core.database.partition(model)
        for each in state.all(Presence):
            if each.connected and (heard := silent_since(each.controller)) is not None:
                yield (
                    model,
                    functools.partial(presence.lose, machine=each.machine, session=each.session, last_heard=heard),
                )
        for attachment in state.all(DebuggerSession):
            if silent_since(attachment.controller) is not None:
                yield model, functools.partial(breakpoints.lose, attachment=attachment)
