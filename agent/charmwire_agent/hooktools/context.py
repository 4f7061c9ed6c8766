"""One run of a hook, an action or a command, as its tools see it."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar, cast

from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import Attempt
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Step, Writes
from charmwire_agent.connection.link import Link


@dataclasses.dataclass(frozen=True)
class HookRun:
    unit: Unit
    step: Step
    attempt: int
    # Pinned once the view holds what BeginStep wrote, and until the context is closed.
    state: State
    link: Link
    # Takes a level and a message.
    log: Callable[[str, str], None]
    # Where an instance such as "data/0" is.
    storage_location: Callable[[str], Path]
    # Brings the unit's copy of the named resource up to date with step.charm, and says where it is.
    fetch_resource: Callable[[str], Awaitable[Path]]
    # Kills the hook, for `juju-reboot --now`.
    kill: Callable[[], None]


@dataclasses.dataclass
class HookResult:
    writes: Writes = dataclasses.field(default_factory=Writes)
    # Only what action-set and action-fail gave.
    task: TaskResult = dataclasses.field(default_factory=TaskResult)
    # Reboot if the hook succeeded.
    reboot: bool = False
    # The hook was killed: reboot, then run it again.
    reboot_now: bool = False


class Part:
    """What one module of tools remembers during a run. `HookContext.part` makes it on first use."""

    def __init__(self, hook: "HookContext") -> None:
        self.hook = hook

    def finish(self, result: HookResult) -> None:
        """Add what was buffered to the run's result."""


P = TypeVar("P", bound=Part)


class HookContext:
    def __init__(self, run: HookRun) -> None:
        self.run = run
        self.unit, self.step, self.state, self.link, self.log = run.unit, run.step, run.state, run.link, run.log
        self.attempt = Attempt(unit=run.unit.name, unit_id=run.unit.id, attempt=run.attempt)
        self.charm = queries.charm(run.state, run.step.charm)
        self.task = run.state.get(Task, run.step.task) if run.step.kind == Step.TASK else None
        # The hook's process, once it has one.
        self.pid: int | None = None
        # Calls take turns, in the order in which they came.
        self.turn = asyncio.Lock()
        self.closed = False
        self.on_close: list[Callable[[], object]] = []
        self._parts: dict[type[Part], Part] = {}

    @property
    def relation(self) -> int | None:
        """The relation that the hook or the command is about."""
        about = self.task or self.step
        return about.relation if about.HasField("relation") else None

    @property
    def remote_unit(self) -> str:
        return (self.task or self.step).remote_unit

    def part(self, kind: type[P]) -> P:
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        return cast(P, self._parts[kind])

    async def close(self) -> HookResult:
        """Let the calls that have come finish, and send any later one out of band."""
        try:
            async with self.turn:
                result = HookResult()
                for part in self._parts.values():
                    part.finish(result)
                return result
        finally:
            self.closed = True
            while self.on_close:
                self.on_close.pop()()
