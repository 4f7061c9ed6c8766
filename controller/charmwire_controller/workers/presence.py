"""Recording that an agent is lost or a debugger has detached. `model.leadership` replaces a lost leader."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession, Presence
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Txn
from charmwire_controller.feed import AgentFeed
from charmwire_controller.model import machines
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.leadership import SILENCE
from charmwire_controller.workers import model_loop

TICK = 1.0
# A tick this late means that we were frozen or starved, and that the silence was ours.
STALL = 3.0


class PresenceWorker:
    def __init__(self, database: Database, this: ControllerRun, feed: AgentFeed, connections: Connections) -> None:
        self._database = database
        self._this = this
        self._feed = feed
        self._connections = connections
        # When each controller that has left altogether was first missed.
        self._missed: dict[str, float] = {}

    async def run(self) -> NoReturn:
        while True:
            before = self._database.now()
            await self._connections.wait_for_end(TICK)
            if self._database.now() - before > TICK + STALL:
                self._connections.note_stall()
            for session in self._feed.sessions():
                if self._database.now() - max(session.last_heard, self._connections.listening_since) >= SILENCE:
                    session.end()
                # Another controller may have recorded its loss, or late, that of an older stream. It must connect
                # afresh. A session has topics only once its own connection is stored.
                stored = self._database.partition(session.model).get(Presence, session.machine)
                if session.topics and stored and not stored.connected:
                    session.end()
            ended = [session for session in self._feed.sessions() if session.ended]
            losses = [*self._losses(), *self._orphans()]
            await asyncio.gather(
                *(
                    model_loop.try_in_model(model, functools.partial(self._database.transact, model, work))
                    for model, work in losses
                )
            )
            self._feed.forget(ended)

    def _losses(self) -> Iterator[tuple[str, Callable[[Txn], None]]]:
        """The streams of this controller that have ended, each with its model."""
        now, this = self._database.now(), self._this
        for model in self._database.models():
            state = self._database.partition(model)
            for each in state.all(Presence):
                if not each.connected or each.controller != this.controller:
                    continue
                session = self._feed.session(each.session)
                # With no session it was connected to our last run, and has until the usual silence to come back.
                if session.ended if session else now - self._connections.listening_since >= SILENCE:
                    heard = session.last_heard if session else self._connections.listening_since
                    yield (
                        model,
                        functools.partial(
                            machines.agent_lost, machine=each.machine, session=each.session, last_heard=heard
                        ),
                    )
            for attachment in state.all(DebuggerSession):
                if (
                    attachment.controller != this.controller
                    or self._connections.has_debugger(attachment.id)
                    or self._connections.is_shutting_down
                ):
                    continue
                # Like an agent, the client of our last run has until the usual silence to come back.
                if attachment.run == this.run or now - self._connections.listening_since >= SILENCE:
                    yield model, functools.partial(breakpoints.lose, attachment=attachment)

    def _orphans(self) -> Iterator[tuple[str, Callable[[Txn], None]]]:
        """The streams of a dead controller, whose callers have had the usual silence to turn to another."""
        now, shared = self._database.now(), self._database.partition(SHARED)

        def silent_since(controller: str) -> float | None:
            run = shared.get(ControllerRun, controller)
            if controller == self._this.controller or (run and not run.lost):
                return None
            since = max(
                run.lost if run else self._missed.setdefault(controller, now), self._connections.listening_since
            )
            return since if now - since >= SILENCE else None

        for model in self._database.models():
            state = self._database.partition(model)
            for each in state.all(Presence):
                if each.connected and (heard := silent_since(each.controller)) is not None:
                    yield (
                        model,
                        functools.partial(
                            machines.agent_lost, machine=each.machine, session=each.session, last_heard=heard
                        ),
                    )
            for attachment in state.all(DebuggerSession):
                if silent_since(attachment.controller) is not None:
                    yield model, functools.partial(breakpoints.lose, attachment=attachment)
