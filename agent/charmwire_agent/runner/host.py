"""Running steps on a real machine: the implementation of `uniter.interface`.

A command for the bare machine runs in commands/. Each unit has a directory in units/:

    charm/         its own copy of the charm, in which hooks run
    tools/         its hook tools, and the name of its workload user
    resources/     its copies of resources, as NAME/FILENAME
    daemons        processes that its hooks left running
    outcome        the end of its last step, until the controller has it
"""

import asyncio
import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from charmwire import conditions, names, settings
from charmwire.charm import archive
from charmwire.client import private_files
from charmwire.conditions import Kind
from charmwire.errors import CharmwireError, NotFound, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import FinishStepRequest
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal
from charmwire.v1.ties_pb2 import Tie
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs, clipped
from charmwire_agent.connection.view import View
from charmwire_agent.exec.debug import DebugSession, in_paused_context
from charmwire_agent.exec.execution import TAIL_BYTES, Execution, LogLimiter, Program, failure_output
from charmwire_agent.exec.process import Daemons, Spawner
from charmwire_agent.exec.warm import WarmStarts
from charmwire_agent.hooktools import launchers
from charmwire_agent.hooktools.context import HookContext, HookResult
from charmwire_agent.hooktools.server import ToolServer
from charmwire_agent.install import guest
from charmwire_agent.install.mounts import Mounts
from charmwire_agent.install.proxies import MachineProxies
from charmwire_agent.probes.network import HttpProbe, TcpProbe
from charmwire_agent.probes.processes import ExecProbe, PidProbe
from charmwire_agent.probes.services import ServiceProbe, Systemd
from charmwire_agent.runner import environment
from charmwire_agent.runner.archives import ArchiveCache, CharmDirectory, Resources
from charmwire_agent.runner.outcome_file import OutcomeFile
from charmwire_agent.uniter.interface import Job, Probe, StepResult, StopRequest
from charmwire_host import files, inventory, public_tools
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)


class MachineHost:
    """The machine's units' directories, and all that their hooks share."""

    def __init__(self, machine: MachineDir, config: MachineConfig, link: Link, view: View, logs: Logs) -> None:
        self.machine = machine
        self.boot_id = view.facts.boot_id
        self.link = link
        self.logs = logs
        self.mounts = Mounts(machine, config)
        self.proxies = MachineProxies(machine, config, view.state)
        self.tools = ToolServer(machine.path / "agent.sock", link, view.state, logs.juju_log, self.boot_id)
        self.archives = ArchiveCache(machine.path / "archives", link, config.model_uuid)
        self.spawner = Spawner(machine.path / "running")
        self.warm_starts = WarmStarts()
        self.search_path = environment.SearchPath(os.environ.get("PATH", ""), machine.path / "python")
        self.commands = private_files.make_private_directory(machine.path / "commands")
        self._units = private_files.make_private_directory(machine.path / inventory.UNITS)
        self._is_guest = guest.is_guest(config)
        self._daemons: dict[Path, Daemons] = {}
        self._view = view
        self._systemd = Systemd()

    def close(self) -> None:
        self.warm_starts.close()
        self.spawner.close()

    def units(self) -> list[str]:
        return inventory.unit_names(self.machine.path)

    def inventory(self) -> Inventory:
        return inventory.take(self.machine.path)

    async def open(self, unit: Unit) -> "UnitWorkspace":
        directory = self._directory(unit.name)
        owner = directory / inventory.UNIT_ID
        try:
            if owner.exists() and owner.read_text() not in ("", str(unit.id)):
                await self._delete(directory)  # It was an earlier holder's of the name.
            private_files.make_private_directory(directory)
            if self._is_guest:
                directory.chmod(0o711)  # As in Juju, every user may read the charm.
            if not owner.exists() or not owner.read_text():  # So that a full disk keeps no existing unit from opening.
                owner.write_text(str(unit.id))
            daemons = self._daemons[directory] = Daemons(directory)
            workspace = UnitWorkspace(self, directory, daemons)
            await workspace.load()
            await self.tools.install(unit, directory / "tools", public=public_tools.are_needed(self.machine.path))
        except OSError as error:
            raise Refused(f"cannot set up {directory}: {error.strerror}") from None
        return workspace

    async def remove(self, unit: str) -> None:
        try:
            await self._delete(self._directory(unit))
            await asyncio.to_thread(self.mounts.release, unit)
        except (Refused, OSError) as error:
            logger.warning("cannot delete the files of %s: %s", unit, error)

    async def fetch(self, digest: str) -> None:
        await self.archives.fetch(digest)

    def collect(self, state: State) -> None:
        self.archives.collect(state)

    async def run_command(self, task: Task, stop: StopRequest) -> TaskResult:
        search_path = self.search_path.default
        variables = {
            **environment.SYSTEM,
            **await self.proxies.prepare(),
            "PATH": search_path,
            "HOME": str(self.commands),
            "JUJU_MACHINE_ID": task.machine,
            # It has no context and no tools. These two are how its processes are recognised.
            "JUJU_CONTEXT_ID": f"task-{task.id}-{os.urandom(8).hex()}",
            "CHARMWIRE_TOOLS": str(self.commands),
        }
        execution = Execution(capture=True)
        program = Program.of_shell(task.command, self.commands, search_path)
        await execution.run(self.spawner, program, variables, stop)
        return execution.task_result(is_action=False)

    def probe(self, tie: Tie, wake: asyncio.Event) -> Probe:
        check = conditions.parse(tie.condition)
        match check.kind:
            case Kind.TCP:
                return TcpProbe(check, self._view.facts.address)
            case Kind.HTTP | Kind.HTTPS:
                return HttpProbe(check, self._view.facts.address)
            case Kind.SERVICE:
                return ServiceProbe(self._systemd, check.subject, tie.condition.interval)
            case Kind.PID:
                age = self._view.now() - tie.created
                return PidProbe(int(check.subject), tie.condition.process, age, self.boot_id, wake)
        directory, search_path = self._directory(tie.unit), self.search_path.default
        variables = {
            **environment.SYSTEM,
            "PATH": search_path,
            "JUJU_UNIT_NAME": tie.unit,
            "JUJU_CHARM_DIR": str(directory / "charm"),
            "CHARMWIRE_TOOLS": str(directory / "tools" / launchers.OUT_OF_BAND),
        }
        return ExecProbe(self.spawner, Program.of_shell(check.subject, directory / "charm", search_path), variables)

    def _directory(self, unit: str) -> Path:
        return self._units / names.unit_tag(unit)

    async def _delete(self, directory: Path) -> None:
        self.warm_starts.forget(directory / "charm")
        await self._daemons.pop(directory, Daemons(directory)).end()
        with contextlib.suppress(OSError):  # First, so that no workload can call a tool of a half-deleted unit.
            self.tools.uninstall(directory / "tools")
            files.remove_tree(directory / "tools")
        for mount in await asyncio.to_thread(files.remove_tree, directory):
            logger.warning("%s is a mount point, and stays with all that it holds", mount)


class UnitWorkspace:
    """One unit's directory, in which its steps run."""

    def __init__(self, host: MachineHost, directory: Path, daemons: Daemons) -> None:
        self._host = host
        self._tools = directory / "tools"
        self._charm = CharmDirectory(directory, host.archives, host.boot_id)
        self._daemons = daemons
        self._outcome = OutcomeFile(directory / "outcome")
        self._resources = Resources(host.archives, directory / "resources")

    async def load(self) -> None:
        await asyncio.to_thread(self._outcome.create)
        await self._charm.load()

    def can_inspect(self, step: Step) -> bool:
        return step.charm.digest in self._host.archives or self._charm.holds(step.charm.digest)

    def has_code(self, step: Step) -> bool:
        # The directory counts even before an upgrade, since a charm may make hooks of its own.
        paths = ("dispatch", f"hooks/{step.hook}")
        if self._charm.first_of(*paths):
            return True
        digest = step.charm.digest
        return not self._charm.holds(digest) and self._host.archives.may_hold(digest, *paths)

    def is_ready_for(self, step: Step) -> bool:
        return self._charm.holds(step.charm.digest) and step.kind not in (Step.STORAGE_ATTACHED, Step.REMOVE)

    async def run(self, job: Job) -> StepResult:
        runner = _StepRunner(self._host, job, self._charm, self._tools, self._resources)
        result = await runner.run()
        if runner.process_group:
            self._daemons.note(runner.process_group)
        if job.step.kind == Step.REMOVE and result.outcome.kind == Outcome.SUCCEEDED:
            # Before the commit, so that nothing of the unit still runs when the model says that it has gone.
            await self._daemons.end()
        return result

    async def save(self, finish: FinishStepRequest, *, sync: bool = False) -> None:
        try:
            await self._outcome.save(finish, sync=sync)
        except OSError as error:
            # The commit may well succeed. If we die first, the hook runs again.
            logger.error("cannot save the outcome of %s: %s", finish.attempt.unit, error)

    def saved(self) -> FinishStepRequest | None:
        return self._outcome.load()

    def forget_saved(self) -> None:
        self._outcome.clear()


class _StepRunner:
    """One run of a hook, an action or an exec command. It is also the `HookRunner` that the run's tools call."""

    def __init__(self, host: MachineHost, job: Job, charm: CharmDirectory, tools: Path, resources: Resources) -> None:
        self._host = host
        self._job, self._step, self._unit = job, job.step, job.unit.name
        self._charm = charm
        self._tools = tools
        self._resources = resources
        self._dispatch_path = environment.dispatch_path(job)
        self._is_task = job.step.kind == Step.TASK
        # What a command prints is its caller's business, and may be secret.
        self._execution = Execution(capture=self._is_task, log=self._log_output if self._dispatch_path else None)
        self._juju_log = LogLimiter(functools.partial(host.logs.juju_log, self._unit))
        self._last_error = ""
        self._proxy_variables: dict[str, str] = {}

    @property
    def process_group(self) -> int | None:
        return self._execution.pid

    async def run(self) -> StepResult:
        reported, program = HookResult(), None
        try:
            await self._prepare_files()
            self._proxy_variables = await self._host.proxies.prepare()
            program = self._program()
            terminal = queries.terminal_for(self._job.state, self._job.unit, self._step)
            if terminal and (program or terminal.request.mode == OpenTerminalRequest.HOOKS):
                reported = await self._run_on_terminal(terminal, program, await self._search_path())
            elif program:
                reported = await self._run_program(self._job, self._warmed(program), await self._search_path())
        except (CharmwireError, OSError) as error:
            self._execution.problem = str(error)
        outcome = self._outcome(reported)
        self._log_end(outcome, program)
        if self._step.kind == Step.STORAGE_DETACHING and outcome.kind == Outcome.SUCCEEDED:
            await asyncio.to_thread(self._host.mounts.release, self._unit, self._step.storage)
        reboot = reported.reboot_now or (reported.reboot and outcome.kind == Outcome.SUCCEEDED)
        return StepResult(outcome, reboot=reboot and self._power_cycle())

    async def _prepare_files(self) -> None:
        if not self._charm.holds(self._step.charm.digest):
            self._host.warm_starts.forget(self._charm.path)
            await self._charm.bring_to(self._step.charm.digest)
        mounts, charm = self._host.mounts, queries.charm(self._job.state, self._step.charm)
        attached = queries.progress(self._job.state, self._job.unit).attached_storage
        for instance in {*attached, self._step.storage} - {""}:
            if mounts.is_needed(charm, instance):
                await asyncio.to_thread(mounts.attach, self._unit, charm, instance)
        if self._step.kind == Step.STORAGE_ATTACHED:
            with archive.explained(f"cannot attach storage {self._step.storage}"):
                self.storage_location(self._step.storage).mkdir(parents=True, exist_ok=True)

    def _program(self) -> Program | None:
        if not self._dispatch_path:
            command = queries.need(self._job.state, Task, self._step.task).command
            return Program.of_shell(command, self._charm.path, self._host.search_path.default)
        if script := self._charm.first_of("dispatch", self._dispatch_path):
            return Program.of_script(self._charm.path, script)
        if self._is_task:
            raise NotFound(
                f'action "{self._step.hook}" not implemented: the charm has no dispatch and no {self._dispatch_path}'
            )
        return None

    def _warmed(self, program: Program) -> Program:
        if not settings.enabled(queries.model(self._job.state), "warm-starts"):
            self._host.warm_starts.drop(self._charm.path)
        elif program.script == "dispatch":
            return Program(program.command, program.directory, program.script, self._host.warm_starts.start)
        return program

    async def _search_path(self) -> str:
        try:
            return await self._host.search_path.for_python(queries.charm(self._job.state, self._step.charm).python)
        except Refused:
            if self._dispatch_path:
                raise
            return self._host.search_path.default  # A command may be the cure.

    async def _run_on_terminal(self, terminal: Terminal, own: Program | None, search_path: str) -> HookResult:
        job = in_paused_context(self._job, terminal)
        session = DebugSession(terminal, job)
        if not await session.connect(self._host.link, own.script if own else ""):
            return await self._run_program(self._job, own, search_path) if own else HookResult()
        program = session.program(own, self._charm.path, search_path)
        async with session.relaying(self._execution):
            return await self._run_program(job, program, search_path, session.variables())

    async def _run_program(
        self, job: Job, program: Program, search_path: str, overrides: Mapping[str, str] | None = None
    ) -> HookResult:
        context = HookContext(job, self._host.link, self)

        def started(pid: int) -> None:
            context.pid = pid

        try:
            variables = environment.of_job(job, self._charm.path, self.storage_location, self._host.link.addresses)
            variables |= self._proxy_variables
            variables |= self._host.tools.register(context, self._tools, search_path)
            variables |= overrides or {}
            await self._execution.run(self._host.spawner, program, variables, job.stop, started)
        finally:
            reported = await context.close()
            self._juju_log.close()
        return reported

    def _outcome(self, reported: HookResult) -> Outcome:
        execution = self._execution
        task = (
            execution.task_result(is_action=bool(self._dispatch_path), reported=reported.task)
            if self._is_task
            else None
        )
        if reported.reboot_now:
            return Outcome(kind=Outcome.INTERRUPTED, reason="interrupted: the machine rebooted", task=task)
        if not execution.problem:
            return Outcome(kind=Outcome.SUCCEEDED, writes=reported.writes, task=task)
        if execution.status is None and self._job.stop.interrupted:
            return Outcome(kind=Outcome.INTERRUPTED, reason=execution.problem, task=task)
        stderr = failure_output(execution.stderr.last_lines(), self._last_error)
        return Outcome(kind=Outcome.FAILED, reason=execution.problem, stderr=stderr, task=task)

    async def allow_user(self, user: str) -> None:
        await self._host.tools.allow_user(self._tools, user)

    def kill(self) -> None:
        self._execution.kill()

    def _power_cycle(self) -> bool:
        try:
            self._host.machine.power_cycle()
        except OSError as error:
            self._host.logs.uniter(self._unit, "ERROR", f"cannot reboot: {error}")
            return False
        self._host.logs.machine("INFO", f"rebooting, as {self._unit} asked")
        return True

    def storage_location(self, instance: str) -> Path:
        return self._host.mounts.location(queries.charm(self._job.state, self._step.charm), instance)

    async def fetch_resource(self, name: str) -> Path:
        filename = queries.charm(self._job.state, self._step.charm).resources[name].filename
        return await self._resources.fetch(name, filename, self._step.charm.resources[name])

    def _log_output(self, level: str, line: str) -> None:
        self._host.logs.add(names.unit_tag(self._unit), level, f"unit.{self._unit}.{self._step.hook}", line)

    def log(self, level: str, message: str) -> None:
        if level in ("ERROR", "CRITICAL"):
            self._last_error = message[-TAIL_BYTES:]
        if self._host.logs.wants(level, f"unit.{self._unit}.juju-log"):
            self._juju_log.add(level, clipped(message))

    def _log_end(self, outcome: Outcome, program: Program | None) -> None:
        log = functools.partial(self._host.logs.uniter, self._unit)
        hook = self._step.hook
        if outcome.kind == Outcome.INTERRUPTED:
            log("WARNING", f'"{hook}" was {outcome.reason}')
        elif self._is_task:
            what = f'action "{hook}"' if self._dispatch_path else "a command"
            reason = f": {outcome.reason}" if outcome.reason else ""
            log("INFO", f"ran {what} as task {self._step.task}{reason}")
        elif outcome.kind == Outcome.FAILED:
            log("ERROR", f'hook "{hook}" {_via(program)}failed: {outcome.reason}')
        elif program:
            log("INFO", f'ran "{hook}" hook {_via(program)}'.rstrip())


def _via(program: Program | None) -> str:
    """How the hook was started, in Juju's words, which log searches rely on."""
    if program is None:
        return ""
    return (
        "(via hook dispatching script: dispatch) "
        if program.script == "dispatch"
        else "(via explicit, bespoke hook script) "
    )
