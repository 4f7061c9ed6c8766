"""Rollouts: an application's new charm or options reach a few units at a time, behind a gate.

A unit that has yet to be admitted keeps the charm in its progress, and a `ConfigHold` keeps it at the options that it
saw before. Everything else reads the Application, which always says what is wanted in the end.
"""

import math
from collections.abc import Collection

from charmwire import names, uniter
from charmwire.charm import options
from charmwire.errors import InvalidInput, Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State, copy
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.records_pb2 import (
    Application,
    Archive,
    ConfigHold,
    FormerConfig,
    Gate,
    Presence,
    Rollout,
    Unit,
    WorkloadStatus,
)
from charmwire.v1.steps_pb2 import Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters
from charmwire_controller.model.timing import Timing

# A unit that a chatty relation keeps busy is never idle. It counts as settled this many steps after the change.
BUSY_STEPS = 20

# The statuses of a workload that is out of service, and that comes back without an operator.
_DOWN = ("maintenance", "waiting")
_HOLDS_OF = tables.Index(ConfigHold, lambda hold: [hold.application_id])


def follow(txn: Txn, batch: int, pause: float) -> list[Hint]:
    """Start, adjust or end the rollout of each application that the transaction has changed. Call it last."""
    if not (math.isfinite(pause) and pause >= 0) or (pause and not batch):
        raise InvalidInput("a pause is the time between batches; give a batch size and a pause of 0s or more")
    written = [
        (txn.base.get(Application, key), new) for (table, key), new in txn.changes.items() if table is Application
    ]
    has_started = False
    for old, new in written:
        if old is None or not isinstance(new, Application) or queries.is_dying(new):
            continue
        if batch and (old.charm != new.charm or old.config_digest != new.config_digest):
            _start(txn, old, new, batch, pause)
            has_started = True
        elif old.charm != new.charm:
            end(txn, new.id)
        else:
            changed = [name for name in {*old.config, *new.config} if old.config.get(name) != new.config.get(name)]
            pass_through(txn, new, changed, trust=old.trusted != new.trusted)
    if batch and not has_started:
        text = "the batch size has no effect, since no charm, resource or option changes"
        return [Hint(text=text, reason=Reason.BATCH_UNUSED)]
    return []


def pass_through(txn: Txn, application: Application, keys: Collection[str], *, trust: bool) -> None:
    """Give these options at once to the units that a rollout holds. The rest of its change still waits for its turn."""
    formers = txn.find(tables.FORMER_CONFIGS_OF, application.id) if keys or trust else []
    for former in formers:
        archive = txn.get(Archive, former.charm) or queries.need(txn, Archive, application.charm.digest)
        with txn.edit(former) as draft:
            for name in keys:
                draft.config.pop(name, None)
                if name in application.config:
                    draft.config[name].CopyFrom(application.config[name])
            draft.trusted = application.trusted if trust else former.trusted
            draft.config_digest = options.digest(archive.charm, draft.config, draft.trusted)
    if formers:
        _drop_needless_holds(txn, application)
        if not _behind(txn, application):
            end(txn, application.id)


def _start(txn: Txn, old: Application, new: Application, batch: int, pause: float) -> None:
    """Supersede any rollout. Its current batch is the new one's first, since those units are disturbed already."""
    earlier = txn.find(tables.ROLLOUT_OF, new.id)
    txn.delete_all(earlier)
    number = counters.next_number(txn, "gate", first=1)
    former = FormerConfig(
        application_id=new.id,
        id=number,
        charm=old.charm.digest,
        config=old.config,
        config_digest=old.config_digest,
        trusted=old.trusted,
        config_grants=old.config_grants,
    )
    if _differs(former, new):
        txn.put(former)
        for unit in txn.find(tables.UNITS_OF_APPLICATION, new.id):
            # Reading the base keeps every busy unit's progress out of the transaction's guards.
            if (progress := queries.progress(txn.base, unit)).installed:
                with txn.edit(ConfigHold(unit=unit.name, application_id=new.id, former_config=number)) as hold:
                    hold.held_at = progress.steps_begun
    _drop_needless_holds(txn, new)
    has_new_charm = old.charm != new.charm or any(gate.hook == "upgrade-charm" for gate in earlier)
    gate = Gate(
        id=number,
        target=new.name,
        hook="upgrade-charm" if has_new_charm else "config-changed",
        rollout=Rollout(
            application_id=new.id, batch=batch, pause=pause, first_new_unit_id=counters.peek_number(txn, "id")
        ),
        cause=txn.cause,
    )
    current = [unit for each in earlier for unit in _living(txn, each.rollout.admitted)]
    _admit(txn, gate.rollout, [unit for unit in current if not queries.is_leader(txn, unit)][:batch])
    txn.put(gate)


def _differs(former: FormerConfig, application: Application) -> bool:
    """Whether a unit could tell the two apart, with the old charm or the new."""
    if former.config_digest != application.config_digest:
        return True
    return former.charm != application.charm.digest and former.config != application.config


def _drop_needless_holds(txn: Txn, application: Application) -> None:
    formers = txn.find(tables.FORMER_CONFIGS_OF, application.id)
    holds = txn.find(_HOLDS_OF, application.id) if formers else []
    needed = {each.id for each in formers if _differs(each, application)} & {hold.former_config for hold in holds}
    txn.delete_all(hold for hold in holds if hold.former_config not in needed)
    txn.delete_all(each for each in formers if each.id not in needed)


def end(txn: Txn, application_id: int) -> None:
    """Let every unit have what is wanted."""
    if gates := txn.find(tables.ROLLOUT_OF, application_id):
        txn.delete_all([*gates, *txn.find(tables.FORMER_CONFIGS_OF, application_id)])
        txn.delete_all(txn.find(_HOLDS_OF, application_id))


def _admit(txn: Txn, rollout: Rollout, units: list[Unit]) -> None:
    rollout.admitted[:] = [unit.name for unit in units]
    rollout.admitted_at.clear()
    rollout.ready_since = 0
    for unit in units:
        if txn.get(ConfigHold, unit.name):
            txn.delete(ConfigHold, unit.name)
            rollout.admitted_at[unit.name] = queries.progress(txn, unit).steps_begun


def advance(txn: Txn, gate: Gate, timing: Timing) -> None:
    """Admit the next batch once the current one is well, and end the rollout with the last."""
    rollout = gate.rollout
    application = txn.get(Application, f"{gate.target}/{rollout.application_id}")
    if application is None or queries.is_dying(application):
        end(txn, rollout.application_id)
        return
    admitted = _living(txn, rollout.admitted)
    well = all(_is_healthy(txn, unit, application) for unit in admitted)
    ready = well and all(_is_settled(txn, unit, rollout) for unit in admitted)
    draft = copy(gate)
    # Only trouble starts the pause again. If any hook did, update-status could keep a long one from ending.
    if not well:
        draft.rollout.ready_since = 0
    elif ready and not rollout.ready_since:
        draft.rollout.ready_since = txn.now
    txn.put(draft)
    if not ready or (admitted and not timing.has_passed(draft.rollout.ready_since + rollout.pause)):
        return
    waiting = _behind(txn, application)
    batch = _next_batch(txn, waiting, rollout.batch)
    if _in_the_way(txn, waiting, batch):
        return
    if len(batch) == len(waiting):
        end(txn, application.id)
        return
    with txn.edit(gate) as draft:
        _admit(txn, draft.rollout, batch)


def in_the_way(state: State, gate: Gate) -> list[Unit]:
    """The units that wait for their turn, and that must be back in service before the next batch starts."""
    waiting = _behind(state, queries.need(state, Application, f"{gate.target}/{gate.rollout.application_id}"))
    return _in_the_way(state, waiting, _next_batch(state, waiting, gate.rollout.batch))


def is_behind(state: State, unit: Unit) -> bool:
    """Whether the unit has yet to be given its application's charm or options."""
    progress = queries.progress(state, unit)
    has_old_charm = progress.installed and progress.charm != queries.application_of(state, unit).charm
    return has_old_charm or state.get(ConfigHold, unit.name) is not None


def describe(gate: Gate) -> str:
    return "rolling refresh" if gate.hook == "upgrade-charm" else "rolling change of config"


def _living(state: State, unit_names: Collection[str]) -> list[Unit]:
    return [unit for name in unit_names if (unit := state.get(Unit, name)) and not queries.is_dying(unit)]


def _behind(state: State, application: Application) -> list[Unit]:
    """The units that wait for their turn. Those in error or down come first: the change may be their cure."""
    units = state.find(tables.UNITS_OF_APPLICATION, application.id)
    return sorted(
        (unit for unit in units if not queries.is_dying(unit) and is_behind(state, unit)),
        key=lambda unit: (
            not queries.progress(state, unit).HasField("failure"),
            _charms_status(state, unit) not in _DOWN,
            names.unit_number(unit.name),
        ),
    )


def _next_batch(state: State, waiting: list[Unit], size: int) -> list[Unit]:
    """The leader goes last, and alone."""
    return [unit for unit in waiting if not queries.is_leader(state, unit)][:size] or waiting


def _in_the_way(state: State, waiting: list[Unit], batch: list[Unit]) -> list[Unit]:
    """A batch that is out of service already takes nothing more down, and so does not wait for others that are."""
    chosen = {unit.name for unit in batch}
    is_serving = any(_is_serving(state, unit) for unit in batch)
    return [
        unit
        for unit in waiting
        if _goes_on_by_itself(state, unit)
        and (
            _is_taking_earlier_change(state, unit)
            or (is_serving and unit.name not in chosen and _charms_status(state, unit) in _DOWN)
        )
    ]


def _goes_on_by_itself(state: State, unit: Unit) -> bool:
    progress = queries.progress(state, unit)
    if progress.HasField("failure") or progress.HasField("pause") or not progress.started:
        return False
    return (state.get(Presence, unit.machine) or Presence()).connected


def _is_taking_earlier_change(state: State, unit: Unit) -> bool:
    """Whether a waiting unit has a hook to finish for a change that reached it before this rollout."""
    progress, hold = queries.progress(state, unit), state.get(ConfigHold, unit.name)
    # The limit keeps a steady stream of changes from stopping the rollout.
    if hold and progress.steps_begun - hold.held_at > BUSY_STEPS:
        return False
    is_upgrading = progress.unfinished.kind == Step.UPGRADE_CHARM
    return is_upgrading or progress.config.digest != queries.config_of(state, unit).config_digest


def _is_healthy(txn: Txn, unit: Unit, application: Application) -> bool:
    return queries.progress(txn, unit).charm == application.charm and _is_serving(txn, unit)


def _is_serving(state: State, unit: Unit) -> bool:
    return not queries.progress(state, unit).HasField("failure") and _charms_status(state, unit) == "active"


def _charms_status(state: State, unit: Unit) -> str:
    """A charm that never sets a status cannot be waited for, and so counts as active."""
    status = state.get(WorkloadStatus, unit.id)
    return status.state if status and status.set_by_charm else "active"


def _is_settled(txn: Txn, unit: Unit, rollout: Rollout) -> bool:
    view = UnitView(txn, unit)
    progress = view.progress
    steps = progress.steps_since_upgrade
    if unit.name in rollout.admitted_at:
        steps = min(steps, progress.steps_begun - rollout.admitted_at[unit.name])
    # Each waiting source adds a step, so that all of them have had a turn since the change.
    has_kept_up = steps > BUSY_STEPS + len(progress.waiting)
    is_upgrading = view.is_owed_config or progress.unfinished.kind == Step.UPGRADE_CHARM
    if has_kept_up and not (is_upgrading or progress.HasField("pause") or progress.running.step.retry):
        return True
    return not queries.is_mid_step(progress) and uniter.next_step(txn, unit, txn.now) is None
