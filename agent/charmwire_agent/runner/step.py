"""What the units of a real machine share."""

import asyncio
import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path

from charmwire import names
from charmwire.charm import archive
from charmwire.errors import CharmwireError, NotFound, Refused
from charmwire.state import queries, terminal_queries
from charmwire.v1.records_pb2 import Task
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs, clipped
from charmwire_agent.exec.debug import Attendance, in_paused_context
from charmwire_agent.hooktools import HookContext, HookResult, HookRun, ToolServer
from charmwire_agent.install.mounts import Mounts
from charmwire_agent.runner import environment
from charmwire_agent.runner.archives import ArchiveCache, CharmDirectory, Resources
from charmwire_agent.runner.environment import SearchPath
from charmwire_agent.runner.execution import TAIL_BYTES, Execution, Program, Ration, last_words
from charmwire_agent.runner.process import Spawner
from charmwire_agent.runner.proxies import MachineProxies
from charmwire_agent.uniter.interface import Job, Result
from charmwire_host.machine_dir import MachineDir


@dataclasses.dataclass(frozen=True)
class Facilities:
    machine: MachineDir
    boot_id: str
    mounts: Mounts
    proxies: MachineProxies
    link: Link
    logs: Logs
    tools: ToolServer
    archives: ArchiveCache
    spawner: Spawner
    search_path: SearchPath


class StepRun:
    def __init__(
        self, facilities: Facilities, job: Job, charm: CharmDirectory, tools: Path, resources: Resources
    ) -> None:
        self._facilities = facilities
        self._job, self._step, self._unit = job, job.step, job.unit.name
        self._charm = charm
        self._tools = tools
        self._resources = resources
        self._path = environment.dispatch_path(job)
        self._is_task = job.step.kind == Step.TASK
        # What a command prints is its caller's business, and may be secret.
        self._execution = Execution(capture=self._is_task, log=self._log_output if self._path else None)
        self._juju_log = Ration(functools.partial(facilities.logs.juju_log, self._unit))
        self._last_error = ""
        self._proxy_variables: dict[str, str] = {}

    @property
    def process_group(self) -> int | None:
        return self._execution.process.pid if self._execution.process else None

    async def result(self) -> Result:
        reported, program = HookResult(), None
        try:
            await self._prepare_files()
            self._proxy_variables = await self._facilities.proxies.prepare()
            program = self._program()
            terminal = terminal_queries.taking(self._job.state, self._job.unit, self._step)
            if terminal and (program or terminal.request.mode == OpenTerminalRequest.HOOKS):
                reported = await self._run_on(terminal, program, await self._search_path())
            elif program:
                reported = await self._run(self._job, program, await self._search_path())
        except (CharmwireError, OSError) as error:
            self._execution.problem = str(error)
        outcome = self._outcome(reported)
        self._log_end(outcome, program)
        if self._step.kind == Step.STORAGE_DETACHING and outcome.kind == Outcome.SUCCEEDED:
            await asyncio.to_thread(self._facilities.mounts.release, self._unit, self._step.storage)
        reboot = reported.reboot_now or (reported.reboot and outcome.kind == Outcome.SUCCEEDED)
        return Result(outcome, reboot=reboot and self._power_cycle())

    async def _prepare_files(self) -> None:
        await self._charm.bring_to(self._step.charm.digest)
        mounts, charm = self._facilities.mounts, queries.charm(self._job.state, self._step.charm)
        for instance in {*queries.progress(self._job.state, self._job.unit).attached_storage, self._step.storage} - {
            ""
        }:
            if mounts.is_needed(charm, instance):
                await asyncio.to_thread(mounts.attach, self._unit, charm, instance)
        if self._step.kind == Step.STORAGE_ATTACHED:
            with archive.explained(f"cannot attach storage {self._step.storage}"):
                self._storage_location(self._step.storage).mkdir(parents=True, exist_ok=True)

    def _program(self) -> Program | None:
        if not self._path:
            command = queries.need(self._job.state, Task, self._step.task).command
            return Program.of_shell(command, self._charm.path, self._facilities.search_path.default)
        for script in ("dispatch", self._path):
            if os.path.lexists(self._charm.path / script):
                return Program.of_script(self._charm.path, script)
        if self._is_task:
            raise NotFound(f'action "{self._step.hook}" not implemented: the charm has no dispatch and no {self._path}')
        return None

    async def _search_path(self) -> str:
        try:
            return await self._facilities.search_path.for_python(
                queries.charm(self._job.state, self._step.charm).python
            )
        except Refused:
            if self._path:
                raise
            return self._facilities.search_path.default  # A command may be the cure.

    async def _run_on(self, terminal: Terminal, own: Program | None, search_path: str) -> HookResult:
        job = in_paused_context(self._job, terminal)
        attendance = Attendance(terminal, job)
        if not await attendance.connect(self._facilities.link, own.script if own else ""):
            return await self._run(self._job, own, search_path) if own else HookResult()
        program = attendance.program(own, self._charm.path, search_path)
        async with attendance.relaying(self._execution):
            return await self._run(job, program, search_path, attendance.variables())

    async def _run(
        self, job: Job, program: Program, search_path: str, overrides: Mapping[str, str] | None = None
    ) -> HookResult:
        facilities = self._facilities
        context = HookContext(
            HookRun(
                unit=job.unit,
                step=job.step,
                attempt=job.attempt,
                state=job.state,
                link=facilities.link,
                log=self._log_call,
                storage_location=self._storage_location,
                fetch_resource=self._fetch_resource,
                kill=self._kill,
            )
        )

        def started(pid: int) -> None:
            context.pid = pid

        try:
            variables = environment.of_job(job, self._charm.path, self._storage_location, facilities.link.addresses)
            variables |= self._proxy_variables
            variables |= facilities.tools.admit(context, self._tools, search_path)
            variables |= overrides or {}
            await self._execution.run(facilities.spawner, program, variables, job.stop, started)
        finally:
            reported = await context.close()
            self._juju_log.close()
        return reported

    def _outcome(self, reported: HookResult) -> Outcome:
        execution = self._execution
        task = execution.task_result(is_action=bool(self._path), reported=reported.task) if self._is_task else None
        if reported.reboot_now:
            return Outcome(kind=Outcome.INTERRUPTED, reason="interrupted: the machine rebooted", task=task)
        if not execution.problem:
            return Outcome(kind=Outcome.SUCCEEDED, writes=reported.writes, task=task)
        if execution.status is None and self._job.stop.interrupted:
            return Outcome(kind=Outcome.INTERRUPTED, reason=execution.problem, task=task)
        stderr = last_words(execution.stderr.last_lines(), self._last_error)
        return Outcome(kind=Outcome.FAILED, reason=execution.problem, stderr=stderr, task=task)

    def _kill(self) -> None:
        if self._execution.process:
            self._execution.process.kill()

    def _power_cycle(self) -> bool:
        try:
            self._facilities.machine.power_cycle()
        except OSError as error:
            self._facilities.logs.uniter(self._unit, "ERROR", f"cannot reboot: {error}")
            return False
        self._facilities.logs.machine("INFO", f"rebooting, as {self._unit} asked")
        return True

    def _storage_location(self, instance: str) -> Path:
        return self._facilities.mounts.location(queries.charm(self._job.state, self._step.charm), instance)

    async def _fetch_resource(self, name: str) -> Path:
        filename = queries.charm(self._job.state, self._step.charm).resources[name].filename
        return await self._resources.fetch(name, filename, self._step.charm.resources[name])

    def _log_output(self, level: str, line: str) -> None:
        self._facilities.logs.add(names.unit_tag(self._unit), level, f"unit.{self._unit}.{self._step.hook}", line)

    def _log_call(self, level: str, message: str) -> None:
        if level in ("ERROR", "CRITICAL"):
            self._last_error = message[-TAIL_BYTES:]
        if self._facilities.logs.wants(level, f"unit.{self._unit}.juju-log"):
            self._juju_log.add(level, clipped(message))

    def _log_end(self, outcome: Outcome, program: Program | None) -> None:
        log = functools.partial(self._facilities.logs.uniter, self._unit)
        hook = self._step.hook
        if outcome.kind == Outcome.INTERRUPTED:
            log("WARNING", f'"{hook}" was {outcome.reason}')
        elif self._is_task:
            what = f'action "{hook}"' if self._path else "a command"
            log("INFO", f"ran {what} as task {self._step.task}{outcome.reason and ': '}{outcome.reason}")
        elif outcome.kind == Outcome.FAILED:
            log("ERROR", f'hook "{hook}" {_via(program)}failed: {outcome.reason}')
        elif program:
            log("INFO", f'ran "{hook}" hook {_via(program)}'.rstrip())


def _via(program: Program | None) -> str:
    """In Juju's words, which log searches rely on."""
    if program is None:
        return ""
    return (
        "(via hook dispatching script: dispatch) "
        if program.script == "dispatch"
        else "(via explicit, bespoke hook script) "
    )
