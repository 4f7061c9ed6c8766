"""One unit's view of a model's records, which the resolver decides from."""

import dataclasses
import functools
import zlib

from charmwire.charm.hooks import hook_name
from charmwire.state import queries, tables
from charmwire.state.snapshot import Backlog, State
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.records_pb2 import Application, Gate, Unit
from charmwire.v1.steps_pb2 import ConfigVersion, Progress, Scope, Step

TEARDOWN = (Step.STORAGE_DETACHING, Step.RELATION_DEPARTED, Step.RELATION_BROKEN, Step.STOP, Step.REMOVE)


def rollout_holding(state: State, unit: Unit) -> Gate | None:
    """The gate of a rollout that keeps this unit at the charm that it has."""
    for gate in state.find(tables.ROLLOUT_OF, unit.application_id):
        if unit.id < gate.rollout.first_new_unit_id and unit.name not in gate.rollout.admitted:
            return gate
    return None


@dataclasses.dataclass
class UnitView:
    """A unit with the records that its next step depends on. Make a new one after any of them changes."""

    state: State
    unit: Unit

    def __post_init__(self) -> None:
        self.application: Application = queries.application_of(self.state, self.unit)
        self.progress: Progress = queries.progress(self.state, self.unit)
        self.dying = queries.is_dying(self.unit)

    @functools.cached_property
    def sides(self) -> list[queries.Side]:
        return queries.sides(self.state, self.unit)

    @functools.cached_property
    def entered(self) -> list[tuple[queries.Side, Scope]]:
        scopes = {scope.relation: scope for scope in self.state.find(tables.SCOPES_OF_UNIT, self.unit.name)}
        return [(side, scopes[side.id]) for side in self.sides if side.id in scopes]

    @property
    def wanted_charm(self) -> CharmRef:
        if self.progress.installed and rollout_holding(self.state, self.unit):
            return self.progress.charm
        return self.application.charm

    @functools.cached_property
    def config(self) -> ConfigVersion:
        """What config-changed would see now."""
        address = queries.facts(self.state, self.unit.machine).address
        seen = queries.config_of(self.state, self.unit)
        return ConfigVersion(digest=seen.config_digest, grants=seen.config_grants, address=address)

    @property
    def is_owed_config(self) -> bool:
        """Whether config-changed has yet to follow install or upgrade-charm."""
        return not self.progress.HasField("config")

    def backlog(self, side: queries.Side) -> Backlog:
        if side.is_implicit:
            return Backlog()
        if side.relation.container_scope:
            return self.state.backlog_among(self.unit.name, side.id, queries.partners(self.state, self.unit, side))
        return self.state.backlog(self.unit.name, side.id, side.remote.application)

    def jitter(self, salt: float) -> float:
        """Between 0.8 and 1.2, and the same in every process."""
        return 0.8 + 0.4 * zlib.crc32(f"{self.unit.id} {salt}".encode()) / 2**32


def unit_step(kind: Step.Kind.ValueType) -> Step:
    """The step for a hook that concerns no relation, storage or secret."""
    return Step(kind=kind, hook=hook_name(kind))
