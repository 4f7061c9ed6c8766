"""Who leads an application. Each change of leader starts a new epoch, which commits are checked against."""

from charmwire import names
from charmwire.errors import PermissionDenied, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter.unit_view import TEARDOWN
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.events_pb2 import Event, LeaderChanged
from charmwire.v1.operator_pb2 import UnitRequest
from charmwire.v1.records_pb2 import Application, Leadership, Presence, Unit
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import fencing, lookup
from charmwire_controller.model.timing import Timing

# How long a leader's agent may be silent before another unit takes over.
SILENCE = 10.0
# How long a first leader's new machine may take to come up.
FIRST_CONTACT = 60.0
# Juju's promise of 30 s, and 5 s in which the agent may repeat the answer without asking.
HOLD = 35.0


def appoint(txn: Txn, application: Application, unit: str) -> None:
    """Make the unit leader now, in a new epoch."""
    before = queries.leadership(txn, application.id)
    epoch = before.epoch + 1
    if (deposed := txn.get(Unit, before.unit)) and txn.get(Progress, deposed.name):
        # Any of its hooks may have been told that it leads, whether or not leader-elected has run.
        with fencing.advancing(txn, deposed) as progress:
            progress.deposed_epoch = epoch
    txn.put(Leadership(application_id=application.id, unit=unit, epoch=epoch))
    txn.emit(Event(application=application.name, unit=unit, leader_changed=LeaderChanged(epoch=epoch)))


def elect(txn: Txn, request: UnitRequest) -> Notes:
    """The operator's choice of leader. It takes over at once, or when the present leader's hold ends."""
    unit = lookup.unit(txn, request.unit)
    lookup.require_alive(unit, "it", f"elect {unit.name}")
    presence = txn.get(Presence, unit.machine)
    if presence and not presence.connected:
        raise Refused(f"cannot elect {unit.name}: its agent is lost; choose another unit")
    with txn.edit(queries.leadership(txn, unit.application_id)) as current:
        current.successor = "" if current.unit == unit.name else unit.name
    if current.unit == unit.name:
        return Notes(notes=[f"{unit.name} already leads"])
    if current.hold_until > txn.now:
        return Notes(
            notes=[f"a running hook of {current.unit} was told that it leads; {unit.name} takes over after it"]
        )
    appoint(txn, queries.application_of(txn, unit), unit.name)
    return Notes()


def hold(txn: Txn, unit: Unit) -> None:
    """Keep the unit leader for as long as a hook that was just told so may rely on it."""
    with txn.edit(queries.leadership(txn, unit.application_id)) as current:
        current.hold_until = txn.now + HOLD


def end_hold(txn: Txn, unit: Unit) -> None:
    current = queries.leadership(txn, unit.application_id)
    if current.unit == unit.name and current.hold_until:
        with txn.edit(current) as draft:
            draft.hold_until = 0
        # Here and not in the reconciler: the unit's next hook could take a new hold first, time after time.
        if successor := _chosen_successor(txn, current):
            appoint(txn, queries.application_of(txn, unit), successor.name)


def require(state: State, unit: Unit, attempt: str, epoch: int = 0) -> None:
    current = queries.leadership(state, unit.application_id)
    if current.unit != unit.name or epoch not in (0, current.epoch):
        raise PermissionDenied(f"cannot {attempt}: this unit is not the leader")


def reconcile(txn: Txn, application: Application, timing: Timing) -> None:
    """Replace a leader that is gone, silent, unfit or replaced by the operator, once its hold has ended."""
    current = queries.leadership(txn, application.id)
    leader = txn.get(Unit, current.unit) if current.unit else None
    chosen = _chosen_successor(txn, current) or _replacement(txn, application, leader, timing)
    if chosen is None:
        if leader is None and current.unit:
            txn.put(Leadership(application_id=application.id, epoch=current.epoch))
    elif leader is None or timing.has_passed(current.hold_until):
        appoint(txn, application, chosen.name)


def _chosen_successor(state: State, current: Leadership) -> Unit | None:
    unit = state.get(Unit, current.successor) if current.successor else None
    return unit if unit and not queries.is_dying(unit) else None


def _has_stopped_tearing_down(progress: Progress) -> bool:
    """Whether a dying unit's teardown has ended, failed or been paused. It abandons any other failed hook at once."""
    failed = progress.HasField("failure") and progress.unfinished.kind in TEARDOWN
    return progress.removed or failed or progress.HasField("pause")


def _is_unfit(state: State, unit: Unit) -> bool:
    """A dying unit may lead, as in Juju, but only while its teardown is under way."""
    return queries.is_dying(unit) and (unit.removal.forced or _has_stopped_tearing_down(queries.progress(state, unit)))


def _replacement(state: State, application: Application, leader: Unit | None, timing: Timing) -> Unit | None:
    """Who should take over, if anyone: prefer alive, then connected, then not failed, then the lowest number.

    Among dying units the highest number wins. It is the last to go, so a mass removal does not elect again and again.
    """
    unfit = leader is not None and _is_unfit(state, leader)
    if leader and not unfit and not is_silent(state, leader, timing):
        return None
    candidates = [unit for unit in state.find(tables.UNITS_OF_APPLICATION, application.id) if unit != leader]
    if leader:
        # Only a unit that would not be replaced in its turn, or the lead would go round and round.
        candidates = [
            unit
            for unit in candidates
            if (queries.is_dying(leader) or not queries.is_dying(unit))
            and not _is_unfit(state, unit)
            and (_is_connected(state, unit) or (unfit and not queries.is_dying(unit)))
        ]

    def rank(unit: Unit) -> tuple[bool, bool, bool, int]:
        failed = queries.progress(state, unit).HasField("failure")
        dying, number = queries.is_dying(unit), names.unit_number(unit.name)
        return dying, not _is_connected(state, unit), failed, -number if dying else number

    return min(candidates, key=rank, default=None)


def _is_connected(state: State, unit: Unit) -> bool:
    presence = state.get(Presence, unit.machine)
    return presence is not None and presence.connected


def is_silent(state: State, unit: Unit, timing: Timing) -> bool:
    """Whether its agent has been disconnected for SILENCE seconds, counting only while a controller was listening."""
    presence = state.get(Presence, unit.machine)
    if presence is None:
        return timing.has_passed(max(unit.created + FIRST_CONTACT, timing.listening_since + SILENCE))
    return not presence.connected and timing.has_passed(max(presence.since, timing.listening_since) + SILENCE)
