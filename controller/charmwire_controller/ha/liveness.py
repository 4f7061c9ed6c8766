"""Showing that this controller is alive, noticing that another is not, and sending callers away when cut off."""

import asyncio
import functools
import logging
from collections.abc import Callable
from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun
from charmwire_controller.db import lease
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Change
from charmwire_controller.ha import members
from charmwire_host.supervision import supervise

logger = logging.getLogger(__name__)

TICK = 1.0
# Ticks in a row that find the store away before we are taken to be cut off from it. An election is over sooner.
CUT_OFF_TICKS = 3


async def run(database: Database, this: ControllerRun, end_streams: Callable[[], None]) -> NoReturn:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(supervise("lease", functools.partial(_keep_lease, database, this), 0.2), name="lease")
        tasks.create_task(
            supervise("failure detection", functools.partial(_detect_lost, database, this)), name="failure detection"
        )
        await _shed_streams_when_cut_off(database, this, end_streams)
    raise AssertionError("liveness runs until it is cancelled")


async def _keep_lease(database: Database, this: ControllerRun) -> NoReturn:
    while True:
        await asyncio.sleep(TICK)
        await database.lease.hold(this.controller, this.run)
        stored = database.partition(SHARED).get(ControllerRun, this.controller)
        if stored and stored.run == this.run and stored.lost:
            logger.warning("the other controllers took this one for dead")
            await database.change(functools.partial(_mark, run=stored, lost=0))


async def _detect_lost(database: Database, this: ControllerRun) -> NoReturn:
    while True:
        await asyncio.sleep(TICK)
        # Listed before the leases are read, because a run takes its lease before it registers.
        others = [run for run in members.other_runs(database.partition(SHARED), this) if not run.lost]
        if others and database.available_since is not None:
            live = await database.lease.live_runs()
            for run in (run for run in others if run.run not in live):
                logger.warning("controller %s at %s is lost", run.controller, run.address)
                await database.change(functools.partial(_mark, run=run, lost=database.now() - lease.SECONDS))


def _mark(change: Change, run: ControllerRun, lost: float) -> None:
    if change.shared.get(ControllerRun, run.controller) == run:
        with change.shared.edit(run) as draft:
            draft.lost = lost


async def _shed_streams_when_cut_off(
    database: Database, this: ControllerRun, end_streams: Callable[[], None]
) -> NoReturn:
    """Streams would show an ever older mirror here, while another controller may have the present."""
    ticks = 0
    while True:
        await asyncio.sleep(TICK)
        ticks = ticks + 1 if database.available_since is None else 0
        if ticks >= CUT_OFF_TICKS and members.other_runs(database.partition(SHARED), this):
            end_streams()
