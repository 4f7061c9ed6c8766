"""Routing each change to the connected agents that may see it."""

import asyncio
import dataclasses
from collections.abc import Sequence

from google.protobuf.message import Message

from charmwire.state import patches
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import Delta
from charmwire_controller.database.database import Database
from charmwire_controller.database.mirror import RecordChange
from charmwire_controller.feed import topics

Key = tuple[type[Message], str]

MESSAGE_BYTES = 2**20


@dataclasses.dataclass(eq=False)
class Session:
    """One agent's stream. It holds keys and not changes, so a slow agent skips to the present."""

    id: str
    model: str
    machine: str
    last_heard: float
    takes_patches: bool = False
    wake: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    ended: bool = False
    owes_answer: bool = False
    resubscribe: bool = True
    topics: set[str] = dataclasses.field(default_factory=set)
    dirty: dict[Key, None] = dataclasses.field(default_factory=dict)
    # The versions that the agent holds. They are the mirror's own objects, so they cost little.
    sent: dict[Key, Message] = dataclasses.field(default_factory=dict)

    def end(self) -> None:
        self.ended = True
        self.wake.set()


class _Patches:
    """The latest patches of large records, so that one is made once however many machines are sent it."""

    _KEPT = 16

    def __init__(self) -> None:
        # By the identities of the two versions, which each entry keeps from being used again.
        self._made: dict[tuple[int, int], tuple[Message, Message, bytes | None]] = {}

    def between(self, old: Message, new: Message) -> bytes | None:
        """None if the new version is better sent whole. An agent keeps the bytes of large records only."""
        if (made := self._made.get((id(old), id(new)))) is not None:
            return made[2]
        if len(before := _serialized(old)) < patches.LARGE_RECORD:
            return None
        after = _serialized(new)
        patch = patches.make(before, after)
        made = self._made[id(old), id(new)] = (old, new, patch if len(patch) < len(after) else None)
        if len(self._made) > self._KEPT:
            del self._made[next(iter(self._made))]
        return made[2]


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.sessions: dict[str, Session] = {}
        self._patches = _Patches()
        # By model and topic.
        self._subscribers: dict[tuple[str, str], dict[Session, None]] = {}

    def open(self, session: Session) -> None:
        self.sessions[session.id] = session

    def close(self, session: Session) -> None:
        session.end()
        self._subscribe(session, set())

    def notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            for topic in (*topics.of(change.old), *topics.of(change.new)):
                if subscribers := self._subscribers.get((change.partition, topic)):
                    resubscribe = topics.alters_subscriptions(change.old, change.new)
                    for session in subscribers:
                        session.dirty[change.table, change.key] = None
                        session.resubscribe |= resubscribe
                        session.wake.set()

    def drain(self, session: Session) -> list[Delta]:
        """The messages that bring the agent's view up to this moment."""
        state = self._database.partition(session.model)
        if session.resubscribe:
            session.resubscribe = False
            wanted = topics.subscriptions(state, session.machine)
            for topic in sorted(wanted ^ session.topics):
                session.dirty.update(dict.fromkeys(topics.keys_under(state, topic)))
            self._subscribe(session, wanted)
        dirty, session.dirty = session.dirty, {}
        return _messages(state, session, list(dirty), self._patches)

    def _subscribe(self, session: Session, wanted: set[str]) -> None:
        for topic in session.topics - wanted:
            subscribers = self._subscribers[session.model, topic]
            del subscribers[session]
            if not subscribers:
                del self._subscribers[session.model, topic]
        for topic in wanted - session.topics:
            self._subscribers.setdefault((session.model, topic), {})[session] = None
        session.topics = wanted


def _messages(state: State, session: Session, keys: list[Key], made: _Patches) -> list[Delta]:
    messages, size = [Delta()], 0
    for table, key in keys:
        record = state.get(table, key)
        if record is not None and not session.topics.isdisjoint(topics.of(record)):
            if size > MESSAGE_BYTES:
                messages[-1].continued = True
                messages, size = [*messages, Delta()], 0
            held, session.sent[table, key] = session.sent.get((table, key)), record
            if held is not None and session.takes_patches and (value := made.between(held, record)):
                messages[-1].patched.add(key=Delta.Key(table=table.__name__, key=key), patch=value)
            else:
                value = _serialized(record)
                messages[-1].put.add(type_url=f"/{record.DESCRIPTOR.full_name}", value=value)
            size += len(value) + 50
        elif (table, key) in session.sent:
            del session.sent[table, key]
            messages[-1].deleted.add(table=table.__name__, key=key)
    return messages


def _serialized(record: Message) -> bytes:
    """The same bytes every time, since a patch applies to bytes."""
    return record.SerializeToString(deterministic=True)
