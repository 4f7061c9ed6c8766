"""What a hook tool is, and the two contexts that it is called in: a running hook's, or out of band.

Each module of tools declares a `Toolbox` and registers in it what each tool does in a hook and, if it can, outside one.
"""

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from charmwire import durations
from charmwire.errors import CharmwireError, NotFound, Refused, Unavailable
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import Attempt
from charmwire.v1.records_pb2 import Model, Task, TaskResult, Unit
from charmwire.v1.relation_data_pb2 import Actor
from charmwire.v1.steps_pb2 import Step, Writes
from charmwire_agent.connection.link import Link
from charmwire_agent.uniter.interface import Job
from charmwire_host.hookargs import relations
from charmwire_host.hookargs.flags import Arguments, Spec

# A call that has spent its time waiting for the agent still gets a try at the controller.
_LAST_TRY = 0.5


class HookRunner(Protocol):
    """What tools ask of the runner that started their hook."""

    def log(self, level: str, message: str) -> None: ...

    def storage_location(self, instance: str) -> Path:
        """The path of a storage instance such as "data/0"."""

    async def fetch_resource(self, name: str) -> Path:
        """Bring the unit's copy of a resource up to date, and return its path."""

    async def allow_user(self, user: str) -> None:
        """Make this system user the unit's workload user, or with "" nobody."""

    def kill(self) -> None:
        """Kill the hook, for `juju-reboot --now`."""


@dataclasses.dataclass
class HookResult:
    """What a hook's tools buffered, to be committed if it succeeds."""

    writes: Writes = dataclasses.field(default_factory=Writes)
    # Only what action-set and action-fail gave.
    task: TaskResult = dataclasses.field(default_factory=TaskResult)
    # Reboot if the hook succeeded.
    reboot: bool = False
    # The hook was killed: reboot, then run it again.
    reboot_now: bool = False


class ToolState:
    """What one module of tools buffers during a hook. `HookContext.tool_state` makes it on first use."""

    def __init__(self, hook: "HookContext") -> None:
        self.hook = hook

    def finish(self, result: HookResult) -> None:
        """Add what was buffered to the run's result."""


P = TypeVar("P", bound=ToolState)


class HookContext:
    """One run of a hook, an action or a command: the snapshot that its tools read, and the writes that they buffer."""

    def __init__(self, job: Job, link: Link, runner: HookRunner) -> None:
        self.unit, self.step, self.state = job.unit, job.step, job.state
        self.start = job.start
        self.link = link
        self.runner = runner
        self.attempt = Attempt(unit=job.unit.name, unit_id=job.unit.id, attempt=job.attempt)
        self.charm = queries.charm(job.state, job.step.charm)
        self.task = job.state.get(Task, job.step.task) if job.step.kind == Step.TASK else None
        # The hook's process, once it has one. It leads a session of the same id.
        self.pid: int | None = None
        # Calls run one at a time, in the order in which they came.
        self.lock = asyncio.Lock()
        self.closed = False
        self.on_close: list[Callable[[], object]] = []
        self._tool_states: dict[type[ToolState], ToolState] = {}

    @property
    def relation(self) -> int | None:
        """The relation that the hook or the command is about."""
        about = self.task or self.step
        return about.relation if about.HasField("relation") else None

    @property
    def remote_unit(self) -> str:
        return (self.task or self.step).remote_unit

    def tool_state(self, kind: type[P]) -> P:
        if kind not in self._tool_states:
            self._tool_states[kind] = kind(self)
        return cast(P, self._tool_states[kind])

    async def close(self) -> HookResult:
        """Let the calls that have come finish, and send any later one out of band."""
        try:
            async with self.lock:
                result = HookResult()
                for tool_state in self._tool_states.values():
                    tool_state.finish(result)
                return result
        finally:
            self.closed = True
            while self.on_close:
                self.on_close.pop()()


class NotInHook(Refused):
    """A call that would block was made in a hook, which holds the machine's lock."""


class Caller(Protocol):
    """The process that runs a tool. Files are opened there, with its own rights, directory and descriptors."""

    # The same when the caller comes back after the agent's restart, as is the bookmark that it was last given.
    request_id: str
    bookmark: bytes
    # The seconds that it has spent on earlier tries.
    waited: float

    async def read(self, path: str) -> bytes:
        """A file's content, or with "-" its standard input."""

    async def redirect(self, path: str) -> None:
        """Send all later output to this file."""

    async def print(self, data: bytes, bookmark: bytes = b"") -> None: ...

    async def print_error(self, data: bytes) -> None: ...

    def limit_wait_in_hook(self, error: CharmwireError) -> None:
        """End the call with the error if it lasts so long that the hook which made it may be blocked on it."""


@dataclasses.dataclass
class ToolCall:
    """One call of a tool: its arguments, its input files and where its output goes."""

    args: Arguments
    caller: Caller
    # The content of each of the tool's inputs, by path.
    files: dict[str, bytes]
    exit_code: int = 0
    _redirected: bool = False

    async def print(self, text: str, bookmark: bytes = b"") -> None:
        if (path := self.args.text("output")) and not self._redirected:
            self._redirected = True
            await self.caller.redirect(path)
        if text:
            await self.caller.print(text.encode(errors="surrogateescape"), bookmark)

    @property
    def time_left(self) -> float | None:
        """The seconds left of --timeout, or None for no limit."""
        timeout = relations.timeout(self.args)
        return timeout and max(timeout - self.caller.waited, min(timeout, _LAST_TRY))

    @property
    def hook_timeout(self) -> float | None:
        """The --timeout of a call in a hook. By default it has none, so that a hook outlasts any outage."""
        return relations.timeout(self.args) if "timeout" in self.args.given else None

    async def ask(self, method: Callable[..., Awaitable[Any]], request: object, *, writes: bool = False) -> Any:
        """Call the controller until --timeout, under the caller's request id."""
        try:
            return await method(request, timeout=self.time_left, request_id=self.caller.request_id)
        except Unavailable:
            raise Unavailable(
                f"cannot run {self.args.spec.name}: the controller did not answer within "
                f"{durations.describe(relations.timeout(self.args) or 0)}"
                f"{', so the change is not confirmed' if writes else ''}; try again when it is back"
            ) from None


@dataclasses.dataclass(frozen=True)
class Origin:
    """The relation of the hook that started a process. It stays that process's default."""

    relation: str = ""
    endpoint: str = ""
    remote_unit: str = ""


@dataclasses.dataclass(frozen=True)
class OutOfBand:
    """The context of a call that belongs to no running hook."""

    actor: Actor
    origin: Origin
    link: Link
    view: State
    log: Callable[[str, str], None]
    # Set if the caller is the unit's workload user, who lacks the agent's rights.
    workload_user: str = ""
    # The machine's, which the view of an agent that has just started does not show yet.
    boot_id: str = ""

    async def unit(self) -> Unit:
        """The unit as the agent last heard of it. An agent that has just started has yet to hear."""
        try:
            async with asyncio.timeout(relations.DEFAULT_TIMEOUT):
                for failures in itertools.count(1):
                    if self.view.get(Model, "model"):
                        break
                    await self.link.pause(failures)
        except TimeoutError:
            raise Unavailable("the agent cannot reach the controller; try again when that is back") from None
        unit = self.view.get(Unit, self.actor.unit)
        if unit is None or unit.id != self.actor.unit_id:
            raise NotFound(f"unit {self.actor.unit} has been removed")
        return unit


InHook = Callable[[HookContext, ToolCall], Awaitable[object]]
Outside = Callable[[OutOfBand, ToolCall], Awaitable[object]]


F = TypeVar("F", bound=InHook)


G = TypeVar("G", bound=Outside)


def _file_flag(args: Arguments) -> Iterable[str]:
    return [path] if (path := args.text("file")) else []


@dataclasses.dataclass
class Tool:
    """A tool's two handlers. Each returns what to print: any value if the tool takes --format, else text or None."""

    spec: Spec
    in_hook: InHook
    # The files to read before the call takes its turn, since whoever writes them may be calling tools too.
    inputs: Callable[[Arguments], Iterable[str]]
    # The defaults that --help shows in a hook, by flag.
    defaults: Callable[[HookContext], Mapping[str, str]] | None
    out_of_band: Outside | None = None


class Toolbox:
    """The tools of one module. dispatch.py lists the modules."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}

    def in_hook(
        self,
        spec: Spec,
        *,
        inputs: Callable[[Arguments], Iterable[str]] = _file_flag,
        defaults: Callable[[HookContext], Mapping[str, str]] | None = None,
    ) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.tools[spec.name] = Tool(spec, function, inputs, defaults)
            return function

        return register

    def out_of_band(self, spec: Spec) -> Callable[[G], G]:
        """Add to a tool what it does outside hooks."""

        def register(function: G) -> G:
            self.tools[spec.name].out_of_band = function
            return function

        return register


def readable(argument: str) -> str:
    """An argument that is only for people to read, with any bytes that are not UTF-8 replaced."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")
