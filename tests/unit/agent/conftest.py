"""A controller that the test plays by hand, behind the real link and view."""

import asyncio
import dataclasses
import random

import pytest

from charmwire.state import tables
from charmwire.v1.agent_pb2 import Delta
from charmwire.v1.records_pb2 import AgentFacts
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View


@dataclasses.dataclass
class Call:
    address: str
    method: str
    id: str
    request: object
    answers: asyncio.Queue = dataclasses.field(default_factory=asyncio.Queue)

    def answer(self, *answers):
        for answer in answers:
            self.answers.put_nowait(answer)

    async def next_answer(self):
        answer = await self.answers.get()
        if isinstance(answer, Exception):
            raise answer
        return answer


class Stage:
    def __init__(self):
        self.calls = asyncio.Queue()
        self.book = ["a", "b"]
        self.link = Link(self, self.book, random.Random(0))
        self.view = View(self.link, "0", AgentFacts(boot_id="boot"), self)
        self.tasks = []

    async def unary(self, address, method, request_id, request):
        self.calls.put_nowait(call := Call(address, method.name, request_id, request))
        return await call.next_answer()

    async def stream(self, address, method, request_id, request):
        self.calls.put_nowait(call := Call(address, method.name, request_id, request))
        while (answer := await call.next_answer()) is not None:
            yield answer

    async def disconnect(self, address):
        pass

    def addresses(self):
        return self.book

    def set_addresses(self, addresses):
        self.book = list(addresses)

    def start(self, work):
        self.tasks.append(asyncio.ensure_future(work))
        return self.tasks[-1]

    async def expect(self, method):
        call = await asyncio.wait_for(self.calls.get(), 30)
        assert call.method == method, call
        return call

    async def is_quiet(self):
        """Whether nobody calls once all that can run has run."""
        for _ in range(100):
            await asyncio.sleep(0)
        return self.calls.empty()

    def delta(self, *records, deleted=(), **fields):
        delta = Delta(deleted=[Delta.Key(table=type(r).__name__, key=tables.key_of(r)) for r in deleted], **fields)
        for record in records:
            delta.put.add().Pack(record)
        return delta

    def show(self, *records, **fields):
        self.view.apply([self.delta(*records, **fields)])


@pytest.fixture
async def stage():
    stage = Stage()
    yield stage
    for task in stage.tasks:
        task.cancel()
    for result in await asyncio.gather(*stage.tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result
