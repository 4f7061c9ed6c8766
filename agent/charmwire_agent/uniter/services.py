"""What the workers of one machine share."""

import asyncio
import dataclasses
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from charmwire import durations
from charmwire.v1.records_pb2 import Task
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.courier import Courier
from charmwire_agent.uniter.interface import Host, Stop
from charmwire_agent.uniter.lock import MachineLock
from charmwire_host.supervision import wait_for_event

T = TypeVar("T")

RESTARTED = "interrupted: the agent restarted"
# After a refusal that no change of the records explains.
RETRY_PAUSE = 2.0


@dataclasses.dataclass
class Services:
    link: Link
    view: View
    logs: Logs
    host: Host
    lock: MachineLock = dataclasses.field(default_factory=MachineLock)
    # Begin nothing more, and interrupt what runs.
    stopping: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    # Stop as soon as nothing runs, for an upgrade.
    leaving: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    # The work that is being overseen.
    _running: list[asyncio.Task[Any]] = dataclasses.field(default_factory=list)

    async def idle(self) -> None:
        """Return when no hook or task runs. The machine's lock is then ours, so no hook begins afterwards."""
        turn = asyncio.Event()
        while not self.lock.take(turn):
            await wait_for_event(turn, None)
        while self._running:  # A parallel task takes no lock.
            await asyncio.wait(self._running)

    def __post_init__(self) -> None:
        self.courier = Courier(self.link)

    def stop(self) -> None:
        self.stopping.set()
        self.view.wake_everyone()

    async def oversee(
        self, work: Coroutine[Any, Any, T], stop: Stop, wake: asyncio.Event, review: Callable[[], float | None]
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

    def review_task(self, task_id: int, stop: Stop) -> float | None:
        task = self.view.state.get(Task, task_id)
        if task and task.deadline and task.deadline <= self.view.now():
            stop.request(f"timed out after {durations.describe(task.deadline - task.enqueued)}")
        elif task is None or task.aborting or task.state not in (Task.PENDING, Task.RUNNING):
            stop.request("cancelled")
        elif task.deadline:
            return task.deadline - self.view.now()
        return None
