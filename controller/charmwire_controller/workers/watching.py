"""Looking at a model whenever it changes, without letting a busy model take the whole controller."""

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.workers import faults
from charmwire_host.supervision import wait_for_event

# After a pass that took the processor for a time, rest this many times as long.
REST = 4.0
# How long a model is left alone after a pass or its work has raised.
FAULT_PAUSE = 2.0


@dataclasses.dataclass(frozen=True)
class Pass:
    """What one pass over a model has found."""

    # The transaction to commit in the model, if there is anything to do.
    work: Callable[[Txn], None] | None = None
    # When to make another pass even if nothing changes.
    again_at: float | None = None


async def watch_models(
    database: Database,
    matters: Callable[[RecordChange], bool],
    plan: Callable[[str], Pass],
) -> NoReturn:
    """Call `plan` on each model now and after each change that matters, and commit the work that it returns."""
    loop = asyncio.get_running_loop()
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

    async def carry_out(model: str, work: Callable[[Txn], None]) -> None:
        if not await faults.succeeds(model, functools.partial(database.transact, model, work)):
            put_off(model)

    with database.subscribed(notice):
        while True:
            started, now, work = loop.time(), database.now(), []
            for model in [model for model, time in due.items() if time <= now]:
                del due[model]
                faulty.discard(model)
                try:
                    found = plan(model)
                except Exception as error:
                    faults.report(model, error)
                    put_off(model)
                    continue
                if found.work:
                    work.append((model, found.work))
                if found.again_at is not None:
                    due[model] = found.again_at
            spent = loop.time() - started
            await asyncio.gather(*(carry_out(*each) for each in work))
            if spent > 0.001:
                await asyncio.sleep(spent * REST)
            # A millisecond late, so that the time has surely come.
            await wait_for_event(changed, min(due.values()) - database.now() + 0.001 if due else None)
