"""Read-only queries over a model's records, which the controller and the agents share."""

import dataclasses
from fnmatch import fnmatchcase
from typing import TypeVar

from google.protobuf.message import Message

from charmwire import names
from charmwire.state import tables
from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.backups_pb2 import Restore
from charmwire.v1.charm_pb2 import Charm, CharmRef, Endpoint
from charmwire.v1.records_pb2 import (
    AgentFacts,
    Application,
    Archive,
    Bag,
    ConfigHold,
    FormerConfig,
    Gate,
    Leadership,
    Machine,
    Model,
    Presence,
    Relation,
    RemoteApplication,
    Storage,
    Task,
    Unit,
)
from charmwire.v1.steps_pb2 import Progress, SeenRemoteUnit, Step
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal

R = TypeVar("R", bound=Message)
Mortal = Model | Application | Unit | Relation | Machine | Storage | RemoteApplication

# Every application provides it, and runs no hooks for it.
JUJU_INFO = Endpoint(name="juju-info", role=Endpoint.PROVIDER, interface="juju-info")


def need(state: State, table: type[R], key: str | int) -> R:
    """A record that another one refers to, and that therefore exists."""
    record = state.get(table, key)
    if record is None:
        raise LookupError(f"{table.__name__} {key} is referred to but missing")
    return record


def is_dying(thing: Mortal) -> bool:
    return thing.HasField("removal")


def is_closed(relation: Relation) -> bool:
    """Whether its units are to leave it: for good if it is dying, and for a while if it is suspended."""
    return is_dying(relation) or relation.HasField("suspension")


def model(state: State) -> Model:
    return need(state, Model, "model")


def restore_gate(state: State) -> Gate | None:
    """The gate that holds every hook after a restore, until the operator continues."""
    return next((gate for _, gate in state.rows(Gate) if gate.HasField("restore")), None)


def restore(state: State) -> Restore | None:
    """The latest restore, while it holds the model or a machine may still have what is newer than its backup."""
    if gate := restore_gate(state):
        return gate.restore
    stored = state.get(Model, "model")
    return stored.restore if stored and stored.HasField("restore") else None


def newest_application(state: State, name: str) -> Application | None:
    """A name means its newest holder."""
    return max(state.find(tables.APPLICATIONS_NAMED, name), key=lambda holder: holder.id, default=None)


def application_of(state: State, unit: Unit) -> Application:
    return need(state, Application, f"{names.application_of(unit.name)}/{unit.application_id}")


def config_of(state: State, unit: Unit) -> Application | FormerConfig:
    """Where the unit's options and trust are: in its application, unless a rollout has yet to admit it."""
    hold = state.get(ConfigHold, unit.name)
    former = hold and state.get(FormerConfig, f"{hold.application_id}/{hold.former_config}")
    return former or application_of(state, unit)


def charm(state: State, reference: CharmRef) -> Charm:
    return need(state, Archive, reference.digest).charm


def store_url(reference: CharmRef, revision: int) -> str:
    """Such as "ch:amd64/postgresql-468". Empty for a charm that is not from a store."""
    store = reference.origin.store
    return f"ch:{store.architecture}/{store.name}-{revision}" if reference.origin.HasField("store") else ""


def progress(state: State, unit: Unit) -> Progress:
    return state.get(Progress, unit.name) or Progress(unit=unit.name)


def is_mid_step(progress: Progress) -> bool:
    """Whether the unit is running a step, is paused at one, or has one to run again."""
    return progress.HasField("running") or progress.HasField("pause") or progress.HasField("unfinished")


def leadership(state: State, application_id: int) -> Leadership:
    return state.get(Leadership, application_id) or Leadership(application_id=application_id)


def is_leader(state: State, unit: Unit) -> bool:
    return leadership(state, unit.application_id).unit == unit.name


def facts(state: State, machine: str) -> AgentFacts:
    """What the machine's agent last said about itself; empty before it first connects."""
    presence = state.get(Presence, machine)
    return presence.facts if presence else AgentFacts()


def bag(state: State, relation: int, owner: str) -> Bag:
    return state.get(Bag, f"{relation}/{owner}") or Bag(relation=relation, owner=owner)


def relation_name(relation: Relation) -> str:
    """Such as "compute:auth identity:auth", requirer first. Two relations of one name never run at once."""
    return " ".join(f"{end.application}:{end.endpoint.name}" for end in reversed(relation.ends))


@dataclasses.dataclass(frozen=True)
class Side:
    """A relation as one of its applications sees it."""

    relation: Relation
    local: Relation.End
    remote: Relation.End

    @property
    def id(self) -> int:
        return self.relation.id

    @property
    def endpoint(self) -> str:
        return self.local.endpoint.name

    @property
    def is_peer(self) -> bool:
        return len(self.relation.ends) == 1

    @property
    def is_implicit(self) -> bool:
        return self.endpoint == JUJU_INFO.name and self.local.endpoint.role == Endpoint.PROVIDER


def side(relation: Relation, application_id: int) -> Side:
    first, last = relation.ends[0], relation.ends[-1]
    return Side(relation, first, last) if first.application_id == application_id else Side(relation, last, first)


def sides(state: State, unit: Unit, *, waiting: bool = False) -> list[Side]:
    """The relations that the unit belongs in, oldest first: dying ones too, and on request those yet to start."""
    relations = sorted(state.find(tables.RELATIONS_OF_APPLICATION, unit.application_id), key=lambda r: r.id)
    found = [side(relation, unit.application_id) for relation in relations if waiting or not relation.waiting]
    return [each for each in found if not _is_for_other_principals(unit, each)]


def _is_for_other_principals(unit: Unit, each: Side) -> bool:
    if not (unit.principal and each.relation.container_scope) or each.remote.subordinate:
        return False
    return each.remote.application != names.application_of(unit.principal)


def partners(state: State, unit: Unit, each: Side) -> list[str]:
    """The only remote units that the unit sees in a container-scoped relation."""
    principal = unit.principal or unit.name
    family = [principal, *(other.name for other in state.find(tables.SUBORDINATES_OF, principal))]
    return [name for name in family if name != unit.name and names.application_of(name) == each.remote.application]


def may_read(state: State, unit: Unit, each: Side, owner: str) -> bool:
    """Whether the unit may read that unit's or application's bag in the relation."""
    if owner in (unit.name, each.remote.application):
        return True
    if owner == each.local.application:
        return is_leader(state, unit)
    return names.application_of(owner) == each.remote.application and (
        not each.relation.container_scope or _is_or_was_partner(state, unit, each, owner)
    )


def _is_or_was_partner(state: State, unit: Unit, each: Side, owner: str) -> bool:
    return (
        owner in partners(state, unit, each) or state.get(SeenRemoteUnit, f"{unit.name}/{each.id}/{owner}") is not None
    )


_TERMINALS_OF_UNIT = Index(Terminal, lambda terminal: [terminal.unit_id])


def debug_terminal(state: State, unit: Unit) -> Terminal | None:
    """The unit's debug-hooks or debug-code. It has at most one."""
    return next((each for each in state.find(_TERMINALS_OF_UNIT, unit.id) if not each.task), None)


def terminal_for(state: State, unit: Unit, step: Step) -> Terminal | None:
    """The terminal that the step is to run in, if any."""
    task = state.get(Task, step.task) if step.kind == Step.TASK else None
    if task and not task.action:
        return next((each for each in state.find(_TERMINALS_OF_UNIT, unit.id) if each.task == task.id), None)
    terminal = debug_terminal(state, unit)
    if terminal and any(fnmatchcase(step.hook, pattern) for pattern in terminal.request.hooks or ["*"]):
        return terminal
    return None


def terminal_replaces_hook(state: State, unit: Unit, step: Step) -> bool:
    """Whether a debug-hooks shell runs in place of the step, even where the charm has no such hook."""
    terminal = terminal_for(state, unit, step)
    return terminal is not None and terminal.request.mode == OpenTerminalRequest.HOOKS
