"""Keeps one worker for each unit and each task of the machine, and clears away what has gone."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from charmwire import names
from charmwire.errors import CharmwireError
from charmwire.state import queries, tables
from charmwire.supervision import wait_for_event
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.backups_pb2_grpc import BackupsStub
from charmwire.v1.records_pb2 import Unit
from charmwire_agent import concerns
from charmwire_agent.units.loop import UnitLoop, wanted_unit
from charmwire_agent.units.machine_tasks import MachineTask
from charmwire_agent.units.services import RETRY_PAUSE, Services

logger = logging.getLogger(__name__)


class Supervisor:
    """Call `run` once the view is ready. The view and the logs run beside it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._state = services.view.state
        self._wake = asyncio.Event()
        self._workers: set[str] = set()
        self._tasks = asyncio.TaskGroup()
        # Files may be left of units that have gone: at first, and after a restore has held the model.
        self._must_sweep = True
        # When the restore happened that we have reported to, and the units here that it does not know.
        self._restored = 0.0
        self._unknown: set[str] = set()

    async def run(self) -> None:
        """Returns after `Services.stop`, once every worker has reported what that interrupted."""
        view = self._services.view
        with view.watching(concerns.MACHINE, self._wake):
            async with self._tasks:
                while not self._services.stopping.is_set():
                    self._clear_away()
                    for unit in self._state.find(tables.UNITS_ON_MACHINE, view.machine):
                        if not (unit.name in self._workers or unit.name in self._unknown or unit.removal.forced):
                            self._start(unit.name, self._serve, unit)
                    for task in sorted(self._state.find(tables.OPEN_TASKS_OF, view.machine), key=lambda t: t.id):
                        if f"task {task.id}" not in self._workers:
                            self._start(f"task {task.id}", MachineTask(self._services, task.id).run)
                    await wait_for_event(self._wake, None)

    def _clear_away(self) -> None:
        """While a restore holds the model, the records are older than the machine, and nothing that they lack goes."""
        host = self._services.host
        if gate := queries.restore_gate(self._state):
            self._must_sweep = True
            if self._restored != gate.restore.since and "report" not in self._workers:
                self._restored = gate.restore.since
                self._unknown = {each.name for each in host.inventory().units if not self._knows(each)}
                self._start("report", self._report)
            return
        if self._must_sweep:
            self._must_sweep, self._unknown = False, set()
            for name in host.units():
                if name not in self._workers and not wanted_unit(self._state, name):
                    self._start(name, host.remove, name)
        host.collect(self._state)

    def _knows(self, found: Inventory.Unit) -> bool:
        unit = self._state.get(Unit, found.name)
        return unit is not None and found.id in (0, unit.id)

    async def _report(self) -> None:
        stub = self._services.link.stub(BackupsStub)
        try:
            await stub.ReportInventory(self._services.host.inventory(), timeout=RETRY_PAUSE)
        except CharmwireError as error:
            logger.warning("cannot report what this machine has, and will try again: %s", error)
            await asyncio.sleep(RETRY_PAUSE)
            self._restored = 0.0

    def _start(self, name: str, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> None:
        def ended(_: object) -> None:
            self._workers.remove(name)
            self._wake.set()

        self._workers.add(name)
        self._tasks.create_task(work(*arguments), name=name).add_done_callback(ended)

    async def _serve(self, unit: Unit) -> None:
        try:
            workspace = await self._services.host.open(unit)
        except CharmwireError as error:
            logger.error("%s will try again: %s", names.unit_tag(unit.name), error)
            await asyncio.sleep(RETRY_PAUSE)
        else:
            await UnitLoop(self._services, unit, workspace).run()
        if not wanted_unit(self._state, unit.name) and not queries.restore_gate(self._state):
            await self._services.host.remove(unit.name)
