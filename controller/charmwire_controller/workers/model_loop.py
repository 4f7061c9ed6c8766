"""Passing over each model whenever it changes, so that neither a busy model nor a broken one harms the others."""

import asyncio
import dataclasses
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
OUTAGE_PAUSE = 0.5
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
    # Each model that has a pass to come has a task, and an event that is set when it changes.
    stirred = {model: asyncio.Event() for model in database.models()}
    unattended, arrived = list(stirred), asyncio.Event()

    def notice(changes: Sequence[RecordChange]) -> None:
        for change in changes:
            model, event = change.partition, stirred.get(change.partition)
            if model == SHARED or (event and event.is_set()) or not matters(change):
                continue
            if event:
                event.set()
            else:
                stirred[model] = asyncio.Event()
                stirred[model].set()
                unattended.append(model)
                arrived.set()

    async def make_pass(model: str) -> float | None:
        """Returns when the next is due, even if nothing changes."""
        started = loop.time()
        found = plan(model)
        spent = loop.time() - started
        if found.work:
            await database.transact(model, found.work)
        if spent > 0.001:
            await asyncio.sleep(spent * REST)
        return found.again_at

    async def attend(model: str, changed: asyncio.Event) -> None:
        while True:
            changed.clear()
            try:
                again_at = await make_pass(model)
            except Exception as error:
                _report_failure(model, error)
                await asyncio.sleep(OUTAGE_PAUSE if isinstance(error, Unavailable) else FAULT_PAUSE)
                continue
            if again_at is None and not changed.is_set():
                del stirred[model]
                return
            await asyncio.sleep(0)
            if again_at is not None and again_at > database.now():
                # A millisecond late, so that the time has surely come.
                await wait_for_event(changed, again_at - database.now() + 0.001)

    with database.subscribed(notice):
        async with asyncio.TaskGroup() as tasks:
            while True:
                while unattended:
                    model = unattended.pop(0)
                    tasks.create_task(attend(model, stirred[model]), name=f"passes over {model}")
                await wait_for_event(arrived, None)
    raise AssertionError("models are watched until that is cancelled")


def _report_failure(model: str, error: Exception) -> None:
    """Have the event loop's handler log the error with its traceback, unless it is the store's."""
    if isinstance(error, Unavailable | TooLarge):
        logger.warning("a change in model %s will be tried again: %s", model, error)
        return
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
    except Exception as error:
        _report_failure(model, error)
    else:
        return True
    return False
