"""The difference between a relation's other side and what one unit has been told of it."""

import dataclasses

from charmwire import names
from charmwire.v1.records_pb2 import Bag
from charmwire.v1.steps_pb2 import Told

# Unit name to unit number, which is the order of their hooks.
Members = dict[str, int]


@dataclasses.dataclass
class Backlog:
    """Updated member by member, so that choosing a hook costs nothing for those that have not changed."""

    known: Members = dataclasses.field(default_factory=dict)
    joined: Members = dataclasses.field(default_factory=dict)
    changed: Members = dataclasses.field(default_factory=dict)
    departed: Members = dataclasses.field(default_factory=dict)
    # Moves whenever a member arrives, writes or leaves.
    activity: int = 0
    _activity_of: dict[str, int] = dataclasses.field(default_factory=dict)

    def note(self, member: str, bag: Bag | None, told: Told | None) -> None:
        present = bag is not None and bag.present
        version = bag.version if bag else 0
        for members, belongs in (
            (self.known, told is not None),
            (self.joined, present and told is None),
            (self.changed, present and told is not None and told.version != version),
            (self.departed, told is not None and not present),
        ):
            if belongs:
                members[member] = names.unit_number(member)
            else:
                members.pop(member, None)
        activity = (2 * version + 1 + (not present)) if present or told else 0
        self.activity += activity - self._activity_of.pop(member, 0)
        if activity:
            self._activity_of[member] = activity


def first(members: Members) -> str:
    return min(members, key=members.__getitem__)
