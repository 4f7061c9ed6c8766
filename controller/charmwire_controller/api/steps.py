"""The Agent service's calls that begin and end steps, one at a time or in batches."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import cast

from charmwire.errors import CharmwireError, InvalidInput, TooLarge, Unavailable
from charmwire.state.snapshot import copy
from charmwire.uniter import reservations
from charmwire.v1.agent_pb2 import BeginStepRequest, FinishStepRequest, StepAnswers, StepCalls, StepReply
from charmwire.v1.common_pb2 import Cause
from charmwire.v1.records_pb2 import LogBatch
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.api import access, ties
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.connections import Connections
from charmwire_controller.db import journal, receipts
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import log_batches, machine_input
from charmwire_controller.model.hooks import steps

MAX_STEPS_AT_ONCE = 200
# So many steps that publish nothing make one change. Its reads and writes still fit a stock etcd's transaction.
_STEPS_A_CHANGE = 12
_METHODS = {"begin": "Agent.BeginStep", "confirm": "Agent.ConfirmStep", "finish": "Agent.FinishStep"}


def routes(connections: Connections) -> Routes:
    return {
        "Agent.BeginStep": Handler(_begin_step),
        "Agent.ConfirmStep": Write(steps.confirm, once=False),
        "Agent.FinishStep": Handler(functools.partial(_finish_step, connections)),
        "Agent.TakeSteps": Handler(_take_steps),
    }


async def _begin_step(call: ApiCall, request: BeginStepRequest) -> StepReply:
    return await call.change(_advance, call.identity.name, call.request.id, request, once=False)


async def _finish_step(connections: Connections, call: ApiCall, request: FinishStepRequest) -> StepReply:
    reply = await call.change(_advance, call.identity.name, call.request.id, request, once=False)
    ties.note_heartbeats(connections, call, request.attempt.unit, request.outcome.writes.bags)
    return reply


def _advance(txn: Txn, machine: str, request_id: str, request: BeginStepRequest | FinishStepRequest) -> StepReply:
    """These calls need no receipt. A unit makes one at a time, so a retry is of its latest; any older one is fenced."""
    unit = _unit_of(request)
    progress = txn.get(Progress, unit)
    if progress and progress.last_request == request_id:
        return StepReply(progress_version=progress.version, attempt=progress.running.attempt)
    if isinstance(request, BeginStepRequest):
        machine_input.check_step(txn.base, unit, request.step)
        return steps.begin(txn, request, request_id)
    checked = copy(request)
    checked.outcome.CopyFrom(machine_input.outcome(request.outcome))
    del checked.next[reservations.MAX_SERIES :]
    for step in checked.next:
        machine_input.check_step(txn.base, unit, step)
    reply = steps.finish(txn, checked, request_id)
    if request.log.lines:
        log_batches.store(txn, machine_input.log_batch(txn.base, machine, request.log, txn.now))
    return reply


def _unit_of(request: BeginStepRequest | FinishStepRequest) -> str:
    return request.unit if isinstance(request, BeginStepRequest) else request.attempt.unit


async def _take_steps(call: ApiCall, request: StepCalls) -> StepAnswers:
    """Each step is checked and journaled as a call of its own. They queue for the store together, after the log."""
    if len(request.calls) > MAX_STEPS_AT_ONCE:
        raise InvalidInput(f"cannot take more than {MAX_STEPS_AT_ONCE} steps in one call")
    work = [_store_log(call, request.log)] if request.log.lines else []
    for is_light, alike in itertools.groupby(request.calls, _is_light):
        while group := list(itertools.islice(alike, _STEPS_A_CHANGE if is_light else 1)):
            work.append(_take_together(call, group) if len(group) > 1 else _take_alone(call, group[0]))
    return _joined(await asyncio.gather(*work, return_exceptions=True)) if len(work) != 1 else await work[0]


def _is_light(each: StepCalls.Call) -> bool:
    outcome = each.finish.outcome
    return each.HasField("begin") or (
        each.HasField("finish") and not (outcome.writes.ByteSize() or outcome.HasField("task"))
    )


async def _take_together(call: ApiCall, group: Sequence[StepCalls.Call]) -> StepAnswers:
    """One change costs much less than several. If any step is refused, each is taken alone instead."""
    requests: list[tuple[str, BeginStepRequest | FinishStepRequest]] = []
    for each in group:
        kind = "begin" if each.HasField("begin") else "finish"
        request_id = each.request_id or f"{call.database.random.getrandbits(128):032x}"
        request = getattr(each, kind)
        known_as = receipts.Request(call.receipt_keys, call.identity.id, _METHODS[kind], request_id, request).id
        requests.append((known_as, request))

    def work(txn: Txn) -> StepAnswers:
        reply, change, actor = StepAnswers(), txn.change, txn.cause.actor
        for request_id, request in requests:
            change.cause = Cause(actor=actor, entry=change.new_token())
            reply.answers.add(reply=_advance(txn, call.identity.name, request_id, request))
            journal.record(txn, change.cause.entry)
            for partition in change.partitions.values():
                partition.events.clear()
        return reply

    confined = dataclasses.replace(call, target=access.Target("", units=[_unit_of(each) for _, each in requests]))
    try:
        return await confined.change(work, once=False)
    except Unavailable:
        raise
    except CharmwireError:
        return _joined(await asyncio.gather(*(_take_alone(call, each) for each in group), return_exceptions=True))


async def _take_alone(call: ApiCall, each: StepCalls.Call) -> StepAnswers:
    kind, answers = each.WhichOneof("request") or "finish", StepAnswers()
    try:
        reply = await call.dispatch(_METHODS[kind], call.identity.id, each.request_id, getattr(each, kind))
    except Unavailable:
        raise  # The agent sends them all again, and their ids make each apply once.
    except CharmwireError as error:
        answers.answers.add(code=error.code, error=str(error), reason=error.reason, facts=error.facts)
    else:
        answers.answers.add(reply=cast(StepReply, reply))
    return answers


async def _store_log(call: ApiCall, batch: LogBatch) -> StepAnswers:
    """Lines that cannot be stored must not fail the steps that they came with."""
    with contextlib.suppress(InvalidInput, TooLarge):
        await call.dispatch("Agent.Log", call.identity.id, batch.id, batch)
    return StepAnswers()


def _joined(parts: Sequence[StepAnswers | BaseException]) -> StepAnswers:
    whole = StepAnswers()
    for part in parts:
        if isinstance(part, BaseException):
            raise part
        whole.MergeFrom(part)
    return whole
