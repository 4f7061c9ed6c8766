"""A relation's beginning and end."""

from collections.abc import Sequence

from charmwire.errors import AlreadyExists, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm, Endpoint
from charmwire.v1.operator_pb2 import AddRelationReply, RelationRequest
from charmwire.v1.records_pb2 import Application, Relation, Removal
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import bookkeeping, lookup, removal
from charmwire_controller.model.relations import bags, inference
from charmwire_controller.model.secrets import records as secret_records


def add(txn: Txn, request: RelationRequest) -> AddRelationReply:
    pair = inference.infer(request.endpoints, lambda name: queries.charm(txn, lookup.application(txn, name).charm))
    name = inference.name_of(pair)
    for end in pair:
        application = lookup.application(txn, end.application)
        lookup.require_alive(application, application.name, f'add relation "{name}"')
        end.application_id = application.id
    for end in pair:
        others = [queries.relation_name(side.relation) for side in _living(txn, end.application_id, end.endpoint.name)]
        if name in others:
            raise AlreadyExists(f'cannot add relation "{name}": relation already exists')
        if 0 < end.endpoint.limit <= len(others):
            raise Refused(
                f'cannot add relation "{name}": {end.application}:{end.endpoint.name} has reached its limit of '
                f"{end.endpoint.limit}; first run `ctl remove-relation {others[0]}`"
            )
    relation = _create(txn, pair)
    notes = ["an earlier holder of this name is still being removed; the relation starts when it has gone"]
    return AddRelationReply(relation=relation, notes=notes if relation.waiting else [])


def match_peers(txn: Txn, application: Application, charm: Charm) -> None:
    """Keep one relation for each peer endpoint that the application's charm has."""
    wanted = {endpoint.name: endpoint for endpoint in charm.endpoints if endpoint.role == Endpoint.PEER}
    for side in _living(txn, application.id):
        if side.is_peer and wanted.pop(side.endpoint, None) is None:
            removal.mark_relation(txn, side.relation, removal.new_removal(txn, Removal.RELATION_REMOVED))
    for endpoint in wanted.values():
        end = Relation.End(
            application_id=application.id,
            application=application.name,
            endpoint=endpoint,
            subordinate=application.subordinate,
        )
        _create(txn, [end])


def check_survive(state: State, application: Application, charm: Charm) -> None:
    """Refuse a new charm that would strand one of the application's relations."""
    declared = {endpoint.name: endpoint for endpoint in charm.endpoints}
    for side in _living(state, application.id):
        if side.is_peer or side.is_implicit:
            continue
        old, new = side.local.endpoint, declared.get(side.endpoint)
        if new is None:
            problem = f"has no endpoint {side.endpoint}"
        elif (new.role, new.interface, new.container_scope) != (old.role, old.interface, old.container_scope):
            problem = f"changes the role, interface or scope of {side.endpoint}"
        elif 0 < new.limit < len(_living(state, application.id, side.endpoint)):
            problem = f"limits {side.endpoint} to {new.limit}"
        else:
            continue
        name = queries.relation_name(side.relation)
        raise Refused(
            f'cannot refresh {application.name}: that charm {problem}, which would break relation "{name}"; '
            f"first run `ctl remove-relation {name}`"
        )


def start_if_free(txn: Txn, relation: Relation) -> None:
    if not queries.is_dying(relation) and not _must_wait(txn, relation):
        with txn.edit(relation) as draft:
            draft.waiting = False


def forget_if_left(txn: Txn, relation: Relation) -> None:
    if not queries.is_dying(relation) or txn.base.has(tables.SCOPES_OF_RELATION, relation.id):
        return
    if not txn.has(tables.SCOPES_OF_RELATION, relation.id):  # Again, now as a guard.
        secret_records.forget_relation(txn, relation)
        txn.delete_all([relation, *txn.find(tables.BAGS_OF_RELATION, relation.id)])
        bookkeeping.note_gone(txn, "relation", queries.relation_name(relation), relation=relation.id)


def _create(txn: Txn, ends: Sequence[Relation.End]) -> Relation:
    relation = Relation(
        id=bookkeeping.next_number(txn, "relation"),
        ends=ends,
        container_scope=inference.is_container_scoped(ends),
        cause=txn.cause,
    )
    relation.waiting = _must_wait(txn, relation)
    txn.put(relation)
    bookkeeping.emit_life(txn, "relation", queries.relation_name(relation), "alive", relation.id)
    for end in ends:
        side = queries.side(relation, end.application_id)
        bags.write(txn, side, bags.Owner(end.application, end.application_id), {})
    return relation


def _must_wait(state: State, relation: Relation) -> bool:
    """For an application's predecessor, or for a dying relation that has its name or its place under a limit."""
    name = queries.relation_name(relation)
    for end in relation.ends:
        if queries.need(state, Application, f"{end.application}/{end.application_id}").waiting:
            return True
        started = [
            other
            for other in state.find(tables.RELATIONS_OF_APPLICATION, end.application_id)
            if other.id != relation.id
            and not (other.waiting or other.removal.forced)
            and queries.side(other, end.application_id).endpoint == end.endpoint.name
        ]
        dying = [other for other in started if queries.is_dying(other)]
        if any(queries.relation_name(other) == name for other in dying):
            return True
        if dying and 0 < end.endpoint.limit <= len(started):
            return True
    return False


def _living(state: State, application_id: int, endpoint: str = "") -> list[queries.Side]:
    relations = sorted(state.find(tables.RELATIONS_OF_APPLICATION, application_id), key=lambda each: each.id)
    sides = [queries.side(each, application_id) for each in relations if not queries.is_dying(each)]
    return [side for side in sides if endpoint in ("", side.endpoint)]
