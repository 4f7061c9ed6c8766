"""The hook tools that the controller answers: those that act at once, or need more than an agent may see."""

from charmwire import limits, names
from charmwire.errors import InvalidInput, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1 import agent_pb2 as agent
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import LeaderSettings, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import OutOfBandWrites, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags, fencing, leadership, links, tasks, ties, workload
from charmwire_controller.model.hooks import steps

CHARM_STATES = ("maintenance", "blocked", "waiting", "active")


def order_write(state: State, request: agent.OrderWriteRequest) -> agent.OrderWriteReply:
    unit, _ = fencing.current(state, request.attempt)
    overtakes = state.get(OutOfBandWrites, unit.name)
    if request.expect:
        earlier = databags.net_effect(state, unit, ties.as_visible(state, unit, request.earlier), overtakes)
        if request.write.application:
            leadership.require(state, unit, "write relation settings")
        databags.check_expected(state, unit, request.write, request.expect, earlier)
    return agent.OrderWriteReply(order=overtakes.count if overtakes else 0)


def starts_race_with_heartbeat(state: State, request: agent.OrderWriteRequest) -> bool:
    unit, _ = fencing.current(state, request.attempt)
    overtakes = state.get(OutOfBandWrites, unit.name)
    return not (overtakes and overtakes.races_heartbeat) and ties.has_ttl(state, unit, request.keys)


def order_write_against_heartbeat(txn: Txn, request: agent.OrderWriteRequest) -> agent.OrderWriteReply:
    """From here to the hook's end, the unit's heartbeats are counted, so that a later one wins over this write."""
    reply = order_write(txn, request)
    with txn.edit(OutOfBandWrites(unit=request.attempt.unit)) as overtakes:
        overtakes.races_heartbeat = True
    return reply


def hold_leadership(txn: Txn, attempt: agent.Attempt) -> agent.HoldLeadershipReply:
    unit, _ = fencing.act_in(txn, attempt)
    current = queries.leadership(txn, unit.application_id)
    if current.unit == unit.name:
        leadership.hold(txn, unit)
    return agent.HoldLeadershipReply(leader=current.unit == unit.name, epoch=current.epoch)


def set_leader_settings(txn: Txn, request: agent.SetLeaderSettingsRequest) -> LeaderSettings:
    unit, _ = fencing.act_in(txn, request.attempt)
    leadership.require(txn, unit, "write leadership settings")
    with txn.edit(LeaderSettings(application_id=unit.application_id)) as settings:
        if databags.merge(settings.values, request.values):
            settings.version += 1
            settings.cause.CopyFrom(txn.cause)
        limits.check_map_size("the leader settings", settings.values)
    return LeaderSettings(version=settings.version) if request.omit_values else settings


def set_status(txn: Txn, request: agent.SetStatusRequest) -> Notes:
    unit, _ = fencing.act_in(txn, request.attempt)
    if request.state not in CHARM_STATES:
        raise InvalidInput(f"invalid status {names.quote(request.state)}; use one of {', '.join(CHARM_STATES)}")
    if request.application:
        leadership.require(txn, unit, "set the application's status")
    owner = databags.owner_for(unit, request.application)
    shown = txn.get(WorkloadStatus, owner.id) or WorkloadStatus()
    if (shown.state, shown.message) != (request.state, request.message):  # Most hooks repeat it, and store nothing.
        steps.confirm(txn, agent.ConfirmStepRequest(attempt=request.attempt, start=request.start))
    workload.set_status(txn, owner.name, owner.id, request.state, request.message, by_charm=True)
    return Notes()


def set_workload_version(txn: Txn, request: agent.SetWorkloadVersionRequest) -> Notes:
    unit, _ = fencing.act_in(txn, request.attempt)
    with txn.edit(WorkloadStatus(owner_id=unit.id, state="unknown", since=txn.now)) as status:
        status.workload_version = request.version[: workload.MESSAGE_LENGTH]
    return Notes()


def log_task(txn: Txn, request: agent.LogTaskRequest) -> Notes:
    _, run = fencing.act_in(txn, request.attempt)
    if run.step.kind != Step.TASK:
        raise Refused("not running an action")
    tasks.log(txn, tasks.find(txn, run.step.task), request.text)
    return Notes()


def unit_status(state: State, unit: Unit) -> WorkloadStatus:
    return state.get(WorkloadStatus, unit.id) or WorkloadStatus(owner_id=unit.id, state="waiting", since=unit.created)


def goal_state(state: State, attempt: agent.Attempt) -> agent.GoalState:
    caller, _ = fencing.current(state, attempt)

    def units_of(application_id: int) -> dict[str, agent.GoalState.Entry]:
        units = state.find(tables.UNITS_OF_APPLICATION, application_id)
        return {unit.name: _goal(state, unit) for unit in units if unit.principal in ("", caller.name)}

    goal = agent.GoalState(units=units_of(caller.application_id))
    for side in queries.sides(state, caller):
        # As in Juju, a consumer is told only the offer's URL, and an offered application nothing of its consumers.
        if not (side.is_peer or links.is_offered(relation := side.relation)):
            status = "dying" if queries.is_dying(relation) else "suspended" if queries.is_closed(relation) else "joined"
            name = links.stand_in(state, relation).url if side.remote.remote else side.remote.application
            members = {name: agent.GoalState.Entry(status=status, since=relation.removal.since or caller.created)}
            members |= units_of(side.remote.application_id)
            goal.relations[side.endpoint].MergeFrom(agent.GoalState.Members(members=members))
    return goal


def _goal(state: State, unit: Unit) -> agent.GoalState.Entry:
    if queries.is_dying(unit):
        return agent.GoalState.Entry(status="dying", since=unit.removal.since)
    status = unit_status(state, unit)
    return agent.GoalState.Entry(status=status.state, since=status.since)
