"""Passing over each model whenever it changes, so that neither a busy model nor a broken one harms the others."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

from charmwire.errors import TooLarge, Unavailable
from charmwire.state.tables import SHARED
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_host.supervision import wait_for_event

# After a pass that took the processor for a time, rest this many times as long.
REST = 4.0
# How long a model is left alone after a pass or its work has raised.
FAULT_PAUSE = 2.0
logger = logging.getLogger(__name__)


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
        if not await try_in_model(model, functools.partial(database.transact, model, work)):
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
                    _report_failure(model, error)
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


def _report_failure(model: str, error: Exception) -> None:
    """Have the event loop's handler log the error with its traceback."""
    message = f"cannot carry out a change in model {model}, and will try again"
    asyncio.get_running_loop().call_exception_handler({"message": message, "exception": error})


async def try_in_model(model: str, work: Callable[[], Awaitable[object]]) -> bool:
    """Do one model's work, and return whether it succeeded. Only an outage is raised.

    Other errors are logged, so that one bad record cannot crash-loop the controller.
    """
    try:
        await work()
    except Unavailable:
        raise
    except TooLarge as error:
        logger.warning("a change in model %s will be tried again: %s", model, error)
    except Exception as error:
        _report_failure(model, error)
    else:
        return True
    return False
