"""Keeps one worker for each unit and each task of the machine, and deletes the files of units that have gone."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from charmwire import names
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Refused, TooLarge
from charmwire.state import queries, tables
from charmwire.v1.agent_pb2 import UpdateMachineTaskRequest
from charmwire.v1.backups_pb2 import Inventory, LostFiles
from charmwire.v1.backups_pb2_grpc import BackupsStub
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire_agent.connection import wakeups
from charmwire_agent.uniter.interface import StopRequest
from charmwire_agent.uniter.loop import UnitLoop, wanted_unit
from charmwire_agent.uniter.machine import RESTARTED, RETRY_PAUSE, MachineAgent
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)


class Supervisor:
    """Call `run` once the view is ready. The view and the logs run beside it."""

    def __init__(self, agent: MachineAgent) -> None:
        self._agent = agent
        self._state = agent.view.state
        self._wake = asyncio.Event()
        self._workers: set[str] = set()
        self._tasks = asyncio.TaskGroup()
        # Files may be left of units that have gone: at first, and after a restore.
        self._must_sweep = True
        # When the latest restore happened, and the units here that its backup does not know.
        self._restored = 0.0
        self._unknown: set[str] = set()
        self._must_report = False

    async def run(self) -> None:
        """Returns after `MachineAgent.stop`, once every worker has reported what that interrupted."""
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._agent.batcher.run(), name="steps")
            await self._keep_workers()
            sending.cancel()

    async def _keep_workers(self) -> None:
        view = self._agent.view
        with view.watching(wakeups.MACHINE, self._wake):
            async with self._tasks:
                while not self._agent.stopping.is_set():
                    self._collect_garbage()
                    self._start_units()
                    for task in sorted(self._state.find(tables.OPEN_TASKS_OF, view.machine), key=lambda t: t.id):
                        if f"task {task.id}" not in self._workers:
                            self._start(f"task {task.id}", _MachineTask(self._agent, task.id).run)
                    await wait_for_event(self._wake, None)

    def _start_units(self) -> None:
        units = [
            unit
            for unit in self._state.find(tables.UNITS_ON_MACHINE, self._agent.view.machine)
            if not (unit.name in self._workers or unit.name in self._unknown or unit.removal.forced)
        ]
        # A unit's directory is made before its first step, so one that has begun a step and has none has lost it.
        begun = {unit.name for unit in units if queries.progress(self._state, unit).HasField("charm")}
        lost = begun.difference(self._agent.host.units()) if begun else set()
        for unit in units:
            self._start(unit.name, self._start_over if unit.name in lost else self._serve, unit)

    def _collect_garbage(self) -> None:
        """Delete what the records no longer name. After a restore they are old, so the operator must agree first."""
        host, restore = self._agent.host, queries.restore(self._state)
        given_up: set[str] = set()
        if restore is None:
            given_up, self._unknown = self._unknown, set()
        elif self._restored != restore.since:
            self._restored, self._must_report = restore.since, True
            self._unknown = {each.name for each in host.inventory().units if not self._knows(each)}
        if restore and self._must_report and "report" not in self._workers:
            self._must_report = False
            self._start("report", self._report)
        if queries.restore_gate(self._state):
            return
        if self._must_sweep or given_up:
            self._must_sweep = False
            for name in host.units():
                is_gone = name in given_up or not (name in self._unknown or wanted_unit(self._state, name))
                if is_gone and name not in self._workers:
                    self._start(name, self._remove, name)
        host.collect(self._state)

    async def _remove(self, name: str) -> None:
        await self._agent.host.remove(name)
        self._must_report = True

    async def _start_over(self, unit: Unit) -> None:
        """Tell the controller before the directory is made again, after which nothing would show the loss."""
        seen = queries.progress(self._state, unit).version
        await self._agent.host.remove(unit.name)  # Its workload may have outlived its files.
        try:
            lost = LostFiles(unit=unit.name, unit_id=unit.id, progress_version=seen)
            await self._agent.link.stub(BackupsStub).ReportLostFiles(lost, timeout=RETRY_PAUSE)
        except CharmwireError as error:
            logger.warning("cannot report that the files of %s are gone, and will try again: %s", unit.name, error)
        changed = asyncio.Event()
        with self._agent.view.watching(unit.name, changed):
            if queries.progress(self._state, unit).version == seen:
                await wait_for_event(changed, RETRY_PAUSE)

    def _knows(self, found: Inventory.Unit) -> bool:
        unit = self._state.get(Unit, found.name)
        return unit is not None and found.id in (0, unit.id)

    async def _report(self) -> None:
        stub = self._agent.link.stub(BackupsStub)
        try:
            await stub.ReportInventory(self._agent.host.inventory(), timeout=RETRY_PAUSE)
        except CharmwireError as error:
            logger.warning("cannot report what this machine has, and will try again: %s", error)
            await asyncio.sleep(RETRY_PAUSE)
            self._must_report = True

    def _start(self, name: str, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> None:
        def ended(_: object) -> None:
            self._workers.remove(name)
            self._wake.set()

        self._workers.add(name)
        self._tasks.create_task(work(*arguments), name=name).add_done_callback(ended)

    async def _serve(self, unit: Unit) -> None:
        try:
            workspace = await self._agent.host.open(unit)
        except CharmwireError as error:
            logger.error("%s will try again: %s", names.unit_tag(unit.name), error)
            await asyncio.sleep(RETRY_PAUSE)
        else:
            await UnitLoop(self._agent, unit, workspace).run()
        if wanted_unit(self._state, unit.name):
            return
        if queries.restore(self._state):
            self._must_sweep = True  # The sweep tells a unit that was removed from one that the backup lacks.
        else:
            await self._agent.host.remove(unit.name)


class _MachineTask:
    """A command that runs on the bare machine, outside any unit."""

    def __init__(self, agent: MachineAgent, task_id: int) -> None:
        self._agent = agent
        self._id = task_id
        self._wake = asyncio.Event()
        self._result: TaskResult | None = None

    async def run(self) -> None:
        """Returns when the view shows that the task has ended, or the agent is stopping."""
        with self._agent.view.watching(wakeups.MACHINE, self._wake):
            while (task := self._open_task()) and not self._agent.stopping.is_set():
                if task.state == Task.PENDING and not (task.parallel or self._take_lock()):
                    await wait_for_event(self._wake, None)
                    continue
                try:
                    await self._advance(task)
                except (Refused, NotFound) as error:
                    logger.debug("task %d has changed: %s", self._id, error)
                except CharmwireError as error:
                    logger.error("cannot record task %d, and will try again: %s", self._id, error)
                self._agent.lock.leave(self._wake)
                if self._open_task() and not self._agent.stopping.is_set():
                    await wait_for_event(self._wake, RETRY_PAUSE)
        self._agent.lock.leave(self._wake)

    def _take_lock(self) -> bool:
        """The machine's tasks hold one place in the lock's queue between them, as each unit does for its hooks."""
        view = self._agent.view
        if any(
            task.id < self._id and not task.parallel for task in view.state.find(tables.OPEN_TASKS_OF, view.machine)
        ):
            return False
        return self._agent.lock.take(self._wake)

    def _open_task(self) -> Task | None:
        task = self._agent.view.state.get(Task, self._id)
        return task if task and task.state in (Task.PENDING, Task.RUNNING) else None

    async def _advance(self, task: Task) -> None:
        if self._result is None and task.state == Task.PENDING:
            await self._update(None)
            stop = StopRequest()
            review = functools.partial(self._agent.review_task, self._id, stop)
            with self._agent.lock.timing(self._wake):
                self._result = await self._agent.run_supervised(
                    self._agent.host.run_command(task, stop), stop, self._wake, review
                )
        try:
            await self._update(self._result or TaskResult(failed=True, message=RESTARTED))
        except (TooLarge, InvalidInput) as error:
            await self._update(TaskResult(failed=True, message=str(error)))

    async def _update(self, result: TaskResult | None) -> None:
        await self._agent.link.agent.UpdateMachineTask(UpdateMachineTaskRequest(task=self._id, result=result))
