"""Time as an input to the reconciler."""

import dataclasses


@dataclasses.dataclass
class Timing:
    now: float
    # An agent's silence counts only from here: before it, the controller or the store was away.
    listening_since: float
    # The earliest time that was asked about and has not come: when to look again.
    next_look: float | None = None

    def has_passed(self, time: float) -> bool:
        if time > self.now and (self.next_look is None or time < self.next_look):
            self.next_look = time
        return time <= self.now
