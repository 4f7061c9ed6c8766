"""What grows: 10,000 units on simulated machines, and a model that is filled and emptied 2,000 times."""

import concurrent.futures
import contextlib
import subprocess
import sys

from tests.benchmarks import simulated, spawning
from tests.benchmarks.bench import PROVIDES, REQUIRES, in_store, resident_megabytes, timed
from tests.benchmarks.results import Row
from tests.support.controller import CTL

APPLICATIONS = 10
HOSTING_PROCESSES = 2
# Cycles in progress at once, each under names of its own.
LANES = 10


def fleet(bench):
    """10,000 units on 500 simulated machines: status, memory, a restart"""
    machines, units = bench.size(500, least=2), bench.size(1000)
    with bench.home() as controller, bench.site(controller=controller.bootstrap()) as site:
        yield Row("Controller memory, idle", [resident_megabytes(controller.pid)], "MB", limit=80)
        with _simulated_machines(site, machines):
            digest = site.upload(bench.charm("app", {"hooks/start": ""}, {}))
            command, statuses, seconds = [CTL, "status", "--format", "json"], [], 0
            for numbers in (range(1), range(1, APPLICATIONS)):
                seconds += timed(_deploy, site, digest, numbers, units)
                statuses.append([spawning.spawn(command, site.model.env) for _ in range(bench.size(3))])
            whole = f"{APPLICATIONS * units:,} units on {machines} machines"
            work = f"`ctl status --format json` of {APPLICATIONS * units:,} units"
            yield Row(work, statuses[1], "s", f"of {units:,}", statuses[0], ratio_limit=12, simulated=True)
            memory, note = (
                resident_megabytes(controller.pid),
                f"etcd has {resident_megabytes(controller.etcd_pid):.0f} MB",
            )
            yield Row(f"Controller memory, {whole}", [memory], "MB", limit=500, simulated=True, note=note)
            yield Row(f"{whole}, deploy to settled", [seconds], simulated=True)
            work = f"From `ctl start` after a kill, until {machines} agents have reconnected"
            yield Row(work, [site.restart_controller()], simulated=True)


def _deploy(site, digest, numbers, units):
    for number in numbers:
        site.deploy(f"app{number}", digest, units)
    site.settle()


@contextlib.contextmanager
def _simulated_machines(site, count):
    site.model.ctl("model-config", "default-machine=host")  # A confined machine's lock is not ours to hold.
    paths = [site.model.machine_dir(number).path for number in range(count)]
    with contextlib.ExitStack() as stack:
        for first in range(HOSTING_PROCESSES):
            command = [sys.executable, "-m", simulated.__name__, *paths[first::HOSTING_PROCESSES]]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout.readline(), "the simulated agents did not start"
        # First, or it would start a real agent for each machine.
        stack.callback(site.controller.destroy)
        site.add_machines(count)
        site.settle()
        yield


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
            with concurrent.futures.ThreadPoolExecutor(lanes) as pool:
                runs = [pool.submit(_cycle, site, digests, lane, count // lanes) for lane in range(lanes)]
                seconds += timed(lambda runs=runs: [run.result() for run in runs])
            readings.append(_gauges(site))
    for name, unit in readings[0]:
        early, half, late = (reading[name, unit] for reading in readings)
        note = f"{half:,.0f} {unit} half way; the cycles took {seconds:.0f} s"
        yield Row(f"{total:,} cycles: {name}", [late], unit, f"after {first}", [early], ratio_limit=1.1, note=note)


def _cycle(site, digests, lane, count):
    names = f"provider{lane}", f"consumer{lane}"
    for _ in range(count):
        for name, digest, machine in zip(names, digests, site.machines, strict=True):
            site.deploy(name, digest, 1, [machine])
        site.relate(*names)
        site.settle(*names)
        site.remove(*names)
        site.settle(*names)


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
