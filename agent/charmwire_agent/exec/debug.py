"""Running a step on a person's terminal: debug-hooks, debug-code and a debugger's shell."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire.state import queries
from charmwire.state.snapshot import Overlay, copy
from charmwire.v1.records_pb2 import Bag, Presence
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal, TerminalInput, TerminalOutput
from charmwire.v1.terminals_pb2_grpc import TerminalsStub
from charmwire_agent.connection.link import Link
from charmwire_agent.exec.pty import PseudoTerminal
from charmwire_agent.runner.execution import Execution, Program
from charmwire_agent.uniter.interface import Job
from charmwire_host.hookargs import pairs

logger = logging.getLogger(__name__)

# For the controller to answer, and at the end for the person's screen to take the last output.
PATIENCE = 10.0
_GONE = "interrupted: its terminal went away"
# More reads than a terminal's buffer takes, yet a chattering daemon cannot keep us.
_LAST_READS = 64


def in_paused_context(job: Job, terminal: Terminal) -> Job:
    """A shell's job as its tools see it: the hook that the unit is paused at, with the bags as that left them."""
    if not terminal.HasField("pause") or queries.progress(job.state, job.unit).pause.step != terminal.pause.step:
        return job
    state = Overlay(job.state)
    for change in terminal.pause.changes:
        if change.HasField("relation"):
            bag = copy(queries.bag(state, change.relation, change.owner))
            values = pairs.merged(dict(bag.values), {change.key: change.new})
            bag.values.clear()
            bag.values.update(values)
            state.set(Bag, f"{change.relation}/{change.owner}", bag)
    step = copy(terminal.pause.step)
    step.charm.CopyFrom(job.step.charm)
    return dataclasses.replace(job, step=step, state=state)


class DebugSession:
    """One process's stream to a terminal."""

    def __init__(self, terminal: Terminal, job: Job) -> None:
        self._terminal, self._request, self._job = terminal, terminal.request, job
        self._outputs: asyncio.Queue[TerminalOutput] = asyncio.Queue()
        self._inputs: AsyncGenerator[TerminalInput, None]
        self._pty: PseudoTerminal
        self._has_exited = False

    @property
    def is_shell(self) -> bool:
        return self._request.mode != OpenTerminalRequest.CODE

    async def connect(self, link: Link, script: str) -> bool:
        """False if the person cannot be reached, and the step should run as if they had never asked."""
        step, presence = self._job.step, self._job.state.get(Presence, self._job.unit.machine)
        hook = "" if step.task and step.task == self._terminal.task else step.hook
        started = TerminalOutput.Started(
            terminal=self._terminal.id, hook=hook, remote_unit=step.remote_unit, script=script
        )
        self._outputs.put_nowait(TerminalOutput(started=started))
        # The address that works for our own controller need not be the one that it goes by.
        is_ours = presence is not None and presence.controller == self._terminal.controller
        self._inputs = link.stub(TerminalsStub).Serve(self._send(), address="" if is_ours else self._terminal.address)
        try:
            async with asyncio.timeout(PATIENCE):
                window = (await anext(self._inputs)).window
            self._pty = PseudoTerminal(interactive=bool(self._request.term))
        except (CharmwireError, OSError, StopAsyncIteration) as error:
            logger.info("%s goes on without its terminal: %s", self._job.unit.name, str(error) or "no answer")
            await self._inputs.aclose()
            return False
        self._pty.resize(window)
        self._job.stop.on_terminal = True
        return True

    def program(self, own: Program | None, charm: Path, search_path: str) -> Program:
        if own and not self.is_shell:
            # When a session's leader exits, its group is hung up on, and with it the daemons that the hook started.
            return dataclasses.replace(own, command=self._pty.wrap(own.command, ignore_hangup=True))
        if self._request.command:
            command = Program.of_shell(self._request.command, charm, search_path).command
        elif bash := shutil.which("bash", path=search_path):
            command = [bash, "--noprofile", "--norc", *([] if self._request.term else ["--noediting"]), "-i"]
        else:
            command = ["/bin/sh", "-i"]
        return Program(self._pty.wrap(command, ignore_hangup=False), charm)

    def variables(self) -> Mapping[str, str]:
        variables = {"TERM": self._request.term or "dumb"}
        if not self.is_shell:
            return variables | {"JUJU_DEBUG_AT": self._request.debug_at or "all"}
        # The shell expands these once, so a name cannot become a command.
        prompt = "$JUJU_UNIT_NAME ${JUJU_HOOK_NAME:-${JUJU_ACTION_NAME:-shell}}$ "
        return variables | {"HISTFILE": ""} | ({"PS1": prompt} if self._request.term else {"PS1": "", "PS2": ""})

    @contextlib.asynccontextmanager
    async def relaying(self, execution: Execution) -> AsyncIterator[None]:
        """Pass keys and output while the block runs the process, then tell the person how it ended."""
        # Not a TaskGroup, which would wrap the block's own errors.
        keys: asyncio.Queue[TerminalInput] = asyncio.Queue()
        listening, using = map(asyncio.create_task, (self._listen(keys), self._use_until_stopped(keys)))
        with contextlib.closing(self._pty):
            try:
                yield
                self._has_exited = True
                await _cancel(using)
                self._report(execution)
                await asyncio.wait([listening], timeout=PATIENCE)
            finally:
                await _cancel(using, listening)
                await self._inputs.aclose()

    async def _send(self) -> AsyncIterator[TerminalOutput]:
        while True:
            output = await self._outputs.get()
            self._outputs.task_done()
            yield output
            if output.HasField("exited"):
                return

    async def _listen(self, keys: asyncio.Queue[TerminalInput]) -> None:
        """It never waits for the process to read, or it could miss that the person has gone."""
        with contextlib.suppress(CharmwireError):
            async for given in self._inputs:
                keys.put_nowait(given)
        if not self._has_exited:
            self._job.stop.request(_GONE, interrupted=True)

    async def _use_until_stopped(self, keys: asyncio.Queue[TerminalInput]) -> None:
        async with asyncio.TaskGroup() as tasks:
            directions = [tasks.create_task(self._type(keys)), tasks.create_task(self._show())]
            await self._job.stop.requested.wait()
            for direction in directions:
                direction.cancel()
        self._pty.hang_up()

    async def _type(self, keys: asyncio.Queue[TerminalInput]) -> None:
        while not (given := await keys.get()).end_of_input:
            if given.HasField("window"):
                self._pty.resize(given.window)
            await self._pty.write(given.data)
        await self._pty.end_input()

    async def _show(self) -> None:
        while True:
            self._outputs.put_nowait(TerminalOutput(data=await self._pty.read()))
            await self._outputs.join()

    def _report(self, execution: Execution) -> None:
        if not self._pty.is_open:  # However it died, our hanging up was the cause.
            execution.status, execution.problem = None, self._job.stop.reason
        for _ in range(_LAST_READS):
            if not (data := self._pty.read_now()):
                break
            self._outputs.put_nowait(TerminalOutput(data=data))
        exited = TerminalOutput.Exited(problem=execution.problem)
        if execution.status is not None:
            exited = TerminalOutput.Exited(status=execution.task_result(is_action=False).return_code)
        self._outputs.put_nowait(TerminalOutput(exited=exited))


async def _cancel(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
