"""A workload's status: setting it for the charm and around the hooks at which Juju does, and having it updated."""

from charmwire import names
from charmwire.v1.events_pb2 import Event, StatusChanged
from charmwire.v1.records_pb2 import Unit, WorkloadStatus
from charmwire.v1.steps_pb2 import Step, Wake
from charmwire_controller.db.txn import Txn

MESSAGE_LENGTH = 4000


def set_status(txn: Txn, name: str, owner_id: int, state: str, message: str = "", *, by_charm: bool = False) -> None:
    message = message[:MESSAGE_LENGTH]
    with txn.edit(WorkloadStatus(owner_id=owner_id)) as status:
        status.set_by_charm |= by_charm
        if (status.state, status.message) == (state, message):
            return
        status.state, status.message, status.since = state, message, txn.now
    change = StatusChanged(state=state, message=message)
    txn.emit(
        Event(application=names.application_of(name), unit=name if names.is_unit(name) else "", status_changed=change)
    )


def request_update(txn: Txn, unit: Unit, after: float = 0) -> None:
    """Have the unit run update-status, now or after a delay. Requests with the same delay become one."""
    with txn.edit(Wake(unit=unit.name)) as draft:
        # A timer that is due already is spent by the next update-status, so it cannot stand in for a later one.
        waiting = [timer for timer in draft.timers if timer.due > txn.now]
        due = [timer for timer in draft.timers if timer.due <= txn.now][:1]
        if not (any(timer.delay == after for timer in waiting) if after else due):
            waiting.append(Wake.Timer(delay=after, due=txn.now + after, cause=txn.cause))
        draft.CopyFrom(Wake(unit=unit.name, timers=[*due, *waiting]))


def before_hook(txn: Txn, unit: Unit, step: Step) -> None:
    if step.kind == Step.INSTALL and not _is_set_by_charm(txn, unit):
        set_status(txn, unit.name, unit.id, "maintenance", "installing charm software")
    elif step.kind == Step.STOP:
        set_status(txn, unit.name, unit.id, "maintenance", "stopping charm software")
    elif step.kind == Step.REMOVE:
        set_status(txn, unit.name, unit.id, "maintenance", "cleaning up prior to charm deletion")


def after_hook(txn: Txn, unit: Unit, step: Step) -> None:
    if step.kind == Step.START and not _is_set_by_charm(txn, unit):
        set_status(txn, unit.name, unit.id, "unknown")
    elif step.kind == Step.REMOVE:
        set_status(txn, unit.name, unit.id, "terminated")


def _is_set_by_charm(txn: Txn, unit: Unit) -> bool:
    status = txn.get(WorkloadStatus, unit.id)
    return status is not None and status.set_by_charm
