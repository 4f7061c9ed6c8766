"""The controller's public API, for coroutines. The connection blocks, so its calls run in threads."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from charmwire.client.connection import Connection
from charmwire.v1.enrolment_pb2_grpc import UsersStub
from charmwire.v1.gates_pb2_grpc import GatesStub
from charmwire.v1.operator_pb2_grpc import ApplicationsStub, ModelsStub, TasksStub, UnitsStub
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.reports_pb2_grpc import ReportsStub


class Api:
    """The services that the dashboard uses. `Secrets` is not among them."""

    def __init__(self, connection: Connection) -> None:
        self.applications = ApplicationsStub(connection)
        self.gates = GatesStub(connection)
        self.models = ModelsStub(connection)
        self.relation_data = RelationDataStub(connection)
        self.reports = ReportsStub(connection)
        self.tasks = TasksStub(connection)
        self.units = UnitsStub(connection)
        self.users = UsersStub(connection)


async def call(method: Callable[..., Any], request: object, timeout: float | None = None) -> Any:
    return await asyncio.to_thread(method, request, timeout=timeout)


@contextlib.asynccontextmanager
async def stream(method: Callable[..., Any], request: object) -> AsyncIterator[AsyncIterator[Any]]:
    """A server's stream, which ends with the block. It has a thread to itself, since it may wait for days."""
    replies, loop = method(request), asyncio.get_running_loop()
    reader = concurrent.futures.ThreadPoolExecutor(1, "stream reader")

    async def messages() -> AsyncIterator[Any]:
        while (reply := await loop.run_in_executor(reader, next, replies, None)) is not None:
            yield reply

    try:
        yield messages()
    finally:
        replies.cancel()
        reader.shutdown(wait=False)
