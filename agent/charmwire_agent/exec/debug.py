"""An exec stream with a hook's context: debug-hooks, debug-code and the debugger's shell."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire.state import queries
from charmwire.state.snapshot import Overlay, copy
from charmwire.v1.records_pb2 import Bag, Presence
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal, TerminalOutput
from charmwire_agent.connection.link import Link
from charmwire_agent.exec.execution import Execution, Program
from charmwire_agent.exec.pty import PseudoTerminal
from charmwire_agent.exec.stream import ExecStream, cancel
from charmwire_agent.uniter.interface import Job
from charmwire_host.hookargs import pairs

logger = logging.getLogger(__name__)

# For the controller to answer, and at the end for the client to take the last output.
_TIMEOUT = 10.0
_GONE = "interrupted: its terminal went away"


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
    """One step that runs on a client's terminal, or a shell that stands in for it."""

    def __init__(self, terminal: Terminal, job: Job) -> None:
        self._terminal, self._request, self._job = terminal, terminal.request, job
        self._stream: ExecStream
        self._pty: PseudoTerminal

    @property
    def is_shell(self) -> bool:
        return self._request.mode != OpenTerminalRequest.CODE

    async def connect(self, link: Link, script: str) -> bool:
        """False if the client cannot be reached. The step should then run as usual."""
        step, presence = self._job.step, self._job.state.get(Presence, self._job.unit.machine)
        hook = "" if step.task and step.task == self._terminal.task else step.hook
        started = TerminalOutput.Started(
            terminal=self._terminal.id, hook=hook, remote_unit=step.remote_unit, script=script
        )
        # The address that works for our own controller need not be the one that it goes by.
        is_ours = presence is not None and presence.controller == self._terminal.controller
        # Input is buffered without limit: waiting for the process to read it could hide that the client has gone.
        self._stream = ExecStream(link, "" if is_ours else self._terminal.address, started)
        try:
            async with asyncio.timeout(_TIMEOUT):
                if (first := await self._stream.connect()) is None:
                    raise ConnectionError
            self._pty = PseudoTerminal(interactive=bool(self._request.term))
        except (CharmwireError, OSError) as error:
            logger.info("%s goes on without its terminal: %s", self._job.unit.name, str(error) or "no answer")
            await self._stream.aclose()
            return False
        self._pty.resize(first.window)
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
        """Relay input and output while the block runs the process, then tell the client how it ended."""
        # Not a TaskGroup, which would wrap the block's own errors.
        receiving = asyncio.create_task(self._stream.receive(lambda: self._job.stop.request(_GONE, interrupted=True)))
        copying = asyncio.create_task(self._copy_until_stopped())
        with contextlib.closing(self._pty):
            try:
                yield
                await cancel(copying)
                self._stream.report_exit(self._exited(execution), self._pty)
                await asyncio.wait([receiving], timeout=_TIMEOUT)
            finally:
                await cancel(copying, receiving)
                await self._stream.aclose()

    async def _copy_until_stopped(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            directions = [tasks.create_task(self._copy_input()), tasks.create_task(self._stream.send_from(self._pty))]
            await self._job.stop.requested.wait()
            for direction in directions:
                direction.cancel()
        self._pty.hang_up()

    async def _copy_input(self) -> None:
        while not (given := await self._stream.inputs.get()).end_of_input:
            if given.HasField("window"):
                self._pty.resize(given.window)
            await self._pty.write(given.data)
        await self._pty.end_input()

    def _exited(self, execution: Execution) -> TerminalOutput.Exited:
        if not self._pty.is_open:  # However it died, our hanging up was the cause.
            execution.status, execution.problem = None, self._job.stop.reason
        if execution.status is None:
            return TerminalOutput.Exited(problem=execution.problem)
        return TerminalOutput.Exited(status=execution.task_result(is_action=False).return_code)
