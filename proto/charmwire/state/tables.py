"""The tables of records, and the indexes over them. A record's class names its table.

`_DECLARED` is the one place that says, for each table, what its key is, which agents are sent its records, and which
units a change wakes.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from charmwire import names
from charmwire.v1 import records_pb2 as records
from charmwire.v1 import secrets_pb2 as secrets
from charmwire.v1 import steps_pb2 as steps
from charmwire.v1.access_pb2 import AccessGrant
from charmwire.v1.backups_pb2 import Inventory
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.controller_pb2 import ControllerSettings
from charmwire.v1.events_pb2 import Receipt
from charmwire.v1.exposure_pb2 import Publication
from charmwire.v1.terminals_pb2 import Terminal
from charmwire.v1.ties_pb2 import Tie

R = TypeVar("R", bound=Message)

# The partition of the records that belong to no model.
SHARED = "-"


class Wakes(NamedTuple):
    """Whom an agent wakes when a record changes. `Wakes()` is nobody."""

    units: Sequence[str] = ()
    # Every unit of the applications with these ids.
    applications: Sequence[int] = ()
    # This principal unit and its subordinates.
    principal: str = ""
    # The applications that read this bag from the other side of its relation.
    readers_of: records.Bag | None = None
    # The workers of the machine as a whole.
    machine: bool = False
    # The workers that check the machine's ties.
    ties: bool = False
    everyone: bool = False


@dataclasses.dataclass(frozen=True)
class Table(Generic[R]):
    """One table's declaration. The defaults are the safe ones: sent to no agent, and waking everyone."""

    record: type[R]
    key: Callable[[R], str]
    # An agent is sent the record if its machine subscribes to one of these. None keeps the table in the controller.
    topics: Callable[[R], Iterable[str]] | None = None
    wakes: Callable[[R], Wakes] = lambda _: Wakes(everyone=True)


def _unit_topic(record: Any) -> list[str]:
    return [f"unit:{record.unit}"]


def _application_topic(record: Any) -> list[str]:
    return [f"application:{record.application_id}"]


def _bag_topics(bag: records.Bag) -> list[str]:
    if names.is_unit(bag.owner):
        # A stand-in's unit may share its name with one of an application that is being removed.
        own = [] if bag.remote else [f"unit:{bag.owner}"]
        return [*own, f"units:{bag.relation}/{names.application_of(bag.owner)}"]
    return [f"bag:{bag.relation}/{bag.owner}"]


def _gate_topics(gate: records.Gate) -> list[str]:
    return _application_topic(gate.rollout) if gate.HasField("rollout") else ["model"]


def _storage_topics(storage: records.Storage) -> list[str]:
    """Only a remote machine's own agent can delete its files, so it follows them after they are detached."""
    return [f"unit:{storage.unit}", *([f"machine:{storage.machine}"] if storage.remote else [])]


def _task_topics(task: records.Task) -> list[str]:
    return [f"unit:{task.unit}" if task.unit else f"machine:{task.machine}"] if _is_open(task) else []


def _secret_owner_topic(record: secrets.Secret | secrets.SecretRevision) -> list[str]:
    if not (owner := record.owner).id:
        return []
    return [f"unit:{owner.name}" if names.is_unit(owner.name) else f"application:{owner.id}"]


def _wakes_unit(record: Any) -> Wakes:
    return Wakes(units=[record.unit])


def _wakes_unit_or_machine(record: records.Task | records.Storage) -> Wakes:
    return Wakes(units=[record.unit]) if record.unit else Wakes(machine=True)


def _wakes_application(record: Any) -> Wakes:
    return Wakes(applications=[record.application_id])


def _wakes_secret_owner(record: secrets.Secret | secrets.SecretRevision) -> Wakes:
    """A consumer is woken by its SecretReader instead."""
    return Wakes(units=[record.owner.name], applications=[record.owner.id])


def _wakes_nobody(record: Message) -> Wakes:
    """For records that hooks read, and that make no hook due."""
    return Wakes()


def _is_open(task: records.Task) -> bool:
    return task.state in (records.Task.PENDING, records.Task.RUNNING)


def _grant_key(grant: secrets.SecretGrant) -> str:
    relation = grant.relation if grant.HasField("relation") else "-"
    return f"{grant.secret}/{relation}/{grant.application_id}/{grant.target}"


_DECLARED: list[Table[Any]] = [
    # Controller-wide.
    Table(ControllerSettings, lambda r: "settings"),
    Table(records.ModelName, lambda r: r.name),
    Table(records.Identity, lambda r: r.id),
    Table(AccessGrant, lambda r: f"{r.user}/{r.model}/{r.offer}"),
    Table(records.ControllerRun, lambda r: r.controller),
    Table(records.ControllerMember, lambda r: r.name),
    # What the operator asked for.
    Table(records.Model, lambda r: "model", lambda r: ["model"]),
    Table(records.Counter, lambda r: r.name),
    Table(records.Tombstone, lambda r: f"{r.kind}/{r.name}"),
    Table(ModelChange, lambda r: str(r.number)),
    Table(
        records.Application,
        key=lambda r: f"{r.name}/{r.id}",
        topics=lambda r: [f"application:{r.id}"],
        wakes=lambda r: Wakes(applications=[r.id]),
    ),
    Table(
        records.Unit,
        key=lambda r: r.name,
        topics=lambda r: [f"machine:{r.machine}"],
        wakes=lambda r: Wakes(units=[r.name], principal=r.principal or r.name, machine=True),
    ),
    Table(records.Archive, lambda r: r.digest, lambda r: [f"archive:{r.digest}"], lambda r: Wakes(machine=True)),
    Table(records.Storage, lambda r: r.name, _storage_topics, _wakes_unit_or_machine),
    Table(records.Task, lambda r: str(r.id), _task_topics, _wakes_unit_or_machine),
    # Machines.
    Table(records.Machine, lambda r: r.name, lambda r: [f"machine:{r.name}"]),
    Table(
        Publication,
        lambda r: r.machine,
        lambda r: [f"machine:{r.machine}"],
        wakes=_wakes_nobody,
    ),
    Table(records.Presence, lambda r: r.machine, lambda r: [f"machine:{r.machine}"]),
    Table(Inventory, lambda r: r.machine),
    # Relations.
    Table(
        records.Relation,
        key=lambda r: str(r.id),
        topics=lambda r: [f"application:{end.application_id}" for end in r.ends],
        wakes=lambda r: Wakes(applications=[end.application_id for end in r.ends]),
    ),
    Table(
        records.Bag,
        key=lambda r: f"{r.relation}/{r.owner}",
        topics=_bag_topics,
        wakes=lambda r: Wakes(units=[r.owner], readers_of=r),
    ),
    Table(records.Offer, lambda r: r.name),
    Table(records.RemoteApplication, lambda r: f"{r.name}/{r.id}"),
    Table(records.EndpointDefaults, lambda r: f"{r.owner_id}/{r.endpoint}"),
    Table(Tie, lambda r: f"{r.unit}/{r.id}", _unit_topic, lambda r: Wakes(ties=True)),
    Table(steps.OutOfBandWrites, lambda r: r.unit),
    # Leadership.
    Table(records.Leadership, lambda r: str(r.application_id), _application_topic, _wakes_application),
    Table(records.LeaderSettings, lambda r: str(r.application_id), _application_topic, _wakes_application),
    # How far each unit has come, and what its hooks have set.
    Table(steps.Progress, lambda r: r.unit, _unit_topic, _wakes_unit),
    Table(steps.Scope, lambda r: f"{r.unit}/{r.relation}", _unit_topic, _wakes_unit),
    Table(
        steps.SeenRemoteUnit,
        key=lambda r: f"{r.unit}/{r.relation}/{r.remote_unit}",
        topics=_unit_topic,
        wakes=_wakes_unit,
    ),
    Table(steps.Wake, lambda r: r.unit, _unit_topic, _wakes_unit),
    Table(records.WorkloadStatus, lambda r: str(r.owner_id)),
    Table(records.UnitState, lambda r: r.unit, _unit_topic, _wakes_nobody),
    Table(records.Ports, lambda r: r.unit, _unit_topic, _wakes_nobody),
    # Secrets. No agent is sent their content or their grants.
    Table(secrets.Secret, lambda r: r.id, _secret_owner_topic, _wakes_secret_owner),
    Table(secrets.SecretRevision, lambda r: f"{r.secret}/{r.number}", _secret_owner_topic, _wakes_secret_owner),
    Table(secrets.SecretReader, lambda r: f"{r.unit}/{r.secret}", _unit_topic, _wakes_unit),
    Table(secrets.SecretContent, lambda r: f"{r.secret}/{r.revision}"),
    Table(secrets.SecretGrant, _grant_key),
    Table(secrets.SecretHold, lambda r: f"{r.secret}/{r.model}"),
    # Rollouts.
    Table(records.FormerConfig, lambda r: f"{r.application_id}/{r.id}", _application_topic, _wakes_application),
    Table(records.ConfigHold, lambda r: r.unit, _unit_topic, _wakes_unit),
    # Debugging.
    Table(records.Gate, lambda r: str(r.id), _gate_topics),
    Table(records.DebuggerSession, lambda r: r.id),
    Table(Terminal, lambda r: r.id, _unit_topic, _wakes_unit),
    # Only the requests of store format 1. Later receipts, the journal and the log are not mirrored.
    Table(Receipt, lambda r: r.id),
]

DECLARATIONS: dict[type[Message], Table[Any]] = {table.record: table for table in _DECLARED}
# By the name that the store and the agents' streams use.
TABLES = {record.__name__: record for record in DECLARATIONS}


def key_of(record: Message) -> str:
    return DECLARATIONS[type(record)].key(record)


def topics_of(record: Message | None) -> Iterable[str]:
    """The topics that a record is sent to agents under."""
    topics = None if record is None else DECLARATIONS[type(record)].topics
    return topics(record) if topics else ()


@dataclasses.dataclass(frozen=True, eq=False)
class Index(Generic[R]):
    """Sorts a table's records into buckets. A snapshot builds an index when it is first used."""

    table: type[R]
    buckets: Callable[[R], Iterable[object]]
    # The keys of a bucket's records start with "<bucket>/", so a transaction need guard only that range.
    is_prefix: bool = False


def _if_dying(record: records.Unit) -> list[bool]:
    return [True] if record.HasField("removal") else []


def _open_task_target(task: records.Task) -> list[str]:
    return [task.unit or task.machine] if _is_open(task) else []


APPLICATIONS_NAMED = Index(records.Application, lambda r: [r.name], is_prefix=True)
UNITS_OF_APPLICATION = Index(records.Unit, lambda r: [r.application_id])
UNITS_ON_MACHINE = Index(records.Unit, lambda r: [r.machine])
SUBORDINATES_OF = Index(records.Unit, lambda r: [r.principal] if r.principal else [])
DYING_UNITS = Index(records.Unit, _if_dying)
RELATIONS_OF_APPLICATION = Index(records.Relation, lambda r: [end.application_id for end in r.ends])
BAGS_OF_RELATION = Index(records.Bag, lambda r: [r.relation], is_prefix=True)
# Buckets are "<relation>/<application>".
UNIT_BAGS_OF_SIDE = Index(
    records.Bag,
    lambda r: [f"{r.relation}/{names.application_of(r.owner)}"] if names.is_unit(r.owner) else [],
    is_prefix=True,
)
ENDPOINT_DEFAULTS_OF = Index(records.EndpointDefaults, lambda r: [r.owner_id], is_prefix=True)
TIES_OF_UNIT = Index(Tie, lambda r: [r.unit], is_prefix=True)
SCOPES_OF_UNIT = Index(steps.Scope, lambda r: [r.unit], is_prefix=True)
SCOPES_OF_RELATION = Index(steps.Scope, lambda r: [r.relation])
# Buckets are "<unit>/<relation>".
SEEN_IN_SCOPE = Index(steps.SeenRemoteUnit, lambda r: [f"{r.unit}/{r.relation}"], is_prefix=True)
ROLLOUT_OF = Index(records.Gate, lambda r: [r.rollout.application_id] if r.HasField("rollout") else [])
FORMER_CONFIGS_OF = Index(records.FormerConfig, lambda r: [r.application_id], is_prefix=True)
STORAGE_OF_UNIT = Index(records.Storage, lambda r: [r.unit])
# By unit, or by machine for a command on a bare machine.
OPEN_TASKS_OF = Index(records.Task, _open_task_target)


def out_of_band_key(place: int | str, application: bool, key: str) -> int:
    """The `OutOfBandWrites.orders` key for a bag's key in a relation or an endpoint. It is stored: never change it."""
    text = f"{place}/{'application' if application else 'unit'}/{key}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
