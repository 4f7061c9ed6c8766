"""What a host needs for containers."""

import os

from charmwire import names
from charmwire_host import system

# The Debian and Ubuntu package of each program.
_PACKAGES = {
    "systemd-nspawn": "systemd-container",
    "ip": "iproute2",
    "nft": "nftables",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "mount": "mount",
}
_NET_ADMIN, _SYS_ADMIN = 12, 21


def problem() -> str:
    """Why this process cannot run containers, and the remedy. Empty if it can."""
    reasons = []
    if missing := [program for program in _PACKAGES if not system.exists(program)]:
        packages = " ".join(dict.fromkeys(_PACKAGES[program] for program in missing))
        reasons.append(f"the controller's host lacks {names.listing(missing)}; install the package {packages}")
    if os.geteuid() != 0:
        reasons.append("systemd-nspawn (package systemd-container) needs root; bootstrap the controller as root")
    elif not _has_capabilities(_NET_ADMIN, _SYS_ADMIN):
        reasons.append("root lacks CAP_SYS_ADMIN or CAP_NET_ADMIN here; use a host, a VM or a privileged container")
    return ", and ".join(reasons)


def _has_capabilities(*numbers: int) -> bool:
    with open("/proc/self/status") as status:
        effective = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff:"))
    return all(effective >> number & 1 for number in numbers)
