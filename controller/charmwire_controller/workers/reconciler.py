"""The workers that run each model's reconciler, and mark its history's changes as done once it settles."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import history, reconcile
from charmwire_controller.model.agenda import Item
from charmwire_controller.model.timing import Timing
from charmwire_controller.views import settled
from charmwire_controller.workers.model_loop import Pass, watch_models


async def reconcile_models(database: Database, connections: Connections) -> NoReturn:
    """Run the reconciler whenever a model may have something for it to do."""

    def work(due: Sequence[Item], txn: Txn) -> None:
        reconcile.reconcile(txn, Timing(txn.now, connections.listening_since), due)

    def plan(model: str) -> Pass:
        timing = Timing(database.now(), connections.listening_since)
        due = reconcile.next_pass(database.partition(model), database.partition(SHARED), timing)
        return Pass(functools.partial(work, due), timing.now) if due else Pass(again_at=timing.next_look)

    def matters(change: RecordChange) -> bool:
        return reconcile.is_stirred(database.partition(change.partition))

    await watch_models(database, matters, plan)


async def watch_changes(database: Database) -> NoReturn:
    """Mark each listed change as done, the first time that its model is settled."""
    await watch_models(
        database,
        lambda change: bool(history.running(database.partition(change.partition))),
        lambda model: Pass(_completion(database, model)),
    )


async def finish_changes(database: Database, model: str) -> None:
    """Mark the model's running changes as done now, if it is settled."""
    if work := _completion(database, model):
        await database.transact(model, work)


def _completion(database: Database, model: str) -> Callable[[Txn], None] | None:
    """The work that records the model's running changes as done, if they are."""
    state = database.partition(model)
    running = history.running(state)
    if not running or settled.is_plainly_busy(state, database.now()):
        return None
    if any(True for _ in settled.unsettled(state, database.partition(SHARED), database.now())):
        return None
    return functools.partial(history.mark_done, numbers=running)
