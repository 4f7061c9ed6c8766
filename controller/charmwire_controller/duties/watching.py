"""Looking at a model whenever it changes, without letting a busy model take the whole controller."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from charmwire.state.tables import SHARED
from charmwire.supervision import wait_for_event
from charmwire_controller.database.mirror import RecordChange

if TYPE_CHECKING:
    from charmwire_controller.core import Core

# After a look that took the processor for a time, rest this many times as long.
REST = 4.0


class Look:
    """One look at one model."""

    def __init__(self, model: str) -> None:
        self.model = model
        # When to look again even if nothing changes.
        self.again_at: float | None = None


async def watch_models(
    core: "Core",
    matters: Callable[[RecordChange], bool],
    look: Callable[[Look], Callable[[], Awaitable[object]] | None],
) -> NoReturn:
    """Call `look` on each model now and after each change that matters, and run the work that it returns."""
    database, loop = core.database, asyncio.get_running_loop()
    due = dict.fromkeys(database.models(), 0.0)
    changed = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.partition != SHARED and due.get(change.partition) != 0 and matters(change):
                due[change.partition] = 0
                changed.set()

    with database.subscribed(notice):
        while True:
            started, now, work = loop.time(), database.now(), []
            for model in [model for model, time in due.items() if time <= now]:
                del due[model]
                if found := look(this := Look(model)):
                    work.append(found)
                if this.again_at is not None:
                    due[model] = this.again_at
            spent = loop.time() - started
            await asyncio.gather(*(each() for each in work))
            if spent > 0.001:
                await asyncio.sleep(spent * REST)
            # A millisecond late, so that the time has surely come.
            await wait_for_event(changed, min(due.values()) - database.now() + 0.001 if due else None)
