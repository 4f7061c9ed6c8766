"""The topics that a machine subscribes to. `charmwire.state.tables` gives the topics of each record."""

from google.protobuf.message import Message

from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import steps_pb2 as steps
from charmwire_controller.model import archives

_INDEXES = [tables.Index(table.record, table.topics) for table in tables.DECLARATIONS.values() if table.topics]


def keys_under(state: State, topic: str) -> list[tuple[type[Message], str]]:
    return [(index.table, key) for index in _INDEXES for key, _ in state.bucket(index, topic)]


def subscriptions(state: State, machine: str) -> set[str]:
    topics = {"model", f"machine:{machine}"}
    for unit in state.find(tables.UNITS_ON_MACHINE, machine):
        topics |= {f"unit:{unit.name}", f"application:{unit.application_id}"}
        for reference in (queries.application_of(state, unit).charm, queries.progress(state, unit).charm):
            topics.update(f"archive:{digest}" for digest in archives.digests(reference))
        for side in queries.sides(state, unit):
            topics.add(f"bag:{side.id}/{side.remote.application}")
            if queries.is_leader(state, unit):
                topics.add(f"bag:{side.id}/{side.local.application}")
            if side.relation.container_scope:
                # Its partner is on this machine, or was: the bag of one that has gone must stay readable.
                known = state.find(tables.SEEN_IN_SCOPE, f"{unit.name}/{side.id}")
                topics.update(f"unit:{told.remote_unit}" for told in known)
            elif not side.is_implicit:
                topics.add(f"units:{side.id}/{side.remote.application}")
    return topics


def alters_subscriptions(old: Message | None, new: Message | None) -> bool:
    match old, new:
        case (steps.Progress() | records.Application(), steps.Progress() | records.Application()):
            return bool(old.charm != new.charm)
        case (records.Leadership() as before, records.Leadership() as after):
            return before.unit != after.unit
    return isinstance(new or old, records.Unit | records.Relation | records.Leadership)
