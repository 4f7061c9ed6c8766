"""The faults. Each is a context manager: the harm lasts for as long as its block."""

import contextlib
import itertools
from typing import NamedTuple

from tests.support.waiting import eventually

ACTIONS = ("kill", "freeze", "partition")
# A host is all of the other three at once.
TARGETS = ("controller", "member", "agent", "host")


class Fault(NamedTuple):
    action: str
    target: str
    hosts: tuple[int, ...]
    # It lasts longer if writes have not yet come back, so that healing never cuts a stall short.
    seconds: float

    @property
    def breaks_quorum(self):
        return len(self.hosts) > 1

    @property
    def kind(self):
        return f"{self.action} {self.target}{' x2' * self.breaks_quorum}"


def plan(rng, longest):
    """Without end. Every kind comes once before any comes again, and each round loses the quorum once."""
    while True:
        deck = [(*each, 1) for each in itertools.product(ACTIONS, TARGETS)] + [(rng.choice(ACTIONS), "host", 2)]
        for action, target, count in rng.sample(deck, len(deck)):
            seconds = min(rng.choice([1, 2, 4, 7, 13]), longest)
            yield Fault(action, target, tuple(rng.sample(range(3), count)), seconds)


@contextlib.contextmanager
def inflicted(cluster, fault):
    with contextlib.ExitStack() as stack:
        if fault.action == "kill" and 0 in fault.hosts and fault.target in ("controller", "host"):
            stack.callback(cluster.ctl, "start")  # Everything else is started again by what keeps it.
        for host in (cluster.hosts[number] for number in fault.hosts):
            if fault.action == "partition":
                stack.enter_context(host.dropping(*_rules(cluster, host, fault.target)))
            elif fault.action == "kill":
                host.signal("KILL", _pids(host, fault.target))
            else:
                host.signal("STOP", pids := _pids(host, fault.target))
                stack.callback(host.signal, "CONT", pids)
        yield


def _pids(host, target):
    daemons = TARGETS[:-1] if target == "host" else [target]
    return [eventually(lambda daemon=daemon: host.pid_of(daemon)) for daemon in daemons]


def _rules(cluster, host, target):
    """Inbound and outbound. They hold on loopback too, so a process is cut off from its neighbours as well."""
    configs, own = [each.controller.config() for each in cluster.hosts], host.controller.config()

    def to(ports):
        return f"tcp dport {{ {', '.join(map(str, sorted(set(ports))))} }}"

    def store_port(config):
        return int(config.etcd_endpoints[0].rpartition(":")[2])

    return {
        "host": ("iif eth0", "oif eth0"),
        "controller": (to([own.port]), to(map(store_port, configs))),
        "member": (to([own.etcd_peer_port]), to(each.etcd_peer_port for each in configs)),
        "agent": ("", to(each.port for each in configs)),
    }[target]
