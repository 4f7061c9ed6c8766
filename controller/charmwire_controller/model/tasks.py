"""Actions and exec commands: queued, run once, and kept for a while with their results."""

import math
from collections.abc import Iterator

from charmwire import names
from charmwire.charm import actions
from charmwire.errors import InvalidInput, NotFound, Reason, Refused, TooLarge
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Value
from charmwire.v1.events_pb2 import Event, TaskChanged
from charmwire.v1.operator_pb2 import EnqueueReply, EnqueueRequest
from charmwire.v1.records_pb2 import Machine, Task, TaskResult, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, lookup, out_of_band
from charmwire_controller.model.timing import Timing

ENDED_KEPT = 500
ENDED_BYTES_KEPT = 32 * 2**20
LOG_LINES_KEPT = 500
LOG_LINE_LENGTH = 2000
# For one unit or machine.
MAX_OPEN = 1000
# Of one request's tasks together.
MAX_ENQUEUED_BYTES = 64 * 2**20
# Each costs a search for the name that was meant.
MAX_UNKNOWN_TARGETS = 10
# Each costs a look at the relation's other side.
MAX_TARGETS_IN_RELATION = 20


def is_open(task: Task) -> bool:
    return task.state in (Task.PENDING, Task.RUNNING)


def find(state: State, number: int) -> Task:
    task = state.get(Task, number)
    if task is None:
        raise NotFound(f"task {number} not found", Reason.TASK_NOT_FOUND, task=number)
    return task


def enqueue(txn: Txn, request: EnqueueRequest) -> EnqueueReply:
    if bool(request.action) == bool(request.command):
        raise InvalidInput("a task needs either an action or a command")
    if not (math.isfinite(request.timeout) and request.timeout >= 0):
        raise InvalidInput("a task's time-out must be 0s or more")
    if "\0" in request.command:
        raise InvalidInput("cannot run a command that holds a NUL character; leave it out")
    if request.remote_unit:
        names.check("unit", request.remote_unit)
    reply = EnqueueReply()
    targets = {type(each).__name__ + each.name: each for each in _targets(txn, request, reply)}.values()
    if len(targets) * (len(request.command) + request.parameters.ByteSize()) > MAX_ENQUEUED_BYTES:
        raise TooLarge(f"cannot queue more than {MAX_ENQUEUED_BYTES >> 20} MiB of tasks at once; name fewer units")
    if request.relation and len(targets) > MAX_TARGETS_IN_RELATION:
        raise InvalidInput(f"cannot run in a relation on more than {MAX_TARGETS_IN_RELATION} units at once; name fewer")
    drafts = []
    checked: dict[str, Value | str] = {}
    for target in targets:
        # Unguarded, or every task that starts or ends would send this change round again.
        if len(txn.base.find(tables.OPEN_TASKS_OF, target.name)) >= MAX_OPEN:
            raise Refused(
                f"cannot queue a task for {target.name}: {MAX_OPEN} are waiting",
                Reason.TOO_MANY_TASKS,
                target=target.name,
            )
        try:
            drafts.append(_for_target(txn, request, target, checked))
        except (NotFound, InvalidInput) as error:
            reply.refusals.append(str(error))
    if drafts:
        _trim(txn)
        reply.operation = counters.next_number(txn, "task", first=1)
    for task in drafts:
        task.id, task.operation = counters.next_number(txn, "task"), reply.operation
        task.enqueued, task.deadline = txn.now, request.timeout and txn.now + request.timeout
        task.cause.CopyFrom(txn.cause)
        _emit(txn, txn.put(task))
        reply.tasks.append(task)
    return reply


def start(txn: Txn, task: Task) -> Task:
    if task.state != Task.PENDING:
        raise Refused(f"task {task.id} is no longer pending")
    with txn.edit(task) as draft:
        draft.state, draft.started = Task.RUNNING, txn.now
    _emit(txn, draft)
    return draft


def finish(txn: Txn, task: Task, result: TaskResult) -> Task:
    """A command that ran to its end has completed whatever its exit code; an action must also succeed."""
    if not is_open(task):
        return task
    ran = result.HasField("return_code") and not result.failed
    if ran and not (result.return_code and (task.action or task.aborting)):
        return _end(txn, task, Task.COMPLETED, result)
    return _end(txn, task, Task.ABORTED if task.aborting else Task.FAILED, result)


def log(txn: Txn, task: Task, text: str) -> None:
    with txn.edit(task) as draft:
        draft.log.add(time=txn.now, text=text[:LOG_LINE_LENGTH])
        del draft.log[:-LOG_LINES_KEPT]


def cancel(txn: Txn, task: Task) -> Task:
    if task.state == Task.PENDING:
        return _end(txn, task, Task.CANCELLED, TaskResult(message="cancelled before it started"))
    with txn.edit(task) as draft:
        draft.aborting |= task.state == Task.RUNNING
    return draft


def end_all(txn: Txn, target: str, why: str) -> None:
    for task in txn.find(tables.OPEN_TASKS_OF, target):
        _end(txn, task, Task.CANCELLED if task.state == Task.PENDING else Task.FAILED, TaskResult(message=why))


def expire(txn: Txn, task: Task, timing: Timing) -> None:
    """Cancel a pending task at its deadline, since it may have no agent. The agent ends a running one."""
    if timing.has_passed(task.deadline):
        _end(txn, task, Task.CANCELLED, TaskResult(message="timed out before it started"))


def _targets(state: State, request: EnqueueRequest, reply: EnqueueReply) -> Iterator[Unit | Machine]:
    def units_of(name: str) -> list[Unit]:
        found = state.find(tables.UNITS_OF_APPLICATION, lookup.application(state, name).id)
        if not found:
            raise NotFound(f"application {names.quote(name)} has no units")
        return sorted(found, key=lambda unit: unit.id)

    for kind, wanted in (("unit", request.units), ("application", request.applications), ("machine", request.machines)):
        for name in dict.fromkeys(wanted):
            try:
                if kind == "application":
                    yield from units_of(name)
                else:
                    yield lookup.unit(state, name) if kind == "unit" else lookup.machine(state, name)
            except NotFound as error:
                reply.refusals.append(str(error))
            if len(reply.refusals) > MAX_UNKNOWN_TARGETS:
                raise NotFound(
                    f"nothing was queued: more than {MAX_UNKNOWN_TARGETS} targets are unknown: {reply.refusals[0]}"
                )
    if request.all_machines:
        yield from sorted(state.all(Machine), key=lambda machine: int(machine.name))


def _for_target(state: State, request: EnqueueRequest, target: Unit | Machine, checked: dict[str, Value | str]) -> Task:
    """`checked` remembers for each charm the parameters with its defaults, or the words of its refusal."""
    if isinstance(target, Machine):
        if request.action:
            raise InvalidInput(f"cannot run an action on machine {target.name}; name a unit")
        return Task(machine=target.name, command=request.command, parallel=request.parallel)
    task = Task(unit=target.name, machine=target.machine, command=request.command, parallel=request.parallel)
    if request.relation:
        side = out_of_band.find_side(state, target, request.relation)
        task.relation, task.remote_unit = side.id, _remote_unit(state, request, target, side)
    if request.action:
        charm = queries.application_of(state, target).charm
        declared = queries.charm(state, charm).actions
        if request.action not in declared:
            if charm.digest not in checked:
                checked[charm.digest] = names.suggestion(request.action, declared)
            hint = checked[charm.digest]
            raise NotFound(f"action {names.quote(request.action)} not defined on unit {names.quote(target.name)}{hint}")
        action = declared[request.action]
        task.action, task.parallel = request.action, action.parallel and not action.execution_group
        if charm.digest not in checked:
            try:
                checked[charm.digest] = actions.parameters(action, request.parameters)
            except InvalidInput as error:
                checked[charm.digest] = str(error)
        if isinstance(parameters := checked[charm.digest], str):
            raise InvalidInput(parameters)
        task.parameters.CopyFrom(parameters)
    return task


def _remote_unit(state: State, request: EnqueueRequest, unit: Unit, side: queries.Side) -> str:
    other = side.remote.application
    if request.remote_application not in ("", other):
        raise InvalidInput(f"relation {side.id} is with {other}, not {names.quote(request.remote_application)}")
    if request.force_remote_unit:
        return request.remote_unit
    members = out_of_band.remote_units(state, unit, side)
    if request.remote_unit and request.remote_unit not in members:
        raise NotFound(
            f"unknown remote unit {names.quote(request.remote_unit)}: relation {side.id} has "
            f"{names.listing(members) if members else 'none'}; pass --force-remote-unit to use it anyway"
        )
    return request.remote_unit or (members[0] if len(members) == 1 and not request.remote_application else "")


def _end(txn: Txn, task: Task, state: Task.State.ValueType, result: TaskResult) -> Task:
    with txn.edit(task) as draft:
        draft.state, draft.completed = state, txn.now
        draft.result.CopyFrom(result)
    _emit(txn, draft)
    return draft


def _emit(txn: Txn, task: Task) -> None:
    change = TaskChanged(task=task.id, state=task.state)
    application = names.application_of(task.unit)
    txn.emit(Event(application=application, unit=task.unit, machine=task.machine, task_changed=change))


def _trim(txn: Txn) -> None:
    """Unguarded on purpose: an ended task never changes, and a running one must not hold up a new one."""
    ended = sorted((task for task in txn.base.all(Task) if not is_open(task)), key=lambda task: -task.id)
    size = 0
    for position, task in enumerate(ended):
        size += task.ByteSize()
        # Whoever waits for a task gets a minute to fetch its result.
        if (position >= ENDED_KEPT or size > ENDED_BYTES_KEPT) and task.completed < txn.now - 60:
            txn.delete(Task, task.id)
