"""Electing the primary controller. The records decide which it is, so taking over needs no write of its own."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NoReturn

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun
from charmwire_controller.db import lease
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.ha import members
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_TICK = 1.0


def primary(shared: State) -> ControllerRun | None:
    """The controller that runs the provisioner: one in the home while one lives, and of those the longest running."""

    def rank(run: ControllerRun) -> tuple[bool, float, str]:
        return (
            bool((shared.get(ControllerMember, run.controller) or ControllerMember()).machine),
            run.started,
            run.controller,
        )

    return min((run for run in shared.all(ControllerRun) if not run.lost), key=rank, default=None)


async def while_primary(
    database: Database, this: ControllerRun, work: Callable[[], Coroutine[Any, Any, NoReturn]]
) -> NoReturn:
    """Do the work while this is the primary. A frozen one may overlap with its successor until it catches up."""
    changed = asyncio.Event()
    in_touch = database.now()

    def notice(changes: Sequence[RecordChange]) -> None:
        if any(change.table is ControllerRun for change in changes):
            changed.set()

    async def until(is_primary: bool) -> None:
        nonlocal in_touch
        while True:
            has_others = bool(members.other_runs(database.partition(SHARED), this))
            if database.available_since is not None or not has_others:
                in_touch = database.now()
            chosen = primary(database.partition(SHARED))
            # Cut off from the store, we step down before our lease can end.
            has_lease = database.now() - in_touch < lease.SECONDS - 2 * _TICK
            if (chosen is not None and chosen.run == this.run and has_lease) == is_primary:
                return
            await wait_for_event(changed, _TICK if has_others else None)

    with database.subscribed(notice):
        while True:
            await until(is_primary=True)
            logger.info("this controller looks after the machines")
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(work(), name="machines")
                await until(is_primary=False)
                logger.info("this controller no longer looks after the machines")
                working.cancel()
