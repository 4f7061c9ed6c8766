"""What every store promises."""

import asyncio
import contextlib

import pytest
from tests.support.etcd import eventually, keys_under
from tests.support.stores import MemoryStore, end_lease

from charmwire.errors import NotFound, TooLarge, Unavailable
from charmwire_controller.store.base import (
    MIB,
    Commit,
    Compacted,
    Delete,
    DeletePrefix,
    Entry,
    NoneNewer,
    Put,
    Unchanged,
)
from charmwire_controller.store.sqlite import SqliteStore


@pytest.fixture(params=["memory", "sqlite", "private", "stock", pytest.param("newer", marks=pytest.mark.newer_etcd)])
def kind(request):
    return request.param


@pytest.fixture
def server(kind, request):
    return request.getfixturevalue(kind) if kind not in ("memory", "sqlite") else None


@pytest.fixture
async def store(kind, server, connect, tmp_path):
    if server:
        return await connect(server.store())
    return await connect(MemoryStore() if kind == "memory" else SqliteStore(tmp_path / "store.db"))


@pytest.fixture
def p(prefix):
    return f"{prefix}/"


async def put(store, key, value=b""):
    return await store.transact([], [Put(key, value)])


async def take(watch, count):
    async with contextlib.aclosing(watch):
        return [await anext(watch) for _ in range(count)]


async def test_only_a_change_takes_a_revision(store, p):
    _, before = await store.get(p + "é")
    assert await store.transact([], [Put(p + "é", b"\0\xff"), Put(p + "empty")]) == before + 1
    assert await store.transact([], [Delete(p + "absent"), DeletePrefix(p + "absent/")]) == before + 1
    assert await store.transact([Unchanged(p + "absent", 0)], []) == before + 1
    assert await store.get(p + "é") == (Entry(p + "é", b"\0\xff", before + 1), before + 1)
    assert (await store.get(p + "empty"))[0].value == b""
    assert await store.transact([], [Delete(p + "é")]) == before + 2
    assert await store.get(p + "é") == (None, before + 2)


async def test_guards(store, p):
    old = await store.transact([], [Put(p + "t/a"), Put(p + "gone/a")])
    new = await store.transact([], [Put(p + "t/b"), Put(p + "t0"), Delete(p + "gone/a")])
    holds = {
        Unchanged(p + "t/a", old): True,
        Unchanged(p + "t/a", new): False,
        Unchanged(p + "t/a", 0): False,
        Unchanged(p + "gone/a", 0): True,
        Unchanged(p + "gone/a", old): False,
        NoneNewer(p + "t/", new): True,
        NoneNewer(p + "t/", old): False,
        NoneNewer(p + "t/a", old): True,
        NoneNewer(p + "gone/", old): True,
    }
    for index, (guard, expected) in enumerate(holds.items()):
        assert (await store.transact([guard], []) is not None) == expected, guard
        await store.transact([Unchanged(p + "t0", new), guard], [Put(f"{p}out/{index}")])
        assert ((await store.get(f"{p}out/{index}"))[0] is not None) == expected, guard


async def test_one_of_many_racing_swaps_wins(store, p):
    outcomes = await asyncio.gather(*(store.transact([Unchanged(p, 0)], [Put(p, bytes([n]))]) for n in range(20)))
    (winner,) = [n for n, outcome in enumerate(outcomes) if outcome]
    assert (await store.get(p))[0].value == bytes([winner])


async def test_pages_show_one_revision(store, p):
    keys = [f"{p}t/{n}" for n in range(6)]
    revision = await store.transact([], [*(Put(key, b"old") for key in keys), Put(p + "t"), Put(p + "t0")])
    seen = []
    async for page in store.range(p + "t/", page_size=2):
        assert page.revision == revision
        seen += page.entries
        await store.transact([], [Delete(keys[3]), Put(keys[4], b"new"), Put(keys[4] + "x")])
    assert seen == [Entry(key, b"old", revision) for key in keys]
    await store.delete_prefix(p + "t/")
    assert await keys_under(store, p) == [p + "t", p + "t0"]


async def test_a_watch_gives_whole_commits_from_the_past_and_then_live(store, p):
    start = await put(store, p + "w/before")
    first = await store.transact([], [Put(p + "w/a", b"1"), Put(p + "w/b"), Put(p + "other")])
    await put(store, p + "other")
    async with contextlib.aclosing(store.watch(p + "w/", start)) as watch:
        assert await anext(watch) == Commit(first, {p + "w/a": b"1", p + "w/b": b""})
        live = asyncio.ensure_future(anext(watch))
        second = await store.transact([], [DeletePrefix(p + "w/")])
        assert await live == Commit(second, dict.fromkeys([p + "w/a", p + "w/b", p + "w/before"]))


async def test_a_long_and_heavy_catch_up_misses_nothing(store, p):
    start = await put(store, p + "0")
    revisions = []
    for _ in range(11):
        revisions += await asyncio.gather(*(put(store, f"{p}{n}", bytes(5000)) for n in range(100)))
    assert [commit.revision for commit in await take(store.watch(p, start), 1100)] == sorted(revisions)


async def test_compaction(store, p):
    first = await store.transact([], [Put(p + "kept", b"1"), Put(p + "changed", b"1"), Put(p + "gone")])
    second = await store.transact([], [Put(p + "changed", b"2"), Delete(p + "gone")])
    third = await put(store, p + "later")
    await store.compact(second)
    await store.compact(first)
    await store.defragment()
    for after in (first - 1, first):
        with pytest.raises(Compacted):
            await take(store.watch(p, after), 1)
    with pytest.raises(Compacted):
        await store.page(p, p + "z", 10, first)
    assert await take(store.watch(p, second), 1) == [Commit(third, {p + "later": b""})]
    page = await store.page(p, p + "z", 10, second)
    assert page.entries == [Entry(p + "changed", b"2", second), Entry(p + "kept", b"1", first)]


async def test_space_is_given_back(store, p):
    for _ in range(6):
        revision = await put(store, p, bytes(MIB))
    await store.defragment()  # etcd counts a write's space only once it has flushed it.
    before = await store.size()
    await store.compact(revision)
    await store.defragment()
    after = await store.size()
    assert MIB <= after.in_use <= after.total
    assert after.in_use < before.in_use - 4 * MIB


@pytest.mark.parametrize("kind", ["sqlite", "private", "stock", pytest.param("newer", marks=pytest.mark.newer_etcd)])
async def test_a_watch_resumes_across_a_restart(store, server, connect, tmp_path, p):
    lease = await store.grant_lease(60)
    seen = await store.transact([], [Put(p + "seen", lease=lease)])
    watch = store.watch(p, seen - 1)
    assert (await anext(watch)).revision == seen
    missed = await put(store, p + "missed")
    await (asyncio.to_thread(server.stop) if server else store.close())
    with pytest.raises(Unavailable):
        await take(watch, 2)
    if server:
        await asyncio.to_thread(server.start)
    else:
        store = await connect(SqliteStore(tmp_path / "store.db"))
    await eventually(lambda: store.get(p))
    await end_lease(store, lease)
    commits = await take(store.watch(p, seen), 2)
    assert commits == [Commit(missed, {p + "missed": b""}), Commit(missed + 1, {p + "seen": None})]


async def test_leases(store, p):
    short, long = await store.grant_lease(1), await store.grant_lease(60)
    revision = await store.transact([], [Put(p + "short", lease=short), Put(p + "long", lease=long)])
    assert [commit.values for commit in await take(store.watch(p, revision), 1)] == [{p + "short": None}]
    assert not await store.renew_lease(short)
    assert await store.renew_lease(long)
    with pytest.raises(NotFound):
        await store.transact([], [Put(p + "first"), Put(p + "late", lease=short)])
    await end_lease(store, long)
    await end_lease(store, long)
    assert await keys_under(store, p) == []


async def test_the_limits_are_true(store, kind, p):
    operations, size = store.limits
    many = [Put(f"{p}{n}") for n in range(operations + 1)]
    with pytest.raises(TooLarge, match="operations" if kind in ("memory", "sqlite") else "--max-txn-ops"):
        await store.transact([], many)
    for excess in (MIB // 4, 2 * MIB) if kind == "stock" else (2 * MIB,):
        with pytest.raises(TooLarge, match="MiB" if kind in ("memory", "sqlite") else "--max-request-bytes"):
            await put(store, p, bytes(size + excess))
    assert await keys_under(store, p) == []
    assert await store.transact([Unchanged(write.key, 0) for write in many[1:]], many[1:])
    value = bytes(min(size - 100, 5 * MIB))
    await put(store, p, value)
    assert (await store.get(p))[0].value == value


async def test_a_closed_store_is_unavailable(store, p):
    watch = store.watch(p, await put(store, p) - 1)
    await anext(watch)
    waiting = asyncio.ensure_future(anext(watch))
    await store.get(p)
    await store.close()
    for call in (waiting, store.get(p), put(store, p)):
        with pytest.raises(Unavailable):
            await call
