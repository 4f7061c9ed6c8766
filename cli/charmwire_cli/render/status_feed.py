"""Following a model's status, which arrives as deltas."""

import functools

from charmwire import status_deltas
from charmwire.client.connection import BackgroundStream
from charmwire.errors import Unavailable
from charmwire.v1.reports_pb2 import ModelStatus, StatusDelta, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli.session import Session


class StatusFeed:
    """It sits out an outage of the controller, after which the stream starts again with the whole status."""

    def __init__(self, session: Session, request: StatusRequest) -> None:
        watch = functools.partial(session.stub(ReportsStub).WatchStatusDeltas, request)
        self._deltas = BackgroundStream[StatusDelta](watch)
        self._status = ModelStatus()

    def __enter__(self) -> "StatusFeed":
        self._deltas.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._deltas.__exit__(*exception)

    @property
    def outage(self) -> Unavailable | None:
        return self._deltas.outage

    def get(self, timeout: float | None) -> ModelStatus | None:
        """The status after the next change, or None if there is none in time or the connection has just broken."""
        delta = self._deltas.get(timeout)
        return self._apply([delta] if delta else [])

    def newest(self) -> ModelStatus | None:
        """Like `get` with no time-out, but after all the changes that have come."""
        return self._apply(self._deltas.all())

    def _apply(self, deltas: list[StatusDelta]) -> ModelStatus | None:
        if not deltas:
            return None
        self._status = status_deltas.applied(self._status, deltas)
        return self._status
