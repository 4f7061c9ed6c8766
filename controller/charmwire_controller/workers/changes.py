"""Marking a listed change as done, the first time that its model is settled."""

import functools
from collections.abc import Callable
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import history
from charmwire_controller.views import activity
from charmwire_controller.workers.watching import Pass, watch_models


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
    if not running or any(True for _ in activity.unsettled(state, database.partition(SHARED), database.now())):
        return None
    return functools.partial(history.mark_done, numbers=running)
