"""Takes the machine's BeginStep and FinishStep requests to the controller, in order and as few calls as it can."""

import asyncio
import collections
import dataclasses

from charmwire import errors
from charmwire.errors import CharmwireError
from charmwire.v1.agent_pb2 import BeginStepRequest, FinishStepRequest, StepAnswers, StepCalls, StepReply
from charmwire_agent.connection.link import Link

# Beyond these, a request waits for the next call. The first always goes.
MOST_REQUESTS = 50
MOST_BYTES = 2**20


@dataclasses.dataclass
class _Errand:
    request: BeginStepRequest | FinishStepRequest
    answer: StepReply | CharmwireError | None = None


class Courier:
    """One call is in flight at a time. The requests that gather meanwhile share the next, and so a transaction."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: collections.deque[_Errand] = collections.deque()
        self._turn = asyncio.Lock()

    async def send(self, request: BeginStepRequest | FinishStepRequest) -> StepReply:
        """Raises what the request's own call would have."""
        errand = _Errand(request)
        self._waiting.append(errand)
        async with self._turn:
            while errand.answer is None:
                await asyncio.sleep(0)  # For a unit that has just been given the machine's lock to add its request.
                await self._deliver(self._next_load())
        if isinstance(errand.answer, CharmwireError):
            raise errand.answer
        return errand.answer

    def _next_load(self) -> list[_Errand]:
        load: list[_Errand] = []
        size = 0
        for errand in self._waiting:
            size += errand.request.ByteSize()
            if load and (size > MOST_BYTES or len(load) == MOST_REQUESTS):
                break
            load.append(errand)
        return load

    async def _deliver(self, load: list[_Errand]) -> None:
        answers: list[StepReply | CharmwireError]
        try:
            answers = await self._call([errand.request for errand in load])
        except CharmwireError as error:
            answers = [error] * len(load)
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
        return [errors.from_status(each.code, each.error) if each.code else each.reply for each in reply.answers]
