"""Choosing among the sources of work that are due, so that a busy one cannot keep out the others.

A source is such as the config, the tasks, or the joins of one relation. Those that are passed over are stored, in
order, in Progress.waiting, and go before any that becomes due later. So a source waits for at most one turn of each
other source, and sources that become due together run in Juju's order.
"""

import dataclasses
import enum
from collections.abc import Sequence

from charmwire.v1.steps_pb2 import Step

UPGRADE = "upgrade"
NEW_RELATIONS = "new relations"
LEADERSHIP = "leadership"
# These go ahead of the waiting sources, as in Juju, but not twice ahead of the same ones.
URGENT_SOURCES = (UPGRADE, NEW_RELATIONS, LEADERSHIP)


class Priority(enum.Enum):
    NORMAL = enum.auto()
    # Completes the turn that an earlier step began, so it never waits.
    FOLLOW_UP = enum.auto()
    # Must come after another step that is due. It keeps its place meanwhile.
    BLOCKED = enum.auto()


@dataclasses.dataclass
class Due:
    """The step that one source has ready."""

    source: str
    step: Step
    priority: Priority = Priority.NORMAL


def take_turn(waiting: Sequence[str], due: Sequence[Due], *, partial: bool = False) -> Step | None:
    """The step whose turn it is, carrying the sources that wait after it. `due` is in Juju's order.

    With `partial`, only some sources were asked, and the others keep their places.
    """
    places = {source: place for place, source in enumerate(waiting)}

    def place(each: Due) -> int:
        if each.priority == Priority.FOLLOW_UP:
            return -1
        return places.get(each.source, -1 if each.source in URGENT_SOURCES else len(waiting))

    chosen = min((each for each in due if each.priority != Priority.BLOCKED), key=place, default=None)
    if chosen is None:
        return None
    # An urgent source that has yet to go ahead stays out of the queue, where it would lose its right to.
    passed_over = [each.source for each in due if each is not chosen and place(each) >= 0]
    still_due = set(passed_over)
    first = 0 if partial else next((at for source, at in places.items() if source in still_due), len(waiting))
    queue = [
        source
        for source in waiting[first:]
        if source != chosen.source and (partial or source in still_due or source in URGENT_SOURCES)
    ]
    queue += [source for source in passed_over if source not in places]
    if queue and chosen.source in URGENT_SOURCES:
        queue.append(chosen.source)  # It stays there, due or not, until those before it have had their turn.
    chosen.step.waiting[:] = queue
    return chosen.step
