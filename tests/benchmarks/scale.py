"""Many units on ten real agents, every hook a real shell script."""

import contextlib
import shlex
import time

from tests.benchmarks import spawning
from tests.benchmarks.bench import PEERS, PROVIDES, REQUIRES, Cost, resident_megabytes
from tests.benchmarks.hooks import Pair
from tests.benchmarks.results import Row

MACHINES = 10
IDLE_SECONDS = 20


class Tally:
    """A script that counts its runs by adding a byte to a file."""

    def __init__(self, bench):
        self._bench = bench
        self._file = bench.new_path("tally")
        self._file.touch()
        self._scripts = {"dispatch": f"echo >>{shlex.quote(str(self._file))}"}

    def charm(self, name, endpoints):
        return self._bench.charm(name, self._scripts, endpoints)

    def take(self):
        """How often it has run since the last time."""
        count = self._file.stat().st_size
        self._file.write_bytes(b"")
        return count

    def floor(self, count):
        """The seconds that it takes to run it so often, one after another."""
        command = [self.charm("floor", {}) / "dispatch"]
        seconds = sum(spawning.spawn(command, {}) for _ in range(count))
        assert self.take() == count
        return seconds


def fan_out(bench):
    """one provider and up to 1,000 consumers: deploy, wake them all, idle, memory, a restart"""
    sizes = sorted({bench.size(full, least) for full, least in ((100, 2), (300, 2), (1000, 4))})
    tally, costs = Tally(bench), []
    deploying, spawned, waking = (
        bench.curves.setdefault(label, [])
        for label in ("deploy to settled", "spawning as many scripts, one after another", "one write wakes them all")
    )
    for size in sizes:
        with bench.site(bench.size(MACHINES, least=2)) as site:
            empty = [resident_megabytes(pid) for pid in site.agent_pids()]
            provider, consumer = site.upload(tally.charm("hub", PROVIDES)), site.upload(tally.charm("spoke", REQUIRES))
            with Cost(site) as cost:
                site.deploy("hub", provider)
                site.deploy("spoke", consumer, size)
                site.relate("hub", "spoke")
                site.settle()
            costs.append(cost)
            hooks = tally.take()
            deploying.append((size, cost.seconds))
            spawned.append((size, tally.floor(hooks)))
            wakes = sorted((_wake_all(site, tally, size, n) for n in range(3)), key=lambda each: each.seconds)
            waking.append((size, wakes[1].seconds))
            if size != sizes[-1]:
                continue
            work = f"One provider and {size:,} consumers on {len(site.machines)} machines, deploy to settled"
            against, smallest = f"spawning {hooks:,} scripts", f"{sizes[0]:,} consumers"
            yield Row(work, [cost.seconds], "s", against, [spawned[-1][1]], 3, note=cost.for_each(hooks))
            growth = 1.2 * size / sizes[0]
            yield Row("The same, in time", [cost.seconds], "s", smallest, [costs[0].seconds], growth)
            yield Row("The same, in bytes sent", [cost.megabytes], "MB", smallest, [costs[0].megabytes], growth)
            yield Row(
                f"One write wakes {size:,} consumers, until all have committed",
                [each.seconds for each in wakes],
                against=f"spawning {size:,} scripts",
                floor=[tally.floor(size) for _ in wakes],
                ratio_limit=2.5,
                note=wakes[1].for_each(size),
            )
            yield from _at_rest(site, size, empty)


def _wake_all(site, tally, size, number):
    with Cost(site) as cost:
        site.client.relation_set("hub/0", "link", {"number": str(number)})
        site.settle()
    assert tally.take() == size, "each consumer runs one hook"
    return cost


def _at_rest(site, size, empty):
    bench, each = site.bench, size // len(site.machines)
    full = [resident_megabytes(pid) for pid in site.agent_pids()]
    yield Row("Agent memory, with no unit", empty, "MB", limit=60)
    yield Row(f"Agent memory, with {each} units", full, "MB", limit=60 + 0.2 * each)

    with Cost(site) as idle:
        time.sleep(bench.size(1000 * IDLE_SECONDS) / 1000)
    shares = {name: 100 * seconds / idle.seconds for name, seconds in idle.processor.items() if name != "hooks"}
    note = ", ".join(f"{name} {share:.2f}%" for name, share in shares.items())
    work = f"An idle model of {size:,} units"
    yield Row(f"{work}: store writes in {idle.seconds:.0f} s", [idle.transactions], "writes", limit=0)
    yield Row(f"{work}: share of a core, all daemons together", [sum(shares.values())], "%", limit=2, note=note)

    count = bench.size(300, least=3)
    with contextlib.ExitStack() as stack:
        samples = Pair(site, stack).wake_ups(count)
    with bench.site(machines=2) as small, contextlib.ExitStack() as stack:
        floor = Pair(small, stack).wake_ups(count)
    yield Row(f"Out-of-band write to hook, among {size:,} idle units", samples, "s", "two units", floor, 1.3)
    work = f"From `ctl start` after a kill, until {len(site.machines)} agents with {size:,} units have reconnected"
    yield Row(work, [site.restart_controller()])


def peers(bench):
    """the cost of a hook in a peer relation of 100 units"""
    sizes, tally, costs = (bench.size(25, least=2), bench.size(100, least=4)), Tally(bench), []
    for size in sizes:
        with bench.site(bench.size(MACHINES, least=2)) as site:
            digest = site.upload(tally.charm("ring", PEERS))
            with Cost(site) as cost:
                site.deploy("ring", digest, size)
                site.settle()
        costs.append(cost.seconds / (hooks := tally.take()))
    yield Row(
        f"A peer relation of {size} units, deploy to settled, for each hook",
        costs[1:],
        against=f"{sizes[0]} units",
        floor=costs[:1],
        ratio_limit=1.2,
        note=f"{cost.seconds:.1f} s for {cost.for_each(hooks)}",
    )
