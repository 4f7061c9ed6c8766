"""When the four secret hooks are due."""

from charmwire.steps.subject import Subject
from charmwire.v1.steps_pb2 import Step


def due(subject: Subject, now: float) -> Step | None:
    """The secret hook that the unit should run now."""
    return None


def next_time(subject: Subject) -> float | None:
    """The earliest time at which a rotation or an expiry is due, which may have passed."""
    return None


def renewed(subject: Subject, step: Step) -> Step | None:
    """An unfinished secret hook with its details brought up to date, or None if it no longer applies."""
    return step
