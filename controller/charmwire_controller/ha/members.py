"""The controllers that are wanted. Only records change here: ctl and agents start the processes."""

from collections.abc import Callable, Collection, Sequence

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.controller_pb2 import EnableHaReply, EnableHaRequest
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun, Counter, Machine, Presence
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, lookup

WANTED = 3
_COUNTER = "controller"


def in_order(shared: State) -> list[ControllerMember]:
    return sorted(shared.all(ControllerMember), key=lambda member: names.natural(member.name))


def enable(shared: Txn, request: EnableHaRequest, this: str, down: Collection[str]) -> EnableHaReply:
    """Want three controllers. `this` is the one that is asked, and `down` those whose etcd member does not serve."""
    if not shared.all(ControllerMember):
        shared.put(ControllerMember(name=this))
        shared.put(Counter(name=_COUNTER, next=max(counters.peek_number(shared, _COUNTER), int(this) + 1)))
    retiring = _retire(shared, request.replace, down)
    staying = [member for member in in_order(shared) if not member.retiring]
    missing = WANTED - len(staying)
    if request.machines:
        added = _add_on_machines(shared, request, staying, missing)
    elif missing and not request.at_home:
        raise Refused("cannot add controllers on this computer: it has none", Reason.NO_CONTROLLER_HERE)
    else:
        added = [shared.put(ControllerMember(name=_new_name(shared))) for _ in range(missing)]
    if retiring and not any(not member.machine for member in (*staying, *added)):
        for member in (member for member in retiring if not member.machine and is_running(shared, member)):
            raise Refused(
                f"cannot move controller {member.name} to a machine: the home's machines need one in the home"
            )
    return EnableHaReply(added=added, retiring=retiring)


def is_running(shared: State, member: ControllerMember) -> bool:
    run = shared.get(ControllerRun, member.name)
    return run is not None and not run.lost


def down(shared: State, healthy_endpoints: Collection[str]) -> set[str]:
    """The members that add nothing to a quorum: by their etcd if they have one, else by their process."""
    return {
        member.name
        for member in shared.all(ControllerMember)
        if not (member.store_url in healthy_endpoints if member.store_url else is_running(shared, member))
    }


def can_go(shared: State, member: ControllerMember, down: Collection[str]) -> bool:
    """Whether most of the other voters are up, so that they still have a quorum without it."""
    voters = [other for other in shared.all(ControllerMember) if other.joined and other.name != member.name]
    return 2 * sum(other.name not in down for other in voters) > len(voters)


def awaits_successor(shared: State, member: ControllerMember, down: Collection[str]) -> bool:
    """Whether it was replaced while it works. It then stays until the new one has joined, which may never happen."""
    is_working = member.retiring and member.joined and member.name not in down
    return is_working and any(not (other.joined or other.retiring) for other in shared.all(ControllerMember))


def leaving(partition: Callable[[str], State]) -> list[ControllerMember]:
    """The members that were replaced, and those whose machine is being removed."""

    def is_leaving(member: ControllerMember) -> bool:
        machine = partition(member.model).get(Machine, member.machine) if member.machine else Machine()
        return member.retiring or machine is None or queries.is_dying(machine)

    return [member for member in in_order(partition(SHARED)) if is_leaving(member)]


def release(shared: Txn, name: str) -> None:
    """Forget a controller whose member has left etcd. Its agent, if it has one, takes that as the word to end it."""
    member = shared.get(ControllerMember, name) or ControllerMember()
    shared.delete(ControllerMember, name)
    shared.delete(ControllerRun, name)
    if member.machine and (machine := (model := shared.change.partition(member.model)).get(Machine, member.machine)):
        with model.edit(machine) as draft:
            draft.controller = ""


def release_others(shared: Txn, survivor: str) -> None:
    for member in in_order(shared):
        if member.name != survivor:
            release(shared, member.name)
        else:
            with shared.edit(member) as draft:
                draft.retiring = False


def _new_name(shared: Txn) -> str:
    return str(counters.next_number(shared, _COUNTER))


def _retire(shared: Txn, given: Sequence[str], down: Collection[str]) -> list[ControllerMember]:
    retiring = []
    for name in dict.fromkeys(given):
        if member := shared.get(ControllerMember, name):
            with shared.edit(member) as draft:
                draft.retiring = True
            retiring.append(draft)
        elif not (name.isascii() and name.isdigit() and int(name) < counters.peek_number(shared, _COUNTER)):
            known = names.listing(member.name for member in in_order(shared))
            raise NotFound(f"there is no controller {names.quote(name)}; the controllers are {known}")
    voters = [member for member in shared.all(ControllerMember) if member.joined and not member.retiring]
    up = [member for member in voters if member.name not in down and is_running(shared, member)]
    if retiring and 2 * len(up) <= len(voters):
        raise Refused(
            f"cannot replace controller {names.listing(member.name for member in retiring)}: too few others are "
            "running to carry on",
            Reason.TOO_FEW_CONTROLLERS,
        )
    return retiring


def _add_on_machines(
    shared: Txn, request: EnableHaRequest, staying: Sequence[ControllerMember], missing: int
) -> list[ControllerMember]:
    partition = shared.change.partition
    model = partition(lookup.model_uuid(partition, request.machines_model, shared.change.user))
    placed = {member.machine for member in staying if member.model == model.name}
    new = [name for name in dict.fromkeys(request.machines) if name not in placed]
    if not missing and new:
        raise Refused(
            f"cannot add a controller on machine {names.quote(new[0])}: there are three", Reason.ENOUGH_CONTROLLERS
        )
    if len(new) != missing:
        raise InvalidInput(
            f"cannot have three controllers: that takes {missing} more, and the request names {len(new)}",
            Reason.WRONG_MACHINE_COUNT,
            missing=missing,
            named=len(new),
        )
    added = []
    for name in new:
        with model.edit(_suitable(model, name)) as machine:
            machine.controller, machine.automatic = _new_name(shared), False
        added.append(shared.put(ControllerMember(name=machine.controller, model=model.name, machine=machine.name)))
    return added


def _suitable(model: State, name: str) -> Machine:
    machine = lookup.machine(model, name)
    attempt = f"put a controller on machine {machine.name}"
    lookup.require_alive(machine, "it", attempt)
    if not machine.traits.manual:
        raise Refused(
            f"cannot {attempt}: it is on the controller's own host", Reason.MACHINE_NOT_REMOTE, machine=machine.name
        )
    if machine.controller:
        raise Refused(f"cannot {attempt}: it still has controller {machine.controller}; replace that one first")
    if not (model.get(Presence, machine.name) or Presence()).connected:
        raise Refused(
            f"cannot {attempt}: its agent is not connected", Reason.MACHINE_DISCONNECTED, machine=machine.name
        )
    return machine


def other_runs(shared: State, this: ControllerRun) -> list[ControllerRun]:
    """The latest run of every other controller, lost or not, by name."""
    runs = (run for run in shared.all(ControllerRun) if run.controller != this.controller)
    return sorted(runs, key=lambda run: run.controller)
