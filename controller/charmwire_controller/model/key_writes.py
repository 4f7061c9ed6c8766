"""Who last wrote each key of a bag, and when. It is kept in the bag, since a key outlasts the journal's entry."""

from collections.abc import Sequence

from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import Bag, KeyWrite

# It travels with the bag to every machine that reads it, so it must stay small however many keys there are.
MOST_BYTES = 2048
_ADDRESSES = frozenset(("private-address", "ingress-address", "egress-subnets"))


def record(bag: Bag, earlier: Sequence[KeyWrite], changed: Sequence[str], now: float) -> None:
    """Set the bag's writes to the earlier ones and this, its `cause`. What does not fit is the oldest."""
    cause = Cause(actor=bag.cause.actor, action=bag.cause.action, out_of_band=bag.cause.out_of_band)
    superseded = set(changed)
    own = [key for key in changed[:MOST_BYTES] if key in bag.values and (bag.version > 1 or key not in _ADDRESSES)]
    newest_first = [(own, cause, now)]
    newest_first += [([key for key in old.keys if key not in superseded], old.cause, old.time) for old in earlier[::-1]]
    kept, room = [], MOST_BYTES
    for keys, each_cause, time in newest_first:
        write = KeyWrite(cause=each_cause, time=time)
        room -= write.ByteSize() if keys else 0
        write.keys.extend(key for key in keys if (room := room - len(key.encode()) - 3) >= 0)
        kept += [write] if write.keys else []
    del bag.writes[:]
    bag.writes.extend(reversed(kept))
