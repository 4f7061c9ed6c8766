"""What a machine may see. A record is sent under its topics, and a machine subscribes to those of its units."""

from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import steps_pb2 as steps
from charmwire.v1.terminals_pb2 import Terminal
from charmwire_controller.model import archives, secrets, tasks


def _of_unit(record: Any) -> list[str]:
    return [f"unit:{record.unit}"]


def _of_application(record: Any) -> list[str]:
    return [f"application:{record.application_id}"]


def _of_bag(bag: records.Bag) -> list[str]:
    if names.is_unit(bag.owner):
        return [f"unit:{bag.owner}", f"units:{bag.relation}/{names.application_of(bag.owner)}"]
    return [f"bag:{bag.relation}/{bag.owner}"]


def _of_gate(gate: records.Gate) -> list[str]:
    return _of_application(gate.rollout) if gate.HasField("rollout") else ["model"]


def _of_storage(storage: records.Storage) -> list[str]:
    """Only a remote machine's own agent can delete its files, so it follows them after they are detached."""
    return [f"unit:{storage.unit}", *([f"machine:{storage.machine}"] if storage.remote else [])]


def _of_task(task: records.Task) -> list[str]:
    return [f"unit:{task.unit}" if task.unit else f"machine:{task.machine}"] if tasks.is_open(task) else []


_TOPICS: dict[type[Message], Callable[[Any], Iterable[str]]] = {
    records.Model: lambda _: ["model"],
    records.Gate: _of_gate,
    records.Machine: lambda machine: [f"machine:{machine.name}"],
    records.Presence: lambda presence: [f"machine:{presence.machine}"],
    records.Unit: lambda unit: [f"machine:{unit.machine}"],
    records.Application: lambda application: [f"application:{application.id}"],
    records.Archive: lambda archive: [f"archive:{archive.digest}"],
    records.Relation: lambda relation: [f"application:{end.application_id}" for end in relation.ends],
    records.Bag: _of_bag,
    records.Task: _of_task,
    **dict.fromkeys((records.Leadership, records.LeaderSettings), _of_application),
    **dict.fromkeys((records.UnitState, records.Ports, Terminal), _of_unit),
    records.Storage: _of_storage,
    **dict.fromkeys((steps.Progress, steps.Scope, steps.Told, steps.Wake), _of_unit),
    **dict.fromkeys(secrets.FED_TABLES, secrets.topics),
}
_INDEXES = [tables.Index(table, topics) for table, topics in _TOPICS.items()]


def of(record: Message | None) -> Iterable[str]:
    return _TOPICS[type(record)](record) if record is not None and type(record) in _TOPICS else ()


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
                known = state.find(tables.TOLD_IN_SCOPE, f"{unit.name}/{side.id}")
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
