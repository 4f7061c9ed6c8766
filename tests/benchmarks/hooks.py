"""What a charm's author feels: one wake-up, one tool, one hook, one command."""

import asyncio
import contextlib
import importlib.metadata
import itertools
import json
import os
import random
import select
import shlex
import socket
import subprocess
import sys
import time

from grpc_health.v1 import health_pb2, health_pb2_grpc
from tests.benchmarks import spawning
from tests.benchmarks.bench import PROVIDES, REQUIRES, TIMEOUT, in_store, timed
from tests.benchmarks.results import Row, median, spelled
from tests.support.controller import CTL

from charmwire.v1.offers_pb2 import ConsumeRequest, OfferRequest
from charmwire.v1.offers_pb2_grpc import OffersStub
from charmwire_agent.uniter import verdicts
from charmwire_controller.store.base import Put

# Between two samples, so that each finds the daemons at rest, as a real write would.
REST = 0.005
OPS_CHARM = "import ops\n\nops.main(ops.CharmBase)\n"
RELATED_CHARM = """\
import ops


class Related(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.start, self.report)
        for endpoint in self.meta.relations:
            framework.observe(self.on[endpoint].relation_joined, self.publish)
            framework.observe(self.on[endpoint].relation_changed, self.report)

    def publish(self, event):
        event.relation.data[self.unit]["name"] = self.unit.name

    def report(self, _):
        relations = [each for endpoint in self.meta.relations for each in self.model.relations[endpoint]]
        known = [each.data[unit].get("name") for each in relations for unit in each.units]
        self.unit.status = ops.ActiveStatus(f"knows {sum(map(bool, known))}")


ops.main(Related)
"""


class Pair:
    """A provider and a consumer on two machines. The consumer's relation-changed first writes to a pipe of ours.

    With `offering`, the provider is in that other model.
    """

    def __init__(self, site, stack, offering=None):
        self._site, self._provider = site, offering or site
        self._numbers = itertools.count()
        pipe = site.bench.new_path("started")
        os.mkfifo(pipe)
        self._pipe = stack.enter_context(pipe.open("r+b", buffering=0))
        hook = "hooks/link-relation-changed"
        consumer = site.bench.charm("woken", {hook: f"echo >{shlex.quote(str(pipe))}"}, REQUIRES)
        self._script = consumer / hook
        provider = self._provider.upload(site.bench.charm("waker", {"dispatch": ""}, PROVIDES))
        self._provider.deploy("waker", provider, 1, self._provider.machines[:1])
        site.deploy("woken", site.upload(consumer), 1, site.machines[-1:])
        if offering:
            offers = site.model.stub(OffersStub)
            offer = offers.Add(OfferRequest(model=offering.model.name, application="waker", endpoints=["link"])).offer
            offers.Consume(ConsumeRequest(model=site.model.name, url=offer.url))
        site.relate("waker", "woken")
        self._settle()

    def _settle(self):
        self._site.settle()
        while select.select([self._pipe], [], [], 0)[0]:
            self._pipe.read(1)

    def wake_ups(self, count):
        samples = []
        for number in itertools.islice(self._numbers, count):
            began = time.perf_counter()
            self._provider.client.relation_set("waker/0", "link", {"number": str(number)})
            samples.append(self._heard() - began)
            self._site.settle("woken")
            time.sleep(REST)
        return samples

    @contextlib.contextmanager
    def tied(self, condition):
        """Each sample has a tie of its own, since one that came and went this often would be damped."""
        self._provider.client.relation_set("waker/0", "link", {"ready": "true"}, while_=condition)
        self._settle()
        yield
        self._provider.client.relation_set("waker/0", "link", {"ready": ""})
        self._settle()

    def reaction(self, happen, probe_interval):
        """The time from what happens to the consumer's hook. It happens at a random moment between two probes."""
        time.sleep(probe_interval * random.uniform(1, 2) + REST)
        began = time.perf_counter()
        happen()
        took = self._heard() - began
        self._settle()
        return took

    def death(self):
        """The time from the end of a process that a value is tied to, to the consumer's hook."""
        with subprocess.Popen(["sleep", "600"]) as process:
            try:
                with self.tied(f"pid:{process.pid}"):
                    return self.reaction(process.kill, 0)
            finally:
                process.kill()

    def spawns(self, count):
        samples = []
        for _ in range(count):
            began = time.perf_counter()
            pid = os.posix_spawn(self._script, [self._script], {})
            samples.append(self._heard() - began)
            os.waitpid(pid, 0)
            time.sleep(REST)
        return samples

    def _heard(self):
        assert select.select([self._pipe], [], [], TIMEOUT)[0], "the consumer's hook never started"
        self._pipe.read(1)
        return time.perf_counter()


def wake(bench):
    """an out-of-band write, to the consumer's hook starting"""
    count = bench.size(300, least=3)
    with bench.site(machines=2) as site, contextlib.ExitStack() as stack:
        pair = Pair(site, stack)
        samples, spawns = pair.wake_ups(count), pair.spawns(count)
        puts = in_store(site.controller, lambda store, _: _puts_to_watch(store, count))
        calls = _empty_calls(site.controller, 2 * count)
    parts = {"put to watch": puts, "a call": calls, "a spawn": spawns}
    yield Row(
        "Out-of-band write over gRPC, to the consumer's hook starting",
        samples,
        against="etcd put-to-watch, two gRPC calls and one `sh` spawn",
        floor=list(map(sum, zip(puts, calls[::2], calls[1::2], spawns, strict=True))),
        ratio_limit=1.5,
        p99_ratio_limit=10,
        limit=0.05,
        note=", ".join(f"{name} {1000 * median(each):.2f} ms" for name, each in parts.items()),
    )


def across(bench):
    """an out-of-band write and a tied value's withdrawal, to a hook in another model"""
    count = bench.size(300, least=3)
    with contextlib.ExitStack() as stack:
        one, consuming, offering = (stack.enter_context(bench.site(machines=size)) for size in (2, 1, 1))
        pairs = Pair(one, stack), Pair(consuming, stack, offering)
        # In turns, so that whatever else the computer does falls on both alike.
        writes = [[pair.wake_ups(1)[0] for pair in pairs] for _ in range(count)]
        deaths = [[pair.death() for pair in pairs] for _ in range(max(count // 10, 2))]
    for work, samples in (("Out-of-band write", writes), ("A tied process's death", deaths)):
        within, between = zip(*samples, strict=True)
        yield Row(f"{work}, to a hook in another model", between, against="in one model", floor=within, ratio_limit=2)


def ready(bench):
    """a workload's start and its death, to the consumer's hook starting"""
    starts, stops, exits = [], [], []
    with bench.site(machines=2) as site, contextlib.ExitStack() as stack:
        pair = Pair(site, stack)
        for _ in range(bench.size(20)):
            with socket.socket() as server:
                server.bind(("127.0.0.1", 0))
                with pair.tied(f"tcp:127.0.0.1:{server.getsockname()[1]}"):
                    starts.append(pair.reaction(server.listen, verdicts.WITHDRAWN_INTERVAL))
                    stops.append(pair.reaction(server.close, verdicts.HEALTHY_INTERVAL))
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process, pair.tied(f"pid:{process.pid}"):
                exits.append(pair.reaction(process.kill, 0))
    for work, samples, limit in (
        ("`--while tcp:`, from the server listening", starts, 0.25),
        ("`--while tcp:`, from the server's death", stops, 5),
        ("`--while pid:`, from the process's death", exits, 0.1),
    ):
        note = f"the slowest of {len(samples)} took {spelled(max(samples), 's')}"
        yield Row(f"{work} to the consumer's hook starting", samples, limit=limit, note=note)


async def _puts_to_watch(store, count):
    samples, (_, revision) = [], await store.get("/bench/key")
    async with contextlib.aclosing(store.watch("/bench/", revision)) as commits:
        for _ in range(count + 1):
            began = time.perf_counter()
            put = asyncio.create_task(store.transact([], [Put("/bench/key", b"value")]))
            await anext(commits)
            samples.append(time.perf_counter() - began)
            await put
            await asyncio.sleep(REST)
    return samples[1:]


def _empty_calls(controller, count):
    """The standard health check: mutual TLS and a Python server, and none of our handlers."""
    check, samples = controller.stub(health_pb2_grpc.HealthStub).Check, []
    for _ in range(count):
        samples.append(timed(check, health_pb2.HealthCheckRequest()))
        time.sleep(REST)
    return samples


def tool(bench):
    """one relation-get in a hook"""
    with bench.site(machines=1) as site, contextlib.ExitStack() as stack:
        Pair(site, stack)
        call = ["relation-get", "-r", "link:0", "private-address", "waker/0"]
        command = shlex.join([sys.executable, "-I", spawning.__file__, str(bench.size(1000, least=3)), *call])
        samples, floor = json.loads(site.model.ctl("exec", "--unit", "woken/0", "--", command).stdout)
    yield Row("One `relation-get` in a hook, whole process", samples, "s", "`/bin/true`", floor, ratio_limit=3)


def ops_charm(bench):
    """a source charm's first and second deploy, and its no-op ops hook; needs the package index"""
    source = _ops_source(bench, "idle", OPS_CHARM, {})
    with bench.site(machines=1) as site:
        deploys = []
        for number in range(1 + bench.size(3)):
            with (source / "src/charm.py").open("a") as code:
                code.write(f"# Edit {number}.\n")
            deploys.append(timed(site.model.ctl, "deploy", source, f"idle{number}", "--to", "0"))
            site.settle()
        count, first, cold = bench.size(30, least=2), [], []
        with contextlib.closing(site.client.events(from_now=True)) as events:

            def hook():
                site.client.wake("idle0/0")
                started = next(event for event in events if event.HasField("hook_started"))
                next(event for event in events if event.HasField("hook_finished"))
                return time.time() - started.time

            hook()
            pairs = [(hook(), spawning.spawn([sys.executable, "-c", "import ops"])) for _ in range(count)]
            for _ in range(bench.size(10)):
                for samples, setting in ((cold, "false"), (first, "true")):
                    site.model.ctl("model-config", f"warm-starts={setting}")
                    samples.append(hook())
    samples, floor = zip(*pairs, strict=True)
    yield Row("A no-op `ops` hook in a burst, start to commit", samples, "s", '`python -c "import ops"`', floor, 0.3)
    yield Row("The first hook of a burst", first, "s", "a cold one", cold)
    yield Row("`ctl deploy` of an `ops` source charm after an edit", deploys[1:], "s", "the first", deploys[:1])


def warm_starts(bench):
    """three related ops charms, deploy to settled, warm and cold; needs the package index"""
    units = bench.size(3)
    serves, uses = {"provides": {"serves": {"interface": "link"}}}, {"requires": {"uses": {"interface": "link"}}}
    archives = {}
    for name, endpoints in {"back": serves, "middle": serves | uses, "front": uses}.items():
        archives[name] = bench.new_path(name).with_suffix(".charm")
        bench.controller.ctl("pack", _ops_source(bench, name, RELATED_CHARM, endpoints), "-o", archives[name])

    def deploy(is_warm):
        with bench.site(machines=3 * units) as site:
            site.model.ctl("model-config", f"warm-starts={is_warm}")
            digests = {name: site.upload(archive) for name, archive in archives.items()}
            began = time.perf_counter()
            for number, (name, digest) in enumerate(digests.items()):
                site.deploy(name, digest, units, site.machines[number::3])
            site.relate("back:serves", "middle:uses")
            site.relate("middle:serves", "front:uses")
            site.client.wait(status="active", timeout=TIMEOUT, fail_on_error=True)
            return time.perf_counter() - began

    samples, floor = zip(*((deploy(True), deploy(False)) for _ in range(bench.size(3))), strict=True)
    work = f"Three `ops` charms of {units} units, related, deploy to settled"
    yield Row(work, samples, "s", "every hook started cold", floor, ratio_limit=0.4)


def _ops_source(bench, name, code, endpoints):
    source = bench.new_path(name)
    (source / "src").mkdir(parents=True)
    recipe = {"type": "charm", "name": name, "summary": name, "description": name, **endpoints}
    (source / "charmcraft.yaml").write_text(json.dumps(recipe))
    (source / "requirements.txt").write_text(f"ops=={importlib.metadata.version('ops')}\n")
    (source / "src/charm.py").write_text(code)
    return source


def status(bench):
    """ctl status of a small model"""
    with bench.site(machines=1) as site:
        site.deploy("app", site.upload(bench.charm("app", {"dispatch": ""}, {})), 10)
        site.settle()
        imports = "import click, grpc, google.protobuf"
        commands = [CTL, "status"], [sys.executable, "-c", imports]
        samples, floor = spawning.in_turns(bench.size(20), *commands, environment=site.model.env)
    yield Row("`ctl status` of 10 units, whole process", samples, "s", f'`python -c "{imports}"`', floor, 1.3)
