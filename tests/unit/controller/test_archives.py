"""Uploads, downloads and collection, through the controller's core, within a stock etcd's limits."""

import asyncio
import hashlib
import io
import random
import time
import tracemalloc
import uuid
import zipfile

import pytest
from tests.support.etcd import keys_under, until
from tests.support.stores import Link, MemoryStore

from charmwire import limits
from charmwire.errors import InvalidInput, NotFound, PermissionDenied, Refused, TimedOut, TooLarge, Unavailable
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.operator_pb2 import ArchiveRequest, UploadRequest
from charmwire.v1.records_pb2 import Application, Archive, ControllerRun, Identity, Model, Unit
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.api import archives
from charmwire_controller.core import Core
from charmwire_controller.db.blobs import CHUNK_SIZE
from charmwire_controller.db.database import Database
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import MIB, STOCK_LIMITS
from charmwire_controller.workers import retention

DATA = random.Random(1).randbytes(3 * CHUNK_SIZE + 5)


def digest_of(data):
    return hashlib.sha256(data).hexdigest()


class Controller:
    """A core whose duties do not run, so that the test decides what is collected."""

    def __init__(self, store):
        self.link = Link(store)
        self.later = 0
        self.database = Database(self.link, "/test", clock=lambda: time.time() + self.later)
        self.core = Core(self.database, ControllerRun(controller="0", run="run"), bytes(32))

    @property
    def model(self):
        return self.database.models()[0]

    def archive(self, data=DATA):
        return self.database.partition(self.model).get(Archive, digest_of(data))

    async def put(self, *records):
        await self.database.change(lambda change: [change.partition(self.model).put(each) for each in records])

    async def mark(self):
        marked = Archive(digest=digest_of(DATA), generation=self.archive().generation, state=Archive.COLLECTING)
        await self.put(marked)

    async def chunks(self):
        return await keys_under(self.link.store, Layout("/test").chunks)

    async def upload(self, data=DATA, **header):
        async def messages():
            yield UploadRequest(**{"model": "default", "digest": digest_of(data), "size": len(data), **header})
            for offset in range(0, len(data), 100_000):
                yield UploadRequest(data=data[offset : offset + 100_000])

        return await self.core.api.unary("Archives.Upload", "admin", uuid.uuid4().hex, messages())

    async def find(self, data=DATA):
        request = ArchiveRequest(model="default", digest=digest_of(data))
        return await self.core.api.unary("Archives.Find", "admin", uuid.uuid4().hex, request)

    async def download(self, data=DATA, identity="admin"):
        request = ArchiveRequest(model="default", digest=digest_of(data))
        stream = self.core.api.stream("Archives.Download", identity, uuid.uuid4().hex, request)
        return b"".join([chunk.data async for chunk in stream])

    def after_chunk(self, number, action):
        async def notice(writes):
            if "/chunks/" in writes[0].key and writes[0].key.endswith(f"/{number:06}"):
                self.link.after_transaction = None
                await action()

        self.link.after_transaction = notice


@pytest.fixture
async def controller(connect, stack):
    controller = Controller(await connect(MemoryStore(STOCK_LIMITS)))
    stack.callback(asyncio.create_task(controller.database.run()).cancel)
    await controller.core.initialize(Identity(id="admin", kind=Identity.OPERATOR, name="admin"))
    return controller


@pytest.mark.parametrize("data", [DATA, b""], ids=["chunks", "empty"])
async def test_concurrent_uploads_store_one_copy(controller, data):
    with pytest.raises(NotFound):
        await controller.find(data)
    first, second = await asyncio.gather(controller.upload(data), controller.upload(data))
    assert first == second == await controller.find(data)
    assert (first.state, first.size) == (Archive.READY, len(data))
    assert await controller.download(data) == data
    assert len(await controller.chunks()) == (4 if data else 0)


async def test_a_charm_comes_back_with_its_metadata(controller):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("metadata.yaml", "name: tiny\nsummary: s\ndescription: d\n")
        dispatch = zipfile.ZipInfo("dispatch")
        dispatch.external_attr = 0o100755 << 16
        archive.writestr(dispatch, "#!/bin/sh\n")
    await controller.upload(buffer.getvalue(), charm=True)
    assert (await controller.find(buffer.getvalue())).charm.name == "tiny"


BAD = {
    "wrong digest": ({"digest": "0" * 64}, InvalidInput),
    "not a digest": ({"digest": "../x"}, InvalidInput),
    "cut short": ({"size": len(DATA) + 1}, InvalidInput),
    "too long": ({"size": 1}, InvalidInput),
    "over the limit": ({"size": limits.MAX_ARCHIVE_BYTES + 1}, TooLarge),
    "not a charm": ({"charm": True}, InvalidInput),
}


@pytest.mark.parametrize(("header", "error"), BAD.values(), ids=BAD.keys())
async def test_a_bad_upload_stores_nothing(controller, header, error):
    controller.link.transactions.clear()
    with pytest.raises(error):
        await controller.upload(**header)
    written = [write.key for _, writes in controller.link.transactions for write in writes]
    assert all("/AuditEntry/" in key or key.endswith("/head") for key in written)


async def test_an_interrupted_upload_is_resumed(controller):
    async def fail():
        raise Unavailable("lost")

    controller.after_chunk(1, fail)
    with pytest.raises(Unavailable):
        await controller.upload()
    begun = controller.archive()
    with pytest.raises(NotFound):
        await controller.find()
    assert (await controller.upload()).generation == begun.generation
    assert await controller.download() == DATA


async def test_finding_renews_a_reservation_that_is_not_recent(controller):
    uploaded = await controller.upload()
    assert await controller.find() == uploaded
    controller.later = 300
    assert (await controller.find()).reserved_until >= uploaded.reserved_until + 300


async def test_only_a_live_application_makes_a_reservation_needless(controller):
    uploaded = await controller.upload()
    controller.later = 300
    await controller.put(Application(id=1, name="a", charm=CharmRef(digest=uploaded.digest)))
    assert await controller.find() == uploaded
    await controller.put(Application(id=1, name="a", charm=CharmRef(digest=uploaded.digest), removal={}))
    assert (await controller.find()).reserved_until > uploaded.reserved_until


async def test_collection_in_mid_upload_leaves_nothing(controller, stack):
    async def collect():
        await controller.mark()
        await until(lambda: controller.archive() is None)

    stack.callback(asyncio.create_task(retention.delete_archives(controller.database)).cancel)
    controller.after_chunk(1, collect)
    with pytest.raises(Unavailable, match="upload it again"):
        await controller.upload()
    assert await controller.chunks() == []


async def test_an_upload_replaces_a_copy_that_is_being_collected(controller):
    old = await controller.upload()
    await controller.mark()
    with pytest.raises(NotFound):
        await controller.find()
    new = await controller.upload()
    await controller.database.chunks.delete(controller.model, old)  # A slow collector.
    assert [new.generation in key for key in await controller.chunks()] == [True] * 4
    assert await controller.download() == DATA


async def test_a_dying_model_takes_no_archive(controller):
    await controller.upload()
    await controller.put(Model(uuid=controller.model, name="default", removal={}))
    for call in (controller.upload(b"new"), controller.find()):
        with pytest.raises(Refused, match="being destroyed"):
            await call
    assert await controller.download() == DATA


async def test_a_machine_downloads_only_what_its_units_use(controller):
    wanted, resource, installed, other = contents = b"wanted", b"resource", b"installed", b"other"
    for data in contents:
        await controller.upload(data)
    machine = Identity(id="m0", kind=Identity.MACHINE, name="0", model=controller.model)
    await controller.database.change(lambda change: change.shared.put(machine))
    await controller.put(
        Application(id=1, name="a", charm=CharmRef(digest=digest_of(wanted), resources={"r": digest_of(resource)})),
        Unit(name="a/0", application_id=1, machine="0"),
        Progress(unit="a/0", charm=CharmRef(digest=digest_of(installed))),
        Application(id=2, name="b", charm=CharmRef(digest=digest_of(other))),
        Unit(name="b/0", application_id=2, machine="1"),
    )
    for data in (wanted, resource, installed):
        assert await controller.download(data, "m0") == data
    with pytest.raises(PermissionDenied):
        await controller.download(other, "m0")


async def repeated(block, count):
    for _ in range(count):
        yield UploadRequest(data=block)


async def test_an_upload_is_not_held_in_memory():
    block, count = bytes(MIB), 32
    first = UploadRequest(digest=digest_of(block * count), size=count * MIB)
    tracemalloc.start()
    try:
        async with archives.Receiver().receive(first, repeated(block, count)) as (file, _):
            assert file.tell() == first.size
            assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()


async def test_large_uploads_take_turns_and_a_stalled_one_loses_its_own(monkeypatch):
    async def stalled():
        reading.append(None)
        yield await asyncio.Future()

    async def upload(first, rest):
        async with receiver.receive(first, rest):
            return len(reading)

    receiver, reading = archives.Receiver(), []
    large = [asyncio.create_task(upload(UploadRequest(size=99 * MIB), stalled())) for _ in range(archives.AT_ONCE + 1)]
    await asyncio.sleep(0)
    assert await upload(UploadRequest(digest=digest_of(b"x"), size=1), repeated(b"x", 1)) == archives.AT_ONCE
    monkeypatch.setattr(archives, "_MIB_TIMEOUT", 0.01)
    for task in large[:-1]:
        task.cancel()
    with pytest.raises(TimedOut, match="upload it again"):
        await large[-1]
