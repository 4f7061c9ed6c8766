"""What a step's start and its success do to the unit's own records.

The controller stores the result. An agent works it out too, so that it can name its next step in the same call.
"""

from google.protobuf.message import Message

from charmwire.secrets import parse_uri
from charmwire.state import queries
from charmwire.state.snapshot import State, copy
from charmwire.state.tables import key_of
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.steps_pb2 import Progress, Run, Scope, SeenRemoteUnit, Step

# By table and key. None stands for a deletion.
Changes = dict[tuple[type[Message], str], Message | None]


def take_turn(progress: Progress, step: Step) -> None:
    """Move `step.waiting` into the progress. A step has had its turn once it starts, however it ends."""
    progress.steps_begun += 1
    progress.steps_since_upgrade += 1
    progress.waiting[:] = step.waiting
    step.ClearField("waiting")


def mark_done(progress: Progress, step: Step, now: float) -> None:
    progress.ClearField("unfinished")
    progress.ClearField("failure")
    match step.kind:
        case Step.INSTALL:
            progress.installed = True
        case Step.START:
            progress.started, progress.boot_id, progress.status_checked = True, step.digest, now
        case Step.STOP:
            progress.stopped = True
        case Step.REMOVE:
            progress.removed = True
        case Step.UPDATE_STATUS:
            progress.status_checked = now
        case Step.UPGRADE_CHARM:
            progress.ClearField("config")  # So that config-changed follows.
            progress.upgraded_since_config = True
            progress.steps_since_upgrade = 0
        case Step.CONFIG_CHANGED:
            progress.config.CopyFrom(step.config)
            progress.address, progress.upgraded_since_config = step.config.address, False
        case Step.LEADER_ELECTED:
            progress.leader_epoch = step.version
        case Step.LEADER_SETTINGS_CHANGED:
            progress.leader_settings_version = step.version
            if progress.deposed_epoch == step.deposed_epoch:
                progress.deposed_epoch = 0
        case Step.SECRET_CHANGED:
            progress.last_secret = parse_uri(step.secret)[1]
        case Step.STORAGE_ATTACHED:
            progress.attached_storage.append(step.storage)
        case Step.STORAGE_DETACHING:
            progress.attached_storage[:] = [name for name in progress.attached_storage if name != step.storage]


def scope_changes(scope: Scope, step: Step, turn: int) -> Changes:
    """What a relation hook has told the charm. `turn` is the version of the progress that counts it as done."""
    scope = copy(scope)
    seen = SeenRemoteUnit(
        unit=scope.unit, relation=scope.relation, remote_unit=step.remote_unit, version=step.version, turn=turn
    )
    changes: Changes = {(Scope, key_of(scope)): None if step.kind == Step.RELATION_BROKEN else scope}
    match step.kind:
        case Step.RELATION_CREATED:
            scope.created = True
        case Step.RELATION_JOINED:
            changes[SeenRemoteUnit, key_of(seen)], scope.owed = seen, step.remote_unit
        case Step.RELATION_CHANGED if step.remote_unit:
            changes[SeenRemoteUnit, key_of(seen)], scope.owed = seen, ""
        case Step.RELATION_CHANGED:
            scope.application_version = step.version
        case Step.RELATION_DEPARTED:
            changes[SeenRemoteUnit, key_of(seen)] = None
    return changes


def runs(progress: Progress) -> list[Run]:
    """The running step, and those reserved after it."""
    return [progress.running, *progress.running.later] if progress.HasField("running") else []


def find_run(progress: Progress, attempt: int) -> Run | None:
    place = attempt - progress.running.attempt
    if not attempt or not progress.HasField("running") or not 0 <= place <= len(progress.running.later):
        return None
    return progress.running.later[place - 1] if place else progress.running


def after_success(state: State, unit: Unit, step: Step, now: float, *, has_had_turn: bool = False) -> Changes:
    """The unit's progress and its place in the relation, as they will be if the hook is committed."""
    progress, step = copy(queries.progress(state, unit)), copy(step)
    if not has_had_turn:
        take_turn(progress, step)
    progress.ClearField("running")
    progress.version += 1
    mark_done(progress, step, now)
    scope = state.get(Scope, f"{unit.name}/{step.relation}") if step.HasField("relation") else None
    return {(Progress, unit.name): progress, **(scope_changes(scope, step, progress.version) if scope else {})}
