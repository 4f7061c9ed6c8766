"""The agents' feed: each changed record goes to the connected machines that subscribe to one of its topics.

`charmwire.state.tables` declares each record's topics, and `_subscriptions` decides each machine's.
"""

import asyncio
import dataclasses
from collections.abc import Iterable, Sequence

from google.protobuf.message import Message

from charmwire.state import format_1, patches, queries, tables
from charmwire.state.snapshot import State
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import steps_pb2 as steps
from charmwire.v1.agent_pb2 import Delta, StepAnswers
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import archives

Key = tuple[type[Message], str]

MESSAGE_BYTES = 2**20
_INDEXES = [tables.Index(table.record, table.topics) for table in tables.DECLARATIONS.values() if table.topics]


@dataclasses.dataclass(eq=False)
class AgentSession:
    """One agent's stream. It holds keys and not changes, so a slow agent skips to the present."""

    id: str
    model: str
    machine: str
    last_heard: float
    reads_format_2: bool = False
    wake: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    ended: bool = False
    owes_answer: bool = False
    # The steps that came on the stream, until they are answered.
    steps: asyncio.Task[StepAnswers] | None = None
    resubscribe: bool = True
    topics: set[str] = dataclasses.field(default_factory=set)
    dirty: dict[Key, None] = dataclasses.field(default_factory=dict)
    # The versions that the agent holds. They are the mirror's own objects, so they cost little.
    sent: dict[Key, Message] = dataclasses.field(default_factory=dict)

    def end(self) -> None:
        self.ended = True
        self.wake.set()


@dataclasses.dataclass
class _Encoded:
    # Held so that its `id` is not used again.
    record: Message
    value: bytes
    # The latest patch that was made to this version, and the version that it starts from.
    patch: bytes = b""
    patched: Message | None = None


class _Encoder:
    """Remembers the large records sent last, so that each is serialized and compared once for all machines."""

    _KEPT = 16

    def __init__(self) -> None:
        self._recent: dict[int, _Encoded] = {}

    def whole(self, record: Message) -> bytes:
        return self._encode(record).value

    def patch(self, old: Message, new: Message) -> bytes | None:
        """None if the new version is better sent whole. An agent keeps the bytes of large records only."""
        if len(before := self.whole(old)) < patches.LARGE_RECORD:
            return None
        after = self._encode(new)
        if after.patched is not old:
            after.patch, after.patched = patches.make(before, after.value), old
        return after.patch if len(after.patch) < len(after.value) else None

    def _encode(self, record: Message) -> _Encoded:
        # The same bytes every time, since a patch applies to bytes.
        encoded = self._recent.pop(id(record), None) or _Encoded(record, record.SerializeToString(deterministic=True))
        if len(encoded.value) >= patches.LARGE_RECORD:
            self._recent[id(record)] = encoded
            if len(self._recent) > self._KEPT:
                del self._recent[next(iter(self._recent))]
        return encoded


class AgentFeed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sessions: dict[str, AgentSession] = {}
        self._encoder = _Encoder()
        # By model and topic.
        self._subscribers: dict[tuple[str, str], dict[AgentSession, None]] = {}

    def open(self, session: AgentSession) -> None:
        self._sessions[session.id] = session

    def close(self, session: AgentSession) -> None:
        session.end()
        self._subscribe(session, set())

    def sessions(self) -> list[AgentSession]:
        """The open streams, and those whose end has yet to be recorded."""
        return list(self._sessions.values())

    def session(self, session_id: str) -> AgentSession | None:
        return self._sessions.get(session_id)

    def forget(self, sessions: Iterable[AgentSession]) -> None:
        """Drop streams whose ends need no recording, or no more."""
        for session in sessions:
            self._sessions.pop(session.id, None)

    def notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if _only_the_hold_moved(change.old, change.new):
                continue
            for topic in (*tables.topics_of(change.old), *tables.topics_of(change.new)):
                if subscribers := self._subscribers.get((change.partition, topic)):
                    resubscribe = _alters_subscriptions(change.old, change.new)
                    for session in subscribers:
                        session.dirty[change.table, change.key] = None
                        session.resubscribe |= resubscribe
                        session.wake.set()

    def drain(self, session: AgentSession) -> list[Delta]:
        """The messages that bring the agent's view up to this moment."""
        if not (session.dirty or session.resubscribe):  # As at most heartbeats.
            return [Delta()]
        state = self._database.partition(session.model)
        if session.resubscribe:
            session.resubscribe = False
            wanted = _subscriptions(state, session.machine)
            for topic in sorted(wanted ^ session.topics):
                session.dirty.update(dict.fromkeys(keys_under(state, topic)))
            self._subscribe(session, wanted)
        dirty, session.dirty = session.dirty, {}
        return _messages(state, session, list(dirty), self._encoder)

    def _subscribe(self, session: AgentSession, wanted: set[str]) -> None:
        for topic in session.topics - wanted:
            subscribers = self._subscribers[session.model, topic]
            del subscribers[session]
            if not subscribers:
                del self._subscribers[session.model, topic]
        for topic in wanted - session.topics:
            self._subscribers.setdefault((session.model, topic), {})[session] = None
        session.topics = wanted


def _messages(state: State, session: AgentSession, keys: list[Key], encoder: _Encoder) -> list[Delta]:
    messages, size = [Delta()], 0
    for table, key in keys:
        record = state.get(table, key)
        if record is not None and not session.topics.isdisjoint(tables.topics_of(record)):
            if size > MESSAGE_BYTES:
                messages[-1].continued = True
                messages, size = [*messages, Delta()], 0
            held, session.sent[table, key] = session.sent.get((table, key)), record
            if held is not None and session.reads_format_2 and (value := encoder.patch(held, record)):
                messages[-1].patched.add(key=Delta.Key(table=table.__name__, key=key), patch=value)
            else:
                value = encoder.whole(record if session.reads_format_2 else format_1.downgraded(record))
                messages[-1].put.add(type_url=f"/charmwire.v1.{_table_name(session, table)}", value=value)
            size += len(value) + 50
        elif (table, key) in session.sent:
            del session.sent[table, key]
            messages[-1].deleted.add(table=_table_name(session, table), key=key)
    return messages


def _table_name(session: AgentSession, table: type[Message]) -> str:
    return table.__name__ if session.reads_format_2 else format_1.table_name(table)


def keys_under(state: State, topic: str) -> list[tuple[type[Message], str]]:
    return [(index.table, key) for index in _INDEXES for key, _ in state.bucket(index, topic)]


def _subscriptions(state: State, machine: str) -> set[str]:
    """The topics that a machine may see."""
    topics = {"model", f"machine:{machine}"}
    for unit in state.find(tables.UNITS_ON_MACHINE, machine):
        topics |= {f"unit:{unit.name}", f"application:{unit.application_id}"}
        for reference in (queries.application_of(state, unit).charm, queries.progress(state, unit).charm):
            topics.update(f"archive:{digest}" for digest in archives.digests(reference))
        for side in queries.sides(state, unit):
            topics.add(f"bag:{side.id}/{side.remote.application}")
            if queries.is_leader(state, unit):
                topics.add(f"bag:{side.id}/{side.local.application}")
            if side.relation.container_scope:
                # Its partner is on this machine, or was: the bag of one that has gone must stay readable.
                known = state.find(tables.SEEN_IN_SCOPE, f"{unit.name}/{side.id}")
                topics.update(f"unit:{told.remote_unit}" for told in known)
            elif not side.is_implicit:
                topics.add(f"units:{side.id}/{side.remote.application}")
    return topics


def _only_the_hold_moved(old: Message | None, new: Message | None) -> bool:
    """Whether a change only takes or ends the leader's hold, as `is-leader` does. No agent reads the hold."""
    if isinstance(old, records.Leadership) and isinstance(new, records.Leadership):
        return (old.unit, old.epoch) == (new.unit, new.epoch)
    return False


def _alters_subscriptions(old: Message | None, new: Message | None) -> bool:
    match old, new:
        case (steps.Progress() | records.Application(), steps.Progress() | records.Application()):
            return bool(old.charm != new.charm)
        case (records.Leadership() as before, records.Leadership() as after):
            return before.unit != after.unit
    return isinstance(new or old, records.Unit | records.Relation | records.Leadership)
