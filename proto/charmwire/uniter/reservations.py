"""Reserving a hook: storing its attempt ahead of time, so that the agent starts it later without asking.

That lets many hooks share a call and a transaction. A reserved run is fenced, and keeps the model unsettled, like any
other. It is a lease: the agent starts the hook within `LEASE` seconds of asking or gives it back, and a new breakpoint
is acknowledged only when the reservations that it matches are used, returned or expired.
"""

from charmwire.state import queries
from charmwire.state.snapshot import Snapshot, copy
from charmwire.uniter import progress, resolver, retries
from charmwire.uniter.unit_view import TEARDOWN, UnitView
from charmwire.v1.records_pb2 import Gate, Unit
from charmwire.v1.steps_pb2 import Scope, Step, Wake

LEASE = 5.0

# The hooks that come in numbers. All that their success does to the choice of the next is in `progress.after_success`.
_KINDS = frozenset(
    {
        Step.INSTALL,
        Step.START,
        Step.CONFIG_CHANGED,
        Step.UPDATE_STATUS,
        Step.LEADER_ELECTED,
        Step.LEADER_SETTINGS_CHANGED,
        Step.RELATION_CREATED,
        Step.RELATION_JOINED,
        Step.RELATION_CHANGED,
        Step.RELATION_DEPARTED,
        Step.RELATION_BROKEN,
    }
)


def is_allowed(view: UnitView, step: Step) -> bool:
    """Whether the step is a hook's first try, whose start needs no decision and can be taken back."""
    current = view.progress
    if step.kind not in _KINDS or step.silent or step.retry:
        return False
    if current.HasField("unfinished") or current.HasField("pause") or current.stepping or current.released:
        return False
    # Its start spends the unit's timers.
    if step.kind == Step.UPDATE_STATUS and view.state.get(Wake, view.unit.name):
        return False
    return all(gate.HasField("rollout") for _, gate in view.state.rows(Gate))


def may_start(view: UnitView, step: Step) -> bool:
    """Whether a reserved hook may run on these records, which can be newer than those that it was chosen from."""
    state = view.state
    if not is_allowed(view, step):
        return False
    if step.kind in TEARDOWN:
        if not state.get(Scope, f"{view.unit.name}/{step.relation}"):
            return False
    else:
        has_left = step.remote_unit and not queries.bag(state, step.relation, step.remote_unit).present
        if view.dying or has_left or not retries.is_still_true(view, step):
            return False
    fresh = resolver.with_details(view, copy(step))
    if step.kind == Step.RELATION_CHANGED:
        fresh.version = step.version  # A bag's version only grows, so reading a newer one costs at most another hook.
    return fresh == step


def following(state: Snapshot, unit: Unit, now: float) -> Step | None:
    """The hook that the unit can reserve in the commit of the one that it has just run, if there is one."""
    if queries.progress(state, unit).running.step.kind not in _KINDS:
        return None
    changes = progress.after_success(state, unit, now)
    # In place and not in an overlay, which would have to work out the backlog of every relation afresh.
    before = {(table, key): state.set(table, key, record) for (table, key), record in changes.items()}
    try:
        step = resolver.next_step(state, unit, now)
        return step if step and may_start(UnitView(state, unit), step) else None
    finally:
        for (table, key), record in before.items():
            state.set(table, key, record)
