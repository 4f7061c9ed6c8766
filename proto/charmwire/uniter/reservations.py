"""Reserving a hook: storing its attempt ahead of time, so that the agent starts it later without asking.

That lets many hooks share a call and a transaction. A reserved run is fenced, and keeps the model unsettled, like any
other. It is a lease: the agent starts the hook within `LEASE` seconds of asking or gives it back, and a new breakpoint
is acknowledged only when the reservations that it matches are used, returned or expired.

A unit that is far behind in one relation reserves a series of hooks. It goes from one to the next with no commit for as
long as they succeed, write nothing and call nobody, and nothing else changes. What is left of the series then lapses.
"""

import contextlib
from collections.abc import Callable, Iterator

from charmwire.state import queries
from charmwire.state.snapshot import Snapshot, copy
from charmwire.uniter import progress, resolver, retries
from charmwire.uniter.unit_view import TEARDOWN, UnitView
from charmwire.v1.records_pb2 import Gate, Unit
from charmwire.v1.steps_pb2 import Scope, Step, Wake

LEASE = 5.0
MAX_SERIES = 64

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
_SERIES_KINDS = (Step.RELATION_JOINED, Step.RELATION_CHANGED, Step.RELATION_DEPARTED)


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


def continues(first: Step, step: Step) -> bool:
    """Whether the step may be in a series that begins with `first`: each is about one member of the same relation."""
    return all(
        each.kind in _SERIES_KINDS and each.remote_unit and each.relation == first.relation for each in (first, step)
    )


def following(state: Snapshot, unit: Unit, attempt: int, now: float, most: int, backlog: int) -> list[Step]:
    """The hooks that the unit can reserve in the commit of that attempt, which has succeeded.

    They are a series of up to `most` only if the unit is behind on at least `backlog` members of the relation.
    """
    done = [run for run in progress.runs(queries.progress(state, unit)) if run.attempt <= attempt]
    if not done or done[-1].attempt != attempt or done[-1].step.kind not in _KINDS:
        return []
    series: list[Step] = []
    with _assuming(state) as assume:
        for run in done:
            assume(progress.after_success(state, unit, run.step, now, has_had_turn=not run.reserved))
        while (step := resolver.next_step(state, unit, now)) and may_start(view := UnitView(state, unit), step):
            if series and not continues(series[0], step):
                break
            series.append(step)
            if len(series) >= most or (len(series) == 1 and not _is_behind(view, step, backlog)):
                break
            assume(progress.after_success(state, unit, step, now))
    return series


def _is_behind(view: UnitView, step: Step, members: int) -> bool:
    side = next((each for each in view.sides if each.id == step.relation), None)
    if side is None or not continues(step, step):
        return False
    backlog = view.backlog(side)
    if step.kind == Step.RELATION_DEPARTED and (view.dying or queries.is_closed(side.relation)):
        return len(backlog.known) >= members
    return len(backlog.joined) + len(backlog.changed) + len(backlog.departed) >= members


@contextlib.contextmanager
def _assuming(state: Snapshot) -> Iterator[Callable[[progress.Changes], None]]:
    """Change records until the block ends. An overlay would have to work out every relation's backlog afresh."""
    before: progress.Changes = {}

    def assume(changes: progress.Changes) -> None:
        for (table, key), record in changes.items():
            before.setdefault((table, key), state.set(table, key, record))

    try:
        yield assume
    finally:
        for (table, key), record in before.items():
            state.set(table, key, record)
