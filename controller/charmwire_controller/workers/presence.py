"""Recording that an agent is lost or a debugger has detached. `model.leadership` replaces a lost leader."""

import asyncio
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession, Presence
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.feed import AgentFeed
from charmwire_controller.model import machines
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.leadership import SILENCE
from charmwire_controller.model.timing import Timing
from charmwire_controller.workers import model_loop

TICK = 1.0
# A tick this late means that we were frozen or starved, and that the silence was ours.
STALL = 3.0


_Loss = Callable[[Txn], None]


class PresenceWorker:
    """It looks at a model's records only when they have changed, a stream has ended, or a silence may have run out."""

    def __init__(self, database: Database, this: ControllerRun, feed: AgentFeed, connections: Connections) -> None:
        self._database = database
        self._this = this
        self._feed = feed
        self._connections = connections
        # When each controller that has left altogether was first missed.
        self._missed: dict[str, float] = {}
        # When to look at each model that needs it.
        self._due: dict[str, float] = {}

    async def run(self) -> NoReturn:
        database, connections = self._database, self._connections
        self._due = dict.fromkeys(database.models(), 0.0)
        ends, listening_since, sessions_due = connections.ends, connections.listening_since, 0.0
        with database.subscribed(self._notice, [Presence, DebuggerSession, ControllerRun]):
            while True:
                before = database.now()
                await connections.wait_for_end(TICK)
                if (now := database.now()) - before > TICK + STALL:
                    connections.note_stall()
                new_ends, ends, ended = connections.ends - ends, connections.ends, []
                if new_ends or now >= sessions_due or any(time <= now for time in self._due.values()):
                    sessions_due = self._end_silent(now)
                    ended = [session for session in self._feed.sessions() if session.ended]
                    # Any other end was of a debugger, or of a stream that this controller has shed.
                    models = database.models() if new_ends > len(ended) else (session.model for session in ended)
                    self._due |= dict.fromkeys(models, 0)
                if connections.listening_since != listening_since:
                    listening_since = connections.listening_since
                    self._due |= dict.fromkeys(database.models(), 0)
                due = [model for model, time in self._due.items() if time <= now]
                await asyncio.gather(
                    *(
                        model_loop.try_in_model(model, functools.partial(database.transact, model, loss))
                        for model in due
                        for loss in self._look(model, now)
                    )
                )
                self._feed.forget(ended)

    def _notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            self._due |= dict.fromkeys(self._database.models() if change.partition == SHARED else [change.partition], 0)

    def _end_silent(self, now: float) -> float:
        """End the streams of the agents that have been silent for too long. Returns when the next may have been."""
        listening_since, earliest = self._connections.listening_since, now
        for session in self._feed.sessions():
            if now - (heard := max(session.last_heard, listening_since)) >= SILENCE:
                session.end()
            elif heard < earliest:
                earliest = heard
            # Another controller may have recorded its loss, or late, that of an older stream. It must connect
            # afresh. A session has topics only once its own connection is stored.
            if session.topics:
                stored = self._database.partition(session.model).get(Presence, session.machine)
                if stored and not stored.connected:
                    session.end()
        return earliest + SILENCE

    def _look(self, model: str, now: float) -> list[_Loss]:
        timing = Timing(now, self._connections.listening_since)
        losses = [*self._own_losses(model, timing), *self._orphans(model, timing)]
        if losses or timing.next_look is not None:  # A loss is looked for again, in case it could not be stored.
            self._due[model] = now if losses else timing.next_look or now
        else:
            del self._due[model]
        return losses

    def _own_losses(self, model: str, timing: Timing) -> Iterator[_Loss]:
        """The streams of this controller that have ended."""
        this, state = self._this, self._database.partition(model)
        for each in state.all(Presence):
            if not each.connected or each.controller != this.controller:
                continue
            session = self._feed.session(each.session)
            # With no session it was connected to our last run, and has until the usual silence to come back.
            if session.ended if session else timing.has_passed(timing.listening_since + SILENCE):
                heard = session.last_heard if session else timing.listening_since
                yield functools.partial(
                    machines.agent_lost, machine=each.machine, session=each.session, last_heard=heard
                )
        for attachment in state.all(DebuggerSession):
            if (
                attachment.controller != this.controller
                or self._connections.has_debugger(attachment.id)
                or self._connections.is_shutting_down
            ):
                continue
            # Like an agent, the client of our last run has until the usual silence to come back.
            if attachment.run == this.run or timing.has_passed(timing.listening_since + SILENCE):
                yield functools.partial(breakpoints.lose, attachment=attachment)

    def _orphans(self, model: str, timing: Timing) -> Iterator[_Loss]:
        """The streams of a dead controller, whose callers have had the usual silence to turn to another."""
        state, shared = self._database.partition(model), self._database.partition(SHARED)

        @functools.cache
        def silent_since(controller: str) -> float | None:
            run = shared.get(ControllerRun, controller)
            if controller == self._this.controller or (run and not run.lost):
                return None
            since = max(run.lost if run else self._missed.setdefault(controller, timing.now), timing.listening_since)
            return since if timing.has_passed(since + SILENCE) else None

        for each in state.all(Presence):
            if each.connected and (heard := silent_since(each.controller)) is not None:
                yield functools.partial(
                    machines.agent_lost, machine=each.machine, session=each.session, last_heard=heard
                )
        for attachment in state.all(DebuggerSession):
            if silent_since(attachment.controller) is not None:
                yield functools.partial(breakpoints.lose, attachment=attachment)
