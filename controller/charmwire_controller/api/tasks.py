"""The Tasks service: actions and exec commands."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from charmwire.errors import CharmwireError, PermissionDenied
from charmwire.state.snapshot import State
from charmwire.v1.operator_pb2 import EnqueueReply, EnqueueRequest, TaskList, TasksRequest
from charmwire.v1.records_pb2 import Task
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.connections import Connections
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import tasks
from charmwire_controller.views import redaction
from charmwire_controller.views.pacing import Pace


def routes(connections: Connections) -> Routes:
    return {
        "Tasks.Enqueue": Handler(_enqueue, "run"),
        "Tasks.List": Handler(_list_tasks),
        "Tasks.Cancel": Handler(_cancel, "cancel-task"),
        "Tasks.Watch": Handler(functools.partial(_watch, connections), "cancel-task"),
    }


async def _enqueue(call: ApiCall, request: EnqueueRequest) -> EnqueueReply:
    def work(txn: Txn) -> EnqueueReply:
        txn.cause.action = "run" if request.action else "exec"
        return tasks.enqueue(txn, request)

    return await call.change(work)


async def _list_tasks(call: ApiCall, request: TasksRequest) -> TaskList:
    state = await call.read()
    found = _find(call, state, request) if request.ids else sorted(state.all(Task), key=lambda task: task.id)
    return TaskList(tasks=found if call.may_write else map(redaction.task, found))


async def _cancel(call: ApiCall, request: TasksRequest) -> TaskList:
    return await call.change(
        lambda txn: TaskList(tasks=[tasks.cancel(txn, task) for task in _find(call, txn, request)])
    )


async def _watch(connections: Connections, call: ApiCall, request: TasksRequest) -> AsyncIterator[Task]:
    sent: dict[int, Task] = {}
    pace = Pace()
    try:
        async for state in call.follow([Task]):
            with pace.look():
                found = _find(call, state, request)
                changed = [task for task in found if sent.get(task.id) is not task and sent.get(task.id) != task]
            for task in changed:
                sent[task.id] = task
                yield task
            if not any(map(tasks.is_open, found)):
                return
            await pace.rest()
    except (asyncio.CancelledError, GeneratorExit):
        # When it is the controller that goes away, the caller comes back for the result.
        if request.cancel_on_disconnect and not connections.is_shutting_down:
            with contextlib.suppress(CharmwireError):
                await asyncio.shield(_cancel(call, request))
        raise


def _find(call: ApiCall, state: State, request: TasksRequest) -> list[Task]:
    return [_check_owner(call, tasks.find(state, number)) for number in dict.fromkeys(request.ids)]


def _check_owner(call: ApiCall, task: Task) -> Task:
    if call.is_machine and (task.action or task.machine != call.identity.name):
        raise PermissionDenied(f"permission denied: machine {call.identity.name} may only run commands on itself")
    return task
