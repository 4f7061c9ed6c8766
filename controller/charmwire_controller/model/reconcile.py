"""The steps that move a model toward what is wanted. Any controller may run any of them, any number of times.

agenda.py finds which are due, from what each reads.
"""

import random
from collections.abc import Iterable
from typing import Any

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot, State
from charmwire.v1.records_pb2 import Application, Archive, Bag, Gate, Machine, Model, Relation, Storage, Task, Unit
from charmwire.v1.steps_pb2 import Scope
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import (
    agenda,
    applications,
    archives,
    databags,
    gates,
    leadership,
    models,
    relations,
    rollouts,
    storage,
    tasks,
    ties,
    units,
)
from charmwire_controller.model.agenda import Agenda, Item, Step
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.timing import Timing

# These keep a transaction small, and the search for it short. What is left over is the next pass's.
STEPS_A_PASS = 100
_TRIES_A_PASS = 200


def _forget_unit(txn: Txn, unit: Unit, _: Timing) -> None:
    if units.is_torn_down(txn, unit):
        units.forget(txn, unit)


def _tend_application(txn: Txn, application: Application, timing: Timing) -> None:
    leadership.reconcile(txn, application, timing)
    applications.reconcile(txn, application)


def _tend_gate(txn: Txn, gate: Gate, timing: Timing) -> None:
    if gates.kind(gate) == gates.Kind.ROLLOUT:
        rollouts.advance(txn, gate, timing)
    else:
        breakpoints.drop_if_spent(txn, gate)


def _is_dying(_: State, record: Unit | Relation | Model) -> bool:
    return queries.is_dying(record)


def _may_need_subordinate(state: State, scope: Scope) -> bool:
    relation = state.get(Relation, scope.relation)
    return relation is None or relation.container_scope  # It may be on its way into the mirror, in the same commit.


_APPLICATION = Step(Application, _tend_application)
# In the order of a pass.
_STEPS: list[Step[Any]] = [
    Step(Unit, _forget_unit, _is_dying),
    Step(
        Bag,
        lambda txn, bag, _: databags.drop_if_departed(txn, bag),
        lambda _, bag: not bag.present and names.is_unit(bag.owner),
    ),
    Step(Relation, lambda txn, relation, _: relations.forget_if_left(txn, relation), _is_dying),
    _APPLICATION,
    Step(Relation, lambda txn, relation, _: relations.start_if_free(txn, relation), lambda _, each: each.waiting),
    Step(Scope, lambda txn, scope, _: units.add_subordinate(txn, scope), _may_need_subordinate),
    Step(Gate, _tend_gate),
    Step(Machine, lambda txn, machine, timing: ties.withdraw_lost(txn, machine.name, timing)),
    Step(Storage, lambda txn, each, _: storage.reconcile(txn, each), lambda _, each: each.detaching or not each.unit),
    Step(Task, tasks.expire, lambda _, task: task.state == Task.PENDING and task.deadline > 0),
    Step(Archive, archives.collect, lambda _, archive: archive.state != Archive.COLLECTING),
    Step(Model, lambda txn, *_: models.forget_if_empty(txn), _is_dying),
]


def reconcile(txn: Txn, timing: Timing, due: Iterable[Item] | None = None) -> None:
    """Take the steps that `next_pass` has found, or else every step of the model."""
    if txn.get(Model, "model") is None:
        return
    items = agenda.every_item(_STEPS, txn) if due is None else sorted(due)
    split = _STEPS.index(_APPLICATION)
    for item in (each for each in items if each.step < split):
        agenda.run(_STEPS, txn, item, timing)
    # A leader is replaced in the very transaction in which it goes.
    gone = (txn.base.get(Unit, key) for (table, key), record in txn.changes.items() if table is Unit and not record)
    bereft = {agenda.item(split, tables.key_of(queries.application_of(txn, unit))) for unit in gone if unit}
    for item in sorted(bereft.union(each for each in items if each.step >= split)):
        agenda.run(_STEPS, txn, item, timing)


def _new_agenda(state: Snapshot) -> Agenda:
    return Agenda(_STEPS, state)


def next_pass(state: Snapshot, shared: State, timing: Timing) -> list[Item]:
    """Some of the steps that are due. If none is found, `timing.next_look` says when to ask again."""
    current = state.derived(_new_agenda)
    current.is_stirred, current.worker_listening_since = False, timing.listening_since
    return current.due(shared, timing, STEPS_A_PASS, _TRIES_A_PASS) if state.get(Model, "model") else []


def is_stirred(state: Snapshot) -> bool:
    """Whether something has changed since `next_pass` that may have made a step due."""
    return state.derived(_new_agenda).is_stirred


def has_work(state: State, shared: State, now: float, timing: Timing | None = None) -> bool:
    """Whether a pass would change anything. Of a Snapshot, it costs only what has changed since it was last asked."""
    if not isinstance(state, Snapshot):
        return full_pass_has_work(state, shared, timing or Timing(now, listening_since=now))
    current = state.derived(_new_agenda)
    # As the worker last did, or each would undo what the other has worked out about silences.
    timing = timing or Timing(now, current.worker_listening_since or now)
    return bool(state.get(Model, "model") and current.due(shared, timing, most=1))


def full_pass_has_work(state: State, shared: State, timing: Timing) -> bool:
    """The same answer, found by trying every step."""
    change = Change(lambda partition: shared if partition == tables.SHARED else state, timing.now, random.Random(0))
    reconcile(change.partition("model"), timing)
    return change.has_writes
