"""Adding units, and deleting dying ones once their teardown has ended."""

from collections.abc import Sequence

from charmwire import machine_kinds, names
from charmwire.errors import InvalidInput, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.operator_pb2 import Added, AddUnitsRequest
from charmwire.v1.records_pb2 import Application, Machine, Ports, Relation, Unit, UnitState, WorkloadStatus
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress, Scope, Wake
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, leadership, left_storage, lookup, machines, storage, tasks, tombstones
from charmwire_controller.model.notes import note_fields
from charmwire_controller.model.secrets import records as secret_records

MAX_AT_ONCE = 10_000


def add_requested(txn: Txn, request: AddUnitsRequest) -> Added:
    application = lookup.application(txn, request.application)
    lookup.require_alive(application, "it", f"add units to {application.name}")
    if request.reuse_storage and request.attach_storage:
        raise InvalidInput(f"cannot add units to {application.name} with both named and reused storage; choose one")
    take_back, count = txn.savepoint(), request.count or 1
    added = add(txn, application, count, request.placements, request.attach_storage, reuse=request.reuse_storage)
    notes = left_storage.notes(txn)
    if request.reuse_storage and not notes:
        notes = [f"no removed unit of {application.name} left storage that the new units can take"]
    reply = Added(names=added, **note_fields([*notes, *machines.notes_on_new(txn)]))
    if request.dry_run:
        take_back()
    return reply


def add(
    txn: Txn,
    application: Application,
    count: int,
    placements: Sequence[str],
    attach: Sequence[str] = (),
    *,
    reuse: bool = False,
) -> list[str]:
    """Each unit goes on its placement, and on a new machine of the application's kind when those run out.

    With `reuse`, each takes the storage that a removed unit left, as far as there is any.
    """
    attempt = f"cannot add units to {application.name}"
    if application.subordinate:
        raise Refused(f"{attempt}: it is a subordinate; relate it to a principal application instead")
    if count > MAX_AT_ONCE:
        raise InvalidInput(f"{attempt}: {count} is more than the limit of {MAX_AT_ONCE} at once")
    if len(placements) > count:
        raise InvalidInput(
            f"{attempt}: there are {len(placements)} placements for {count}",
            Reason.TOO_MANY_PLACEMENTS,
            placements=len(placements),
        )
    if attach and count != 1:
        raise InvalidInput(f"{attempt}: existing storage can be attached to one unit only; add them one at a time")
    added, kind = [], application.machine_kind
    pool = left_storage.Pool(txn, application) if reuse else None
    for index in range(count):
        given = placements[index] if index < len(placements) else kind
        placement = (application.machine_kind or "new") if given in ("", "new") else given
        machine = queries.need(txn, Machine, machines.place(txn, placement, application))
        instances = [each.name for each in pool.take(machine.name)] if pool else attach
        added.append(_create(txn, application, machine.name, attach=instances).name)
        if names.is_valid("machine", placement):
            # A unit on somebody's host machine is no request for more of them.
            kind = kind or ("" if machine.traits.manual or machine.provider == machine_kinds.HOST else machine.provider)
        elif not kind or given not in ("", "new"):
            kind = machine.provider
    with txn.edit(application) as draft:
        draft.machine_kind = kind
    return added


def add_subordinate(txn: Txn, scope: Scope) -> None:
    """Give a principal unit that has entered a container-scoped relation its subordinate."""
    relation = txn.get(Relation, scope.relation)
    if relation is None or relation.waiting or queries.is_dying(relation):
        return
    subordinates, unit = [end for end in relation.ends if end.subordinate], queries.need(txn, Unit, scope.unit)
    if len(subordinates) != 1 or len(relation.ends) != 2 or unit.principal or queries.is_dying(unit):
        return
    wanted = subordinates[0]
    # A dying one counts: its successor waits until it has left the machine.
    if not any(each.application_id == wanted.application_id for each in txn.find(tables.SUBORDINATES_OF, unit.name)):
        application = queries.need(txn, Application, f"{wanted.application}/{wanted.application_id}")
        _create(txn, application, unit.machine, principal=unit.name)


def _create(txn: Txn, application: Application, machine: str, principal: str = "", attach: Sequence[str] = ()) -> Unit:
    with txn.edit(application) as draft:
        name = f"{application.name}/{draft.next_unit}"
        draft.next_unit += 1
    unit = Unit(
        id=counters.next_id(txn),
        name=name,
        application_id=application.id,
        machine=machine,
        principal=principal,
        created=txn.now,
        cause=txn.cause,
    )
    txn.put(unit)
    tombstones.emit_life(txn, "unit", name, "alive")
    charm = queries.charm(txn, application.charm)
    for instance in attach:
        storage.attach(txn, unit, charm, instance)
    if application.storage:
        storage.match_charm(txn, unit, application, charm)
    if not queries.leadership(txn, application.id).unit:
        leadership.appoint(txn, application, name)
    return unit


def is_torn_down(state: State, unit: Unit) -> bool:
    """Whether a dying unit has no hook left to run, or is to skip them."""
    if state.has(tables.SUBORDINATES_OF, unit.name):
        return False
    progress = queries.progress(state, unit)
    if unit.removal.forced or progress.removed:
        return True
    return not (queries.is_mid_step(progress) or progress.installed or progress.attached_storage)


def forget(txn: Txn, unit: Unit) -> None:
    """Delete all that is the unit's, but for its databags, which stay until others have seen it depart."""
    secret_records.forget_unit(txn, unit)
    for scope in txn.find(tables.SCOPES_OF_UNIT, unit.name):
        txn.delete_all([scope, *txn.find(tables.SEEN_IN_SCOPE, f"{unit.name}/{scope.relation}")])
    txn.delete_all([unit, *txn.find(tables.ENDPOINT_DEFAULTS_OF, unit.id), *txn.find(tables.TIES_OF_UNIT, unit.name)])
    for table in (Progress, Wake, OutOfBandWrites, UnitState, Ports):
        txn.delete(table, unit.name)
    txn.delete(WorkloadStatus, unit.id)
    tasks.end_all(txn, unit.name, f"unit {unit.name} was removed")
    storage.detach_or_destroy(txn, unit)
    tombstones.note_gone(txn, "unit", unit.name)
    machines.remove_if_unused(txn, unit.machine)
