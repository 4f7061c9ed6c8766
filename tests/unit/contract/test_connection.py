"""The blocking connection, against the daemon's real handlers around a scripted core."""

import asyncio
import random
import types

import grpc
import pytest

from charmwire import errors
from charmwire.client import tls, wire
from charmwire.client.connection import Connection
from charmwire.v1.operator_pb2 import ArchiveRequest, Chunk, UploadRequest
from charmwire.v1.operator_pb2_grpc import ArchivesStub
from charmwire.v1.records_pb2 import Archive
from charmwire_controller.daemon import handlers
from charmwire_host import ca, ports


class ScriptedCore:
    """Raises each of `failures` in turn, then succeeds."""

    def methods(self):
        return ("Archives.Find", "Archives.Upload", "Archives.Download")

    def __init__(self):
        self.failures = []
        self.calls = []
        self.last_failure = None

    def _begin(self, identity, request_id):
        self.calls.append((identity, request_id))
        if self.failures:
            raise self.failures.pop(0)

    async def unary(self, method, identity, request_id, request, address):
        size = sum([len(each.data) async for each in request]) if method == "Archives.Upload" else 0
        self._begin(identity, request_id)
        return Archive(size=size)

    async def stream(self, method, identity, request_id, request, address):
        self._begin(identity, request_id)
        yield Chunk(data=b"x" * (5 << 20))
        if self.last_failure:
            raise self.last_failure
        await asyncio.Event().wait()


@pytest.fixture
async def served():
    authority = ca.new_authority("test")
    own = ca.issue(authority, "controller", [tls.SERVER_NAME])
    core, started = ScriptedCore(), asyncio.Event()
    started.set()
    server = grpc.aio.server(options=wire.COMMON_OPTIONS)
    services = handlers.by_service(core, started)
    health = {"Check": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    services["grpc.health.v1.Health"] = health
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*each) for each in services.items()])
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([(own.key, own.certificate)], own.ca, True)
    )
    await server.start()
    addresses = [f"127.0.0.1:{ports.pick('127.0.0.1')}", f"127.0.0.1:{port}"]  # Nothing listens on the first.
    with Connection(ca.issue(authority, "me"), lambda: addresses, patience=30) as connection:
        yield types.SimpleNamespace(core=core, stub=ArchivesStub(connection), addresses=addresses)
    await server.stop(None)


async def test_a_call_fails_over_and_is_retried_with_one_request_id(served):
    served.core.failures = [errors.Unavailable("no store"), errors.Unavailable("no store")]
    await asyncio.to_thread(served.stub.Find, ArchiveRequest())
    await asyncio.to_thread(served.stub.Find, ArchiveRequest())
    first, *retries, second = served.core.calls
    assert retries == [first, first]
    assert first[0] == "me" and second != first


@pytest.mark.parametrize("kind", [errors.NotFound, errors.TooLarge, errors.CharmwireError])
async def test_an_error_arrives_whole_and_is_not_retried(served, kind):
    message = "naïve 100%\n" * 10_000
    served.core.failures = [kind(message)]
    with pytest.raises(kind) as caught:
        await asyncio.to_thread(served.stub.Find, ArchiveRequest())
    assert (type(caught.value), str(caught.value), len(served.core.calls)) == (kind, message, 1)


async def test_a_bug_is_logged_and_its_text_kept_from_the_caller(served, caplog):
    served.core.failures = [KeyError("hunter2")]
    with pytest.raises(errors.CharmwireError, match=r"failed in Archives\.Find") as caught:
        await asyncio.to_thread(served.stub.Find, ArchiveRequest())
    assert "hunter2" not in str(caught.value) and "KeyError" in caplog.text


async def test_retries_end_at_the_callers_timeout(served):
    del served.addresses[1]
    with pytest.raises(errors.Unavailable, match=r"cannot reach the controller .* gave up after 0\.2s"):
        await asyncio.to_thread(served.stub.Find, ArchiveRequest(), timeout=0.2)


async def test_a_stream_is_retried_only_before_its_first_reply(served):
    served.core.failures = [errors.Unavailable("early")]
    served.core.last_failure = errors.Unavailable("late")
    replies = served.stub.Download(ArchiveRequest())
    assert len((await asyncio.to_thread(next, replies)).data) == 5 << 20
    with pytest.raises(errors.Unavailable, match="late"):
        await asyncio.to_thread(next, replies)
    assert len(served.core.calls) == 2


async def test_a_cancelled_stream_just_ends(served):
    replies = served.stub.Download(ArchiveRequest())
    await asyncio.to_thread(next, replies)
    replies.cancel()
    assert await asyncio.to_thread(list, replies) == []


async def test_requests_are_sent_again_only_if_they_can_be_whole(served):
    requests = [UploadRequest(data=b"abc")] * 3
    served.core.failures = [errors.Unavailable("once")]
    assert (await asyncio.to_thread(served.stub.Upload, requests)).size == 9
    served.core.failures = [errors.Unavailable("once")]
    with pytest.raises(errors.Unavailable, match="once"):
        await asyncio.to_thread(served.stub.Upload, iter(requests))


async def test_an_error_in_the_source_of_requests_reaches_the_caller(served):
    def requests():
        yield UploadRequest(data=b"abc")
        raise errors.InvalidInput("the file shrank")

    with pytest.raises(errors.InvalidInput, match="the file shrank"):
        await asyncio.to_thread(served.stub.Upload, requests())


@pytest.mark.parametrize(("failed", "order"), [("a", "bca"), ("c", "abc"), ("gone", "abc")])
def test_failover_starts_after_the_address_that_failed(failed, order):
    assert wire.failover_order(["a", "b", "c"], failed) == list(order)


def test_retries_wait_only_once_every_address_has_failed_and_never_for_long():
    delays = [wire.retry_delay(failures, 3, random.Random(0)) for failures in (1, 2, 3, 6, 10**6)]
    assert 0 == delays[0] == delays[1] < delays[2] < delays[3] < delays[4] <= 0.5
