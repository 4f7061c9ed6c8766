"""Finds relations whose two sides keep triggering each other."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator

from charmwire import names
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import Relation
from charmwire.v1.reports_pb2 import FeedbackLoop

# A handshake takes a few rounds. One unit writing the same relation this often in one chain of wake-ups is a loop.
ROUNDS = 5
# A loop that has been still for this long is over.
RECENT = 60.0
_LONGEST_CHAIN = 200


@dataclasses.dataclass(frozen=True)
class _Write:
    """What one hook published."""

    unit: str
    time: float
    keys_by_relation: dict[int, set[str]]
    # The journal entry that woke the hook.
    trigger: str


def find(
    state: State, entries: Iterable[JournalEntry], is_wanted: Callable[[str], bool], now: float
) -> list[FeedbackLoop]:
    """The loops that a wanted unit has lately been part of. The entries must be in commit order."""
    writes = {entry.id: write for entry in entries if (write := _write_of(entry))}
    latest = {(w.unit, relation): w for w in writes.values() if is_wanted(w.unit) for relation in w.keys_by_relation}
    loops: dict[int, FeedbackLoop] = {}
    for (unit, relation_id), last in latest.items():
        relation = state.get(Relation, relation_id)
        if relation is None or relation_id in loops or now - last.time > RECENT:
            continue
        chain = list(_chain(writes, last))
        rounds = collections.Counter((write.unit, each) for write in chain for each in write.keys_by_relation)
        if rounds[unit, relation_id] >= ROUNDS:
            loops[relation_id] = FeedbackLoop(
                relation=relation_id,
                relation_name=queries.relation_name(relation),
                units=sorted({name for (name, _), count in rounds.items() if count > 1}, key=names.natural),
                keys=_repeated_keys(chain, relation_id),
                length=len(chain),
                age=now - last.time,
            )
    return [loops[relation_id] for relation_id in sorted(loops)]


def _write_of(entry: JournalEntry) -> _Write | None:
    finish = next((event for event in entry.events if event.HasField("hook_finished")), None)
    keys: dict[int, set[str]] = {}
    for event in entry.events:
        if finish and event.bag_changed.writer == finish.unit:
            keys.setdefault(event.relation, set()).update(event.bag_changed.keys)
    return _Write(finish.unit, entry.time, keys, finish.hook_finished.trigger.entry) if finish and keys else None


def _chain(writes: dict[str, _Write], last: _Write) -> Iterator[_Write]:
    """The write, the one that woke its hook, and so on back."""
    write: _Write | None = last
    for _ in range(_LONGEST_CHAIN):
        if write is None:
            return
        yield write
        write = writes.get(write.trigger)


def _repeated_keys(chain: list[_Write], relation: int) -> list[str]:
    counts = collections.Counter(key for write in chain for key in write.keys_by_relation.get(relation, ()))
    return sorted(key for key, count in counts.items() if count > 1)
