"""Hosts on a bridge. This process must be in a network namespace of its own, so nothing here reaches any other."""

import contextlib
import subprocess

from tests.support import hosts

from charmwire_host import processes
from charmwire_host.home import ControllerDir

_NETWORK = "192.0.2"


def _ip(words):
    return subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def make_bridge():
    assert not _ip("link show up"), "this is not a new network namespace"
    _ip("link set lo up")
    _ip("link add hub up type bridge")
    _ip(f"address add {_NETWORK}.254/24 dev hub")


class Host(hosts.Host):
    def __init__(self, number, parent):
        super().__init__(parent / f"host-{number}", f"{_NETWORK}.{number + 1}")
        _ip(f"link add port{number} master hub up type veth peer name eth0 netns {self.pid}")
        self.sh(f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")
        # Set by whoever puts them here: a MachineDir, and the folder that holds its controller's.
        self.machine = self.controllers = None

    @property
    def controller(self):
        (path,) = self.controllers.iterdir()
        return ControllerDir(path)

    def pid_of(self, daemon):
        """As this host numbers it."""
        locks = {"controller": self.controller.lock, "member": self.controller.etcd_lock, "agent": self.machine.lock}
        return processes.holder(locks[daemon])

    def signal(self, name, pids):
        self.sh(f"kill -{name} {' '.join(map(str, pids))}")

    @contextlib.contextmanager
    def dropping(self, inbound, outbound):
        """The packets that match these nftables expressions vanish."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {rule and f'{rule} drop;'} }};"
            for hook, rule in (("input", inbound), ("output", outbound))
        )
        self.sh(f"nft 'table inet faults {{ {' '.join(chains)} }}'")
        try:
            yield
        finally:
            self.sh("nft delete table inet faults")

    def daemons(self):
        """The command lines of charmwire's processes here."""
        lines = []
        for path in self.path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                lines.append(path.read_text().replace("\0", " "))
        return [line for line in lines if "charmwire" in line]
