"""An etcd with users, of whom ours has only its own prefix."""

import asyncio
import contextlib

import grpc
import pytest
from tests.support.etcd import Shared, keys_under, running, until
from tests.support.privileges import NEWER_ETCD
from tests.support.stores import end_lease

from charmwire.errors import InvalidInput, Refused, Unavailable
from charmwire.v1.records_pb2 import Counter
from charmwire_controller.db.versions import erase
from charmwire_controller.store.base import Put
from charmwire_controller.store.etcd import Denied, EtcdStore
from charmwire_host.home import EtcdLogin


@pytest.fixture(scope="module", params=["etcd", pytest.param(NEWER_ETCD, marks=pytest.mark.newer_etcd, id="newer")])
def cluster(request, tmp_path_factory):
    with running(Shared(tmp_path_factory.mktemp("shared"), "/ours/", binary=request.param)) as server:
        yield server


@pytest.fixture
def prefix(prefix):
    return f"/ours{prefix}"


@pytest.fixture
def open_store(stack):
    def open_store(store):
        stack.push_async_callback(store.close)
        return store

    return open_store


async def test_a_database_needs_no_key_outside_its_prefix(cluster, open_store, start, prefix):
    store = open_store(cluster.store(may_maintain=False))
    await store.check()
    database = await start(store)
    await database.change(lambda change: change.shared.put(Counter(name="n", next=1)))
    assert await database.change(lambda change: change.shared.get(Counter, "n").next) == 1
    await database.crash()
    await erase(store, prefix)
    assert await keys_under(store, f"{prefix}/") == []
    with pytest.raises(Denied, match="permission denied"):
        await store.get("/theirs")


async def test_a_write_that_etcd_denies_is_an_outage_which_an_agent_waits_out(cluster, open_store, start):
    database = await start(open_store(cluster.store(may_maintain=False)))
    await database.change(lambda change: change.shared.put(Counter(name="n", next=1)))
    cluster.permit("READ")
    try:
        with pytest.raises(Unavailable, match="permission denied"):
            await database.change(lambda change: change.shared.put(Counter(name="n", next=2)))
    finally:
        cluster.permit("READWRITE")


async def test_every_kind_of_call_renews_its_token(cluster, open_store, prefix):
    store = open_store(cluster.store())
    lease = await store.grant_lease(60)
    before = await store.transact([], [Put(prefix, b"1")])

    async def watch():
        async with contextlib.aclosing(store.watch(prefix, before)) as commits:
            return await anext(commits)

    for call in (
        lambda: store.transact([], [Put(prefix, b"2", lease)]),
        lambda: store.get(prefix),
        watch,
        lambda: store.renew_lease(lease),
        lambda: store.grant_lease(60),
    ):
        cluster.set_password(cluster.LOGIN.password)
        assert await call()
    cluster.set_password(cluster.LOGIN.password)
    await end_lease(store, lease)
    assert await store.get(prefix) == (None, before + 2)


@pytest.mark.parametrize(
    ("login", "prefix", "reason"),
    [
        (None, "/ours", "it has users, and we have none"),
        (EtcdLogin("tenant", "hunter2"), "/ours", "authentication failed"),
        (Shared.LOGIN, "/theirs", "permission denied.*read and write /theirs/"),
    ],
)
async def test_a_user_who_will_not_do_is_refused_at_once(cluster, open_store, login, prefix, reason):
    with pytest.raises(Refused, match=reason) as refusal:
        await open_store(EtcdStore(cluster.endpoints, login=login, prefix=prefix)).check()
    assert not login or login.password not in f"{refusal.value} {login}"


async def test_status_may_be_for_root_only(cluster, open_store):
    """Neither etcd here is such a release, so the refusal is put in its mouth."""

    def refuse(*_, **__):
        empty = grpc.aio.Metadata()
        call = asyncio.get_running_loop().create_future()
        call.set_exception(
            grpc.aio.AioRpcError(grpc.StatusCode.PERMISSION_DENIED, empty, empty, "etcdserver: permission denied")
        )
        return call

    store = open_store(EtcdStore(cluster.endpoints * 2, login=cluster.LOGIN, prefix="/ours"))
    for member in store.members:
        member.maintenance.Status = refuse
    await store.check()
    await until(lambda: store.members[0]._term)
    assert store.healthy_endpoints() == cluster.endpoints * 2


async def test_a_login_does_no_harm_where_there_are_no_users(stock, open_store):
    await open_store(EtcdStore(stock.endpoints, login=Shared.LOGIN)).check()


def test_a_password_in_an_endpoint_is_not_repeated():
    with pytest.raises(InvalidInput, match="--etcd-user") as refusal:
        EtcdStore(["https://me:hunter2@127.0.0.1:1"])
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("binary", ["etcd", pytest.param(NEWER_ETCD, marks=pytest.mark.newer_etcd, id="newer")])
async def test_a_signed_token_that_has_expired_is_renewed(tmp_path, stack, open_store, binary):
    (key := tmp_path / "key").write_text("only for this test")
    flags = [f"--auth-token=jwt,sign-method=HS256,priv-key={key},ttl=2s"]
    store = open_store(stack.enter_context(running(Shared(tmp_path, "/ours/", flags=flags, binary=binary))).store())
    _, before = await store.get("/ours/key")
    first = await store.members[0].metadata()
    async with contextlib.aclosing(store.watch("/ours/", before)) as commits, asyncio.timeout(30):
        while await store.members[0].metadata() == first:
            revision = await store.transact([], [Put("/ours/key")])
            assert (await anext(commits)).revision == revision
            await asyncio.sleep(0.2)
