"""The next step of a unit. The order of the checks here is the order of the hooks."""

from charmwire import names, settings
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.steps import relations, retries, secrets
from charmwire.steps.subject import TEARDOWN, Subject, hook_name, plain
from charmwire.v1.records_pb2 import LeaderSettings, Relation, Removal, Task, Unit
from charmwire.v1.steps_pb2 import Step, Wake


def next_step(state: State, unit: Unit, now: float) -> Step | None:
    """What the unit should begin now. None while it is running something, paused, waiting to retry or idle."""
    subject = Subject(state, unit)
    progress = subject.progress
    if unit.removal.forced or subject.application.waiting or progress.removed or progress.HasField("running"):
        return None
    if progress.HasField("pause"):
        step = _task(subject)
    elif progress.HasField("unfinished"):
        step = _upgrade(subject) or _task(subject) or retries.retry(subject, now)
    elif subject.dying:
        step = _task(subject) or _storage_detaching(subject) or relations.change(subject) or _ending(subject)
    elif not progress.installed:
        step = _storage_detaching(subject) or _storage_attached(subject) or plain(Step.INSTALL)
    else:
        step = _while_alive(subject, now)
    return step and _with_details(subject, step)


def next_due(state: State, unit: Unit) -> float | None:
    """When a unit that has no next step now will have one, if no record changes before."""
    subject = Subject(state, unit)
    progress = subject.progress
    if unit.removal.forced or progress.HasField("running") or progress.HasField("pause"):
        return None
    if progress.HasField("unfinished"):
        return retries.retry_time(state, unit)
    if subject.dying or not progress.started:
        return None
    return min(time for time in (_update_status_time(subject), secrets.next_time(subject)) if time is not None)


def _while_alive(subject: Subject, now: float) -> Step | None:
    progress = subject.progress
    if progress.started and progress.boot_id != queries.facts(subject.state, subject.unit.machine).boot_id:
        return plain(Step.START)
    return (
        _upgrade(subject)
        or relations.created(subject)
        or _leadership(subject)
        or secrets.due(subject, now)
        or _task(subject)
        or _storage_detaching(subject)
        or _storage_attached(subject)
        or (plain(Step.CONFIG_CHANGED) if progress.config_digest != subject.config_digest else None)
        or (None if progress.started else plain(Step.START))
        or relations.change(subject)
        or (plain(Step.UPDATE_STATUS) if _update_status_time(subject) <= now else None)
    )


def _upgrade(subject: Subject) -> Step | None:
    if subject.progress.installed and not subject.dying and subject.wanted_charm != subject.progress.charm:
        return plain(Step.UPGRADE_CHARM)
    return None


def _leadership(subject: Subject) -> Step | None:
    progress = subject.progress
    leadership = queries.leadership(subject.state, subject.unit.application_id)
    if leadership.unit == subject.unit.name:
        return plain(Step.LEADER_ELECTED) if progress.leader_epoch != leadership.epoch else None
    told = progress.leader_settings_version if progress.HasField("leader_settings_version") else None
    return plain(Step.LEADER_SETTINGS_CHANGED) if told != _leader_settings_version(subject) else None


def _leader_settings_version(subject: Subject) -> int:
    stored = subject.state.get(LeaderSettings, subject.unit.application_id)
    return stored.version if stored else 0


def _task(subject: Subject) -> Step | None:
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


def _staying_storage(subject: Subject) -> set[str]:
    if subject.dying:
        return set()
    return {each.name for each in subject.state.find(tables.STORAGE_OF_UNIT, subject.unit.name) if not each.detaching}


def _storage_attached(subject: Subject) -> Step | None:
    new = _staying_storage(subject) - set(subject.progress.attached_storage)
    if new and subject.progress.installed:
        # A rolling refresh adds the new charm's storage before the unit has the code that knows it.
        known = queries.charm(subject.state, subject.progress.charm).storage
        new = {instance for instance in new if instance.partition("/")[0] in known}
    return _storage_step(Step.STORAGE_ATTACHED, new)


def _storage_detaching(subject: Subject) -> Step | None:
    return _storage_step(Step.STORAGE_DETACHING, set(subject.progress.attached_storage) - _staying_storage(subject))


def _storage_step(kind: Step.Kind.ValueType, instances: set[str]) -> Step | None:
    if not instances:
        return None
    instance = min(instances, key=names.natural)
    return Step(kind=kind, hook=hook_name(kind, instance.partition("/")[0]), storage=instance)


def _ending(subject: Subject) -> Step | None:
    if subject.progress.started and not subject.progress.stopped:
        return plain(Step.STOP)
    return plain(Step.REMOVE) if subject.progress.installed else None


def _update_status_time(subject: Subject) -> float:
    checked = subject.progress.status_checked
    interval = settings.seconds(queries.model(subject.state), "update-status-hook-interval")
    wake = subject.state.get(Wake, subject.unit.name)
    return min([checked + interval * subject.jitter(checked), *(timer.due for timer in (wake.timers if wake else ()))])


def _with_details(subject: Subject, step: Step) -> Step:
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
            step.digest = subject.config_digest
        case Step.START:
            step.digest = queries.facts(state, unit.machine).boot_id
        case Step.LEADER_ELECTED:
            step.version = queries.leadership(state, unit.application_id).epoch
        case Step.LEADER_SETTINGS_CHANGED:
            step.version = _leader_settings_version(subject)
        case Step.RELATION_CHANGED:
            step.version = queries.bag(state, step.relation, step.remote_unit or step.remote_application).version
        case Step.RELATION_DEPARTED:
            step.departing_unit = unit.name if subject.dying else step.remote_unit
    if step.kind in TEARDOWN:
        step.reason = _reason(subject, step)
    return step


def _reason(subject: Subject, step: Step) -> Removal.Reason.ValueType:
    if subject.dying:
        return subject.unit.removal.reason
    if not step.HasField("relation"):
        return Removal.REASON_UNSPECIFIED
    relation = subject.state.get(Relation, step.relation)
    return relation.removal.reason if relation and queries.is_dying(relation) else Removal.UNIT_REMOVED
