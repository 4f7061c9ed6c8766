"""The difference between a relation's other side and what one unit has been told of it."""

import dataclasses
import heapq

from charmwire import names
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.steps_pb2 import SeenRemoteUnit


@dataclasses.dataclass
class Members:
    """A set of remote units that finds the one whose hook comes first in logarithmic time."""

    _ranks: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    # An entry that no longer matches `_ranks` is dropped when it comes to the top.
    _heap: list[tuple[tuple[int, int], str]] = dataclasses.field(default_factory=list, compare=False)

    def __len__(self) -> int:
        return len(self._ranks)

    def __contains__(self, member: str) -> bool:
        return member in self._ranks

    def add(self, member: str, turn: int = 0) -> None:
        """Members are ordered by `turn`, then by unit number."""
        rank = (turn, names.unit_number(member))
        if self._ranks.get(member) == rank:
            return
        self._ranks[member] = rank
        heapq.heappush(self._heap, (rank, member))
        if len(self._heap) > 2 * len(self._ranks):
            self._heap = sorted((rank, member) for member, rank in self._ranks.items())

    def discard(self, member: str) -> None:
        self._ranks.pop(member, None)

    def first(self) -> str:
        while self._ranks.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][1]


@dataclasses.dataclass
class Backlog:
    """Updated member by member, so that choosing a hook costs nothing for those that have not changed."""

    known: Members = dataclasses.field(default_factory=Members)
    joined: Members = dataclasses.field(default_factory=Members)
    # The one that the charm heard of longest ago is first, so that a chatty member cannot keep out the others.
    changed: Members = dataclasses.field(default_factory=Members)
    departed: Members = dataclasses.field(default_factory=Members)
    # Moves whenever a member arrives, writes or leaves.
    activity: int = 0
    _activity_of: dict[str, int] = dataclasses.field(default_factory=dict)

    def note(self, member: str, bag: Bag | None, told: SeenRemoteUnit | None) -> None:
        present = bag is not None and bag.present
        version = bag.version if bag else 0
        for members, belongs, turn in (
            (self.known, told is not None, 0),
            (self.joined, present and told is None, 0),
            (self.changed, present and told is not None and told.version != version, told.turn if told else 0),
            (self.departed, told is not None and not present, 0),
        ):
            if belongs:
                members.add(member, turn)
            else:
                members.discard(member)
        activity = (2 * version + 1 + (not present)) if present or told else 0
        self.activity += activity - self._activity_of.pop(member, 0)
        if activity:
            self._activity_of[member] = activity
