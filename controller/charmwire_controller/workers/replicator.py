"""The workers that carry changes between related models. Any number of controllers may run them at once."""

import asyncio
import collections
import contextlib
import functools
from collections.abc import Sequence
from typing import NoReturn

from charmwire.errors import Unavailable
from charmwire.v1.records_pb2 import Application, Offer, Presence, RemoteApplication, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.crossmodel import replication
from charmwire_controller.model.crossmodel.replication import Route, Wanted
from charmwire_controller.views import conditions, offers
from charmwire_controller.workers.model_loop import FAULT_PAUSE, Pass, try_in_model, watch_models

_OUTAGE_PAUSE = 0.1
# An update is in its receiver's queue, and a sender that is busy on another controller makes it conflict every time.
# So it soon steps out, and lets the receiver's own changes through.
_TRIES = 3


class Replicator:
    """Sends each model's changes as soon as they are committed. Each route has its own task, and holds up no other."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # A route is here for as long as it has a task.
        self._wanted: dict[Route, Wanted] = {}
        # By model: how many stand-ins each other model has for it.
        self._listeners: dict[str, collections.Counter[str]] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> NoReturn:
        database = self._database
        async with self._tasks:
            with database.subscribed(self._notice, replication.TABLES):
                for model in database.models():
                    for stand_in in database.partition(model).all(RemoteApplication):
                        self._count(stand_in.model, model, 1)
                for route in [(sender, each) for sender, known in self._listeners.items() for each in known]:
                    if _may_be_behind(database, route):
                        self._want(route, Wanted(everything=True))
                await asyncio.Event().wait()
        raise AssertionError("the replicator runs until it is cancelled")

    def _notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if isinstance(stand_in := change.new or change.old, RemoteApplication):
                self._count(stand_in.model, change.partition, (change.old is None) - (change.new is None))
        for change in changes:
            model = change.partition
            state, listeners = self._database.partition(model), self._listeners.get(model, ())
            for route, wanted in replication.concerns(model, state, change.old, change.new, listeners):
                self._want(route, wanted)

    def _count(self, sender: str, receiver: str, step: int) -> None:
        known = self._listeners.pop(sender, collections.Counter())
        known[receiver] += step
        if not known[receiver]:
            del known[receiver]
        if known:
            self._listeners[sender] = known

    def _want(self, route: Route, wanted: Wanted) -> None:
        if route in self._wanted:
            self._wanted[route].add(wanted)
            return
        self._wanted[route] = wanted
        work = self._send(route)
        try:
            self._tasks.create_task(work, name="replication")
        except RuntimeError:  # The controller is stopping, and whichever starts next sends everything.
            work.close()

    async def _send(self, route: Route) -> None:
        sender, receiver = route

        def work(txn: Txn) -> None:
            # Whatever has changed by the time that this runs is in what it reads, and so must be in what it sends.
            taken.add(self._wanted[route])
            self._wanted[route] = Wanted()
            replication.deliver(txn, sender, taken)

        while self._wanted[route] != Wanted():
            taken, pause = Wanted(), _OUTAGE_PAUSE
            with contextlib.suppress(Unavailable):
                if await try_in_model(receiver, functools.partial(self._database.transact, receiver, work, _TRIES)):
                    continue
                pause = FAULT_PAUSE
            self._wanted[route].add(taken)
            await asyncio.sleep(pause)
        del self._wanted[route]


def _may_be_behind(database: Database, route: Route) -> bool:
    """A route whose records cannot be read counts too, so that its own task reports that and tries again."""
    try:
        return replication.is_behind(database.partition, route)
    except Exception:
        return True


async def publish_statuses(database: Database) -> NoReturn:
    """Keep each offer's status current. That may look at every unit, so it is paced, and no data waits for it."""

    def work(txn: Txn) -> None:
        for offer in txn.all(Offer):
            with txn.edit(offer) as draft:
                # Unguarded: whatever changes meanwhile brings another pass.
                draft.status.CopyFrom(offers.current_status(txn.base, offer))

    def plan(model: str) -> Pass:
        state = database.partition(model)
        return Pass(
            work if any(each.status != offers.current_status(state, each) for each in state.all(Offer)) else None
        )

    def matters(change: RecordChange) -> bool:
        state = database.partition(change.partition)
        if not state.count(Offer):
            return False
        if change.table in (Offer, Application, Unit, Presence, WorkloadStatus):
            return True
        if change.table is Progress and _shown(change.old) != _shown(change.new):
            return True
        # Whether a failed hook shows as an error depends on all that it reads.
        return conditions.has_unit_with(state, "failure")

    await watch_models(database, matters, plan)


def _shown(progress: object) -> tuple[bool, bool]:
    """What of a unit's progress shows in its workload's status."""
    return (progress.installed, progress.HasField("failure")) if isinstance(progress, Progress) else (False, False)
