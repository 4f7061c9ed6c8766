"""One unit's agent: choose a step, begin it, run it, commit it, and choose again."""

import asyncio
import contextlib
import functools
import logging

from charmwire import durations, settings, uniter
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Refused, TooLarge
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import Attempt, BeginStepRequest, FinishStepRequest, StepReply
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Outcome, Run, Step
from charmwire_agent.uniter import ties
from charmwire_agent.uniter.interface import Job, StepResult, StopRequest, Workspace
from charmwire_agent.uniter.machine import RESTARTED, RETRY_PAUSE, MachineAgent
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)


def wanted_unit(state: State, name: str) -> Unit | None:
    """The unit, unless it has gone or is to go without its hooks."""
    unit = state.get(Unit, name)
    return None if unit is None or unit.removal.forced else unit


class UnitLoop:
    def __init__(self, agent: MachineAgent, unit: Unit, workspace: Workspace) -> None:
        self._agent = agent
        self._view = agent.view
        self._name, self._id = unit.name, unit.id
        self._workspace = workspace
        self._wake = asyncio.Event()
        self._last_fetched = ""

    async def run(self) -> None:
        """Returns when the unit has gone or the agent is stopping."""
        if (unit := self._unit()) and not queries.progress(self._view.state, unit).HasField("running"):
            self._workspace.forget_saved()
        with self._view.watching(self._name, self._wake), contextlib.ExitStack() as ending:
            ending.callback(self._release_lock)
            while (unit := self._unit()) and not self._agent.stopping.is_set():
                try:
                    await self._advance(unit)
                except (Refused, NotFound) as error:
                    logger.debug("%s chose from records that have changed since: %s", self._name, error)
                    await self._sleep(RETRY_PAUSE)
                except CharmwireError as error:
                    self._agent.logs.uniter(self._name, "ERROR", f"cannot go on, and will try again: {error}")
                    await self._sleep(RETRY_PAUSE)

    def _unit(self) -> Unit | None:
        unit = wanted_unit(self._view.state, self._name)
        return unit if unit and unit.id == self._id else None

    async def _advance(self, unit: Unit) -> None:
        self._wake.clear()
        state, now = self._view.state, self._view.now()
        progress = queries.progress(state, unit)
        if progress.HasField("running"):
            await self._finish(self._recovered_outcome(progress.running))
        elif (step := uniter.next_step(state, unit, now)) is None:
            due = uniter.next_due(state, unit)
            await self._sleep(None if due is None else due - now if due > now else RETRY_PAUSE)
        elif not (step.silent or self._workspace.can_inspect(step) or self._last_fetched == step.charm.digest):
            await self._fetch(step.charm.digest)
        elif self._may_begin(step):
            await self._run_step(unit, step, progress.version)
        else:
            await wait_for_event(self._wake, None)

    async def _sleep(self, timeout: float | None) -> None:
        self._release_lock()
        await wait_for_event(self._wake, timeout)

    def _release_lock(self) -> None:
        self._agent.lock.leave(self._wake)

    async def _fetch(self, digest: str) -> None:
        """Download a charm outside the lock. If that fails, the step tries once more and fails with the reason."""
        self._release_lock()
        self._last_fetched = digest
        with contextlib.suppress(CharmwireError):
            await self._agent.host.fetch(digest)

    def _may_begin(self, step: Step) -> bool:
        task = self._view.state.get(Task, step.task) if step.kind == Step.TASK else None
        if (task and task.parallel) or not self._has_code(step):
            self._release_lock()
            return True
        return self._agent.lock.take(self._wake)

    def _has_code(self, step: Step) -> bool:
        if step.silent:
            return False
        if step.kind == Step.TASK or self._workspace.has_code(step):
            return True
        return (unit := self._unit()) is not None and queries.terminal_replaces_hook(self._view.state, unit, step)

    async def _run_step(self, unit: Unit, step: Step, version: int) -> None:
        absent = not step.silent and not self._has_code(step) and self._workspace.is_ready_for(step)
        request = BeginStepRequest(unit=unit.name, unit_id=unit.id, progress_version=version, step=step, absent=absent)
        with self._view.state.pinned() as state:
            reply = await self._agent.batcher.send(request)
            result = (
                await self._execute(Job(unit, step, reply.attempt, state, StopRequest())) if reply.attempt else None
            )
        if result is None:  # It is done already, or paused.
            await (
                self._catch_up(reply.progress_version) if reply.progress_version > version else self._sleep(RETRY_PAUSE)
            )
        elif self._unit():
            await self._save_and_finish(reply.attempt, result)

    async def _save_and_finish(self, attempt: int, result: StepResult) -> None:
        finish = FinishStepRequest(attempt=self._attempt(attempt), outcome=result.outcome)
        if result.reboot:
            await self._workspace.save(finish)
            # The next agent commits it, once the controller knows of the new boot. Until then the unit counts as
            # running, so the model cannot look settled before `start` is replayed.
            self._agent.stop()
            return
        # The copy on disk matters only while the commit is unacknowledged, so neither waits for the other.
        saving = asyncio.create_task(self._workspace.save(finish))
        try:
            await self._finish(finish)
        finally:
            await saving

    async def _execute(self, job: Job) -> StepResult:
        review = functools.partial(self._review, job, asyncio.get_running_loop().time())
        result = await self._agent.run_supervised(self._workspace.run(job), job.stop, self._wake, review)
        if result.outcome.kind == Outcome.FAILED and job.step.kind != Step.TASK:
            result.outcome.inputs = uniter.inputs_digest(job.state, job.unit)
        if not result.reboot and any(write.condition.check for write in result.outcome.writes.bags):
            await ties.observe_new(self._agent, job.unit.name, result.outcome.writes)
        return result

    def _review(self, job: Job, started: float) -> float | None:
        """Stop the job if it should end now. Returns how long it has left, if it has a limit."""
        progress = queries.progress(self._view.state, job.unit)
        if not self._unit():
            job.stop.request("the unit was removed")
        elif progress.version >= job.attempt and (progress.running.attempt != job.attempt or progress.running.cancel):
            job.stop.request("cancelled")
        elif job.step.kind == Step.TASK:
            return self._agent.review_task(job.step.task, job.stop)
        elif not job.stop.on_terminal and (limit := settings.seconds(queries.model(self._view.state), "hook-timeout")):
            if (left := started + limit - asyncio.get_running_loop().time()) > 0:
                return left
            job.stop.request(f"timed out after {durations.describe(limit)}")
        return None

    def _attempt(self, number: int) -> Attempt:
        return Attempt(unit=self._name, unit_id=self._id, attempt=number)

    def _recovered_outcome(self, run: Run) -> FinishStepRequest:
        """How a step ended that this loop is not running, and that the controller has not heard the end of."""
        attempt, saved = self._attempt(run.attempt), self._workspace.saved()
        if saved and saved.attempt == attempt:
            return saved
        self._agent.logs.uniter(self._name, "WARNING", f'"{run.step.hook}" was {RESTARTED}')
        outcome = Outcome(kind=Outcome.INTERRUPTED, reason=RESTARTED)
        if run.step.kind == Step.TASK:
            outcome.task.CopyFrom(TaskResult(failed=True, message=RESTARTED))
        return FinishStepRequest(attempt=attempt, outcome=outcome)

    async def _finish(self, finish: FinishStepRequest) -> None:
        try:
            reply = await self._commit(finish.attempt, finish.outcome)
        except (TooLarge, InvalidInput) as error:
            self._agent.logs.uniter(self._name, "ERROR", str(error))
            reply = await self._commit(finish.attempt, self._failed_commit(finish.outcome, str(error)))
        except (Refused, NotFound):
            self._workspace.forget_saved()
            raise
        self._workspace.forget_saved()
        await self._catch_up(reply.progress_version)

    async def _commit(self, attempt: Attempt, outcome: Outcome) -> StepReply:
        async with self._agent.logs.last_batch() as log:
            if not outcome.writes.ByteSize():
                # The next hook on this machine has nothing of ours to read, so its start can share our commit. It
                # still cannot run before that, since the batcher keeps the order.
                self._release_lock()
            return await self._agent.batcher.send(FinishStepRequest(attempt=attempt, outcome=outcome, log=log))

    def _failed_commit(self, outcome: Outcome, reason: str) -> Outcome:
        unit = self._unit()
        inputs = uniter.inputs_digest(self._view.state, unit) if unit else ""
        task = TaskResult(failed=True, message=reason) if outcome.HasField("task") else None
        return Outcome(kind=Outcome.FAILED, reason=reason, stderr=outcome.stderr, inputs=inputs, task=task)

    async def _catch_up(self, version: int) -> None:
        """Wait until the view shows our own write."""
        self._release_lock()
        listings = self._view.listings
        while (unit := self._unit()) and queries.progress(self._view.state, unit).version < version:
            if self._agent.stopping.is_set():
                return
            if self._view.listings != listings:
                # Either the listing is a moment older than our write, or a restored controller will never have it.
                await wait_for_event(self._wake, RETRY_PAUSE)
                return
            await wait_for_event(self._wake, None)
