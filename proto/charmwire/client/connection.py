"""A blocking connection to the controllers, and streams that outlast its outages.

It takes the place of a channel for the generated stubs: `ApplicationsStub(connection).Deploy(request)`.
"""

import contextlib
import functools
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

import grpc

from charmwire.client import wire
from charmwire.client.home import AccessDir, ClientHome
from charmwire.client.tls import Credentials
from charmwire.errors import Refused, Unavailable
from charmwire.version import __version__

M = TypeVar("M")
T = TypeVar("T")

DEFAULT_PATIENCE = 10.0
# gRPC takes a deadline that overflows its clock for one that has passed.
_FOR_EVER = 1e8
# How often a connection asks which controllers there are.
_LEARN_INTERVAL = 10.0
_REOPEN_DELAY = 0.2
# A stream that is started while the controller restarts gets this long to find it.
_GRACE = 3.0


class Connection(grpc.Channel):
    """Gives each call a request id, retries it with that id on every address in turn, and raises `charmwire.errors`.

    An unavailable controller is tried for `patience` seconds (`math.inf` for ever). A call's own `timeout=` replaces
    that, and bounds the whole call as well. A stream of replies is retried only until its first message; after that
    it raises Unavailable, because only its reader knows how to resume. A stream of requests is sent again if it is a
    collection or another iterable that starts afresh, and not if it is an iterator. Threads may share a connection.
    """

    def __init__(
        self,
        credentials: Credentials,
        addresses: Callable[[], Sequence[str]],
        *,
        patience: float = DEFAULT_PATIENCE,
        on_outage: Callable[[], None] = lambda: None,
        learn: Callable[[Sequence[str]], None] | None = None,
    ) -> None:
        """`addresses` is asked again and `on_outage` called before each retry. It may raise, to give up early.

        `learn` is now and then given the addresses of all controllers, starting with one that has just answered.
        """
        self.patience = patience
        # Sees each reply and each error before the caller does, and may change it.
        self.on_receive: Callable[[Any], None] = lambda received: None
        self._credentials = wire.channel_credentials(credentials)
        self._addresses = addresses
        self._on_outage = on_outage
        self._address = ""
        self._has_others = False
        self._learn = learn
        self._learn_at = 0.0
        # By address, and by whether there were others when it was made.
        self._channels: dict[tuple[str, bool], grpc.Channel] = {}
        self._lock = threading.Lock()
        self._closed = False

    @classmethod
    def to(cls, access: AccessDir, *, patience: float = DEFAULT_PATIENCE) -> Self:
        return cls(access.credentials(), access.addresses, patience=patience)

    @classmethod
    def open(cls, home: ClientHome | None = None, *, patience: float = DEFAULT_PATIENCE, wait: bool = False) -> Self:
        """Connect as a home's operator. Calls fail at once in an outage that the home can explain, unless we `wait`."""
        home = home or ClientHome()
        home.require_controller()

        def on_outage() -> None:
            home.require_controller()
            if not wait:
                home.explain_outage()

        client = home.client
        return cls(
            client.credentials(), client.addresses, patience=patience, on_outage=on_outage, learn=client.set_addresses
        )

    def unary_unary(self, method: str, *coders: Any, **options: Any) -> Any:
        return functools.partial(self._call, lambda channel: channel.unary_unary(method, *coders, **options))

    def unary_stream(self, method: str, *coders: Any, **options: Any) -> Any:
        return functools.partial(Replies, self, lambda channel: channel.unary_stream(method, *coders, **options))

    def stream_unary(self, method: str, *coders: Any, **options: Any) -> Any:
        def call(requests: Iterable[Any], **settings: Any) -> Any:
            return self._call(lambda c: c.stream_unary(method, *coders, **options), _Requests(requests), **settings)

        return call

    def stream_stream(self, method: str, *coders: Any, **options: Any) -> Any:
        def call(requests: Iterable[Any], **settings: Any) -> Replies:
            return Replies(self, lambda c: c.stream_stream(method, *coders, **options), _Requests(requests), **settings)

        return call

    def subscribe(self, callback: Any, try_to_connect: bool = False) -> None:
        raise TypeError("a Connection spans several channels, so it has no one state to follow")

    def unsubscribe(self, callback: Any) -> None:
        """Nothing can be subscribed."""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._channels:
                self._channels.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, bind: Callable[[grpc.Channel], Any], request: Any, **settings: Any) -> Any:
        def attempt(channel: grpc.Channel, sent: Any, timeout: float | None, metadata: Any) -> Any:
            if self._learn is None or time.monotonic() < self._learn_at:
                return bind(channel)(sent, timeout=timeout, metadata=metadata)
            reply, call = bind(channel).with_call(sent, timeout=timeout, metadata=(*metadata, (wire.CONTROLLERS, "?")))
            if listed := dict(call.trailing_metadata() or ()).get(wire.CONTROLLERS, "").split():
                known = list(dict.fromkeys([self._address, *listed]))
                self._has_others, self._learn_at = len(known) > 1, time.monotonic() + _LEARN_INTERVAL
                with contextlib.suppress(OSError):  # The call has succeeded, whether or not we can keep notes.
                    self._learn(known)
            return reply

        reply = self._retry(attempt, request, **settings)
        self.on_receive(reply)
        return reply

    def _retry(
        self,
        attempt: Callable[..., T],
        request: Any,
        timeout: float | None = None,
        metadata: Sequence[tuple[str, str]] | None = None,
    ) -> T:
        usual = {wire.REQUEST_ID: wire.new_request_id(), wire.CLIENT_VERSION: __version__}
        headers = tuple((usual | dict(metadata or ())).items())
        patience = self.patience if timeout is None else timeout
        deadline = time.monotonic() + patience
        streamed = request if isinstance(request, _Requests) else None
        if streamed and not streamed.can_repeat:
            # There is one chance to send it, so first find a controller that answers.
            self._call(lambda channel: channel.unary_unary("/grpc.health.v1.Health/Check"), b"", timeout=patience)
        # What a controller said tells more than that another is down.
        said: Exception | None = None
        for failures in itertools.count(1):
            address, channel = self._channel()
            is_bounded = timeout is not None and timeout < _FOR_EVER
            left = max(deadline - time.monotonic(), 0.05) if is_bounded else None
            try:
                return attempt(channel, iter(streamed) if streamed else request, timeout=left, metadata=headers)
            except grpc.RpcError as failure:
                error = streamed.error if streamed and streamed.error else wire.error_of(failure, address)
                self.on_receive(error)
                said = error if wire.is_from_controller(failure) else said
            if not isinstance(error, Unavailable) or (streamed and not streamed.can_repeat):
                raise error
            self._on_outage()
            pause = wire.retry_delay(failures, len(self._addresses()) or 1)
            if time.monotonic() + pause >= deadline:
                last = said if isinstance(said, Unavailable) else error
                raise last.reworded(f"{last}; gave up after {patience:g}s; `ctl start` starts whatever is not running")
            self._move_on(address)
            time.sleep(pause)
        raise AssertionError

    def _channel(self) -> tuple[str, grpc.Channel]:
        with self._lock:
            if self._closed:
                raise Refused("cannot call the controller: the connection is closed")
            address = self._address = self._address or self._known_addresses()[0]
            if (key := (address, self._has_others)) not in self._channels:
                options = wire.channel_options(has_others=self._has_others)
                self._channels[key] = grpc.secure_channel(address, self._credentials, options)
            return address, self._channels[key]

    def _move_on(self, failed: str) -> None:
        with self._lock:
            if self._address == failed:
                self._address = wire.failover_order(self._known_addresses(), failed)[0]
                self._learn_at = 0.0

    def _known_addresses(self) -> list[str]:
        if known := list(self._addresses()):
            self._has_others = len(known) > 1
            return known
        raise Refused("cannot call the controller: it has no address, so it may have been destroyed")


class Replies(Iterator[Any]):
    """A server's stream. The call is made when the first reply is asked for. Any thread may cancel it."""

    def __init__(
        self, connection: Connection, bind: Callable[[grpc.Channel], Any], request: Any, **settings: Any
    ) -> None:
        self._connection = connection
        self._bind = bind
        self._request = request
        self._settings = settings
        self._call: Any = None
        self._address = ""
        self._cancelled = False

    def __next__(self) -> Any:
        if self._call is None:
            reply = self._connection._retry(self._open, self._request, **self._settings)
            self._address = self._connection._address
        else:
            try:
                reply = self._read()
            except grpc.RpcError as failure:
                error = wire.error_of(failure, self._address)
                self._connection.on_receive(error)
                raise error from None
        if reply is None:
            raise StopIteration
        self._connection.on_receive(reply)
        return reply

    def cancel(self) -> None:
        """End the stream: its reader sees no more replies, and no error."""
        self._cancelled = True
        if self._call is not None:
            self._call.cancel()

    close = cancel

    def _open(self, channel: grpc.Channel, request: Any, **options: Any) -> Any:
        self._call = self._bind(channel)(request, **options)
        if self._cancelled:
            self._call.cancel()
        return self._read()

    def _read(self) -> Any:
        try:
            return next(self._call, None)
        except grpc.RpcError:
            if self._cancelled:
                return None
            raise


class _Requests(Iterable[Any]):
    """A client's stream. gRPC would log an error from its source and report only that the call was cancelled."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source
        self.can_repeat = not isinstance(source, Iterator)
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._source
        except Exception as error:
            self.error = error
            raise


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
        time.sleep(_REOPEN_DELAY)


class BackgroundStream(Generic[M]):
    """A resumed stream that a thread reads, so that its user can keep a clock of its own."""

    def __init__(self, open_stream: Callable[[], Iterator[M]]) -> None:
        self._open_stream = open_stream
        self._queue: queue.SimpleQueue[M | Exception] = queue.SimpleQueue()
        self._stream: Any = None
        self._closed = False
        self._thread = threading.Thread(target=self._read, name="stream reader", daemon=True)
        # The trouble since the last message, if there is any.
        self.outage: Unavailable | None = None

    def __enter__(self) -> "BackgroundStream[M]":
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

    def all(self) -> list[M]:
        """Like `get` with no time-out, but it takes every message that has come."""
        found = [self.get(None)]
        while not self._queue.empty():
            found.append(self.get(None))
        return [each for each in found if each is not None]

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
