"""Commands that run on the bare machine, outside any unit."""

import asyncio
import functools
import logging

from charmwire.errors import CharmwireError, InvalidInput, NotFound, Refused, TooLarge
from charmwire.state import tables
from charmwire.v1.agent_pb2 import UpdateMachineTaskRequest
from charmwire.v1.records_pb2 import Task, TaskResult
from charmwire_agent import concerns
from charmwire_agent.uniter.interface import Stop
from charmwire_agent.uniter.services import RESTARTED, RETRY_PAUSE, Services
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)


class MachineTask:
    def __init__(self, services: Services, task_id: int) -> None:
        self._services = services
        self._id = task_id
        self._wake = asyncio.Event()
        self._result: TaskResult | None = None

    async def run(self) -> None:
        """Returns when the view shows that the task has ended, or the agent is stopping."""
        with self._services.view.watching(concerns.MACHINE, self._wake):
            while (task := self._open_task()) and not self._services.stopping.is_set():
                if task.state == Task.PENDING and not (task.parallel or self._take_lock()):
                    await wait_for_event(self._wake, None)
                    continue
                try:
                    await self._advance(task)
                except (Refused, NotFound) as error:
                    logger.debug("task %d has changed: %s", self._id, error)
                except CharmwireError as error:
                    logger.error("cannot record task %d, and will try again: %s", self._id, error)
                self._services.lock.leave(self._wake)
                if self._open_task() and not self._services.stopping.is_set():
                    await wait_for_event(self._wake, RETRY_PAUSE)
        self._services.lock.leave(self._wake)

    def _take_lock(self) -> bool:
        """The machine's tasks hold one place in the lock's queue between them, as each unit does for its hooks."""
        view = self._services.view
        if any(
            task.id < self._id and not task.parallel for task in view.state.find(tables.OPEN_TASKS_OF, view.machine)
        ):
            return False
        return self._services.lock.take(self._wake)

    def _open_task(self) -> Task | None:
        task = self._services.view.state.get(Task, self._id)
        return task if task and task.state in (Task.PENDING, Task.RUNNING) else None

    async def _advance(self, task: Task) -> None:
        if self._result is None and task.state == Task.PENDING:
            await self._update(None)
            stop = Stop()
            review = functools.partial(self._services.review_task, self._id, stop)
            self._result = await self._services.oversee(
                self._services.host.run_command(task, stop), stop, self._wake, review
            )
        try:
            await self._update(self._result or TaskResult(failed=True, message=RESTARTED))
        except (TooLarge, InvalidInput) as error:
            await self._update(TaskResult(failed=True, message=str(error)))

    async def _update(self, result: TaskResult | None) -> None:
        await self._services.link.agent.UpdateMachineTask(UpdateMachineTaskRequest(task=self._id, result=result))
