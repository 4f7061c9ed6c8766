"""The failures that we expect. Each has one line for a person, and a reason code and facts for a program."""

import enum
from collections.abc import Mapping
from typing import ClassVar, Self


class Reason(enum.StrEnum):
    """What an error or a hint is about, where a client has advice to give. docs/python-client.md lists their facts."""

    NO_MODELS = "NO_MODELS"
    CANNOT_CONFINE = "CANNOT_CONFINE"
    NEEDS_REAL_MACHINE = "NEEDS_REAL_MACHINE"
    BUNDLE_WANTS_HOST = "BUNDLE_WANTS_HOST"
    HOST_FORBIDDEN = "HOST_FORBIDDEN"
    DEFAULT_NEEDS_HOST = "DEFAULT_NEEDS_HOST"
    MODEL_DESTROYED = "MODEL_DESTROYED"
    MODEL_HAS_STORAGE = "MODEL_HAS_STORAGE"
    APPLICATION_EXISTS = "APPLICATION_EXISTS"
    NO_UNITS = "NO_UNITS"
    NEVER_EXISTED = "NEVER_EXISTED"
    TOO_MANY_PLACEMENTS = "TOO_MANY_PLACEMENTS"
    TOO_MANY_MACHINES = "TOO_MANY_MACHINES"
    NO_IMAGE = "NO_IMAGE"
    MACHINE_HAS_UNITS = "MACHINE_HAS_UNITS"
    MACHINE_HAS_CONTROLLER = "MACHINE_HAS_CONTROLLER"
    MACHINE_DISCONNECTED = "MACHINE_DISCONNECTED"
    UNIT_DISCONNECTED = "UNIT_DISCONNECTED"
    AGENT_LOST = "AGENT_LOST"
    RELATION_IN_THE_WAY = "RELATION_IN_THE_WAY"
    RELATION_NOT_FOUND = "RELATION_NOT_FOUND"
    NOT_RELATED = "NOT_RELATED"
    OFFER_NOT_FOUND = "OFFER_NOT_FOUND"
    OFFER_IN_USE = "OFFER_IN_USE"
    CANNOT_CONSUME = "CANNOT_CONSUME"
    SAAS_IN_THE_WAY = "SAAS_IN_THE_WAY"
    MORE_REMOTE_UNITS = "MORE_REMOTE_UNITS"
    OTHER_CHARM = "OTHER_CHARM"
    REVISION_NOT_HELD = "REVISION_NOT_HELD"
    BATCH_UNUSED = "BATCH_UNUSED"
    OPTION_DROPPED = "OPTION_DROPPED"
    CHANGE_NOT_UNDOABLE = "CHANGE_NOT_UNDOABLE"
    ALREADY_ROLLED_BACK = "ALREADY_ROLLED_BACK"
    STORAGE_NEVER_EXISTED = "STORAGE_NEVER_EXISTED"
    STORAGE_COUNT_TOO_HIGH = "STORAGE_COUNT_TOO_HIGH"
    STORAGE_FOR_NEW_UNITS = "STORAGE_FOR_NEW_UNITS"
    STORAGE_LEFT_BEHIND = "STORAGE_LEFT_BEHIND"
    STORAGE_IN_THE_WAY = "STORAGE_IN_THE_WAY"
    STORAGE_TAKEN = "STORAGE_TAKEN"
    STORAGE_REQUIRED = "STORAGE_REQUIRED"
    STORAGE_ATTACHED = "STORAGE_ATTACHED"
    HOOK_FAILED = "HOOK_FAILED"
    UNIT_PAUSED = "UNIT_PAUSED"
    UNIT_NOT_AT_HOOK = "UNIT_NOT_AT_HOOK"
    NOTHING_TO_RERUN = "NOTHING_TO_RERUN"
    BREAKPOINT_NOT_FOUND = "BREAKPOINT_NOT_FOUND"
    TEARDOWN_AGENT_LOST = "TEARDOWN_AGENT_LOST"
    TEARDOWN_PAUSED = "TEARDOWN_PAUSED"
    TEARDOWN_FAILED = "TEARDOWN_FAILED"
    TASK_NOT_FOUND = "TASK_NOT_FOUND"
    TOO_MANY_TASKS = "TOO_MANY_TASKS"
    INVALID_CURSOR = "INVALID_CURSOR"
    RESTORE_HOLD = "RESTORE_HOLD"
    GATE_IS_RESTORE_HOLD = "GATE_IS_RESTORE_HOLD"
    NEWER_KEPT = "NEWER_KEPT"
    DELETE_NEWER_NEEDS_ALL = "DELETE_NEWER_NEEDS_ALL"
    AGENT_WOULD_DELETE = "AGENT_WOULD_DELETE"
    SECRET_EXISTS = "SECRET_EXISTS"
    ROTATION_WITH_CHANGES = "ROTATION_WITH_CHANGES"
    USER_EXISTS = "USER_EXISTS"
    NO_ACCESS = "NO_ACCESS"
    NEEDS_ACCESS = "NEEDS_ACCESS"
    SUPERUSER_ONLY = "SUPERUSER_ONLY"
    NO_QUORUM = "NO_QUORUM"
    STORE_FULL = "STORE_FULL"
    STORE_FULL_UNMAINTAINED = "STORE_FULL_UNMAINTAINED"
    STORE_EMBEDDED = "STORE_EMBEDDED"
    LOOPBACK_ONLY = "LOOPBACK_ONLY"
    NO_CONTROLLER_HERE = "NO_CONTROLLER_HERE"
    TOO_FEW_CONTROLLERS = "TOO_FEW_CONTROLLERS"
    ENOUGH_CONTROLLERS = "ENOUGH_CONTROLLERS"
    WRONG_MACHINE_COUNT = "WRONG_MACHINE_COUNT"
    MACHINE_NOT_REMOTE = "MACHINE_NOT_REMOTE"


class CharmwireError(Exception):
    """Anything that charmwire refuses or cannot do."""

    code: ClassVar[str] = "UNKNOWN"  # The gRPC status that carries it.

    def __init__(self, message: str = "", reason: str = "", /, **facts: str | int) -> None:
        """An error with no more specific reason has its class's code for one."""
        super().__init__(message)
        self.reason = str(reason or self.code)
        self.facts = {name: str(value) for name, value in facts.items()}

    def reworded(self, message: str) -> Self:
        """An error of the same class, reason and facts, with another message."""
        return type(self)(message, self.reason, **self.facts)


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


def from_status(code: str, message: str, reason: str = "", facts: Mapping[str, str] | None = None) -> CharmwireError:
    """The error that a gRPC status stands for."""
    return _BY_CODE.get(code, CharmwireError)(message, reason, **(facts or {}))
