"""When a failed or interrupted hook is retried, and when it is abandoned."""

import hashlib

from charmwire import settings
from charmwire.state import format_1, queries
from charmwire.state.snapshot import State, copy
from charmwire.uniter import secrets
from charmwire.uniter.unit_view import TEARDOWN, UnitView
from charmwire.v1.records_pb2 import LeaderSettings, Relation, Storage, Unit
from charmwire.v1.steps_pb2 import Step

FIRST_DELAY = 5.0
LONGEST_DELAY = 300.0
PROMPT_RETRIES = 10
SPIN_DELAY = 2.0


def inputs_digest(state: State, unit: Unit) -> str:
    """Sums up the config and relation data that a hook of the unit can see."""
    view = UnitView(state, unit)
    leads = queries.is_leader(state, unit)
    # A leader's own leader-set is immediate, and must not make its failing hook spin.
    leader_settings = None if leads else state.get(LeaderSettings, unit.application_id)
    # Failure.inputs stores the result, so a new spelling here would retry every failed hook at an upgrade.
    inputs: list[object] = [format_1.pack(view.config), leads, leader_settings.version if leader_settings else 0]
    for side, _ in view.entered:
        owners = [unit.name, side.remote.application, *([side.local.application] if leads else [])]
        versions = [queries.bag(state, side.id, owner).version for owner in owners]
        inputs.append((side.id, versions, view.backlog(side).activity))
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def retry_time(state: State, unit: Unit) -> float | None:
    """When the unit's failed hook runs again if nothing changes; None if it waits for the operator."""
    view = UnitView(state, unit)
    if not view.progress.HasField("failure") or not _retries_automatically(state):
        return None
    failure = view.progress.failure
    if _is_throttled(view) and inputs_digest(state, unit) != failure.inputs:
        return failure.time + SPIN_DELAY
    delay = FIRST_DELAY * 2.0 ** min(failure.count - 1, 10) * view.jitter(failure.count)
    return failure.time + min(delay, LONGEST_DELAY)


def retry_step(view: UnitView, now: float) -> Step | None:
    """The step that reruns or abandons the unit's unfinished hook now, or None if it must wait."""
    progress = view.progress
    step = copy(progress.unfinished)
    if step.secret and not view.dying:
        renewed = secrets.renewed(view, step)
        matters, step = renewed is not None, renewed or step
    else:
        matters = _still_matters(view, step)
    if not matters:
        step.retry, step.silent = Step.ABANDONED, True
    elif not progress.HasField("failure") or view.wanted_charm != progress.charm:
        step.retry = Step.RESUMED
    elif (due := retry_time(view.state, view.unit)) is None or (_is_throttled(view) and now < due):
        return None
    elif inputs_digest(view.state, view.unit) != progress.failure.inputs:
        step.retry = Step.INPUTS_CHANGED
    elif due <= now:
        step.retry = Step.BACK_OFF
    else:
        return None
    return step


def _is_throttled(view: UnitView) -> bool:
    """Whether changed inputs wait for SPIN_DELAY. A failing hook that writes out of band would otherwise spin."""
    return view.progress.prompt_retries >= PROMPT_RETRIES


def _retries_automatically(state: State) -> bool:
    return settings.enabled(queries.model(state), "automatically-retry-hooks")


def _still_matters(view: UnitView, step: Step) -> bool:
    if step.kind in TEARDOWN:
        relation = view.state.get(Relation, step.relation) if step.HasField("relation") else None
        return not (relation and relation.removal.forced and view.progress.HasField("failure"))
    return not view.dying and is_still_true(view, step)


def is_still_true(view: UnitView, step: Step) -> bool:
    """Whether the relation, the storage or the leadership that a step tells of is still as it says."""
    if step.HasField("relation"):
        relation = view.state.get(Relation, step.relation)
        return relation is not None and not queries.is_closed(relation)
    if step.kind == Step.STORAGE_ATTACHED:
        storage = view.state.get(Storage, step.storage)
        return storage is not None and storage.unit == view.unit.name and not storage.detaching
    if step.kind in (Step.LEADER_ELECTED, Step.LEADER_SETTINGS_CHANGED):
        return queries.is_leader(view.state, view.unit) == (step.kind == Step.LEADER_ELECTED)
    return True
