"""Writers that never rest, and the check that each of them still gets its hook within a bounded wait."""

import collections
import dataclasses
import functools
from collections.abc import Callable

from charmwire import names
from charmwire.errors import PermissionDenied
from charmwire.state import queries, tables
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.common_pb2 import Value
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest, WakeRequest

WRITERS = 3
# The chatter ends when every writer has had this many hooks.
TURNS = 2
# Of any other writer, while one waits. The machine's lock alternates between units, so a neighbour gets one turn for
# each hook of the unit, and more while the unit commits or has yet to hear of a write. Starvation has no bound at all.
MOST_TURNS = 2 * (WRITERS + 1)


@dataclasses.dataclass
class Writer:
    """Makes one hook of one unit due, and again whenever that hook runs."""

    write: Callable
    turns: int = 0
    # The turns that others have had since this one's last write. None while it has nothing due.
    overtaken: collections.Counter | None = None


class Chatter:
    def __init__(self, model):
        self.model, self.world = model, model.world
        # By unit, hook, relation and remote unit.
        self.writers = {}
        self._beats = 0

    async def run(self):
        """Keep one unit of a settled model busy from several sides, and perhaps a neighbour on its machine."""
        world, state = self.world, self.model.state
        units = sorted(state.all(Unit), key=lambda unit: unit.id)
        if not units:
            return
        unit = max(world.rng.sample(units, len(units)), key=lambda each: len(queries.sides(state, each)))
        choices = list(self._sources(unit))
        chosen = world.rng.sample(choices, world.rng.randint(2, WRITERS))
        neighbours = [each for each in units if each.machine == unit.machine and each != unit]
        chosen += [self._wakes(each) for each in neighbours[:1]]
        self.writers = {source: Writer(write) for source, write in chosen}
        self.model.note(f"chatter for {list(self.writers)}")
        for source in list(self.writers):
            await self._write(source)
        await world.until(self._has_heard_everyone, "a turn for every writer")
        self.writers = {}

    async def during(self, run):
        """Called in every hook."""
        source = (run.unit, run.step.hook, run.step.relation, run.step.remote_unit)
        if (writer := self.writers.get(source)) is None:
            return
        writer.turns, writer.overtaken = writer.turns + 1, None
        for waiting, other in self.writers.items():
            if other.overtaken is not None:
                other.overtaken[source] += 1
                if other.overtaken[source] > MOST_TURNS:
                    self.world.fail(AssertionError(f"{waiting} is starved by {source}"))
        if not self._has_heard_everyone():
            await self._write(source)

    def _has_heard_everyone(self):
        return all(writer.turns >= TURNS for writer in self.writers.values())

    async def _write(self, source):
        writer = self.writers[source]
        self._beats += 1
        turns = writer.turns
        try:
            await writer.write(self._beats)
        except PermissionDenied:  # The unit that wrote its application's bag has stopped leading.
            self.writers.pop(source, None)
        if writer.turns == turns:
            writer.overtaken = collections.Counter()

    def _sources(self, unit):
        state = self.model.state
        yield self._wakes(unit)
        yield (unit.name, "config-changed", 0, ""), functools.partial(self._configure, unit.name.split("/")[0])
        yield (unit.name, "exec", 0, ""), functools.partial(self._enqueue, unit.name)
        for side in queries.sides(state, unit):
            if side.relation.container_scope or side.relation.HasField("suspension"):
                continue
            model, relation, end = self.model.far_end(side)
            hook, write = f"{side.endpoint}-relation-changed", functools.partial(self._set, model, relation)
            for remote in sorted(
                each.name for each in model.state.find(tables.UNITS_OF_APPLICATION, end.application_id)
            ):
                if (known_as := f"{side.remote.application}/{names.unit_number(remote)}") != unit.name:
                    yield (unit.name, hook, side.id, known_as), functools.partial(write, remote, False)
            if leader := queries.leadership(model.state, end.application_id).unit:
                yield (unit.name, hook, side.id, ""), functools.partial(write, leader, True)

    def _wakes(self, unit):
        request = WakeRequest(actor=Actor(model=self.model.uuid, unit=unit.name))
        return (unit.name, "update-status", 0, ""), lambda _: self.model.operator.call("RelationData.Wake", request)

    async def _configure(self, name, beat):
        level = self.model.operator.wish.applications[name].level = 100 + beat
        options = {"level": Value(integer=level)}
        await self.model.operator.command("Applications.Configure", api.ConfigureRequest, application=name, set=options)

    async def _enqueue(self, unit, _):
        await self.model.operator.command("Tasks.Enqueue", api.EnqueueRequest, units=[unit], command="true")

    async def _set(self, model, relation, unit, application, beat):
        actor = Actor(model=model.uuid, unit=unit)
        request = SetBagRequest(
            actor=actor, relation=str(relation), application=application, values={"beat": str(beat)}
        )
        await self.model.operator.call("RelationData.Set", request)
