"""The store's interface. A store that does not answer raises Unavailable, and a write's outcome is then unknown."""

import abc
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from charmwire.errors import TooLarge, Unavailable

MIB = 1024 * 1024
PAGE_SIZE = 2000
# The history that a store may gather before its older part is compacted, however young that is.
HISTORY_BUDGET = 32 * MIB
# More than the framing that a guard or a write adds to its key and value.
_FRAMING = 32


class Compacted(Unavailable):
    """The revision asked for is no longer kept. List the keys again."""


class StoreFull(TooLarge):
    """The store takes no more writes until there is room. etcd may have made the very write that filled it."""


class Entry(NamedTuple):
    key: str
    value: bytes
    # When the key was last written.
    revision: int


class Page(NamedTuple):
    entries: Sequence[Entry]
    # The revision of the store that the entries show.
    revision: int


class Commit(NamedTuple):
    """What one transaction did under a watched prefix. None stands for a deletion."""

    revision: int
    values: dict[str, bytes | None]


@dataclasses.dataclass(frozen=True, slots=True)
class Unchanged:
    """The key was last written at exactly this revision or, with 0, is absent."""

    key: str
    revision: int


@dataclasses.dataclass(frozen=True, slots=True)
class NoneNewer:
    """No key that starts with `key` was written after this revision. Deletions go unnoticed."""

    key: str
    revision: int


@dataclasses.dataclass(frozen=True, slots=True)
class Put:
    key: str
    value: bytes = b""
    # The key is deleted when this lease ends.
    lease: int = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Delete:
    key: str


@dataclasses.dataclass(frozen=True, slots=True)
class DeletePrefix:
    key: str


Guard = Unchanged | NoneNewer
Write = Put | Delete | DeletePrefix
_RANGES = (NoneNewer, DeletePrefix)


class Limits(NamedTuple):
    """The largest transaction that a store is expected to take. It may take more."""

    # Guards and writes are counted apart.
    operations: int
    # In bytes, as `weigh` counts them.
    size: int

    def allow(self, guards: Sequence[Guard], writes: Sequence[Write]) -> bool:
        return max(len(guards), len(writes)) <= self.operations and weigh(guards) + weigh(writes) <= self.size


# An etcd with no flags, less its own header.
STOCK_LIMITS = Limits(operations=128, size=3 * MIB // 2 - 1024)
# The private etcd and the embedded store.
LARGE_LIMITS = Limits(operations=10_000, size=32 * MIB)


class Size(NamedTuple):
    """A store's size in bytes. Defragmenting gives back the difference between the two."""

    total: int
    in_use: int


def weigh(operations: Iterable[Guard | Write]) -> int:
    """An upper bound on the bytes that they add to a request."""
    total = 0
    for each in operations:
        key = len(each.key.encode())
        if type(each) is Put:
            total += _FRAMING + key + len(each.value)
        else:
            total += _FRAMING + (2 * key if isinstance(each, _RANGES) else key)
    return total


def end_of(prefix: str) -> str:
    """The first key after all that start with the prefix, which is not empty."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


class Store(abc.ABC):
    """Reads are linearizable. Each transaction that changes something is durable and takes the next revision."""

    limits: Limits
    # False for a cluster that others use too. Compacting, defragmenting and clearing alarms would affect them all.
    may_maintain = True
    history_budget = HISTORY_BUDGET
    # Told the weight of each transaction's writes, once they are made.
    on_write: Callable[[int], None] | None = None
    # The revisions at which reads of several pages are in progress.
    being_read: Sequence[int] = ()

    @contextlib.contextmanager
    def reading_at(self, revision: int) -> Iterator[None]:
        """Within the block, protect a revision from this controller's compaction by volume, though not by age."""
        self.being_read = [*self.being_read, revision]
        try:
            yield
        finally:
            self.being_read = others = list(self.being_read)
            others.remove(revision)

    async def check(self) -> None:
        """Raise at once if the store is out of reach, or will not do."""
        await self.size()

    @abc.abstractmethod
    async def get(self, key: str) -> tuple[Entry | None, int]:
        """The key's entry, and the store's revision."""

    @abc.abstractmethod
    async def page(self, start: str, end: str, limit: int, revision: int = 0) -> Page:
        """The first entries from `start` up to but not including `end`, as of a revision or of now."""

    async def range(self, prefix: str, page_size: int = PAGE_SIZE) -> AsyncIterator[Page]:
        """Everything under the prefix in key order, in one or more pages that all show one revision."""
        page = await self.page(prefix, end_of(prefix), page_size)
        with self.reading_at(page.revision):
            yield page
            while len(page.entries) == page_size:
                page = await self.page(page.entries[-1].key + "\0", end_of(prefix), page_size, page.revision)
                yield page

    @abc.abstractmethod
    async def transact(self, guards: Sequence[Guard], writes: Sequence[Write]) -> int | None:
        """If every guard holds, make all the writes and return the store's revision. No key may be written twice."""

    async def delete_prefix(self, prefix: str) -> None:
        await self.transact([], [DeletePrefix(prefix)])

    @abc.abstractmethod
    def watch(self, prefix: str, after: int) -> AsyncGenerator[Commit, None]:
        """Each commit under the prefix after that revision, whole and in order. It ends only by raising."""

    @abc.abstractmethod
    async def grant_lease(self, seconds: int) -> int:
        """A lease that ends that long after it was last renewed. A restart of the store renews it."""

    @abc.abstractmethod
    async def renew_lease(self, lease: int) -> bool:
        """Restart the lease's timer. False if the lease has ended."""

    @abc.abstractmethod
    async def compact(self, revision: int) -> None:
        """Forget the history before that revision, unless it is forgotten already."""

    @abc.abstractmethod
    async def size(self) -> Size: ...

    @abc.abstractmethod
    async def defragment(self) -> None:
        """Give unused space back, and let a store that was full take writes again. Other calls may stall meanwhile."""

    @abc.abstractmethod
    async def close(self) -> None: ...
