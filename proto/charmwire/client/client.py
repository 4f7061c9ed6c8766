"""The public Python client."""

import contextlib
import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, Literal, Self, TypeVar

from charmwire import conditions, durations
from charmwire.client.connection import BackgroundStream, Connection, resumed
from charmwire.client.home import ClientHome, model_reference, resolve_model
from charmwire.errors import CharmwireError, InvalidInput, Refused, TimedOut, Unavailable
from charmwire.v1.events_pb2 import Event
from charmwire.v1.gates_pb2 import AttachRequest, BreakRequest, ContinueRequest, PausedUnit, UnbreakRequest
from charmwire.v1.gates_pb2_grpc import GatesStub
from charmwire.v1.operator_pb2 import ModelRequest
from charmwire.v1.records_pb2 import Gate
from charmwire.v1.relation_data_pb2 import (
    Actor,
    BagValues,
    GetBagRequest,
    ListRelationsRequest,
    SetBagRequest,
    WakeRequest,
)
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.reports_pb2 import EventsRequest, ModelStatus, StatusRequest, WaitProgress, WaitRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub

M = TypeVar("M")

_WHEN = {"before": Gate.BEFORE, "after": Gate.AFTER, "on-error": Gate.ON_ERROR}
# However short a wait's time-out, the controller gets this long to give its first answer.
_FIRST_ANSWER = 5.0


class Client:
    """An operator's blocking connection to one model. Threads may share it.

    `model` and `home` default as they do for ctl. While the controller is away, a call is retried for `patience`
    seconds and applies at most once. Failures are the classes of `charmwire.errors`, and records are the messages of
    `charmwire.v1`. A `relation` is an id such as 7 or "auth:7", or an endpoint that has one relation.
    """

    def __init__(
        self, model: str | None = None, *, home: str | os.PathLike[str] | None = None, patience: float = 60.0
    ) -> None:
        place = ClientHome(None if home is None else os.fspath(home))
        self.model = resolve_model(place, model_reference(model))
        self.connection = Connection.open(place, patience=patience, wait=True)
        self._data = RelationDataStub(self.connection)
        self._reports = ReportsStub(self.connection)
        self._gates = GatesStub(self.connection)
        self._attachment: _Attachment | None = None

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def relation_get(
        self, unit: str, relation: str | int = "", owner: str = "", *, app: bool = False
    ) -> dict[str, str]:
        """A bag as `unit` may see it: `owner`'s, by default the other side's. With `app`, the application's."""
        request = GetBagRequest(actor=self._actor(unit), relation=str(relation), owner=owner, application=app)
        return dict(self._data.Get(request).values)

    def relation_set(
        self,
        unit: str,
        relation: str | int,
        values: Mapping[str, str],
        *,
        app: bool = False,
        all: bool = False,
        expect: Mapping[str, str] | None = None,
        while_: str | None = None,
        ttl: float | None = None,
        interval: float | None = None,
        failures: int | None = None,
    ) -> bool:
        """Write to the unit's bag, or as leader to its application's, and say whether that changed anything.

        An empty value deletes its key. With `all`, it writes to every relation of an endpoint, present and future.
        Raises ExpectationFailed, and writes nothing, unless the bag holds `expect`.

        With `while_`, a condition such as "tcp:8102", the values are in the bag only while it holds. `interval` and
        `failures` tune its probe. With `ttl`, they are there for that many seconds after each such call.
        """
        for key, value in (*values.items(), *(expect or {}).items()):
            if not (isinstance(key, str) and isinstance(value, str)):
                raise InvalidInput(f"cannot set {key!r}: relation data is text; convert keys and values to str")
        request = SetBagRequest(
            actor=self._actor(unit), relation=str(relation), application=app, all=all, values=values, expect=expect
        )
        if condition := conditions.make(while_, ttl, interval, failures):
            request.condition.CopyFrom(condition)
            return self._data.SetWhile(request).changed
        return self._data.Set(request).changed

    def relation_ids(self, unit: str, endpoint: str = "") -> list[str]:
        """The unit's relations, or one endpoint's, such as ["auth:7"]."""
        reply = self._data.ListRelations(ListRelationsRequest(actor=self._actor(unit), endpoint=endpoint))
        return [f"{each.endpoint}:{each.id}" for each in reply.relations]

    def relation_list(self, unit: str, relation: str | int = "") -> list[str]:
        """The units on the relation's other side."""
        reply = self._data.ListRelations(ListRelationsRequest(actor=self._actor(unit), relation=str(relation)))
        return [remote for each in reply.relations for remote in each.remote_units]

    def follow(self, unit: str, relation: str | int = "", owner: str = "", *, app: bool = False) -> Iterator[BagValues]:
        """A bag now and after each change; with no `owner`, every bag of the other side.

        Changes that come close together may arrive as one. Raises NotFound when the relation or the unit goes.
        """
        request = GetBagRequest(actor=self._actor(unit), relation=str(relation), owner=owner, application=app)
        seen: dict[tuple[int, str], BagValues] = {}
        for bag in _messages(functools.partial(self._data.Watch, request)):
            # A stream that is opened again starts with what we may have had.
            if seen.get((bag.relation, bag.owner)) != bag:
                seen[bag.relation, bag.owner] = bag
                yield bag

    def wake(self, unit: str, after: float = 0) -> None:
        """Run the unit's update-status hook, now or in so many seconds."""
        self._data.Wake(WakeRequest(actor=self._actor(unit), after=after))

    def status(self, *patterns: str) -> ModelStatus:
        """The whole model, or the applications, units and machines that match the globs."""
        return self._reports.GetStatus(StatusRequest(model=self.model, patterns=patterns))

    def wait(
        self, *applications: str, status: str = "", timeout: float | None = None, fail_on_error: bool = False
    ) -> None:
        """Return when the applications, by default all, have settled and their workloads have that status.

        Raises TimedOut, or with `fail_on_error` Refused, naming who is doing what. The time-out's clock does not
        start while one of the named applications is paused.
        """
        request = WaitRequest(model=self.model, applications=applications, status=status, fail_on_error=fail_on_error)
        deadline: float | None = None
        with BackgroundStream[WaitProgress](functools.partial(self._reports.Wait, request)) as feed:
            progress = feed.get(None if timeout is None else max(timeout, _FIRST_ANSWER))
            if progress is None:
                raise TimedOut("timed out waiting for the model: the controller did not answer")
            while progress.outcome == WaitProgress.PENDING:
                if timeout is not None and deadline is None and not progress.holding_clock:
                    deadline = time.monotonic() + timeout
                left = None if deadline is None else deadline - time.monotonic()
                if left is not None and left <= 0:
                    raise TimedOut(f"timed out after {durations.describe(timeout or 0)}: {_doing(progress)}")
                progress = feed.get(left) or progress
        if progress.outcome == WaitProgress.FAILED:
            raise Refused(f"a unit is in error: {_doing(progress)}")

    def events(self, cursor: str = "", *, follow: bool = True, from_now: bool = False) -> Iterator[Event]:
        """The kept events after `cursor`, or with `from_now` none of them, and then new ones until the model goes.

        It resumes after a restart, missing and repeating nothing. Raises CursorExpired if its place is no longer kept.
        """
        request = EventsRequest(model=self.model, cursor=cursor, follow=follow, from_now=from_now and not cursor)
        pages = _messages(functools.partial(self._reports.Events, request))
        # Asking now, and not at the first `next`, makes "now" the moment of this call.
        first = next(pages)

        def events() -> Iterator[Event]:
            with contextlib.closing(pages):
                for page in itertools.chain([first], pages):
                    request.cursor, request.from_now = page.cursor, False
                    yield from page.events

        return events()

    def add_breakpoint(
        self, target: str, hook: str, when: Literal["before", "after", "on-error"] = "before", *, once: bool = False
    ) -> Gate:
        """Pause an application's units, or one unit, at a hook. Both may be globs."""
        if when not in _WHEN:
            raise InvalidInput(f"invalid moment {when!r} for a breakpoint: choose from {', '.join(_WHEN)}")
        attachment = self._attachment.check() if self._attachment else ""
        return self._gates.Break(
            BreakRequest(model=self.model, target=target, hook=hook, when=_WHEN[when], once=once, attachment=attachment)
        )

    def remove_breakpoint(self, id: int) -> None:
        """Also releases the units that it holds."""
        self._gates.Unbreak(UnbreakRequest(model=self.model, ids=[id]))

    def breakpoints(self) -> list[Gate]:
        return list(self._gates.List(ModelRequest(model=self.model)).gates)

    def paused(self) -> list[PausedUnit]:
        """The units that are paused now, each with the writes that it holds."""
        return list(self._gates.List(ModelRequest(model=self.model)).paused)

    def pauses(self) -> Iterator[PausedUnit]:
        """Each pause once: those that hold now, then new ones as they come, until the model goes."""
        seen: set[tuple[str, float, int]] = set()
        cues = (event for event in self.events(from_now=True) if event.HasField("paused"))
        for _ in itertools.chain([None], cues):
            paused = {(each.unit, each.since, each.gate): each for each in self.paused()}
            yield from (each for key, each in paused.items() if key not in seen)
            seen = set(paused)

    def resume(self, unit: str, *, rerun: bool = False, step: bool = False) -> None:
        """Let a paused unit continue. `rerun` discards its held writes first; `step` pauses it before its next hook."""
        self._gates.Continue(ContinueRequest(model=self.model, units=[unit], rerun=rerun, step=step))

    @contextlib.contextmanager
    def attach(self) -> Iterator[None]:
        """Breakpoints added in this block go when it ends or this process does, but outlast a controller restart."""
        if self._attachment:
            raise Refused("cannot attach: this client is attached already")
        self._attachment = attachment = _Attachment(self._gates, self.model)
        try:
            yield
        finally:
            self._attachment = None
            try:
                self._detach(attachment)
            finally:
                attachment.end()

    def _detach(self, attachment: "_Attachment") -> None:
        """The controller does this too once the stream ends, but the caller's next line would race it."""
        with contextlib.suppress(CharmwireError):
            if attachment.is_connected:
                own = [gate.id for gate in self.breakpoints() if gate.attachment == attachment.id]
                self._gates.Unbreak(UnbreakRequest(model=self.model, ids=own))

    def _actor(self, unit: str) -> Actor:
        return Actor(model=self.model, unit=unit)


class _Attachment:
    """Holds the stream that a client's breakpoints go with, and takes it up again after a controller's restart."""

    def __init__(self, gates: GatesStub, model: str) -> None:
        self._gates = gates
        self._stream: Any = gates.Attach(AttachRequest(model=model))
        self.id: str = next(self._stream).id
        self.is_connected = True
        self._has_ended = False
        self._request = AttachRequest(model=model, id=self.id)
        self._holder = threading.Thread(target=self._hold, name="attachment", daemon=True)
        self._holder.start()

    def check(self) -> str:
        if not self._holder.is_alive():
            raise Unavailable("the attachment and its breakpoints went with the connection; attach again")
        return self.id

    def end(self) -> None:
        self._has_ended = True
        self._stream.cancel()
        self._holder.join()

    def _hold(self) -> None:
        with contextlib.suppress(CharmwireError):
            while not self._has_ended:
                with contextlib.suppress(Unavailable):
                    for _ in self._stream:
                        self.is_connected = True
                self.is_connected = False
                self._stream = self._gates.Attach(self._request)
        self.is_connected = False


def _messages(open_stream: Callable[[], Iterator[M]]) -> Generator[M, None, None]:
    """A stream that sits out outages, and is cancelled when its reader stops."""
    stream: Any = None

    def reopen() -> Iterator[M]:
        nonlocal stream
        stream = opened = open_stream()
        return opened

    try:
        yield from (message for message in resumed(reopen) if not isinstance(message, Unavailable))
    finally:
        if stream is not None:
            stream.cancel()


def _doing(progress: WaitProgress) -> str:
    return "; ".join(f"{each.subject}: {each.text}" for each in progress.activities)
