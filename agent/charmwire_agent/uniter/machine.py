"""What a machine's unit agents share: the machine lock, the batching of their steps' calls, and stopping."""

import asyncio
import collections
import dataclasses
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from charmwire import durations, errors
from charmwire.errors import CharmwireError
from charmwire.v1.agent_pb2 import BeginStepRequest, FinishStepRequest, StepAnswers, StepCalls, StepReply
from charmwire.v1.records_pb2 import Task
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.interface import Host, StopRequest
from charmwire_host.supervision import wait_for_event

T = TypeVar("T")

RESTARTED = "interrupted: the agent restarted"
# After a refusal that no change of the records explains.
RETRY_PAUSE = 2.0
# Beyond these, a request waits for the next call. The first always goes.
MAX_BATCH_REQUESTS = 50
MAX_BATCH_BYTES = 2**20


class MachineAgent:
    """The machine as its unit agents and tasks see it."""

    def __init__(self, link: Link, view: View, logs: Logs, host: Host) -> None:
        self.link = link
        self.view = view
        self.logs = logs
        self.host = host
        self.lock = MachineLock()
        self.batcher = StepBatcher(link)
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


class MachineLock:
    """Hooks run one at a time, since charms share apt, and in the order in which they asked.

    Nobody blocks on the lock, so a unit can reconsider its step without losing its place.
    """

    def __init__(self) -> None:
        # The first is the holder.
        self._queue: dict[asyncio.Event, None] = {}

    def take(self, wake: asyncio.Event) -> bool:
        """Join the queue, or stay in it. If it is not yet the caller's granted, `wake` is set when it is."""
        self._queue.setdefault(wake)
        return next(iter(self._queue)) is wake

    def leave(self, wake: asyncio.Event) -> None:
        held = next(iter(self._queue), None) is wake
        self._queue.pop(wake, None)
        if held and self._queue:
            next(iter(self._queue)).set()


@dataclasses.dataclass
class _Pending:
    request: BeginStepRequest | FinishStepRequest
    answer: StepReply | CharmwireError | None = None


class StepBatcher:
    """Sends the machine's BeginStep and FinishStep requests in order, and in as few calls as it can.

    One call is in flight at a time. The requests that gather meanwhile share the next, and so a transaction.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: collections.deque[_Pending] = collections.deque()
        self._in_flight = asyncio.Lock()

    async def send(self, request: BeginStepRequest | FinishStepRequest) -> StepReply:
        """Raises what the request's own call would have."""
        pending = _Pending(request)
        self._waiting.append(pending)
        async with self._in_flight:
            while pending.answer is None:
                await asyncio.sleep(0)  # For a unit that has just been given the machine's lock to add its request.
                await self._send_batch(self._next_batch())
        if isinstance(pending.answer, CharmwireError):
            raise pending.answer
        return pending.answer

    def _next_batch(self) -> list[_Pending]:
        batch: list[_Pending] = []
        size = 0
        for pending in self._waiting:
            size += pending.request.ByteSize()
            if batch and (size > MAX_BATCH_BYTES or len(batch) == MAX_BATCH_REQUESTS):
                break
            batch.append(pending)
        return batch

    async def _send_batch(self, batch: list[_Pending]) -> None:
        answers: list[StepReply | CharmwireError]
        try:
            answers = await self._call([pending.request for pending in batch])
        except CharmwireError as error:
            answers = [error] * len(batch)
        for answer in answers:
            self._waiting.popleft().answer = answer

    async def _call(self, requests: list[BeginStepRequest | FinishStepRequest]) -> list[StepReply | CharmwireError]:
        agent = self._link.agent
        match requests:
            case [BeginStepRequest() as request]:
                return [await agent.BeginStep(request)]
            case [request]:
                return [await agent.FinishStep(request)]
        calls = StepCalls()
        for request in requests:
            call = calls.calls.add(request_id=self._link.new_id())
            if isinstance(request, BeginStepRequest):
                call.begin.CopyFrom(request)
            else:
                call.finish.CopyFrom(request)
        reply: StepAnswers = await agent.TakeSteps(calls)
        return [
            errors.from_status(each.code, each.error, each.reason, each.facts) if each.code else each.reply
            for each in reply.answers
        ]
