"""Reading the controller's streams for longer than one connection lasts."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from charmwire.errors import Unavailable

M = TypeVar("M")

_PAUSE = 0.2
# A stream that is started while the controller restarts gets this long to find it.
_GRACE = 3.0


def resumed(open_stream: Callable[[], Iterator[M]]) -> Iterator[M | Unavailable]:
    """The messages of a stream that is opened again whenever it breaks. Each outage is yielded once."""
    give_up: float | None = time.monotonic() + _GRACE
    is_up = False
    while True:
        try:
            for message in open_stream():
                give_up, is_up = None, True
                yield message
            return
        except Unavailable as outage:
            if give_up is not None and time.monotonic() > give_up:
                raise
            if is_up:
                is_up = False
                yield outage
        time.sleep(_PAUSE)


class Feed(Generic[M]):
    """A resumed stream that a thread reads, so that its user can keep a clock of its own."""

    def __init__(self, open_stream: Callable[[], Iterator[M]]) -> None:
        self._open_stream = open_stream
        self._queue: queue.SimpleQueue[M | Exception] = queue.SimpleQueue()
        self._stream: Any = None
        self._closed = False
        self._thread = threading.Thread(target=self._read, name="stream reader", daemon=True)
        # The trouble since the last message, if there is any.
        self.outage: Unavailable | None = None

    def __enter__(self) -> "Feed[M]":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        if self._stream is not None:
            self._stream.close()
        # A thread that is still inside gRPC when Python exits can crash it.
        self._thread.join(timeout=1)

    def get(self, timeout: float | None) -> M | None:
        """The next message, or None if there is none in time or the connection has just broken."""
        with contextlib.suppress(queue.Empty):
            item = self._queue.get(timeout=None if timeout is None else max(timeout, 0))
            if isinstance(item, _Outage):
                self.outage = item.error
            elif isinstance(item, Exception):
                raise item
            else:
                self.outage = None
                return item
        return None

    def newest(self) -> M | None:
        """Like `get` with no time-out, but it skips the messages that a newer one has overtaken."""
        found = self.get(None)
        while not self._queue.empty():
            found = self.get(None) or found
        return found

    def _open(self) -> Iterator[M]:
        self._stream = stream = self._open_stream()
        return iter(()) if self._closed else stream

    def _read(self) -> None:
        try:
            for item in resumed(self._open):
                self._queue.put(_Outage(item) if isinstance(item, Unavailable) else item)
        except Exception as error:
            self._queue.put(error)


class _Outage(Exception):
    """An outage that is being sat out, as opposed to one that ends the feed."""

    def __init__(self, error: Unavailable) -> None:
        self.error = error
