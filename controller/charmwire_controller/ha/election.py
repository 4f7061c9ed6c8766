"""Which controllers are alive, and which of them is the primary. The records decide, so taking over needs no write."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NoReturn

from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun
from charmwire_controller.db import lease
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Change
from charmwire_controller.ha import members
from charmwire_host.supervision import supervise, wait_for_event

logger = logging.getLogger(__name__)

_TICK = 1.0
# Ticks in a row that find the store away before we are taken to be cut off from it. An election is over sooner.
_CUT_OFF_TICKS = 3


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


async def track_liveness(database: Database, this: ControllerRun, end_streams: Callable[[], None]) -> NoReturn:
    """Keep our lease, mark controllers that have lost theirs, and call `end_streams` while we are cut off."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(supervise("lease", functools.partial(_keep_lease, database, this), 0.2), name="lease")
        tasks.create_task(
            supervise("failure detection", functools.partial(_detect_lost, database, this)), name="failure detection"
        )
        await _shed_streams_when_cut_off(database, this, end_streams)
    raise AssertionError("liveness runs until it is cancelled")


async def _keep_lease(database: Database, this: ControllerRun) -> NoReturn:
    while True:
        await asyncio.sleep(_TICK)
        await database.lease.hold(this.controller, this.run)
        stored = database.partition(SHARED).get(ControllerRun, this.controller)
        if stored and stored.run == this.run and stored.lost:
            logger.warning("the other controllers took this one for dead")
            await database.change(functools.partial(_mark, run=stored, lost=0))


async def _detect_lost(database: Database, this: ControllerRun) -> NoReturn:
    while True:
        await asyncio.sleep(_TICK)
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
        await asyncio.sleep(_TICK)
        ticks = ticks + 1 if database.available_since is None else 0
        if ticks >= _CUT_OFF_TICKS and members.other_runs(database.partition(SHARED), this):
            end_streams()
