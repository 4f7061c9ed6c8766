"""The Agent service: a machine's feed of records, its units' steps, and the hook tools that take effect at once."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import cast

from google.protobuf.message import Message

from charmwire.errors import CharmwireError, InvalidInput, PermissionDenied, TooLarge, Unavailable
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot, copy
from charmwire.uniter import reservations
from charmwire.v1.agent_pb2 import (
    Attempt,
    BeginStepRequest,
    Delta,
    FinishStepRequest,
    GetStatusReply,
    Heartbeat,
    OrderWriteReply,
    OrderWriteRequest,
    StepAnswers,
    StepCalls,
    StepReply,
    UpdateMachineTaskRequest,
)
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import ControllerRun, LogBatch, Task, WorkloadStatus
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.api import ties
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.db.txn import Txn
from charmwire_controller.feed import AgentFeed, AgentSession
from charmwire_controller.model import fencing, log_batches, machine_input, machines, tasks
from charmwire_controller.model.hooks import steps, tools
from charmwire_controller.views import workload
from charmwire_host.supervision import wait_for_event

MAX_STEPS_AT_ONCE = 200
_STEP_METHODS = {"begin": "Agent.BeginStep", "confirm": "Agent.ConfirmStep", "finish": "Agent.FinishStep"}


def routes(this: ControllerRun, feed: AgentFeed, connections: Connections) -> Routes:
    return {
        "Agent.OrderWrite": Handler(_order_write),
        "Agent.SetLeaderSettings": Write(tools.set_leader_settings),
        "Agent.HoldLeadership": Write(tools.hold_leadership, once=False),
        "Agent.SetStatus": Write(tools.set_status),
        "Agent.SetWorkloadVersion": Write(tools.set_workload_version),
        "Agent.GetGoalState": Read(tools.goal_state),
        "Agent.LogTask": Write(tools.log_task),
        "Agent.BeginStep": Handler(_begin_step),
        "Agent.ConfirmStep": Write(steps.confirm, once=False),
        "Agent.FinishStep": Handler(functools.partial(_finish_step, connections)),
        "Agent.TakeSteps": Handler(_take_steps),
        "Agent.Connect": Handler(functools.partial(_connect, this, feed, connections), "connect"),
        "Agent.GetStatus": Read(_get_status),
        "Agent.UpdateMachineTask": Handler(_update_machine_task, "exec"),
        "Agent.Log": Handler(_log),
    }


async def _begin_step(call: ApiCall, request: BeginStepRequest) -> StepReply:
    def work(txn: Txn) -> StepReply:
        machine_input.check_step(txn.base, request.unit, request.step)
        return steps.begin(txn, request)

    return await _advance(call, request.unit, work)


async def _finish_step(connections: Connections, call: ApiCall, request: FinishStepRequest) -> StepReply:
    checked = copy(request)
    del checked.next[reservations.MAX_SERIES :]
    checked.outcome.CopyFrom(machine_input.outcome(request.outcome))

    def work(txn: Txn) -> StepReply:
        for step in checked.next:
            machine_input.check_step(txn.base, request.attempt.unit, step)
        if request.HasField("log"):
            checked.log.CopyFrom(machine_input.log_batch(txn.base, call.identity.name, request.log, txn.now))
        return steps.finish(txn, checked)

    reply = await _advance(call, request.attempt.unit, work)
    ties.note_heartbeats(connections, call, request.attempt.unit, checked.outcome.writes.bags)
    return reply


async def _order_write(call: ApiCall, request: OrderWriteRequest) -> OrderWriteReply:
    """A read, unless the hook is the first to compete with a heartbeat."""
    state = await call.read()
    if tools.starts_race_with_heartbeat(state, request):
        return await call.change(tools.order_write_against_heartbeat, request, once=False)
    return tools.order_write(state, request)


async def _advance(call: ApiCall, unit: str, step: Callable[[Txn], StepReply]) -> StepReply:
    """These calls need no receipt. A unit makes one at a time, so a retry is of its latest; any older one is fenced."""
    request_id = call.request.id

    def work(txn: Txn) -> StepReply:
        progress = txn.get(Progress, unit)
        if progress and progress.last_request == request_id:
            return StepReply(progress_version=progress.version, attempt=progress.running.attempt)
        reply = step(txn)
        with txn.edit(Progress(unit=unit)) as advanced:
            advanced.last_request = request_id
        return reply

    return await call.change(work, once=False)


async def _take_steps(call: ApiCall, request: StepCalls) -> StepAnswers:
    """Each is admitted and journaled as a call of its own. They queue for the store together, in their order."""
    if len(request.calls) > MAX_STEPS_AT_ONCE:
        raise InvalidInput(f"cannot take more than {MAX_STEPS_AT_ONCE} steps in one call")

    def start(each: StepCalls.Call) -> Awaitable[Message]:
        kind = each.WhichOneof("request") or "finish"
        return call.dispatch(_STEP_METHODS[kind], call.identity.id, each.request_id, getattr(each, kind))

    logging = [_log_or_drop(call, request.log)] if request.log.lines else []
    results = await asyncio.gather(*logging, *map(start, request.calls), return_exceptions=True)
    if logging and (error := results.pop(0)):
        raise cast(BaseException, error)
    reply = StepAnswers()
    for result in results:
        match result:
            case StepReply():
                reply.answers.add(reply=result)
            case CharmwireError() if not isinstance(result, Unavailable):
                reply.answers.add(code=result.code, error=str(result), reason=result.reason, facts=result.facts)
            case BaseException():
                raise result  # The agent sends them all again, and their ids make each apply once.
    return reply


async def _log_or_drop(call: ApiCall, batch: LogBatch) -> None:
    """Lines that cannot be stored must not fail the steps that they came with."""
    with contextlib.suppress(InvalidInput, TooLarge):
        await call.dispatch("Agent.Log", call.identity.id, call.request_id, batch)


async def _connect(
    this: ControllerRun, feed: AgentFeed, connections: Connections, call: ApiCall, heartbeats: AsyncIterator[Heartbeat]
) -> AsyncIterator[Delta]:
    database = call.database
    heartbeats = aiter(heartbeats)
    hello = await anext(heartbeats, None)
    if hello is None or not hello.HasField("facts"):
        raise InvalidInput("an agent's first message must carry its facts")
    facts = machine_input.facts(hello.facts)
    token = f"{database.random.getrandbits(128):032x}"
    session = AgentSession(
        token, call.identity.model, call.identity.name, database.now(), reads_format_2=hello.reads_format_2
    )
    feed.open(session)
    listener = asyncio.create_task(_listen(call, session, heartbeats), name=f"heartbeats of {session.machine}")
    try:
        await call.change(machines.agent_connected, session.machine, token, this, facts, once=False)
        complete = True
        while not session.ended:
            messages = feed.drain(session)
            messages[0].complete = complete
            if complete or session.owes_answer:
                controllers = database.partition(tables.SHARED).all(ControllerRun)
                messages[-1].controllers.extend(sorted(each.address for each in controllers))
            complete = session.owes_answer = False
            for message in messages:
                if message.ByteSize():
                    message.now = database.now()
                    yield message
            await wait_for_event(session.wake, None)
        raise Unavailable("the controller has not heard from this agent in time")
    finally:
        listener.cancel()
        feed.close(session)
        connections.note_end()


async def _listen(call: ApiCall, session: AgentSession, heartbeats: AsyncIterator[Heartbeat]) -> None:
    try:
        async for _ in heartbeats:
            session.last_heard, session.owes_answer = call.database.now(), True
            session.wake.set()
    finally:
        session.end()


def _get_status(state: Snapshot, attempt: Attempt) -> GetStatusReply:
    unit, _ = fencing.current(state, attempt)
    reply = GetStatusReply(unit=tools.unit_status(state, unit))
    if queries.is_leader(state, unit):
        shown = workload.application_status(state, queries.application_of(state, unit))
        reply.application.CopyFrom(
            WorkloadStatus(owner_id=unit.application_id, state=shown.state, message=shown.message, since=shown.since)
        )
        for each in state.find(tables.UNITS_OF_APPLICATION, unit.application_id):
            reply.units[each.name].CopyFrom(tools.unit_status(state, each))
    return reply


async def _update_machine_task(call: ApiCall, request: UpdateMachineTaskRequest) -> Task:
    def work(txn: Txn) -> Task:
        task = tasks.find(txn, request.task)
        if task.unit or task.machine != call.identity.name:
            raise PermissionDenied(f"permission denied: task {task.id} is not for machine {call.identity.name}")
        if request.HasField("result"):
            return tasks.finish(txn, task, machine_input.task_result(request.result))
        return tasks.start(txn, task)

    return await call.change(work)


async def _log(call: ApiCall, batch: LogBatch) -> Notes:
    def work(txn: Txn) -> Notes:
        log_batches.store(txn, machine_input.log_batch(txn.base, call.identity.name, batch, txn.now))
        return Notes()

    return await call.change(work)
