"""Rolling refresh: a gate before upgrade-charm that admits a few units at a time."""

import math

from charmwire import names, uniter
from charmwire.errors import InvalidInput
from charmwire.state import queries, tables
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.records_pb2 import Application, Gate, Rollout, Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import bookkeeping
from charmwire_controller.model.timing import Timing

# A unit that a chatty relation keeps busy is never idle. It counts as settled this many steps after upgrade-charm.
BUSY_STEPS = 20


def replace(txn: Txn, application: Application, batch: int, pause: float) -> None:
    """Supersede the application's rollout, with a new one or with none."""
    txn.delete_all(gate for gate in txn.all(Gate) if gate.rollout.application_id == application.id)
    if not (math.isfinite(pause) and pause >= 0) or (pause and not batch):
        raise InvalidInput("a pause is the time between batches; give a batch size and a pause of 0s or more")
    if batch:
        rollout = Rollout(
            application_id=application.id,
            batch=batch,
            pause=pause,
            first_new_unit_id=bookkeeping.peek_number(txn, "id"),
        )
        number = bookkeeping.next_number(txn, "gate", first=1)
        txn.put(Gate(id=number, target=application.name, hook="upgrade-charm", rollout=rollout, cause=txn.cause))


def advance(txn: Txn, gate: Gate, timing: Timing) -> None:
    rollout = gate.rollout
    application = txn.get(Application, f"{gate.target}/{rollout.application_id}")
    if application is None or queries.is_dying(application):
        txn.delete(Gate, gate.id)
        return
    admitted = [unit for name in rollout.admitted if (unit := txn.get(Unit, name)) and not queries.is_dying(unit)]
    well = all(_is_well(txn, unit, application) for unit in admitted)
    ready = well and all(_is_settled(txn, unit) for unit in admitted)
    with txn.edit(gate) as draft:
        # Only trouble starts the pause again. If any hook did, update-status could keep a long one from ending.
        if not well:
            draft.rollout.ready_since = 0
        elif ready and not rollout.ready_since:
            draft.rollout.ready_since = txn.now
        if not ready or (admitted and not timing.has_passed(draft.rollout.ready_since + rollout.pause)):
            return
        waiting = _in_order(txn, application)
        followers = [unit.name for unit in waiting if not queries.is_leader(txn, unit)]
        draft.rollout.admitted[:] = followers[: rollout.batch]
        draft.rollout.ready_since = 0
    if len(waiting) == len(draft.rollout.admitted) or not followers:
        txn.delete(Gate, gate.id)


def _in_order(txn: Txn, application: Application) -> list[Unit]:
    """The units yet to upgrade. Those in error come first: the new charm may be their cure."""
    behind = [
        (not progress.HasField("failure"), names.unit_number(unit.name), unit)
        for unit in txn.find(tables.UNITS_OF_APPLICATION, application.id)
        if (progress := queries.progress(txn, unit)).installed
        and progress.charm != application.charm
        and not queries.is_dying(unit)
    ]
    return [unit for *_, unit in sorted(behind, key=lambda row: row[:2])]


def _is_well(txn: Txn, unit: Unit, application: Application) -> bool:
    progress = queries.progress(txn, unit)
    if progress.charm != application.charm or progress.HasField("failure"):
        return False
    status = txn.get(WorkloadStatus, unit.id)
    # A charm that never sets a status cannot be waited for.
    return not (status and status.set_by_charm and status.state != "active")


def _is_settled(txn: Txn, unit: Unit) -> bool:
    view = UnitView(txn, unit)
    progress = view.progress
    # Each waiting source adds a step, so that all of them have had a turn with the new code.
    has_kept_up = progress.steps_since_upgrade > BUSY_STEPS + len(progress.waiting)
    is_upgrading = view.is_owed_config or progress.unfinished.kind == Step.UPGRADE_CHARM
    if has_kept_up and not (is_upgrading or progress.HasField("pause") or progress.running.step.retry):
        return True
    return not queries.is_mid_step(progress) and uniter.next_step(txn, unit, txn.now) is None
