"""The failures that we expect. Each carries one line for a person: what failed, why, and what to do next."""

from typing import ClassVar


class CharmwireError(Exception):
    """Anything that charmwire refuses or cannot do."""

    code: ClassVar[str] = "UNKNOWN"  # The gRPC status that carries it.


class InvalidInput(CharmwireError):
    """A name, value or file is wrong in itself."""

    code = "INVALID_ARGUMENT"


class NotFound(CharmwireError):
    code = "NOT_FOUND"


class AlreadyExists(CharmwireError):
    code = "ALREADY_EXISTS"


class Refused(CharmwireError):
    """The request makes sense, but not in the present state."""

    code = "FAILED_PRECONDITION"


class ExpectationFailed(CharmwireError):
    """A conditional write found that its condition no longer holds."""

    code = "ABORTED"


class PermissionDenied(CharmwireError):
    code = "PERMISSION_DENIED"


class Unauthenticated(CharmwireError):
    """The controller does not know the caller's certificate, or no longer does."""

    code = "UNAUTHENTICATED"


class TooLarge(CharmwireError):
    code = "RESOURCE_EXHAUSTED"


class Unavailable(CharmwireError):
    """The controller or its store did not answer. The outcome is unknown, and the same request may be sent again."""

    code = "UNAVAILABLE"


class TimedOut(CharmwireError):
    code = "DEADLINE_EXCEEDED"


class CursorExpired(CharmwireError):
    """A reader asked for history that is no longer kept."""

    code = "OUT_OF_RANGE"


_BY_CODE = {kind.code: kind for kind in CharmwireError.__subclasses__()}


def from_status(code: str, message: str) -> CharmwireError:
    """The error that a gRPC status stands for."""
    return _BY_CODE.get(code, CharmwireError)(message)
