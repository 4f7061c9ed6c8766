"""Seeded random commands over what the simulation leaves out: subordinates, storage, tasks, gates and rollouts."""

import contextlib
import random

import pytest

from charmwire import uniter
from charmwire.errors import CharmwireError
from charmwire.state import queries, tables
from charmwire.v1 import gates_pb2 as gates
from charmwire.v1 import operator_pb2 as api
from charmwire.v1.records_pb2 import Application, Archive, ConfigHold, Gate, Machine, Relation, Storage, Task, Unit
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.model import (
    applications,
    leadership,
    machines,
    models,
    reconcile,
    refresh,
    removal,
    storage,
    tasks,
    units,
)
from charmwire_controller.model.hooks import breakpoints, recovery
from charmwire_controller.model.timing import Timing

LOCAL = {"interface": "local", "container_scope": True}
HOST = {"interface": "juju-info", "container_scope": True}
CHARMS = {
    "db": {"provides": {"sql": "sql", "logs": LOCAL}, "storage": {"data": {"minimum": 1, "maximum": 3}}},
    "web": {"requires": {"sql": {"interface": "sql", "limit": 1}}},
    "log": {"subordinate": True, "requires": {"host": HOST, "logs": LOCAL, "sql": "sql"}},
    "mon": {"subordinate": True, "requires": {"host": HOST}, "provides": {"logs": LOCAL}},
}
RELATIONS = [
    "db web",
    "db:logs log",
    "db log:host",
    "web log:host",
    "db:sql log",
    "db mon",
    "web mon",
    "mon:logs log:logs",
]


class Player:
    def __init__(self, bench, seed):
        self.bench, self.state, self.random = bench, bench.state, random.Random(seed)
        self.running = {}

    def some(self, table):
        return self.random.choice(sorted(each.name for each in self.state.all(table)) or ["none/0"])

    def maybe(self, chance=0.3):
        return self.random.random() < chance

    def charm(self, name):
        self.bench.now += 1
        more = {"peers": {"ring": "ring"} if self.maybe(0.7) else {}}
        if self.maybe():
            more["storage"] = {**CHARMS[name].get("storage", {}), "cache": {"minimum": 1}}
        return self.bench.charm(name, **{**CHARMS[name], **more})

    def deploy(self, name):
        count = 0 if CHARMS[name].get("subordinate") else 2
        self.bench.do(applications.deploy, api.DeployRequest(charm=self.charm(name), units=count))

    def command(self):
        do, choice, maybe = self.bench.do, self.random.choice, self.maybe
        name, unit, disk, ends = choice(list(CHARMS)), self.some(Unit), self.some(Storage), choice(RELATIONS).split()

        def gone(thing):
            return api.RemoveRequest(names=[thing], force=maybe(), destroy_storage=maybe())

        gate = gates.BreakRequest(target=choice([name, "*"]), hook=choice(["*", "*-changed", "up*"]), once=maybe(0.7))
        gate.when = choice(Gate.When.values())
        choice(
            [
                lambda: self.deploy(name),
                lambda: self.bench.relate(*ends),
                lambda: self.bench.relate(*ends),
                lambda: self.bench.set(unit, "sql", everywhere=True, key=str(self.bench.now)),
                lambda: do(
                    refresh.refresh,
                    api.RefreshRequest(application=name, charm=self.charm(name), batch=choice([0, 1, 2])),
                ),
                lambda: do(
                    applications.configure,
                    api.ConfigureRequest(
                        application=name, set={"level": {"integer": choice([1, 2, 3])}}, batch=choice([0, 1, 2])
                    ),
                ),
                lambda: do(units.add_requested, api.AddUnitsRequest(application=name, attach_storage=[disk] * maybe())),
                lambda: do(units.add_requested, api.AddUnitsRequest(application=name, reuse_storage=True)),
                lambda: do(removal.remove_units, gone(unit)),
                lambda: maybe() and do(removal.remove_applications, gone(name)),
                lambda: maybe() and do(removal.remove_machines, gone(self.some(Machine))),
                lambda: do(removal.remove_relation, api.RelationRequest(endpoints=ends, force=maybe())),
                lambda: do(storage.add_requested, api.AddStorageRequest(unit=unit, storage={"data": {}})),
                lambda: do(storage.attach_requested, api.AttachStorageRequest(unit=unit, names=[disk])),
                lambda: do(choice([storage.detach_requested, storage.remove_requested]), gone(disk)),
                lambda: do(tasks.enqueue, api.EnqueueRequest(units=[unit], command="true", timeout=5 * maybe())),
                lambda: do(leadership.elect, api.UnitRequest(unit=unit)),
                lambda: do(recovery.resolve, api.ResolveRequest(all=True, no_retry=maybe())),
                lambda: do(recovery.cancel_hook, api.UnitRequest(unit=unit)),
                lambda: do(breakpoints.add, gate),
                lambda: do(breakpoints.remove, gates.UnbreakRequest(all=True)),
                lambda: do(breakpoints.resume_requested, gates.ContinueRequest(all=True, rerun=maybe(), step=maybe())),
            ]
        )()

    def turn(self, name, failures):
        """Begin or finish one step. A step that a unit chooses from the present records is never refused."""
        unit, attempt = self.state.get(Unit, name), self.running.pop(name, None)
        if unit is None or unit.removal.forced:
            return False
        if attempt:
            self.bench.finish(attempt, failed=self.maybe(failures))
        elif not self.bench.next(name):
            return False
        elif (attempt := self.bench.begin(name, absent=self.maybe())).attempt:
            self.running[name] = attempt
        return True

    def tidy(self):
        """Play the reconciler, and the duties that take down machines, storage and archives."""
        self.bench.reconcile()
        for table, module in ((Machine, machines), (Storage, storage)):
            for each in self.state.all(table):
                if module.is_vacated(self.state, each):
                    self.bench.do(module.forget, each)
        for archive in self.state.all(Archive):
            if archive.state == Archive.COLLECTING:
                self.state.set(Archive, archive.digest, None)
        self.bench.reconcile()

    def calm(self):
        """With no breakpoints and no more failures, everything comes to rest."""
        self.bench.do(breakpoints.remove, gates.UnbreakRequest(all=True))
        self.bench.do(recovery.resolve, api.ResolveRequest(all=True))
        for _ in range(300):
            self.tidy()
            if not [name for name in sorted(each.name for each in self.state.all(Unit)) if self.turn(name, 0)]:
                if not any(map(queries.is_mid_step, self.state.all(Progress))):
                    return
                self.bench.now += uniter.retries.LONGEST_DELAY
        pytest.fail("the model never comes to rest")


@pytest.mark.parametrize("seed", range(3))
def test_any_commands_end_at_rest_and_leave_nothing(bench, seed):
    player, state = Player(bench, seed), bench.state
    for name in CHARMS:
        player.deploy(name)
    for ends in player.random.sample(RELATIONS, 5):
        bench.relate(*ends.split())
    for _ in range(60):
        with contextlib.suppress(CharmwireError):
            player.command()
        player.tidy()
        for _ in range(8):
            player.turn(player.some(Unit), failures=0.1)
        timing = Timing(bench.now, bench.listening_since)
        assert reconcile.has_work(state, bench.shared, bench.now, timing) == reconcile.full_pass_has_work(
            state, bench.shared, timing
        )
        bench.now += 1
    if player.maybe(0.7):
        player.calm()
        for table in (Application, Unit, Relation, Machine, Storage):
            assert not [each for each in state.all(table) if queries.is_dying(each) or getattr(each, "waiting", False)]
        assert not (state.all(Gate) or state.all(ConfigHold))
        assert not any(map(tasks.is_open, state.all(Task)))
        for unit in state.all(Unit):
            progress = queries.progress(state, unit)
            assert progress.charm == queries.application_of(state, unit).charm
            assert progress.config.digest == queries.application_of(state, unit).config_digest
            assert sorted(progress.attached_storage) == sorted(
                s.name for s in state.find(tables.STORAGE_OF_UNIT, unit.name)
            )
            assert len(state.find(tables.SCOPES_OF_UNIT, unit.name)) == len(queries.sides(state, unit))
    bench.do(models.destroy, api.DestroyModelRequest(destroy_storage=True))
    player.calm()
    player.tidy()
    assert state.is_empty()
    assert not reconcile.has_work(state, bench.shared, bench.now)
