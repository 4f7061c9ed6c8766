import asyncio
import contextlib
import uuid

import pytest
from tests.support.etcd import Private, Stock, eventually, running
from tests.support.privileges import NEWER_ETCD

from charmwire_controller import migration
from charmwire_controller.db.database import Database


@pytest.fixture(scope="package")
def private(tmp_path_factory):
    with running(Private(tmp_path_factory.mktemp("private"))) as server:
        yield server


@pytest.fixture(scope="package")
def stock(tmp_path_factory):
    with running(Stock(tmp_path_factory.mktemp("stock"))) as server:
        yield server


@pytest.fixture(scope="package")
def newer(tmp_path_factory):
    with running(Private(tmp_path_factory.mktemp("newer"), binary=str(NEWER_ETCD))) as server:
        yield server


@pytest.fixture
def prefix():
    return f"/{uuid.uuid4().hex}"


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    """Waits until a store answers, and closes it after the test."""

    async def connect(store):
        stack.push_async_callback(store.close)
        await eventually(lambda: store.get("/"))
        return store

    return connect


@pytest.fixture
def start(stack, prefix):
    """Runs a Database until the test ends or its `crash` is awaited."""

    async def start(store):
        database = Database(store, prefix, convert=migration.convert)
        task = asyncio.create_task(database.run())

        async def crash():
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

        database.crash = crash
        stack.push_async_callback(crash)
        await eventually(database.sync)
        return database

    return start
