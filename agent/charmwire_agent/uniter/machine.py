"""What a machine's unit agents share: the machine lock, the batching of their steps' calls, and stopping."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from charmwire import durations
from charmwire.v1.records_pb2 import Task
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.batcher import StepBatcher
from charmwire_agent.uniter.interface import Host, StopRequest
from charmwire_agent.uniter.lock import MachineLock
from charmwire_host.supervision import wait_for_event

T = TypeVar("T")

RESTARTED = "interrupted: the agent restarted"
# After a refusal that no change of the records explains.
RETRY_PAUSE = 2.0


class MachineAgent:
    """The machine as its unit agents and tasks see it."""

    def __init__(self, link: Link, view: View, logs: Logs, host: Host) -> None:
        self.link = link
        self.view = view
        self.logs = logs
        self.host = host
        self.lock = MachineLock()
        self.batcher = StepBatcher(link, view, logs, self.lock)
        # Begin nothing more, and interrupt what runs.
        self.stopping = asyncio.Event()
        # Stop as soon as nothing runs, for an upgrade.
        self.draining = asyncio.Event()
        self._running: list[asyncio.Task[Any]] = []

    async def idle(self) -> None:
        """Return when no hook or task runs. The machine's lock is then ours, so no hook begins afterwards."""
        granted = asyncio.Event()
        while not self.lock.take(granted):
            await wait_for_event(granted, None)
        while self._running:  # A parallel task takes no lock.
            await asyncio.wait(self._running)

    def stop(self) -> None:
        self.stopping.set()
        self.view.wake_everyone()

    async def run_supervised(
        self, work: Coroutine[Any, Any, T], stop: StopRequest, wake: asyncio.Event, review: Callable[[], float | None]
    ) -> T:
        """Do the work, calling `review` after each change. That may request the stop, or say how soon to ask again."""
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(work)
            self._running.append(running)
            running.add_done_callback(self._running.remove)
            running.add_done_callback(lambda _: wake.set())
            while not running.done():
                if self.stopping.is_set():
                    stop.request(RESTARTED, interrupted=True)
                await wait_for_event(wake, review())
        return running.result()

    def review_task(self, task_id: int, stop: StopRequest) -> float | None:
        """Stop the task if it is cancelled or overdue. Otherwise return the seconds to its deadline, if it has one."""
        task = self.view.state.get(Task, task_id)
        if task and task.deadline and task.deadline <= self.view.now():
            stop.request(f"timed out after {durations.describe(task.deadline - task.enqueued)}")
        elif task is None or task.aborting or task.state not in (Task.PENDING, Task.RUNNING):
            stop.request("cancelled")
        elif task.deadline:
            return task.deadline - self.view.now()
        return None
