"""One pass that moves a model toward what is wanted. Any controller may run it at any time, any number of times."""

import random

from google.protobuf.message import Message

from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import (
    Application,
    Gate,
    Model,
    Relation,
    Unit,
)
from charmwire.v1.steps_pb2 import Progress, Scope
from charmwire_controller.db.txn import Change, Txn
from charmwire_controller.model import (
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
from charmwire_controller.model.hooks import breakpoints
from charmwire_controller.model.timing import Timing

# Keeps a transaction small. What is left over is the next pass's.
UNITS_A_PASS = 100

_UNUSED_RANDOM = random.Random(0)


def reconcile(txn: Txn, timing: Timing) -> None:
    model = txn.get(Model, "model")
    if model is None:
        return
    # Looking at the base keeps the progress of every unit that is still busy out of this transaction's guards.
    for unit in units.nearly_gone(txn.base, UNITS_A_PASS):
        if units.is_torn_down(txn, unit):
            units.forget(txn, unit)
    databags.drop_departed(txn)
    for relation in sorted(txn.all(Relation), key=lambda each: each.id):
        relations.forget_if_left(txn, relation)
    for application in sorted(txn.all(Application), key=lambda each: each.id):
        leadership.reconcile(txn, application, timing)
        applications.reconcile(txn, application)
    for relation in sorted(txn.all(Relation), key=lambda each: each.id):
        if relation.waiting:
            relations.start_if_free(txn, relation)
        elif relation.container_scope and not queries.is_dying(relation):
            units.add_subordinates(txn, relation)
    for gate in txn.all(Gate):
        if gates.kind(gate) == gates.Kind.ROLLOUT:
            rollouts.advance(txn, gate, timing)
        else:
            breakpoints.drop_if_spent(txn, gate)
    ties.withdraw_lost(txn, timing)
    storage.reconcile(txn)
    tasks.expire(txn, timing)
    archives.collect(txn, timing)
    if queries.is_dying(model):
        models.forget_if_empty(txn)


def may_have_work(state: State, old: Message | None, new: Message | None) -> bool:
    """Whether one record's change is worth a pass. The ordinary running of hooks is not."""
    record = new or old
    if record is None:  # It was made and deleted in one change.
        return False
    policy = tables.DECLARATIONS[type(record)].reconcile
    if policy != tables.Reconcile.IF_AWAITED:
        return policy == tables.Reconcile.ALWAYS
    if databags.frees_departed(state, old, new):
        return True
    if isinstance(old, Progress) and isinstance(new, Progress) and old.charm == new.charm:
        unit = state.get(Unit, new.unit)
        if unit is None or state.has(tables.STORAGE_OF_UNIT, unit.name):
            return True
        if queries.is_dying(unit) and (
            units.is_torn_down(state, unit)
            or leadership.has_stopped_tearing_down(old) != leadership.has_stopped_tearing_down(new)
        ):
            return True
    elif isinstance(record, Progress) or (isinstance(record, Scope) and not (old and new)):
        return True
    # A gate may be waiting for a unit to come to rest.
    return any(True for _ in state.rows(Gate))


def has_work(state: State, shared: State, now: float, timing: Timing | None = None) -> bool:
    """Whether a pass would change anything."""
    change = Change(lambda partition: shared if partition == tables.SHARED else state, now, _UNUSED_RANDOM)
    reconcile(change.partition("model"), timing or Timing(now, listening_since=now))
    return change.has_writes
