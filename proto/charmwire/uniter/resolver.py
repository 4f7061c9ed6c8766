"""The next step of a unit. Work is listed here in Juju's order, and `fairness` picks from the list."""

from collections.abc import Iterator

from charmwire import names, settings
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.uniter import fairness, relations, retries, secrets
from charmwire.uniter.fairness import Due, Priority
from charmwire.uniter.subject import TEARDOWN, UnitView, hook_name, plain
from charmwire.v1.records_pb2 import LeaderSettings, Relation, Removal, Task, Unit
from charmwire.v1.steps_pb2 import Step, Wake


def next_step(state: State, unit: Unit, now: float) -> Step | None:
    """What the unit should begin now. None while it is running something, paused, waiting to retry or idle."""
    subject = UnitView(state, unit)
    progress = subject.progress
    if unit.removal.forced or subject.application.waiting or progress.removed or progress.HasField("running"):
        return None
    due = [each for each in _due(subject, now) if each]
    step = fairness.take_turn(progress.waiting, due, partial=queries.is_mid_step(progress))
    return step and _with_details(subject, step)


def next_due(state: State, unit: Unit) -> float | None:
    """When a unit that has no next step now will have one, if no record changes before."""
    subject = UnitView(state, unit)
    progress = subject.progress
    if unit.removal.forced or progress.HasField("running") or progress.HasField("pause"):
        return None
    if progress.HasField("unfinished"):
        return retries.retry_time(state, unit)
    if subject.dying or not progress.started:
        return None
    return min(time for time in (_update_status_time(subject), secrets.next_time(subject)) if time is not None)


def _due(subject: UnitView, now: float) -> Iterator[Due | None]:
    progress = subject.progress
    if progress.HasField("pause"):
        yield _from("tasks", _task(subject))
    elif progress.HasField("unfinished"):
        if upgrade := _upgrade(subject):  # The new code may be the cure, so the old is not tried again.
            yield Due(fairness.UPGRADE, upgrade, Priority.FOLLOW_UP)
        else:
            yield _from("tasks", _task(subject))
            yield _from("retry", retries.retry(subject, now))
    elif subject.dying:
        yield _from("tasks", _task(subject))
        detaching = next(iter(_storage_detaching(subject)), None)
        yield _from("teardown", detaching or relations.teardown(subject) or _ending(subject))
    elif not progress.installed:
        yield Due("install", [*_storage_detaching(subject), *_storage_attached(subject), plain(Step.INSTALL)][0])
    else:
        yield from _while_alive(subject, now)


def _while_alive(subject: UnitView, now: float) -> Iterator[Due | None]:
    progress = subject.progress
    if progress.started and progress.boot_id != queries.facts(subject.state, subject.unit.machine).boot_id:
        yield Due("reboot", plain(Step.START), Priority.FOLLOW_UP)
    yield _from(fairness.UPGRADE, _upgrade(subject))
    yield _from(fairness.NEW_RELATIONS, relations.enter(subject))
    yield _from("relation-created", relations.created(subject), Priority.FOLLOW_UP)
    yield _from(fairness.LEADERSHIP, _leadership(subject))
    yield from (Due(step.hook, step) for step in secrets.due(subject, now))
    yield _from("tasks", _task(subject))
    yield from (Due(step.storage, step) for step in (*_storage_detaching(subject), *_storage_attached(subject)))
    if subject.is_owed_config or progress.config != subject.config:
        knows_role = progress.started or progress.leader_epoch or progress.HasField("leader_settings_version")
        yield Due("config", plain(Step.CONFIG_CHANGED), Priority.NORMAL if knows_role else Priority.BLOCKED)
    for each in _once_configured(subject, now):
        yield Due(each.source, each.step, Priority.BLOCKED) if subject.is_owed_config else each


def _once_configured(subject: UnitView, now: float) -> Iterator[Due]:
    """What must come after the config-changed that follows install or upgrade-charm."""
    if not subject.progress.started:
        yield Due("start", plain(Step.START))
        return
    yield from relations.changes(subject)
    if _update_status_time(subject) <= now:
        yield Due("update-status", plain(Step.UPDATE_STATUS))


def _from(source: str, step: Step | None, priority: Priority = Priority.NORMAL) -> Due | None:
    return step and Due(source, step, priority)


def _upgrade(subject: UnitView) -> Step | None:
    if subject.progress.installed and not subject.dying and subject.wanted_charm != subject.progress.charm:
        return plain(Step.UPGRADE_CHARM)
    return None


def _leadership(subject: UnitView) -> Step | None:
    progress = subject.progress
    leadership = queries.leadership(subject.state, subject.unit.application_id)
    if leadership.unit == subject.unit.name:
        return plain(Step.LEADER_ELECTED) if progress.leader_epoch != leadership.epoch else None
    told = progress.leader_settings_version if progress.HasField("leader_settings_version") else None
    is_due = progress.deposed_epoch or told != _leader_settings_version(subject)
    return plain(Step.LEADER_SETTINGS_CHANGED) if is_due else None


def _leader_settings_version(subject: UnitView) -> int:
    stored = subject.state.get(LeaderSettings, subject.unit.application_id)
    return stored.version if stored else 0


def _task(subject: UnitView) -> Step | None:
    pending = [t for t in subject.state.find(tables.OPEN_TASKS_OF, subject.unit.name) if t.state == Task.PENDING]
    if not pending:
        return None
    task = min(pending, key=lambda each: each.id)
    step = Step(kind=Step.TASK, hook=task.action or "exec", task=task.id)
    for side, _ in subject.entered if task.HasField("relation") else ():
        if side.id == task.relation:
            step.relation, step.endpoint = side.id, side.endpoint
            step.remote_application, step.remote_unit = side.remote.application, task.remote_unit
    return step


def _staying_storage(subject: UnitView) -> set[str]:
    if subject.dying:
        return set()
    return {each.name for each in subject.state.find(tables.STORAGE_OF_UNIT, subject.unit.name) if not each.detaching}


def _storage_attached(subject: UnitView) -> list[Step]:
    new = _staying_storage(subject) - set(subject.progress.attached_storage)
    if new and subject.progress.installed:
        # A rolling refresh adds the new charm's storage before the unit has the code that knows it.
        known = queries.charm(subject.state, subject.progress.charm).storage
        new = {instance for instance in new if instance.partition("/")[0] in known}
    return _storage_steps(Step.STORAGE_ATTACHED, new)


def _storage_detaching(subject: UnitView) -> list[Step]:
    return _storage_steps(Step.STORAGE_DETACHING, set(subject.progress.attached_storage) - _staying_storage(subject))


def _storage_steps(kind: Step.Kind.ValueType, instances: set[str]) -> list[Step]:
    ordered = sorted(instances, key=names.natural)
    return [Step(kind=kind, hook=hook_name(kind, each.partition("/")[0]), storage=each) for each in ordered]


def _ending(subject: UnitView) -> Step | None:
    if subject.progress.started and not subject.progress.stopped:
        return plain(Step.STOP)
    return plain(Step.REMOVE) if subject.progress.installed else None


def _update_status_time(subject: UnitView) -> float:
    checked = subject.progress.status_checked
    interval = settings.seconds(queries.model(subject.state), "update-status-hook-interval")
    wake = subject.state.get(Wake, subject.unit.name)
    return min([checked + interval * subject.jitter(checked), *(timer.due for timer in (wake.timers if wake else ()))])


def _with_details(subject: UnitView, step: Step) -> Step:
    """Add what the hook will see. A retry gets it afresh, so it is never told less than it reads."""
    state, unit, progress = subject.state, subject.unit, subject.progress
    # A dying unit takes new code only to get past a failure.
    takes_new_code = (
        step.kind == Step.UPGRADE_CHARM or not progress.installed or (subject.dying and progress.HasField("failure"))
    )
    if step.kind == Step.TASK and progress.HasField("charm"):
        takes_new_code = False
    step.charm.CopyFrom(subject.wanted_charm if takes_new_code else progress.charm)
    match step.kind:
        case Step.CONFIG_CHANGED:
            step.config.CopyFrom(subject.config)
        case Step.START:
            step.digest = queries.facts(state, unit.machine).boot_id
        case Step.LEADER_ELECTED:
            step.version = queries.leadership(state, unit.application_id).epoch
        case Step.LEADER_SETTINGS_CHANGED:
            step.version, step.deposed_epoch = _leader_settings_version(subject), progress.deposed_epoch
        case Step.RELATION_CHANGED:
            step.version = queries.bag(state, step.relation, step.remote_unit or step.remote_application).version
        case Step.RELATION_DEPARTED:
            step.departing_unit = unit.name if subject.dying else step.remote_unit
    if step.kind in TEARDOWN:
        step.reason = _reason(subject, step)
    return step


def _reason(subject: UnitView, step: Step) -> Removal.Reason.ValueType:
    if subject.dying:
        return subject.unit.removal.reason
    if not step.HasField("relation"):
        return Removal.REASON_UNSPECIFIED
    relation = subject.state.get(Relation, step.relation)
    return relation.removal.reason if relation and queries.is_dying(relation) else Removal.UNIT_REMOVED
