"""The machine's share of the model's log: filtered, bounded, and sent in batches."""

import asyncio
import collections
import contextlib
import functools
import logging
from collections.abc import AsyncIterator
from typing import NoReturn

from charmwire import names, settings
from charmwire.errors import CharmwireError
from charmwire.v1.records_pb2 import LogBatch, LogLine, Model
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View

logger = logging.getLogger(__name__)

LINE_LIMIT = 32 * 1024
BATCH_BYTES = 256 * 1024
BUFFER_BYTES = 8 * 1024 * 1024
# Most hooks end sooner, and their lines go with their commit.
LINGER = 0.25
# What a line costs in memory apart from its text.
_OVERHEAD = 256


class Logs:
    def __init__(self, link: Link, view: View) -> None:
        self._link = link
        self._view = view
        self._lines: collections.deque[LogLine] = collections.deque()
        self._size = 0
        self._dropped = 0
        self._waiting = asyncio.Event()
        self._sending = asyncio.Lock()
        self._expects_commit = False

    def add(self, entity: str, level: str, module: str, message: str, time: float | None = None) -> None:
        if not self.wants(level, module):
            return
        # A tool's arguments need not be valid UTF-8, but a protobuf string must.
        text = clipped(message).encode(errors="backslashreplace").decode()
        self._lines.append(
            LogLine(time=time or self._view.now(), entity=entity, level=level, module=module, message=text)
        )
        self._size += _cost(self._lines[-1])
        while self._size > BUFFER_BYTES:
            self._size -= _cost(self._lines.popleft())
            self._dropped += 1
        self._waiting.set()

    def wants(self, level: str, module: str) -> bool:
        model = self._view.state.get(Model, "model") or Model()
        return settings.LOG_LEVELS.index(level) >= _threshold(settings.text(model, "logging-config"), module)

    def uniter(self, unit: str, level: str, message: str) -> None:
        """A unit agent's own line."""
        self.add(names.unit_tag(unit), level, "juju.worker.uniter.operation", message)

    def machine(self, level: str, message: str) -> None:
        self.add(f"machine-{self._view.machine}", level, "juju.worker.machiner", message)

    def juju_log(self, unit: str, level: str, message: str) -> None:
        self.add(names.unit_tag(unit), level, f"unit.{unit}.juju-log", message)

    async def run(self) -> NoReturn:
        while True:
            await self._waiting.wait()
            await asyncio.sleep(LINGER)
            if not self._expects_commit:
                self._waiting.clear()
                await self.flush()

    def expect_commit(self) -> None:
        """Keep the lines for the `last_batch` that is to come.

        A controller accepts the calls of all models in one queue, so a busy one should get no more than it must.
        """
        self._expects_commit = True

    async def flush(self) -> None:
        async with self._sending:
            for batch in self._take():
                await self._send(batch)

    @contextlib.asynccontextmanager
    async def last_batch(self) -> AsyncIterator[LogBatch | None]:
        """Send all but the last batch, which rides with a commit, so that a settled model's log is complete."""
        async with self._sending:
            batches, self._expects_commit = self._take(), False
            for batch in batches[:-1]:
                await self._send(batch)
        try:
            yield batches[-1] if batches else None
        except CharmwireError:
            for batch in batches[-1:]:
                await self._send(batch)
            raise

    def _take(self) -> list[LogBatch]:
        if self._dropped:
            notice = f"dropped {self._dropped} log lines that could not be sent to the controller in time"
            entity, time = f"machine-{self._view.machine}", self._lines[0].time
            self._lines.appendleft(
                LogLine(time=time, entity=entity, level="WARNING", module="juju.worker.logsender", message=notice)
            )
        batches: list[LogBatch] = []
        room = 0
        for line in self._lines:
            if _cost(line) > room:
                batches.append(LogBatch(id=self._link.new_id()))
                room = BATCH_BYTES
            batches[-1].lines.append(line)
            room -= _cost(line)
        self._lines.clear()
        self._size = self._dropped = 0
        return batches

    async def _send(self, batch: LogBatch) -> None:
        try:
            await self._link.agent.Log(batch)
        except CharmwireError as error:
            logger.warning("dropped %d log lines that the controller refused: %s", len(batch.lines), error)


def clipped(message: str) -> str:
    if len(message) <= LINE_LIMIT:
        return message
    # The end of a long traceback says the most.
    half = LINE_LIMIT // 2 - 32
    return f"{message[:half]} [dropped {len(message) - 2 * half} characters] {message[-half:]}"


def _cost(line: LogLine) -> int:
    return line.ByteSize() + _OVERHEAD


@functools.lru_cache(maxsize=1024)
def _threshold(config: str, module: str) -> int:
    """The level of the module's nearest configured ancestor. As in Juju, a root that is left out is at WARNING."""
    levels = settings.log_levels(config)
    while module and module not in levels:
        module = module.rpartition(".")[0]
    return settings.LOG_LEVELS.index(levels.get(module or "<root>", "WARNING"))
