"""Sending the starts and ends of a machine's steps in as few calls as possible."""

import asyncio
import collections
import contextlib
import dataclasses
from typing import NoReturn

from charmwire import errors
from charmwire.errors import CharmwireError
from charmwire.v1.agent_pb2 import (
    BeginStepRequest,
    ConfirmStepRequest,
    FinishStepRequest,
    StepAnswers,
    StepCalls,
    StepReply,
)
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.lock import MachineLock
from charmwire_host.supervision import wait_for_event

Request = BeginStepRequest | ConfirmStepRequest | FinishStepRequest

# How long a request may wait for others, while the machine has quick hooks to run meanwhile.
LINGER = 0.25
# Beyond these, a request waits for the next call. The first always goes.
MAX_BATCH_REQUESTS = 150
MAX_BATCH_BYTES = 2**20


@dataclasses.dataclass
class _Pending:
    request: Request
    # The unit's place at the machine lock.
    wake: asyncio.Event
    answer: asyncio.Future[StepReply | CharmwireError]


class StepBatcher:
    """Sends requests in order, one call at a time. Those that gather meanwhile share the next, and so a transaction."""

    def __init__(self, link: Link, view: View, logs: Logs, lock: MachineLock) -> None:
        self._link = link
        self._view = view
        self._logs = logs
        self._lock = lock
        self._waiting: collections.deque[_Pending] = collections.deque()
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        lock.on_release = self._reconsider

    async def send(self, request: Request, wake: asyncio.Event) -> StepReply:
        """Raises what the request's own call would have."""
        answer = await self.submit(request, wake)
        if isinstance(answer, CharmwireError):
            raise answer
        return answer

    def submit(self, request: Request, wake: asyncio.Event) -> asyncio.Future[StepReply | CharmwireError]:
        loop = asyncio.get_running_loop()
        self._waiting.append(pending := _Pending(request, wake, loop.create_future()))
        if isinstance(request, FinishStepRequest):
            self._logs.expect_commit()
        if wake is self._lock.holder or not self._lock.is_crowded:
            self._due.set()
        elif self._timer is None:
            self._timer = loop.call_later(LINGER, self._due.set)
        return pending.answer

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._due, None)
            await asyncio.sleep(0)  # For a unit that has just been given the machine's lock to add its request.
            if not (batch := self._next_batch()):
                continue
            answers: list[StepReply | CharmwireError]
            try:
                answers = await self._call([pending.request for pending in batch])
            except CharmwireError as error:
                answers = [error] * len(batch)
            for pending, answer in zip(batch, answers, strict=True):
                if not pending.answer.done():
                    pending.answer.set_result(answer)

    def _reconsider(self) -> None:
        """Stop lingering if the machine would stand idle."""
        holder = self._lock.holder
        if self._waiting and (holder is None or any(pending.wake is holder for pending in self._waiting)):
            self._due.set()

    def _next_batch(self) -> list[_Pending]:
        batch: list[_Pending] = []
        size = 0
        while self._waiting and len(batch) < MAX_BATCH_REQUESTS:
            size += self._waiting[0].request.ByteSize()
            if batch and size > MAX_BATCH_BYTES:
                break
            batch.append(self._waiting.popleft())
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._waiting:
            self._due.set()
        else:
            self._due.clear()
        return batch

    async def _call(self, requests: list[Request]) -> list[StepReply | CharmwireError]:
        calls = StepCalls()
        for request in requests:
            call = calls.calls.add(request_id=self._link.new_id())
            match request:
                case BeginStepRequest():
                    call.begin.CopyFrom(request)
                case ConfirmStepRequest():
                    call.confirm.CopyFrom(request)
                case FinishStepRequest():
                    call.finish.CopyFrom(request)
        has_finish = any(isinstance(request, FinishStepRequest) for request in requests)
        async with self._logs.last_batch() if has_finish else contextlib.nullcontext() as log:
            if log:
                calls.log.CopyFrom(log)
            # A call of its own is slower than the stream, but is retried through any outage.
            reply: StepAnswers = await self._view.take_steps(calls) or await self._link.agent.TakeSteps(calls)
        return [
            errors.from_status(each.code, each.error, each.reason, each.facts) if each.code else each.reply
            for each in reply.answers
        ]
