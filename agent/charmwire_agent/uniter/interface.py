"""What the unit agents need from the machine that they run on."""

import abc
import asyncio
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Protocol

from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import FinishStepRequest, ReservedStart
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire.v1.ties_pb2 import Tie


@dataclasses.dataclass
class StopRequest:
    """A request to end a process early. The first reason stands."""

    requested: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    reason: str = ""
    # Through no fault of the hook, which runs again.
    interrupted: bool = False
    # The process is being debugged on a terminal, so hook-timeout does not apply.
    on_terminal: bool = False
    # Called at the request. Waiting for `requested` beside something else would cost every hook a task.
    listeners: list[Callable[[], object]] = dataclasses.field(default_factory=list)

    def request(self, reason: str, *, interrupted: bool = False) -> None:
        if not self.requested.is_set():
            self.reason, self.interrupted = reason, interrupted
            self.requested.set()
            for listener in self.listeners:
                listener()


@dataclasses.dataclass(frozen=True)
class Job:
    """One attempt at a step."""

    unit: Unit
    step: Step
    attempt: int
    # The one snapshot that the hook reads: the records that chose the step or, if it was reserved, those at its start.
    state: State
    stop: StopRequest
    # Only if the step was reserved.
    start: ReservedStart | None = None


@dataclasses.dataclass(frozen=True)
class StepResult:
    outcome: Outcome
    # The charm called juju-reboot, and the machine's boot id has changed.
    reboot: bool = False


class Workspace(Protocol):
    """One unit's part of the machine."""

    def can_inspect(self, step: Step) -> bool:
        """Whether the step's charm is on the machine. If not, fetch it before `has_code`."""

    def has_code(self, step: Step) -> bool:
        """Whether the charm may have anything to run for the step."""

    def is_ready_for(self, step: Step) -> bool:
        """Whether the unit's files are already as the step leaves them, so that only the charm could act."""

    async def run(self, job: Job) -> StepResult:
        """Bring the files to the step and run it. Whatever is wrong with the charm comes back as a failed outcome."""

    async def save(self, finish: FinishStepRequest, *, sync: bool = False) -> None:
        """Keep an outcome through a crash of the agent, and with `sync` through a power cut too."""

    def saved(self) -> FinishStepRequest | None: ...

    def forget_saved(self) -> None: ...


class Probe(abc.ABC):
    """Checks one tie's condition, again and again."""

    # If not, it sets the event that it was made with when there is something to check.
    is_polled = True
    # If not, a check that takes too long is cancelled, and counts as a failure.
    has_own_timeout = False
    # For pid:N, the `Condition.process` that it follows.
    process = ""

    @abc.abstractmethod
    async def check(self) -> str:
        """Why the condition does not hold, or "" if it does. Read-only users may see it. It raises nothing."""

    def turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Held during each check. The wait for it does not count towards the check's time-out."""
        return contextlib.nullcontext()

    def may_have_changed(self) -> bool:
        """False if it is sure, cheaply and without waiting, that `check` would say what it said last."""
        return True

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""


class Host(Protocol):
    """The machine's processes and files."""

    def units(self) -> list[str]:
        """The units that have anything on the machine."""

    def inventory(self) -> Inventory: ...

    async def open(self, unit: Unit) -> Workspace: ...

    async def remove(self, unit: str) -> None:
        """End what the unit left running, and delete its files."""

    async def fetch(self, digest: str) -> None:
        """Have an archive on the machine, or raise one of `charmwire.errors`."""

    def collect(self, state: State) -> None:
        """Delete the cached archives that the records no longer name."""

    async def run_command(self, task: Task, stop: StopRequest) -> TaskResult:
        """Run a command on the bare machine."""

    def probe(self, tie: Tie, wake: asyncio.Event) -> Probe:
        """A probe for a condition that is about a workload, which is any but `agent` and a ttl."""
