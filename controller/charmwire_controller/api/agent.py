"""The Agent service: a machine's feed of records, its units' steps, and the hook tools that take effect at once."""

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import cast

from charmwire.errors import CharmwireError, InvalidInput, PermissionDenied, Unavailable
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot
from charmwire.v1.agent_pb2 import (
    Attempt,
    Delta,
    GetStatusReply,
    Heartbeat,
    OrderWriteReply,
    OrderWriteRequest,
    StepAnswers,
    StepCalls,
    UpdateMachineTaskRequest,
)
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import ControllerRun, LogBatch, Task, WorkloadStatus
from charmwire_controller.api import steps
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.db.txn import Txn
from charmwire_controller.feed import AgentFeed, AgentSession
from charmwire_controller.model import fencing, log_batches, machine_input, machines, tasks
from charmwire_controller.model.hooks import tools
from charmwire_controller.views import workload
from charmwire_controller.views.pacing import Turnstile
from charmwire_host.supervision import wait_for_event


def routes(this: ControllerRun, feed: AgentFeed, connections: Connections) -> Routes:
    return {
        "Agent.OrderWrite": Handler(_order_write),
        "Agent.SetLeaderSettings": Write(tools.set_leader_settings),
        "Agent.HoldLeadership": Write(tools.hold_leadership, once=False),
        "Agent.SetStatus": Write(tools.set_status),
        "Agent.SetWorkloadVersion": Write(tools.set_workload_version),
        "Agent.GetGoalState": Read(tools.goal_state),
        "Agent.LogTask": Write(tools.log_task),
        **steps.routes(connections),
        "Agent.Connect": Handler(functools.partial(_connect, this, feed, connections, Turnstile()), "connect"),
        "Agent.GetStatus": Read(_get_status),
        "Agent.UpdateMachineTask": Handler(_update_machine_task, "exec"),
        "Agent.Log": Handler(_log),
    }


async def _order_write(call: ApiCall, request: OrderWriteRequest) -> OrderWriteReply:
    """A read, unless the hook is the first to compete with a heartbeat."""
    state = await call.read()
    if tools.starts_race_with_heartbeat(state, request):
        return await call.change(tools.order_write_against_heartbeat, request, once=False)
    return tools.order_write(state, request)


async def _connect(
    this: ControllerRun,
    feed: AgentFeed,
    connections: Connections,
    turnstile: Turnstile,
    call: ApiCall,
    heartbeats: AsyncIterator[Heartbeat],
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
    listener = asyncio.create_task(
        _listen(call, session, turnstile, heartbeats), name=f"heartbeats of {session.machine}"
    )
    try:
        await call.change(machines.agent_connected, session.machine, token, this, facts, once=False)
        complete = True
        while not session.ended:
            # The changes that steps make wait for their answer, so that one message carries both.
            if complete or session.owes_answer or session.steps is None or session.steps.done():
                if session.dirty or session.resubscribe:
                    await turnstile.enter(session.model)
                for message in _next_messages(feed, call, session, complete):
                    message.now = database.now()
                    yield message
                complete = False
            await wait_for_event(session.wake, None)
        raise Unavailable("the controller has not heard from this agent in time")
    finally:
        listener.cancel()
        if session.steps:
            session.steps.cancel()
        feed.close(session)
        connections.note_end()


def _next_messages(feed: AgentFeed, call: ApiCall, session: AgentSession, complete: bool) -> list[Delta]:
    messages = feed.drain(session)
    messages[0].complete = complete
    if complete or session.owes_answer:
        controllers = call.database.partition(tables.SHARED).all(ControllerRun)
        messages[-1].controllers.extend(sorted(each.address for each in controllers))
    session.owes_answer = False
    if session.steps and session.steps.done():
        messages[-1].answers.CopyFrom(session.steps.result())
        session.steps = None
    return [message for message in messages if message.ByteSize()]


async def _listen(
    call: ApiCall, session: AgentSession, turnstile: Turnstile, heartbeats: AsyncIterator[Heartbeat]
) -> None:
    try:
        async for heartbeat in heartbeats:
            session.last_heard = call.database.now()
            if not heartbeat.HasField("steps"):
                session.owes_answer = True
                session.wake.set()
            elif session.steps is None:
                session.steps = asyncio.create_task(_take_steps(call, turnstile, heartbeat.steps), name="steps")
                session.steps.add_done_callback(lambda _: session.wake.set())
            else:
                return  # It has not waited for the last answer.
    finally:
        session.end()


async def _take_steps(call: ApiCall, turnstile: Turnstile, calls: StepCalls) -> StepAnswers:
    await turnstile.enter(call.identity.model)
    try:
        return cast(StepAnswers, await call.dispatch("Agent.TakeSteps", call.identity.id, "", calls))
    except CharmwireError:
        return StepAnswers()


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
