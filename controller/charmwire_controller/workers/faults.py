"""Keeping one model's trouble from the others. Its records outlast a crash, so a crash would come at every start."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from charmwire.errors import TooLarge, Unavailable

logger = logging.getLogger(__name__)


def report(model: str, error: Exception) -> None:
    """The event loop's handler logs it with its traceback."""
    message = f"cannot carry out a change in model {model}, and will try again"
    asyncio.get_running_loop().call_exception_handler({"message": message, "exception": error})


async def succeeds(model: str, work: Callable[[], Awaitable[object]]) -> bool:
    """Do one model's work. Only an outage is raised, since that is every model's."""
    try:
        await work()
    except Unavailable:
        raise
    except TooLarge as error:
        logger.warning("a change in model %s will be tried again: %s", model, error)
    except Exception as error:
        report(model, error)
    else:
        return True
    return False
