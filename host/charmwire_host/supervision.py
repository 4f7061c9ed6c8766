"""Keeping long-lived work alive through the failures that we expect."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from charmwire.errors import TooLarge, Unavailable

logger = logging.getLogger(__name__)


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


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set or the time is up, leaving it clear."""
    timer = None if timeout is None else asyncio.get_running_loop().call_later(max(timeout, 0), event.set)
    try:
        await event.wait()
    finally:
        if timer:
            timer.cancel()
    event.clear()
