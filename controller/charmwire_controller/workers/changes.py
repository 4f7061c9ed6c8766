"""Marking a listed change as done, the first time that its model is settled."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.model.bundles import history
from charmwire_controller.views import activity
from charmwire_controller.workers.watching import watch_models

if TYPE_CHECKING:
    from charmwire_controller.core import Core


async def run(core: "Core") -> NoReturn:
    database = core.database
    await watch_models(
        core,
        lambda change: bool(history.running(database.partition(change.partition))),
        lambda look: completion(core, look.model),
    )


def completion(core: "Core", model: str) -> Callable[[], Awaitable[None]] | None:
    """The work that records the model's running changes as done, if they are."""
    database = core.database
    state = database.partition(model)
    running = history.running(state)
    if not running or any(True for _ in activity.unsettled(state, database.partition(SHARED), database.now())):
        return None
    return functools.partial(core.change, model, functools.partial(history.mark_done, numbers=running))
