"""The agent's cache of its machine's records, kept current by one stream, which also takes its steps."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import NoReturn, Protocol

from google.protobuf.message import Message

from charmwire.errors import CharmwireError, Unauthenticated, Unavailable
from charmwire.state import patches, queries, tables
from charmwire.state.snapshot import Snapshot
from charmwire.v1.agent_pb2 import Delta, Heartbeat, StepAnswers, StepCalls
from charmwire.v1.records_pb2 import AgentFacts
from charmwire_agent.connection import wakeups
from charmwire_agent.connection.link import Link

logger = logging.getLogger(__name__)

HEARTBEAT = 3.0
# An answer is 3 s late. That leaves time to reach another controller before a leader is replaced.
SILENCE = 6.0
# The first message lists everything, and after a controller's restart all agents ask at once.
FIRST_SILENCE = 10.0
CLOCK_JUMP = 1.0
# More would hold up the heartbeats on a slow link.
MAX_STEP_BYTES = 2**17


class AddressBook(Protocol):
    """Where the controllers' addresses outlive the agent. A local controller that moves writes here too."""

    def addresses(self) -> list[str]: ...

    def set_addresses(self, addresses: Sequence[str]) -> None: ...


class View:
    def __init__(
        self, link: Link, machine: str, facts: AgentFacts, book: AddressBook, clock: Callable[[], float] = time.time
    ) -> None:
        self.state = Snapshot()
        self.machine = machine
        self.facts = facts
        # Set once the records show this agent's boot, without which a unit could miss its replayed `start`.
        self.ready = asyncio.Event()
        # How many times everything has been listed afresh.
        self.listings = 0
        self.connected = False
        # The large records as the controller serialized them, which is what its patches apply to.
        self._serialized: dict[tuple[type[Message], str], bytes] = {}
        self._link = link
        self._book = book
        self._clock_offset = clock() - asyncio.get_running_loop().time()
        self._watchers: dict[str, list[asyncio.Event]] = {}
        self._news: dict[str, int] = {}
        # What is to be sent on the open stream, and who waits for the answer to the steps sent last.
        self._outbox: asyncio.Queue[Heartbeat] = asyncio.Queue()
        self._answer: asyncio.Future[StepAnswers | None] | None = None

    def now(self) -> float:
        """The controller's time, which all stored times follow whatever this machine's clock says."""
        return asyncio.get_running_loop().time() + self._clock_offset

    @contextlib.contextmanager
    def watching(self, subject: str, event: asyncio.Event) -> Iterator[None]:
        """Set the event after each change that may concern a unit, or `wakeups.MACHINE`."""
        self._watchers.setdefault(subject, []).append(event)
        try:
            yield
        finally:
            self._watchers[subject].remove(event)
            if not self._watchers[subject]:
                del self._watchers[subject]
                self._news.pop(subject, None)

    def news(self, unit: str) -> int:
        """Counts the changes that may have concerned a unit while it was watched, other than its own progress."""
        return self._news.get(unit, 0)

    async def run(self) -> NoReturn:
        """Raises Unauthenticated when the machine has been removed."""
        failures = 0
        while True:
            address = self._link.addresses[0]
            try:
                await self._follow()
                why = "it ended the stream"
            except TimeoutError:
                why = "it fell silent"
                await self._link.abandon(address)
            except Unauthenticated:
                raise
            except CharmwireError as error:
                why = str(error)
            finally:
                was_connected, self.connected = self.connected, False
                self._give_answer(None)
            failures = 1 if was_connected else failures + 1
            if failures == 1:
                logger.warning("cannot hear the controller at %s, and will keep trying: %s", address, why)
            await self._link.pause(failures)
            self._link.learn(self._book.addresses())

    async def take_steps(self, calls: StepCalls) -> StepAnswers | None:
        """One try on the stream. The view then shows their changes. After None they may have been taken, or not."""
        if not self.connected or calls.ByteSize() > MAX_STEP_BYTES:
            return None
        self._answer = asyncio.get_running_loop().create_future()
        self._outbox.put_nowait(Heartbeat(steps=calls))
        return await self._answer

    def _give_answer(self, answers: StepAnswers | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answers)

    async def _follow(self) -> None:
        clock = asyncio.get_running_loop()
        parts: list[Delta] = []
        self._outbox = asyncio.Queue()
        async with (
            contextlib.aclosing(self._link.agent.Connect(self._heartbeats(self._outbox))) as deltas,
            asyncio.timeout(FIRST_SILENCE) as silence,
        ):
            async for delta in deltas:
                parts.append(delta)
                if not delta.continued:
                    self.apply(parts)
                    parts = []
                if delta.HasField("answers"):
                    self._give_answer(delta.answers if delta.answers.answers else None)
                silence.reschedule(clock.time() + SILENCE)

    async def _heartbeats(self, outbox: asyncio.Queue[Heartbeat]) -> AsyncIterator[Heartbeat]:
        yield Heartbeat(facts=self.facts, reads_format_2=True)
        while True:
            timer = asyncio.get_running_loop().call_later(HEARTBEAT, outbox.put_nowait, Heartbeat())
            try:
                while (message := await outbox.get()).HasField("steps"):
                    yield message
            finally:
                timer.cancel()
            yield message

    def apply(self, parts: Sequence[Delta]) -> None:
        """Take in one whole change. It never waits, so nobody sees half of one."""
        complete = any(part.complete for part in parts)
        own: list[tuple[Message | None, Message | None]] = []
        changes: list[tuple[Message | None, Message | None]] = []
        for (table, key), record in self._records(parts, complete).items():
            if record != self.state.get(table, key):
                change = self.state.set(table, key, record), record
                (own if table in wakeups.PROGRESS_TABLES else changes).append(change)
        jumped = self._set_clock(parts[-1].now)
        if self._link.learn([address for part in parts for address in part.controllers]):
            self._save_addresses()
        if complete:
            self.listings += 1
            self.connected = True
            self._link.reconnected()
        if not self.ready.is_set() and self._shows_this_boot():
            self.ready.set()
        subjects = None if complete or jumped else wakeups.of_changes(self.state, changes)
        subjects = list(self._watchers) if subjects is None else [each for each in subjects if each in self._watchers]
        for subject in subjects:
            self._news[subject] = self.news(subject) + 1
        self._wake([*subjects, *(wakeups.of_changes(self.state, own) or ())])

    def wake_everyone(self) -> None:
        self._wake(self._watchers)

    def _wake(self, subjects: Iterable[str]) -> None:
        for subject in subjects:
            for event in self._watchers.get(subject, ()):
                event.set()

    def _records(self, parts: Sequence[Delta], complete: bool) -> dict[tuple[type[Message], str], Message | None]:
        """None stands for a deletion. A table that only a newer controller has is left out."""
        records: dict[tuple[type[Message], str], Message | None] = {}
        if complete:
            self._serialized = {}
            records = {(table, key): None for table in tables.TABLES.values() for key, _ in self.state.rows(table)}
        for part in parts:
            for deleted in part.deleted:
                if table := tables.TABLES.get(deleted.table):
                    records[table, deleted.key] = None
                    self._serialized.pop((table, deleted.key), None)
            for table, value in self._values(part):
                record = table.FromString(value)
                place = (table, tables.key_of(record))
                records[place] = record
                if len(value) >= patches.LARGE_RECORD:
                    self._serialized[place] = value
                else:
                    self._serialized.pop(place, None)
        return records

    def _values(self, part: Delta) -> Iterator[tuple[type[Message], bytes]]:
        for packed in part.put:
            if table := tables.TABLES.get(packed.type_url.rpartition(".")[2]):
                yield table, packed.value
        for each in part.patched:
            if table := tables.TABLES.get(each.key.table):
                try:
                    yield table, patches.apply(self._serialized.get((table, each.key.key), b""), each.patch)
                except ValueError as error:
                    # The next stream lists everything afresh.
                    raise Unavailable(f"cannot update {each.key.table} {each.key.key}: {error}") from None

    def _set_clock(self, now: float) -> bool:
        """Returns whether it moved so far that the timers are wrong, as after a laptop's sleep."""
        error = now - self.now() if now else 0.0
        self._clock_offset += error
        return abs(error) > CLOCK_JUMP

    def _save_addresses(self) -> None:
        try:
            self._book.set_addresses(self._link.addresses)
        except OSError as error:
            logger.warning("cannot save the controllers' addresses: %s", error)

    def _shows_this_boot(self) -> bool:
        return self.listings > 0 and queries.facts(self.state, self.machine).boot_id == self.facts.boot_id
