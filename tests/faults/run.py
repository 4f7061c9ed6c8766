"""One run: faults for a time, and then the checks."""

import collections
import random
import statistics
import time

from tests.faults import harm, load
from tests.faults.cluster import PATIENCE
from tests.support.waiting import eventually


def run(cluster, seed, seconds, say):
    ledger, numbers = load.deploy(cluster)
    writer, operator = load.OperatorWriter(cluster), load.Operator(cluster, ledger, random.Random(seed))
    workloads = [load.WorkloadWriter(cluster, number, numbers) for number in range(3)]
    workers = [writer, operator, *workloads]
    for worker in workers:
        worker.start()
    faults, stalls = collections.Counter(), collections.defaultdict(list)
    began = time.monotonic()
    try:
        for fault in harm.plan(random.Random(seed), longest=max(seconds / 10, 1)):
            if time.monotonic() - began > seconds or any(worker.error for worker in workers):
                break
            say(f"{time.monotonic() - began:5.0f}s {fault.kind} on {fault.hosts} for {fault.seconds:g}s")
            measured = _suffer(cluster, fault, writer, workloads)
            say(" " * 7 + ", ".join(f"{who} stalled {stall:.2f}s" for who, stall in measured.items()))
            faults[fault.kind] += 1
            for who, stall in measured.items():
                stalls[f"{who}, {fault.kind}"].append(stall)
            cluster.wait_until_whole()
    finally:
        for worker in workers:
            worker.stopping.set()
    for worker in workers:
        worker.join()
        if worker.error:
            raise worker.error
    cluster.model.wait(timeout=PATIENCE)
    for each in (writer, *workloads):
        each.check()
    return {
        "seed": seed,
        "faults": dict(sorted(faults.items())),
        "writes by the operator": writer.steps,
        "writes by workloads": sum(each.steps for each in workloads),
        "deploys": operator.deploys,
        "removals": operator.removals,
        "config changes": operator.steps,
        "counting hooks committed": operator.check(),
        "stalls": {
            name: {"median": round(statistics.median(found), 2), "longest": round(max(found), 2)}
            for name, found in sorted(stalls.items())
        },
    }


def _suffer(cluster, fault, writer, workloads):
    """Returns the slowest write of the operator, who starts at the victim's controller, and of the other hosts."""
    others = [each for number, each in enumerate(workloads) if number not in fault.hosts]
    writer.turn_to(fault.hosts[0])
    turned = time.monotonic()
    eventually(lambda: all(each.has_stepped_since(turned) for each in (writer, *others)), PATIENCE)
    began = time.monotonic()
    with harm.inflicted(cluster, fault):
        time.sleep(fault.seconds)
        if fault.breaks_quorum:
            return {}
        struck = began + fault.seconds / 2
        eventually(lambda: all(each.has_stepped_since(struck) for each in (writer, *others)), PATIENCE)
        return {"operator": writer.longest_since(began), "workloads": max(x.longest_since(began) for x in others)}
