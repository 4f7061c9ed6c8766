"""What grows: 50,000 units on simulated machines, and a model that is filled and emptied 2,000 times."""

import concurrent.futures
import contextlib
import subprocess
import sys
import time

from tests.benchmarks import simulated, spawning
from tests.benchmarks.bench import PROVIDES, REQUIRES, Cost, in_store, resident_megabytes, timed
from tests.benchmarks.hooks import Pair
from tests.benchmarks.results import Row, spelled
from tests.support.controller import CTL

from charmwire.v1.operator_pb2 import ConfigureModelRequest
from charmwire.v1.operator_pb2_grpc import ModelsStub

MODELS = 10
UPDATE_STATUS_INTERVAL = 300
MACHINES_A_PROCESS = 250
# Cycles in progress at once, each under names of its own.
LANES = 10


def fleet(bench):
    """10,000 simulated units in one model and then 50,000 in ten: a small model's wake-ups, status, memory, idle"""
    with bench.home() as controller, contextlib.ExitStack() as stack:
        controller.bootstrap()
        yield Row("Controller memory, idle", [resident_megabytes(controller.pid)], "MB", limit=80)
        large = _SimulatedModel(bench, controller, stack, bench.size(500, least=2), bench.size(10_000))
        yield from _beside_a_deploy(large, Pair(stack.enter_context(bench.site(2, controller)), stack))
        yield _memory(controller, f"{large.units:,} units on {large.machines} machines", 500)
        work = f"From `ctl start` after a kill, until {large.machines} agents have reconnected"
        yield Row(work, [large.site.restart_controller()], simulated=True)

        count, rest = bench.size(MODELS - 1), bench.size(40_000, least=2)
        others = [
            _SimulatedModel(bench, controller, stack, bench.size(45), (rest + number) // count)
            for number in range(count)
        ]
        others[0].deploy(first := bench.size(1000)).settle()
        work, against = f"`ctl status --format json` of {large.units:,} units", f"of {first:,}"
        yield Row(work, large.statuses(), "s", against, others[0].statuses(), ratio_limit=12, simulated=True)
        for first in range(0, count, 2):  # More at once would only queue, until their reserved hooks lapsed.
            for site in [model.deploy() for model in others[first : first + 2]]:
                site.settle()
        whole = f"{large.units + rest:,} units in {count + 1} models"
        idle = _idle(others[0], large.units + rest, whole)
        yield _memory(controller, whole, 1000)
        yield idle


def _beside_a_deploy(large, pair):
    quiet, busy = pair.wake_ups(large.site.bench.size(300, least=3)), []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        deploying = pool.submit(timed, lambda: large.deploy().settle())
        while not (busy and deploying.done()):
            busy += pair.wake_ups(1)
    yield Row(
        f"{large.units:,} units on {large.machines} machines, deploy to settled", [deploying.result()], simulated=True
    )
    work = f"Out-of-band write to hook in a small model, while another deploys {large.units:,} units"
    note = f"{len(busy):,} writes, one after another; the slowest took {spelled(max(busy), 's')}"
    yield Row(work, busy, "s", "a quiet controller", quiet, p99_ratio_limit=5, simulated=True, note=note)


def _memory(controller, what, limit):
    note = f"etcd has {resident_megabytes(controller.etcd_pid):.0f} MB"
    return Row(
        f"Controller memory, {what}", [resident_megabytes(controller.pid)], "MB", limit=limit, simulated=True, note=note
    )


def _idle(model, all_units, whole):
    """One model's units make as many hooks a second as all would, so that a whole round takes under half a minute."""
    site = model.site
    interval = site.bench.size(UPDATE_STATUS_INTERVAL * model.units // all_units)
    settings = {"update-status-hook-interval": {"text": f"{interval}s"}}
    site.model.stub(ModelsStub).Configure(ConfigureModelRequest(model=site.model.name, set=settings))
    time.sleep(interval / 2)  # At first they are all overdue at once.
    before = model.hooks()
    with Cost(site) as cost:
        time.sleep(interval)
    hooks, shares = model.hooks() - before, {name: 100 * each / cost.seconds for name, each in cost.processor.items()}
    note = (
        f"{hooks / cost.seconds:.0f} hooks a second, of {all_units / UPDATE_STATUS_INTERVAL:.0f} wanted; "
        f"{cost.transactions} transactions in {cost.seconds:.0f} s; etcd took {shares['etcd']:.1f}%"
    )
    work = f"The controller's share of a core, {whole}, idle with `update-status` every 5 minutes"
    return Row(work, [shares["controller"]], "%", limit=25, simulated=True, note=note)


class _SimulatedModel:
    """A model whose machines have started, and have room for so many units."""

    def __init__(self, bench, controller, stack, machines, units):
        self.machines, self.units, self._deployed = machines, units, 0
        site = self.site = stack.enter_context(bench.site(controller=controller))
        site.model.ctl("model-config", "default-machine=host")  # A confined machine's lock is not ours to hold.
        paths = [site.model.machine_dir(number).path for number in range(machines)]
        self._processes = []
        for first in range(0, machines, MACHINES_A_PROCESS):
            command = [sys.executable, "-m", simulated.__name__, *paths[first : first + MACHINES_A_PROCESS]]
            process = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            )
            stack.callback(process.kill)
            self._processes.append(process)
        assert all(each.stdout.readline() for each in self._processes), "the simulated agents did not start"
        # First, or it would start a real agent for each machine.
        stack.callback(controller.destroy)
        site.add_machines(machines)
        site.settle()
        self._digest = site.upload(bench.charm("app", {"hooks/start": "", "hooks/update-status": ""}, {}))

    def deploy(self, count=None):
        """One application, of so many units or of all that are left. Returns the site."""
        count = self.units - self._deployed if count is None else count
        self.site.deploy(f"app{self._deployed}", self._digest, count)
        self._deployed += count
        return self.site

    def statuses(self):
        command = [CTL, "status", "--format", "json"]
        return [spawning.spawn(command, self.site.model.env) for _ in range(self.site.bench.size(3))]

    def hooks(self):
        for process in self._processes:
            process.stdin.write(b"\n")
        return sum(int(process.stdout.readline()) for process in self._processes)


def cycles(bench):
    """2,000 cycles of deploy, relate and remove: memory and keys"""
    lanes = bench.size(LANES)
    first, total = lanes * bench.size(200 // LANES), lanes * bench.size(2000 // LANES, least=2)
    scripts = {"hooks/link-relation-joined": "relation-set ready=true"}
    with bench.home() as controller, bench.site(2, controller.bootstrap()) as site:
        digests = [site.upload(bench.charm("app", scripts, endpoints)) for endpoints in (PROVIDES, REQUIRES)]
        for number, digest in enumerate(digests):
            site.deploy(f"keeper{number}", digest, units=0)  # Or the archives would be collected between cycles.
        readings, seconds = [], 0
        for count in (first, total // 2 - first, total - total // 2):
            seconds += sum(timed(_cycles_at_once, site, digests, lanes) for _ in range(count // lanes))
            readings.append(_gauges(site))
    for name, unit in readings[0]:
        early, half, late = (reading[name, unit] for reading in readings)
        note = f"{half:,.0f} {unit} half way; the cycles took {seconds:.0f} s"
        yield Row(f"{total:,} cycles: {name}", [late], unit, f"after {first}", [early], ratio_limit=1.1, note=note)


def _cycles_at_once(site, digests, lanes):
    pairs = [(f"provider{lane}", f"consumer{lane}") for lane in range(lanes)]
    for names in pairs:
        for name, digest, machine in zip(names, digests, site.machines, strict=True):
            site.deploy(name, digest, 1, [machine])
        site.relate(*names)
    site.settle()
    site.remove(*(name for names in pairs for name in names))
    site.settle()


def _gauges(site):
    site.settle()
    return {
        ("controller memory", "MB"): resident_megabytes(site.controller.pid),
        ("agent memory", "MB"): max(map(resident_megabytes, site.agent_pids())),
        ("live records", "keys"): in_store(site.controller, _count_keys),
    }


async def _count_keys(store, layout):
    """History and receipts are left out. They have bounds of their own, which 200 cycles do not reach."""
    return sum([len(page.entries) async for page in store.range(layout.watched)])
