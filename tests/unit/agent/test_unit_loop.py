"""The unit loops, with the test as their controller and their machine."""

import asyncio

import pytest

from charmwire import uniter
from charmwire.errors import Reason, Refused, TooLarge
from charmwire.uniter import reservations
from charmwire.v1.agent_pb2 import Attempt, FinishStepRequest, StepAnswers, StepReply
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import (
    Application,
    Archive,
    Gate,
    LeaderSettings,
    Leadership,
    Model,
    Removal,
    Task,
    TaskResult,
    Unit,
    UnitState,
)
from charmwire.v1.steps_pb2 import Outcome, Pause, Progress, Run, Step, Writes
from charmwire_agent.connection.logs import Logs
from charmwire_agent.uniter import loop
from charmwire_agent.uniter.interface import StepResult
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_agent.uniter.supervisor import Supervisor

CHARM = CharmRef(digest="d")
INSTALL = Step(kind=Step.INSTALL, hook="install", charm=CHARM)
WROTE = Outcome(kind=Outcome.SUCCEEDED, writes=Writes(state={"a": "b"}))


def unit(number, **fields):
    return Unit(id=10 + number, name=f"db/{number}", application_id=1, machine="0", **fields)


class Machine:
    """The host, and every unit's workspace. A job runs until it is stopped or the test gives its result."""

    def __init__(self):
        self.jobs, self.results, self.removed = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
        self.has_hooks, self.on_disk, self.old_units = True, None, []

    def units(self):
        return self.old_units

    async def open(self, unit):
        return self

    async def remove(self, unit):
        self.removed.put_nowait(unit)

    def collect(self, state):
        pass

    def can_inspect(self, step):
        return True

    is_ready_for = can_inspect

    def has_code(self, step):
        return self.has_hooks

    async def run(self, job):
        self.jobs.put_nowait(job)
        given, stopped = map(asyncio.ensure_future, (self.results.get(), job.stop.requested.wait()))
        try:
            await asyncio.wait([given, stopped], return_when=asyncio.FIRST_COMPLETED)
            kind = Outcome.INTERRUPTED if job.stop.interrupted else Outcome.FAILED
            return given.result() if given.done() else StepResult(Outcome(kind=kind, reason=job.stop.reason))
        finally:
            given.cancel()
            stopped.cancel()

    async def save(self, finish, *, sync=False):
        self.on_disk = finish

    def saved(self):
        return self.on_disk

    def forget_saved(self):
        self.on_disk = None


@pytest.fixture
async def machine(stage):
    machine = Machine()
    stage.show(Model(name="m"), Application(id=1, name="db", charm=CHARM), Archive(digest="d"), unit(0))
    machine.agent = MachineAgent(stage.link, stage.view, Logs(stage.link, stage.view), machine)
    machine.start = lambda: stage.start(Supervisor(machine.agent).run())
    return machine


class Asked:
    """A call that holds one request."""

    def __init__(self, call, kind):
        (only,) = call.request.calls
        assert only.WhichOneof("request") == kind, only
        self.request, self._call = getattr(only, kind), call

    def answer(self, answer):
        if isinstance(answer, StepReply):
            fields = {"reply": answer}
        else:
            fields = {"code": answer.code, "error": str(answer), "reason": answer.reason}
        self._call.answer(StepAnswers(answers=[fields]))


async def asked(stage, kind):
    return Asked(await stage.expect("Agent.TakeSteps"), kind)


async def begin(stage, machine):
    (await asked(stage, "begin")).answer(StepReply(progress_version=1, attempt=1))
    job = await machine.jobs.get()
    stage.show(Progress(unit=job.unit.name, version=1, running=Run(step=job.step, attempt=1), charm=CHARM))
    return job


async def test_hooks_take_turns_and_each_reads_one_snapshot(stage, machine):
    stage.show(unit(1))
    machine.start()
    job = await begin(stage, machine)
    stage.show(UnitState(unit="db/0", values={"late": "yes"}))
    assert job.state.get(UnitState, "db/0") is None and await stage.is_quiet()

    machine.results.put_nowait(StepResult(WROTE))
    finish = await asked(stage, "finish")
    assert finish.request.outcome == machine.on_disk.outcome == WROTE
    stage.show(Progress(unit="db/0", version=2, installed=True, charm=CHARM))
    finish.answer(StepReply(progress_version=2))
    assert (await asked(stage, "begin")).request.unit == "db/1"
    assert machine.on_disk is None and await stage.is_quiet()


async def test_the_end_of_a_hook_that_wrote_nothing_goes_with_the_next_start(stage, machine):
    stage.show(unit(1))
    machine.start()
    await begin(stage, machine)
    machine.results.put_nowait(StepResult(Outcome()))
    call = await stage.expect("Agent.TakeSteps")
    ending, starting = call.request.calls
    assert (ending.finish.attempt.unit, starting.begin.unit) == ("db/0", "db/1")
    assert ending.request_id != starting.request_id and await stage.is_quiet() and machine.jobs.empty()

    answers = [{"code": TooLarge.code, "error": "too big"}, {"reply": StepReply(progress_version=1, attempt=1)}]
    call.answer(StepAnswers(answers=answers))
    assert (await asked(stage, "finish")).request.outcome.reason == "too big"
    assert (await machine.jobs.get()).unit.name == "db/1"


async def reserve_next(stage, machine):
    """Run install, and grant the hook that its commit asks for. Returns the progress that says so."""
    machine.start()
    await begin(stage, machine)
    machine.results.put_nowait(StepResult(WROTE))
    finish = await asked(stage, "finish")
    assert (finish.request.next[0].hook, finish.request.progress_version) == ("leader-settings-changed", 1)
    finish.answer(StepReply(progress_version=2, attempt=2))
    assert await stage.is_quiet() and machine.jobs.empty(), "it waits for a view that has the last hook's writes"
    run = Run(step=finish.request.next[0], attempt=2, reserved=True)
    return Progress(unit="db/0", version=2, installed=True, charm=CHARM, running=run)


async def test_a_hook_reserved_in_the_last_commit_starts_without_a_call_and_is_confirmed_if_it_lasts(stage, machine):
    stage.show(await reserve_next(stage, machine), UnitState(unit="db/0", values={"a": "b"}))
    job = await machine.jobs.get()
    assert job.attempt == 2 and job.state.get(UnitState, "db/0") and stage.calls.empty()
    assert (await asked(stage, "confirm")).request.start == job.start


NEWS = {
    "a breakpoint": Gate(id=1, target="*", hook="*"),
    "its removal": unit(0, removal=Removal()),
    "that it leads": Leadership(application_id=1, unit="db/0", epoch=1),
    "newer settings": LeaderSettings(application_id=1, version=1),
}


@pytest.mark.parametrize("news", NEWS.values(), ids=NEWS.keys())
async def test_a_reserved_hook_is_given_back_on_news_of(stage, machine, news):
    stage.show(await reserve_next(stage, machine), news)
    assert (await asked(stage, "finish")).request.outcome.kind == Outcome.NOT_STARTED and machine.jobs.empty()


async def test_a_reserved_hook_is_given_back_once_its_lease_is_over(stage, machine, monkeypatch):
    monkeypatch.setattr(reservations, "LEASE", 0)
    machine.start()
    await begin(stage, machine)
    machine.results.put_nowait(StepResult(WROTE))
    (await asked(stage, "finish")).answer(StepReply(progress_version=2, attempt=2))
    assert (await asked(stage, "finish")).request.outcome.kind == Outcome.NOT_STARTED and machine.jobs.empty()


async def test_a_parallel_task_and_a_missing_hook_need_no_lock(stage, machine):
    machine.start()
    await begin(stage, machine)
    machine.old_units = ["db/1"]
    stage.show(unit(1), Progress(unit="db/1", installed=True, charm=CHARM, leader_settings_version=0))
    assert await stage.is_quiet()
    stage.show(Task(id=5, unit="db/1", command="true", parallel=True))
    call = await asked(stage, "begin")
    assert call.request.step.task == 5
    call.answer(StepReply(progress_version=1, attempt=1))
    machine.has_hooks = False
    stage.show(unit(2))
    assert (await asked(stage, "begin")).request.absent


async def test_a_stale_or_paused_step_waits_for_news_without_the_lock(stage, machine):
    stage.show(unit(1))
    machine.start()
    (await asked(stage, "begin")).answer(Refused("stale"))
    (await asked(stage, "begin")).answer(StepReply(progress_version=1))
    stage.show(Progress(unit="db/1", version=1, pause=Pause(step=INSTALL)))
    assert await stage.is_quiet() and machine.jobs.empty()
    stage.show(Progress(unit="db/0", version=4))
    assert (await asked(stage, "begin")).request.progress_version == 4


@pytest.mark.parametrize(("saved", "kind"), [(3, Outcome.SUCCEEDED), (2, Outcome.INTERRUPTED)])
async def test_a_restart_resends_only_the_outcome_of_the_running_attempt(stage, machine, saved, kind):
    stage.show(Progress(unit="db/0", version=3, running=Run(step=INSTALL, attempt=3)))
    machine.on_disk = FinishStepRequest(attempt=Attempt(unit="db/0", unit_id=10, attempt=saved), outcome=WROTE)
    machine.start()
    request = (await asked(stage, "finish")).request
    assert (request.attempt.attempt, request.outcome.kind) == (3, kind)


async def test_a_commit_that_is_too_large_fails_the_hook(stage, machine):
    machine.start()
    await begin(stage, machine)
    machine.results.put_nowait(StepResult(WROTE))
    (await asked(stage, "finish")).answer(TooLarge("too big"))
    outcome = (await asked(stage, "finish")).request.outcome
    inputs = uniter.inputs_digest(stage.view.state, unit(0))
    assert outcome == Outcome(kind=Outcome.FAILED, reason="too big", inputs=inputs)


@pytest.mark.parametrize("kind", [Outcome.SUCCEEDED, Outcome.NOT_STARTED])
async def test_a_full_store_fails_no_hook_that_has_nothing_to_store(stage, machine, monkeypatch, kind):
    monkeypatch.setattr(loop, "RETRY_PAUSE", 0)
    if kind == Outcome.NOT_STARTED:
        stage.show(await reserve_next(stage, machine), NEWS["a breakpoint"])
    else:
        machine.start()
        await begin(stage, machine)
        machine.results.put_nowait(StepResult(Outcome(kind=kind)))
    (await asked(stage, "finish")).answer(TooLarge("it is full", Reason.STORE_FULL))
    assert (await asked(stage, "finish")).request.outcome.kind == kind


STOPS = {
    "cancelled": Progress(unit="db/0", version=2, running=Run(attempt=1, cancel=True)),
    "timed out after 10ms": Model(settings={"hook-timeout": Value(text="10ms")}),
}


@pytest.mark.parametrize(("reason", "record"), STOPS.items(), ids=STOPS.keys())
async def test_a_running_hook_is_stopped(stage, machine, reason, record):
    machine.start()
    await begin(stage, machine)
    stage.show(record)
    assert (await asked(stage, "finish")).request.outcome.reason == reason


async def test_units_that_have_gone_are_cleared_away(stage, machine):
    machine.old_units = ["db/0", "db/7"]
    machine.start()
    job = await begin(stage, machine)
    assert await machine.removed.get() == "db/7"
    stage.show(unit(0, removal=Removal(forced=True)))
    assert await machine.removed.get() == "db/0"
    assert job.stop.requested.is_set() and await stage.is_quiet()


async def test_a_reboot_leaves_the_commit_to_the_next_agent(stage, machine):
    supervising = machine.start()
    await begin(stage, machine)
    machine.results.put_nowait(StepResult(WROTE, reboot=True))
    await supervising
    assert machine.on_disk.outcome == WROTE and await stage.is_quiet()


async def test_a_bare_command_found_running_fails_and_never_runs_again(stage, machine):
    stage.show(Task(id=5, machine="0", command="true", state=Task.RUNNING), deleted=[unit(0)])
    machine.start()
    result = (await stage.expect("Agent.UpdateMachineTask")).request.result
    assert result == TaskResult(failed=True, message="interrupted: the agent restarted")


async def test_the_machines_own_commands_take_turns_with_its_units(stage, machine):
    first, second = (Task(id=number, machine="0", command="true") for number in (5, 6))
    stage.show(first, second, deleted=[unit(0)])
    machine.start()
    call = await stage.expect("Agent.UpdateMachineTask")
    stage.show(unit(0))
    assert call.request.task == 5 and await stage.is_quiet()
    stage.show(deleted=[first])
    call.answer(Refused("it was cancelled"))
    await begin(stage, machine)
    assert await stage.is_quiet()
    machine.results.put_nowait(StepResult(Outcome()))
    calls = [await stage.calls.get(), await stage.calls.get()]
    assert {each.method for each in calls} == {"Agent.TakeSteps", "Agent.UpdateMachineTask"}
