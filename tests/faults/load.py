"""What goes on during the faults, each part in a thread, and what each then expects to find."""

import subprocess
import threading
import time
from pathlib import Path

from tests.support.charms import Charm

from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import ApplicationRequest, ConfigureRequest, DeployRequest, RemoveRequest, UnitRequest
from charmwire.v1.operator_pb2_grpc import ApplicationsStub
from charmwire.v1.relation_data_pb2 import Actor, GetBagRequest, SetBagRequest
from charmwire.v1.relation_data_pb2_grpc import RelationDataStub
from charmwire.v1.reports_pb2_grpc import ReportsStub

# Counts its runs in three records, with time between the writes in which to be killed.
_COUNT = """
left=$(relation-ids left) right=$(relation-ids right) n=$(state-get n)
seen="$(relation-get -r "$left" n "$JUJU_UNIT_NAME") $(relation-get -r "$right" n "$JUJU_UNIT_NAME")"
[ "$seen" = "$n $n" ] || echo "$JUJU_UNIT_NAME has $n in its state and $seen in its bags" >>"$OUT/torn"
n=$((${n:-0} + 1))
relation-set -r "$left" n=$n level="$(config-get level)"
sleep 0.1
state-set n=$n
relation-set -r "$right" n=$n
"""


def deploy(cluster):
    """`ledger` and `numbers`, with unit N of each on host N. Returns the ledger's charm."""
    charms = cluster.path / "charms"
    peers, config = {"left": "left", "right": "right"}, {"level": {"type": "int", "default": 0}}
    ledger = Charm(charms, "ledger", {"config-changed": _COUNT}, peers=peers, config=config)
    tell = 'echo "$CHARMWIRE_TOOLS" >"$OUT/tools-${JUJU_UNIT_NAME#*/}"'
    numbers = Charm(charms, "numbers", {"install": tell}, peers={"peers": "numbers"})
    for charm in (ledger, numbers):
        (charm.path / "dispatch").unlink()  # So that only the hooks above cost a process.
        for hook in (charm.path / "hooks").iterdir():
            hook.write_text(hook.read_text().replace("set -e\n", f"set -e\nOUT='{charm.out}'\n"))
        cluster.ctl("deploy", charm, "-n", "3", "--to", "0,1,2")
    cluster.model.wait()
    return ledger, numbers


class Worker(threading.Thread):
    """Takes one step after another. The first failure ends it."""

    pause = 1.0

    def __init__(self):
        super().__init__(daemon=True)
        self.stopping, self.error, self.steps = threading.Event(), None, 0
        # When each acknowledged step began and ended.
        self.timings = []

    def run(self):
        try:
            while not self.stopping.wait(self.pause):
                began = time.monotonic()
                self.step()
                self.timings.append((began, time.monotonic()))
                self.steps += 1
        except Exception as error:
            self.error = error

    def has_stepped_since(self, moment):
        return bool(self.error or (self.timings and self.timings[-1][0] > moment))

    def longest_since(self, moment):
        return max((end - max(began, moment) for began, end in self.timings if end > moment), default=0)


class OperatorWriter(Worker):
    """Each write expects the one before, so one that was acknowledged and then lost, or made twice, fails the next."""

    pause = 0.1

    def __init__(self, cluster):
        super().__init__()
        self._cluster, self._actor = cluster, Actor(model=cluster.model.uuid, unit="numbers/0")
        self.turn_to(0)

    def turn_to(self, host):
        self._stub = RelationDataStub(self._cluster.connect(host))

    def step(self):
        values, expect = {"operator": str(self.steps + 1)}, {"operator": str(self.steps or "")}
        self._stub.Set(SetBagRequest(actor=self._actor, values=values, expect=expect))

    def check(self):
        stored = self._stub.Get(GetBagRequest(actor=self._actor, owner="numbers/0")).values["operator"]
        assert stored == str(self.steps), f"the operator wrote {self.steps} last, but {stored} is stored"


class WorkloadWriter(Worker):
    """The same through a unit's tools, and so through its agent."""

    pause = 0.3

    def __init__(self, cluster, number, charm):
        super().__init__()
        self._host, self._unit, self._tools = cluster.hosts[number], f"numbers/{number}", charm.read(f"tools-{number}")

    def step(self):
        before, after = str(self.steps or ""), str(self.steps + 1)
        try:
            self._tool("relation-set", f"--expect=workload={before}", f"workload={after}")
        except subprocess.CalledProcessError as error:
            raise AssertionError(f"{self._unit} could not write {after}: {error.stderr}") from None

    def check(self):
        stored = self._tool("relation-get", "workload", self._unit).strip()
        assert stored == str(self.steps), f"{self._unit} wrote {self.steps} last, but {stored} is stored"

    def _tool(self, name, *arguments):
        command = [*self._host.prefix, Path(self._tools, name), "-r", "peers", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


class Operator(Worker):
    """Changes the ledger's config, deploys and removes, and looks at what its hooks have committed."""

    pause = 0.7

    def __init__(self, cluster, charm, rng):
        super().__init__()
        self._model, self._charm, self._rng = cluster.model, charm, rng
        connection = cluster.connect(1)
        self._applications, self._reports = ApplicationsStub(connection), ReportsStub(connection)
        ledger = self._applications.Get(ApplicationRequest(model=self._model.uuid, application="ledger"))
        self._digest = ledger.application.charm.digest
        self._wanted, self.deploys, self.removals = [], 0, 0

    def step(self):
        model, level = self._model.uuid, {"level": Value(integer=self.steps + 1)}
        self._applications.Configure(ConfigureRequest(model=model, application="ledger", set=level))
        # Few names, so that one is often deployed again while its last holder is still dying.
        name, machine = self._rng.choice(["red", "green", "blue"]), self._rng.choice("012")
        if name in self._wanted:
            self._applications.Remove(RemoveRequest(model=model, names=[name]))
            self._wanted.remove(name)
            self.removals += 1
        else:
            request = DeployRequest(model=model, application=name, charm=self._digest, placements=[machine])
            self._applications.Deploy(request)
            self._wanted.append(name)
            self.deploys += 1
        self._counts(f"ledger/{machine}")

    def check(self):
        """Returns how many times the ledger's units committed their hook."""
        found = sorted(each.name for each in self._model.status().applications)
        assert found == sorted(["ledger", "numbers", *self._wanted]), f"wanted {self._wanted}, but found {found}"
        bags = [self._counts(f"ledger/{number}") for number in range(3)]
        assert [bag["level"] for bag in bags] == [str(self.steps)] * 3, f"the last level was {self.steps}: {bags}"
        assert not self._charm.read("torn"), self._charm.read("torn")
        return sum(int(bag["n"]) for bag in bags)

    def _counts(self, unit):
        """One reply shows one moment, in which both bags must have the same count."""
        relations = self._reports.ShowUnit(UnitRequest(model=self._model.uuid, unit=unit)).relations
        bags = {
            each.sides[0].end.endpoint.name: bag.values
            for each in relations
            for bag in each.sides[0].units
            if bag.owner == unit
        }
        assert bags["left"]["n"] == bags["right"]["n"], f"half of a hook of {unit} was committed: {bags}"
        return bags["left"]
