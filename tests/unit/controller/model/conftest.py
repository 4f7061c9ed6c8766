"""A model with no store and no agents: the test gives commands and plays the units."""

import random

import pytest

from charmwire import uniter
from charmwire.state import queries
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.agent_pb2 import Attempt, BeginStepRequest, FinishStepRequest
from charmwire.v1.charm_pb2 import Charm, Endpoint, Option
from charmwire.v1.operator_pb2 import DeployRequest, RelationRequest
from charmwire.v1.records_pb2 import AgentFacts, Archive, ControllerRun, Machine, Model, Presence, Unit
from charmwire.v1.relation_data_pb2 import Actor, SetBagRequest
from charmwire.v1.steps_pb2 import Outcome
from charmwire_controller.db.txn import Change
from charmwire_controller.model import applications, machines, out_of_band, reconcile, relations
from charmwire_controller.model.hooks import steps
from charmwire_controller.model.timing import Timing

ROLES = {"provides": Endpoint.PROVIDER, "requires": Endpoint.REQUIRER, "peers": Endpoint.PEER}


class ModelHarness:
    def __init__(self):
        self.state, self.shared, self.now = Snapshot(), Snapshot(), 1000.0
        self.listening_since = 0
        self.state.put(Model(name="m", uuid="u"))

    def do(self, function, *arguments):
        """Commit one change, if it does not raise."""
        bases = {SHARED: self.shared, "u": self.state}
        change = Change(bases.__getitem__, self.now, random.Random(0))
        result = function(change.partition("u"), *arguments)
        for name, txn in change.partitions.items():
            for (table, key), record in txn.changes.items():
                bases[name].set(table, key, record)
        return result

    def charm(self, name, subordinate=False, storage=None, **roles):
        """Upload a charm with the option `level`. Each endpoint maps to an interface, or to a dict of its fields."""
        charm = Charm(name=name, subordinate=subordinate, storage=storage, options={"level": Option(type=Option.INT)})
        for role, endpoints in roles.items():
            for endpoint, spec in endpoints.items():
                charm.endpoints.add(
                    name=endpoint, role=ROLES[role], **({"interface": spec} if isinstance(spec, str) else spec)
                )
        digest = f"{name}{self.state.count(Archive)}at{int(self.now)}"
        self.state.put(Archive(digest=digest, state=Archive.READY, charm=charm, reserved_until=self.now + 600))
        return digest

    def deploy(self, name, units=1, placements=(), **charm):
        request = DeployRequest(charm=self.charm(name, **charm), units=units, placements=placements)
        return self.do(applications.deploy, request)

    def relate(self, *endpoints):
        return self.do(relations.add, RelationRequest(endpoints=endpoints)).relation

    def set(self, unit, relation, application=False, everywhere=False, expect=None, **values):
        request = SetBagRequest(
            actor=Actor(unit=unit),
            relation=str(relation),
            application=application,
            all=everywhere,
            values=values,
            expect=expect,
        )
        return self.do(out_of_band.write, request).changed

    def bag(self, relation, owner):
        values = queries.bag(self.state, relation, owner).values
        return {key: value for key, value in values.items() if not key.endswith(("-address", "-subnets"))}

    def connect(self, machine, boot="first", address="10.0.0.1"):
        self.do(
            machines.agent_connected, machine, "session", ControllerRun(), AgentFacts(boot_id=boot, address=address)
        )

    def next(self, unit):
        return uniter.next_step(self.state, self.state.get(Unit, unit), self.now)

    def begin(self, name, absent=False, step=None):
        unit = self.state.get(Unit, name)
        version = queries.progress(self.state, unit).version
        step = step or self.next(name)
        request = BeginStepRequest(unit=name, unit_id=unit.id, progress_version=version, step=step, absent=absent)
        return Attempt(unit=name, unit_id=unit.id, attempt=self.do(steps.begin, request).attempt)

    def finish(self, attempt, failed=False, **writes):
        inputs = uniter.inputs_digest(self.state, self.state.get(Unit, attempt.unit)) if failed else ""
        outcome = Outcome(kind=Outcome.FAILED if failed else Outcome.SUCCEEDED, inputs=inputs, writes=writes)
        self.do(steps.finish, FinishStepRequest(attempt=attempt, outcome=outcome))

    def reconcile(self):
        while True:
            timing = Timing(self.now, self.listening_since)
            if due := reconcile.next_pass(self.state, self.shared, timing):
                self.do(reconcile.reconcile, timing, due)
            elif timing.next_look != self.now:
                break
        assert not reconcile.full_pass_has_work(self.state, self.shared, timing), "the agenda has missed a step"
        for machine in self.state.all(Machine):
            if not self.state.get(Presence, machine.name):
                self.connect(machine.name)

    def settle(self, *only, failing=()):
        """Run the units in turn until none has a step. Returns each one's hooks, with the remote unit after them."""
        ran, busy = {}, True
        while busy:
            busy = False
            self.reconcile()
            for name in only or sorted(unit.name for unit in self.state.all(Unit)):
                while self.state.get(Unit, name) and (step := self.next(name)):
                    busy = True
                    if (attempt := self.begin(name)).attempt:
                        ran.setdefault(name, []).append(f"{step.hook} {step.remote_unit}".strip())
                        self.finish(attempt, failed=step.hook in failing)
        return ran


@pytest.fixture
def bench():
    return ModelHarness()


@pytest.fixture
def related(bench):
    """db/0 and web/0, settled in relation 0."""
    bench.deploy("db", provides={"sql": "sql"})
    bench.deploy("web", requires={"sql": {"interface": "sql", "limit": 1}})
    bench.relate("db", "web")
    bench.settle()
    return bench
