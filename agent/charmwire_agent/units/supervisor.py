"""Keeps one worker for each unit and each task of the machine, and clears away what has gone."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from charmwire import names
from charmwire.errors import CharmwireError
from charmwire.state import tables
from charmwire.supervision import wait_for_event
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

    async def run(self) -> None:
        """Returns after `Services.stop`, once every worker has reported what that interrupted."""
        view, host = self._services.view, self._services.host
        with view.watching(concerns.MACHINE, self._wake):
            async with self._tasks:
                for name in host.units():
                    if not wanted_unit(self._state, name):
                        self._start(name, host.remove, name)
                while not self._services.stopping.is_set():
                    for unit in self._state.find(tables.UNITS_ON_MACHINE, view.machine):
                        if unit.name not in self._workers and not unit.removal.forced:
                            self._start(unit.name, self._serve, unit)
                    for task in sorted(self._state.find(tables.OPEN_TASKS_OF, view.machine), key=lambda t: t.id):
                        if f"task {task.id}" not in self._workers:
                            self._start(f"task {task.id}", MachineTask(self._services, task.id).run)
                    host.collect(self._state)
                    await wait_for_event(self._wake, None)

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
        if not wanted_unit(self._state, unit.name):
            await self._services.host.remove(unit.name)
