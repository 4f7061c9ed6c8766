"""One unit's agent: choose a step, begin it, run it, commit it, and choose again.

A hook is begun in one of two ways. The unit takes the machine's lock, asks, and runs it on the answer. Or it reserves
the hook, in the commit of its last one or while it queues among quick ones, and runs it when the lock comes.
"""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import logging

from charmwire import durations, settings, uniter
from charmwire.errors import CharmwireError, InvalidInput, NotFound, Reason, Refused, TooLarge
from charmwire.state import queries
from charmwire.state.snapshot import Overlay, State, copy
from charmwire.uniter import reservations
from charmwire.uniter.progress import find_run, runs, scope_changes
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.agent_pb2 import (
    Attempt,
    BeginStepRequest,
    ConfirmStepRequest,
    FinishStepRequest,
    ReservedStart,
    StepReply,
)
from charmwire.v1.records_pb2 import Task, TaskResult, Unit
from charmwire.v1.steps_pb2 import Outcome, Progress, Scope, Step
from charmwire_agent.uniter import ties
from charmwire_agent.uniter.interface import Job, StepResult, StopRequest, Workspace
from charmwire_agent.uniter.machine import RESTARTED, RETRY_PAUSE, MachineAgent
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

# A reserved hook that lasts this long has its start journaled at once. A quicker one's goes with its end.
CONFIRM_AFTER = 0.1

# How a step ended, and whether the machine is to reboot.
_Ending = tuple[FinishStepRequest, bool]


@dataclasses.dataclass(frozen=True)
class _Reservation:
    attempt: int
    # By the event loop's clock, counted from before it was asked for.
    expires: float
    # `View.news` when the hooks were chosen.
    news: int


def wanted_unit(state: State, name: str) -> Unit | None:
    """The unit, unless it has gone or is to go without its hooks."""
    unit = state.get(Unit, name)
    return None if unit is None or unit.removal.forced else unit


def _has_writes(finish: FinishStepRequest) -> bool:
    return finish.outcome.writes.ByteSize() > 0


def _has_result(finish: FinishStepRequest) -> bool:
    return _has_writes(finish) or finish.outcome.HasField("task")


def _is_to_blame(finish: FinishStepRequest, refusal: CharmwireError) -> bool:
    """Whether the step has failed. A full store says nothing about one that asks it to keep nothing."""
    is_full = refusal.reason in (Reason.STORE_FULL, Reason.STORE_FULL_UNMAINTAINED)
    return finish.outcome.kind != Outcome.NOT_STARTED and (_has_result(finish) or not is_full)


class UnitLoop:
    def __init__(self, agent: MachineAgent, unit: Unit, workspace: Workspace) -> None:
        self._agent = agent
        self._view = agent.view
        self._name, self._id = unit.name, unit.id
        self._workspace = workspace
        self._wake = asyncio.Event()
        self._last_fetched = ""
        self._reservation: _Reservation | None = None
        # A hook was given back or not reserved. The next is begun under the lock, where nothing can overtake it.
        self._must_ask = False
        # How many hooks in a row were quiet: quick and successful, with no write and no call. A series is no longer.
        self._quiet_streak = 0
        # The step that waits for the lock, and the news and the version of the progress that it was chosen from.
        self._queued: tuple[Step, int, int] | None = None

    async def run(self) -> None:
        """Returns when the unit has gone or the agent is stopping."""
        if (unit := self._unit()) and not queries.progress(self._view.state, unit).HasField("running"):
            self._workspace.forget_saved()
        with self._view.watching(self._name, self._wake), contextlib.ExitStack() as ending:
            ending.callback(self._release_lock)
            while (unit := self._unit()) and (self._reservation or not self._agent.stopping.is_set()):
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
        if self._reservation:
            await self._await_turn(unit, progress, self._reservation)
        elif progress.HasField("running"):
            await self._finish(self._recovered_outcome(progress))
        elif (step := self._choose(unit, progress, now)) is None:
            due = uniter.next_due(state, unit)
            await self._sleep(None if due is None else due - now if due > now else RETRY_PAUSE)
        elif not (step.silent or self._workspace.can_inspect(step) or self._last_fetched == step.charm.digest):
            await self._fetch(step.charm.digest)
        elif self._may_begin(step):
            await self._begin(unit, step, progress.version)
        elif self._may_reserve(unit, step):
            await self._reserve(step, progress.version)
        else:
            self._queued = step, self._view.news(self._name), progress.version
            await wait_for_event(self._wake, None)

    def _choose(self, unit: Unit, progress: Progress, now: float) -> Step | None:
        queued, self._queued = self._queued, None
        if queued and queued[1:] == (self._view.news(self._name), progress.version):
            return queued[0]
        return uniter.next_step(self._view.state, unit, now)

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

    def _may_reserve(self, unit: Unit, step: Step) -> bool:
        is_near = not self._must_ask and self._agent.lock.is_near(self._wake)
        return is_near and reservations.may_start(UnitView(self._view.state, unit), step)

    async def _begin(self, unit: Unit, step: Step, version: int) -> None:
        self._must_ask = False
        absent = not step.silent and not self._has_code(step) and self._workspace.is_ready_for(step)
        request = BeginStepRequest(unit=unit.name, unit_id=unit.id, progress_version=version, step=step, absent=absent)
        with self._view.state.pinned() as state:
            reply = await self._send(request)
            ended = await self._run(Job(unit, step, reply.attempt, state, StopRequest())) if reply.attempt else None
        if ended:
            await self._save_and_finish(*ended)
        elif reply.progress_version > version:  # It is done already, or paused.
            await self._catch_up(reply.progress_version)
        else:
            await self._sleep(RETRY_PAUSE)

    async def _reserve(self, step: Step, version: int) -> None:
        try:
            await self._send(
                BeginStepRequest(unit=self._name, unit_id=self._id, progress_version=version, step=step, reserve=True)
            )
        except Refused:
            self._must_ask = True

    async def _send(self, request: BeginStepRequest | FinishStepRequest) -> StepReply:
        expires, news = asyncio.get_running_loop().time() + reservations.LEASE, self._view.news(self._name)
        reply = await self._agent.batcher.send(request, self._wake)
        if reply.attempt and (request.reserve if isinstance(request, BeginStepRequest) else request.next):
            self._reservation = _Reservation(reply.attempt, expires, news)
        return reply

    async def _await_turn(self, unit: Unit, progress: Progress, reservation: _Reservation) -> None:
        """Run the reserved hook, wait for it, or give it back. It reads a view that holds all earlier commits."""
        lock, run = self._agent.lock, progress.running
        left = reservation.expires - asyncio.get_running_loop().time()
        is_usable = left > 0 and not (lock.is_stalled or self._agent.stopping.is_set())
        if is_usable and not (lock.take(self._wake) and progress.version >= reservation.attempt):
            await wait_for_event(self._wake, left)
            return
        self._reservation = None
        is_usable = is_usable and run.attempt == reservation.attempt and not run.cancel
        if is_usable and reservations.may_start(UnitView(self._view.state, unit), run.step):
            with self._view.state.pinned() as state:
                ended = await self._run_series(unit, progress, reservation, Overlay(state))
            await self._save_and_finish(*ended)
        else:
            self._must_ask = True
            outcome = Outcome(kind=Outcome.NOT_STARTED)
            await self._save_and_finish(FinishStepRequest(attempt=self._attempt(reservation.attempt), outcome=outcome))

    async def _run_series(self, unit: Unit, progress: Progress, reservation: _Reservation, state: Overlay) -> _Ending:
        """Run the reserved hooks while they are quiet. Each reads the records as the earlier ones leave them."""
        start, series = ReservedStart(), runs(progress)
        for run, following in itertools.zip_longest(series, series[1:]):
            start.time = self._view.now()
            finish, reboot = await self._run(Job(unit, run.step, run.attempt, state, StopRequest(), start))
            if following is None or not (self._quiet_streak and self._is_undisturbed(unit, progress, reservation)):
                break
            start.earlier.add(time=start.time, duration=finish.duration)
            scope = queries.need(state, Scope, f"{unit.name}/{run.step.relation}")
            for (table, key), record in scope_changes(scope, run.step, run.attempt).items():
                state.set(table, key, record)
            # Should the agent die in the next hook, this tells its successor how far the series had come.
            outcome = Outcome(kind=Outcome.INTERRUPTED, reason=RESTARTED)
            marker = FinishStepRequest(attempt=self._attempt(following.attempt), outcome=outcome, start=start)
            marker.start.time = self._view.now()
            # Other hooks are just due again. A member that left meanwhile would have joined, and never depart.
            await self._workspace.save(marker, sync=following.step.kind == Step.RELATION_JOINED)
            if not self._is_undisturbed(unit, progress, reservation):
                break
        return finish, reboot

    def _is_undisturbed(self, unit: Unit, progress: Progress, reservation: _Reservation) -> bool:
        """Whether the next hook of a series is still the one that the unit would choose, and may start."""
        return (
            asyncio.get_running_loop().time() < reservation.expires
            and not (self._agent.lock.is_contended or self._agent.stopping.is_set())
            and self._view.news(self._name) == reservation.news
            and queries.progress(self._view.state, unit).version == progress.version
        )

    async def _run(self, job: Job) -> _Ending:
        loop, link = asyncio.get_running_loop(), self._agent.link
        began, calls = loop.time(), link.side_calls
        timer = loop.call_later(CONFIRM_AFTER, self._confirm, job) if job.start is not None else None
        try:
            with self._agent.lock.timing(self._wake):
                result = await self._execute(job)
        finally:
            if timer:
                timer.cancel()
        finish = FinishStepRequest(
            attempt=self._attempt(job.attempt), outcome=result.outcome, start=job.start, duration=loop.time() - began
        )
        # With room to spare, since a timer can fire early and a confirmation ends the series.
        is_quick = finish.duration < 0.8 * CONFIRM_AFTER
        is_quiet = result.outcome.kind == Outcome.SUCCEEDED and not (result.reboot or _has_writes(finish))
        self._quiet_streak = self._quiet_streak + 1 if is_quick and is_quiet and link.side_calls == calls else 0
        return finish, result.reboot

    def _confirm(self, job: Job) -> None:
        """The answer does not matter: the hook's end says all this again."""
        self._agent.batcher.submit(ConfirmStepRequest(attempt=self._attempt(job.attempt), start=job.start), self._wake)

    async def _save_and_finish(self, finish: FinishStepRequest, reboot: bool = False) -> None:
        if (unit := self._unit()) is None:
            return
        if reboot:
            await self._workspace.save(finish, sync=True)
            # The next agent commits it, once the controller knows of the new boot. Until then the unit counts as
            # running, so the model cannot look settled before `start` is replayed.
            self._agent.stop()
        elif _has_result(finish):
            # The copy on disk matters only while the commit is unacknowledged, so neither waits for the other.
            saving = asyncio.create_task(self._workspace.save(finish, sync=True))
            try:
                await self._finish(finish, unit)
            finally:
                await saving
        else:
            await self._workspace.save(finish)  # After a power cut, the hook runs again.
            await self._finish(finish, unit)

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
        elif progress.version >= job.attempt and (find_run(progress, job.attempt) is None or progress.running.cancel):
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

    def _recovered_outcome(self, progress: Progress) -> FinishStepRequest:
        """How a step ended that this loop is not running, and that the controller has not heard the end of."""
        run, saved = progress.running, self._workspace.saved()
        if saved and any(saved.attempt == self._attempt(each.attempt) for each in runs(progress)):
            return saved
        self._agent.logs.uniter(self._name, "WARNING", f'"{run.step.hook}" was {RESTARTED}')
        outcome = Outcome(kind=Outcome.INTERRUPTED, reason=RESTARTED)
        if run.step.kind == Step.TASK:
            outcome.task.CopyFrom(TaskResult(failed=True, message=RESTARTED))
        return FinishStepRequest(attempt=self._attempt(run.attempt), outcome=outcome)

    async def _finish(self, finish: FinishStepRequest, going_on: Unit | None = None) -> None:
        """With `going_on`, the unit's next hook may be reserved in the same call."""
        if not _has_writes(finish):
            self._release_lock()  # The next hook on this machine has nothing of ours to wait for.
        try:
            reply = await self._send(self._with_next(finish, going_on) if going_on else finish)
        except (TooLarge, InvalidInput) as error:
            if not _is_to_blame(finish, error):
                raise
            self._agent.logs.uniter(self._name, "ERROR", str(error))
            failed = copy(finish)
            failed.outcome.CopyFrom(self._failed_commit(finish.outcome, str(error)))
            reply = await self._send(failed)
        except (Refused, NotFound):
            self._workspace.forget_saved()
            raise
        self._workspace.forget_saved()
        if not self._reservation:
            await self._catch_up(reply.progress_version)

    def _with_next(self, finish: FinishStepRequest, unit: Unit) -> FinishStepRequest:
        """Name the unit's next hooks, if they can be told already and its turn at the lock is at hand."""
        state, lock = self._view.state, self._agent.lock
        has_no_room = lock.is_contended if lock.holder is self._wake else not lock.has_room
        if finish.outcome.kind != Outcome.SUCCEEDED or has_no_room or self._agent.stopping.is_set():
            return finish
        most = min(self._quiet_streak, lock.hooks_in_horizon, reservations.MAX_SERIES) if lock.holder is None else 1
        chosen = reservations.following(state, unit, finish.attempt.attempt, self._view.now(), most, lock.crowd)
        can_run = (self._workspace.can_inspect, self._workspace.has_code)
        if not (series := list(itertools.takewhile(lambda step: all(can(step) for can in can_run), chosen))):
            return finish
        lock.take(self._wake)
        both = FinishStepRequest(next=series, progress_version=queries.progress(state, unit).version)
        both.MergeFrom(finish)
        return both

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
