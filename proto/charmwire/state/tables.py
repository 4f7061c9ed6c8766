"""Each record's key, and the indexes over them. A record's class names its table."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import secret_tables
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import steps_pb2 as steps
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.events_pb2 import JournalEntry, LargeReply, Receipt
from charmwire.v1.terminals_pb2 import Terminal

R = TypeVar("R", bound=Message)

# The partition of the records that belong to no model.
SHARED = "-"

_KEYS: dict[type[Message], Callable[[Any], str]] = {
    records.ModelName: lambda r: r.name,
    records.Identity: lambda r: r.id,
    records.ControllerRun: lambda r: r.controller,
    records.Seat: lambda r: r.name,
    records.Model: lambda r: "model",
    records.Counter: lambda r: r.name,
    records.Tombstone: lambda r: f"{r.kind}/{r.name}",
    records.Application: lambda r: f"{r.name}/{r.id}",
    records.Unit: lambda r: r.name,
    records.Machine: lambda r: r.name,
    records.Presence: lambda r: r.machine,
    records.Relation: lambda r: str(r.id),
    records.Bag: lambda r: f"{r.relation}/{r.owner}",
    records.EndpointDefaults: lambda r: f"{r.owner_id}/{r.endpoint}",
    records.Leadership: lambda r: str(r.application_id),
    records.LeaderSettings: lambda r: str(r.application_id),
    records.WorkloadStatus: lambda r: str(r.owner_id),
    records.UnitState: lambda r: r.unit,
    records.Ports: lambda r: r.unit,
    records.Storage: lambda r: r.name,
    records.Archive: lambda r: r.digest,
    records.Task: lambda r: str(r.id),
    records.Gate: lambda r: str(r.id),
    records.DebuggerSession: lambda r: r.id,
    records.LogBatch: lambda r: r.id,
    steps.Progress: lambda r: r.unit,
    steps.Scope: lambda r: f"{r.unit}/{r.relation}",
    steps.Told: lambda r: f"{r.unit}/{r.relation}/{r.remote_unit}",
    steps.Wake: lambda r: r.unit,
    steps.OutOfBandWrites: lambda r: r.unit,
    ModelChange: lambda r: str(r.number),
    Inventory: lambda r: r.machine,
    JournalEntry: lambda r: r.id,
    Receipt: lambda r: r.id,
    LargeReply: lambda r: r.id,
    Terminal: lambda r: r.id,
    **secret_tables.KEYS,
}

# By the name that the store and the agents' streams use.
TABLES = {table.__name__: table for table in _KEYS}


def key_of(record: Message) -> str:
    return _KEYS[type(record)](record)


@dataclasses.dataclass(frozen=True, eq=False)
class Index(Generic[R]):
    """Sorts a table's records into buckets. A snapshot builds an index when it is first used."""

    table: type[R]
    buckets: Callable[[R], Iterable[object]]
    # The keys of a bucket's records start with "<bucket>/", so a transaction need guard only that range.
    is_prefix: bool = False


def _if_dying(record: records.Unit | records.Machine | records.Relation) -> list[bool]:
    return [True] if record.HasField("removal") else []


def _open_task_target(task: records.Task) -> list[str]:
    return [task.unit or task.machine] if task.state in (records.Task.PENDING, records.Task.RUNNING) else []


APPLICATIONS_NAMED = Index(records.Application, lambda r: [r.name], is_prefix=True)
UNITS_OF_APPLICATION = Index(records.Unit, lambda r: [r.application_id])
UNITS_ON_MACHINE = Index(records.Unit, lambda r: [r.machine])
SUBORDINATES_OF = Index(records.Unit, lambda r: [r.principal] if r.principal else [])
DYING_UNITS = Index(records.Unit, _if_dying)
DYING_MACHINES = Index(records.Machine, _if_dying)
RELATIONS_OF_APPLICATION = Index(records.Relation, lambda r: [end.application_id for end in r.ends])
BAGS_OF_RELATION = Index(records.Bag, lambda r: [r.relation], is_prefix=True)
# Buckets are "<relation>/<application>".
UNIT_BAGS_OF_SIDE = Index(
    records.Bag,
    lambda r: [f"{r.relation}/{names.application_of(r.owner)}"] if names.is_unit(r.owner) else [],
    is_prefix=True,
)
ENDPOINT_DEFAULTS_OF = Index(records.EndpointDefaults, lambda r: [r.owner_id], is_prefix=True)
SCOPES_OF_UNIT = Index(steps.Scope, lambda r: [r.unit], is_prefix=True)
SCOPES_OF_RELATION = Index(steps.Scope, lambda r: [r.relation])
# Buckets are "<unit>/<relation>".
TOLD_IN_SCOPE = Index(steps.Told, lambda r: [f"{r.unit}/{r.relation}"], is_prefix=True)
STORAGE_OF_UNIT = Index(records.Storage, lambda r: [r.unit])
# By unit, or by machine for a command on a bare machine.
OPEN_TASKS_OF = Index(records.Task, _open_task_target)
