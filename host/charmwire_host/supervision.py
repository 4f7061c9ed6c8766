"""Keeping long-lived work alive through the failures that we expect."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from charmwire.errors import TooLarge, Unavailable

logger = logging.getLogger(__name__)

T = TypeVar("T")


async def supervise(name: str, work: Callable[[], Awaitable[object]], pause: float = 0.5) -> NoReturn:
    """Run `work` again after each outage, or while the store is full. Anything else is a bug, and is raised."""
    while True:
        try:
            await work()
        except (Unavailable, TooLarge) as error:
            logger.warning("%s will try again: %s", name, error)
            await asyncio.sleep(pause)
        else:
            raise RuntimeError(f"{name} returned, but it should run until cancelled")


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Finish the work even if we are cancelled, for work whose effects would go on anyway, as a thread's do."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set or the time is up, leaving it clear."""
    timer = None if timeout is None else asyncio.get_running_loop().call_later(max(timeout, 0), event.set)
    try:
        await event.wait()
    finally:
        if timer:
            timer.cancel()
    event.clear()
