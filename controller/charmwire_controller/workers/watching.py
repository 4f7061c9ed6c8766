"""Looking at a model whenever it changes, without letting a busy model take the whole controller."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.workers import faults
from charmwire_host.supervision import wait_for_event

if TYPE_CHECKING:
    from charmwire_controller.core import Core

# After a look that took the processor for a time, rest this many times as long.
REST = 4.0
# How long a model is left alone after a look or its work has raised.
FAULT_PAUSE = 2.0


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
    faulty: set[str] = set()
    changed = asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        for change in changes:
            model = change.partition
            if model != SHARED and due.get(model) != 0 and model not in faulty and matters(change):
                due[model] = 0
                changed.set()

    def put_off(model: str) -> None:
        faulty.add(model)
        due[model] = database.now() + FAULT_PAUSE

    async def carry_out(model: str, work: Callable[[], Awaitable[object]]) -> None:
        if not await faults.succeeds(model, work):
            put_off(model)

    with database.subscribed(notice):
        while True:
            started, now, work = loop.time(), database.now(), []
            for model in [model for model, time in due.items() if time <= now]:
                del due[model]
                faulty.discard(model)
                try:
                    if found := look(this := Look(model)):
                        work.append((model, found))
                except Exception as error:
                    faults.report(model, error)
                    put_off(model)
                    continue
                if this.again_at is not None:
                    due[model] = this.again_at
            spent = loop.time() - started
            await asyncio.gather(*(carry_out(*each) for each in work))
            if spent > 0.001:
                await asyncio.sleep(spent * REST)
            # A millisecond late, so that the time has surely come.
            await wait_for_event(changed, min(due.values()) - database.now() + 0.001 if due else None)
