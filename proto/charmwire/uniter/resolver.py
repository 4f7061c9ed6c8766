"""The next step of a unit. Work is listed here in Juju's order, and `fairness` picks from the list."""

import functools
import hashlib
from collections.abc import Iterator

from charmwire import names, settings
from charmwire.charm.hooks import hook_name
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter import fairness, relations, retries, secrets
from charmwire.uniter.fairness import Due, Priority
from charmwire.uniter.unit_view import TEARDOWN, UnitView, unit_step
from charmwire.v1.records_pb2 import LeaderSettings, Relation, Removal, Task, Unit
from charmwire.v1.steps_pb2 import Step, Wake


def next_step(state: State, unit: Unit, now: float) -> Step | None:
    """What the unit should begin now. None while it is running something, paused, waiting to retry or idle."""
    view = UnitView(state, unit)
    progress = view.progress
    if unit.removal.forced or view.application.waiting or progress.removed or progress.HasField("running"):
        return None
    if not (due := list(filter(None, _due(view, now)))):
        return None
    step = fairness.take_turn(progress.waiting, due, partial=queries.is_mid_step(progress))
    return step and with_details(view, step)


def next_due(state: State, unit: Unit) -> float | None:
    """When a unit that has no next step now will have one, if no record changes before."""
    view = UnitView(state, unit)
    progress = view.progress
    if unit.removal.forced or progress.HasField("running") or progress.HasField("pause"):
        return None
    if progress.HasField("unfinished"):
        return retries.retry_time(state, unit)
    if view.dying or not progress.started:
        return None
    return min(time for time in (_update_status_time(view), secrets.next_time(view)) if time is not None)


def _due(view: UnitView, now: float) -> Iterator[Due | None]:
    progress = view.progress
    if progress.HasField("pause"):
        yield _from("tasks", _task(view))
    elif progress.HasField("unfinished"):
        if upgrade := _upgrade(view):  # The new code may be the cure, so the old is not tried again.
            yield Due(fairness.UPGRADE, upgrade, Priority.FOLLOW_UP)
        else:
            yield _from("tasks", _task(view))
            yield _from("retry", retries.retry_step(view, now))
    elif view.dying:
        yield _from("tasks", _task(view))
        detaching = next(iter(_storage_detaching(view)), None)
        yield _from("teardown", detaching or relations.teardown(view) or _stop_or_remove(view))
    elif not progress.installed:
        install = [] if _awaited_volumes(view) else [unit_step(Step.INSTALL)]
        yield _from("install", next(iter([*_storage_detaching(view), *_storage_attached(view), *install]), None))
    else:
        yield from _while_alive(view, now)


def _while_alive(view: UnitView, now: float) -> Iterator[Due | None]:
    progress = view.progress
    if progress.started and progress.boot_id != queries.facts(view.state, view.unit.machine).boot_id:
        yield Due("reboot", unit_step(Step.START), Priority.FOLLOW_UP)
    yield _from(fairness.UPGRADE, _upgrade(view))
    yield _from(fairness.NEW_RELATIONS, relations.enter(view))
    yield _from("relation-created", relations.created(view), Priority.FOLLOW_UP)
    yield _from(fairness.LEADERSHIP, _leadership(view))
    for step in secrets.due(view, now):
        yield Due(step.hook, step)
    yield _from("tasks", _task(view))
    if progress.attached_storage or view.state.find(tables.STORAGE_OF_UNIT, view.unit.name):
        yield from (Due(step.storage, step) for step in (*_storage_detaching(view), *_storage_attached(view)))
    if view.is_owed_config or progress.config != view.config:
        knows_role = progress.started or progress.leader_epoch or progress.HasField("leader_settings_version")
        yield Due("config", unit_step(Step.CONFIG_CHANGED), Priority.NORMAL if knows_role else Priority.BLOCKED)
    for each in _once_configured(view, now):
        yield Due(each.source, each.step, Priority.BLOCKED) if view.is_owed_config else each


def _once_configured(view: UnitView, now: float) -> Iterator[Due]:
    """What must come after the config-changed that follows install or upgrade-charm."""
    if not view.progress.started:
        yield Due("start", unit_step(Step.START))
        return
    yield from relations.changes(view)
    if _update_status_time(view) <= now:
        yield Due("update-status", unit_step(Step.UPDATE_STATUS))


def _from(source: str, step: Step | None, priority: Priority = Priority.NORMAL) -> Due | None:
    return step and Due(source, step, priority)


def _upgrade(view: UnitView) -> Step | None:
    if view.progress.installed and not view.dying and view.wanted_charm != view.progress.charm:
        return unit_step(Step.UPGRADE_CHARM)
    return None


def _leadership(view: UnitView) -> Step | None:
    progress = view.progress
    leadership = queries.leadership(view.state, view.unit.application_id)
    if leadership.unit == view.unit.name:
        return unit_step(Step.LEADER_ELECTED) if progress.leader_epoch != leadership.epoch else None
    seen = progress.leader_settings_version if progress.HasField("leader_settings_version") else None
    is_due = progress.deposed_epoch or seen != _leader_settings_version(view)
    return unit_step(Step.LEADER_SETTINGS_CHANGED) if is_due else None


def _leader_settings_version(view: UnitView) -> int:
    stored = view.state.get(LeaderSettings, view.unit.application_id)
    return stored.version if stored else 0


def _task(view: UnitView) -> Step | None:
    pending = [t for t in view.state.find(tables.OPEN_TASKS_OF, view.unit.name) if t.state == Task.PENDING]
    if not pending:
        return None
    task = min(pending, key=lambda each: each.id)
    step = Step(kind=Step.TASK, hook=task.action or "exec", task=task.id)
    for side, _ in view.entered if task.HasField("relation") else ():
        if side.id == task.relation:
            step.relation, step.endpoint = side.id, side.endpoint
            step.remote_application, step.remote_unit = side.remote.application, task.remote_unit
    return step


def _staying_storage(view: UnitView) -> set[str]:
    if view.dying:
        return set()
    return {each.name for each in view.state.find(tables.STORAGE_OF_UNIT, view.unit.name) if not each.detaching}


def _awaited_volumes(view: UnitView) -> set[str]:
    return {each.name for each in view.state.find(tables.STORAGE_OF_UNIT, view.unit.name) if each.attaching}


def _storage_attached(view: UnitView) -> list[Step]:
    if new := _staying_storage(view) - set(view.progress.attached_storage):
        new -= _awaited_volumes(view)
    if new and view.progress.installed:
        # A rolling refresh adds the new charm's storage before the unit has the code that knows it.
        known = queries.charm(view.state, view.progress.charm).storage
        new = {instance for instance in new if instance.partition("/")[0] in known}
    return _storage_steps(Step.STORAGE_ATTACHED, new)


def _storage_detaching(view: UnitView) -> list[Step]:
    return _storage_steps(Step.STORAGE_DETACHING, set(view.progress.attached_storage) - _staying_storage(view))


def _storage_steps(kind: Step.Kind.ValueType, instances: set[str]) -> list[Step]:
    ordered = sorted(instances, key=names.natural)
    return [Step(kind=kind, hook=hook_name(kind, each.partition("/")[0]), storage=each) for each in ordered]


def _stop_or_remove(view: UnitView) -> Step | None:
    if view.progress.started and not view.progress.stopped:
        return unit_step(Step.STOP)
    return unit_step(Step.REMOVE) if view.progress.installed else None


def _update_status_time(view: UnitView) -> float:
    checked = view.progress.status_checked
    interval = settings.seconds(queries.model(view.state), "update-status-hook-interval")
    wake = view.state.get(Wake, view.unit.name)
    return min([_nearest_slot(view, checked + interval, interval / 3), *(t.due for t in (wake.timers if wake else ()))])


def _nearest_slot(view: UnitView, time: float, period: float) -> float:
    """A machine's units share their slots, so that their hooks share transactions. Each machine has its own."""
    phase = _phase(queries.model(view.state).uuid, view.unit.machine)
    return (round(time / period - phase) + phase) * period


@functools.lru_cache(maxsize=1024)
def _phase(model: str, machine: str) -> float:
    return int.from_bytes(hashlib.blake2b(f"{model} {machine}".encode(), digest_size=4).digest()) / 2**32


def with_details(view: UnitView, step: Step) -> Step:
    """Add what the hook will see. A retry gets it afresh, so it is never told less than it reads."""
    state, unit, progress = view.state, view.unit, view.progress
    # A dying unit takes new code only to get past a failure.
    takes_new_code = (
        step.kind == Step.UPGRADE_CHARM or not progress.installed or (view.dying and progress.HasField("failure"))
    )
    if step.kind == Step.TASK and progress.HasField("charm"):
        takes_new_code = False
    step.charm.CopyFrom(view.wanted_charm if takes_new_code else progress.charm)
    match step.kind:
        case Step.CONFIG_CHANGED:
            step.config.CopyFrom(view.config)
        case Step.START:
            step.digest = queries.facts(state, unit.machine).boot_id
        case Step.LEADER_ELECTED:
            step.version = queries.leadership(state, unit.application_id).epoch
        case Step.LEADER_SETTINGS_CHANGED:
            step.version, step.deposed_epoch = _leader_settings_version(view), progress.deposed_epoch
        case Step.RELATION_CHANGED:
            step.version = queries.bag(state, step.relation, step.remote_unit or step.remote_application).version
        case Step.RELATION_DEPARTED:
            step.departing_unit = unit.name if view.dying else step.remote_unit
    if step.kind in TEARDOWN:
        step.reason = _reason(view, step)
    return step


def _reason(view: UnitView, step: Step) -> Removal.Reason.ValueType:
    if view.dying:
        return view.unit.removal.reason
    if not step.HasField("relation"):
        return Removal.REASON_UNSPECIFIED
    relation = view.state.get(Relation, step.relation)
    if relation and queries.is_closed(relation):
        return relation.removal.reason if queries.is_dying(relation) else Removal.RELATION_SUSPENDED
    return Removal.UNIT_REMOVED
