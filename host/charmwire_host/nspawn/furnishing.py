"""The files that make a machine of an image. They go in the overlay's upper layer, while it is not mounted."""

import os
import re

from charmwire_host import files, machine_dir
from charmwire_host.nspawn import mirrors
from charmwire_host.nspawn.instance import MACHINE_PATH, Container

# They would undo our network, wait for a cloud that is not there, or take apt's lock from under a charm.
_MASKED = (
    *("systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service"),
    *("systemd-resolved.service", "networking.service", "NetworkManager.service", "console-getty.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "motd-news.timer"),
)


def before_first_boot(container: Container) -> None:
    unit = machine_dir.service_name(MACHINE_PATH)
    contents = {
        "etc/hostname": f"{container.hostname}\n",
        "etc/machine-id": f"{os.urandom(16).hex()}\n",
        "etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{mirrors.named_hosts()}",
        "etc/cloud/cloud-init.disabled": "",
        f"etc/systemd/system/{unit}": machine_dir.service_unit(MACHINE_PATH),
        f"etc/systemd/system/multi-user.target.wants/{unit}": "",
        **mirrors.trust(),
        **mirrors.settings(),
    }
    for path, text in contents.items():
        files.write_public(container.upper / path, text)
    units = container.upper / "etc/systemd/system"
    files.replace_link(units / "multi-user.target.wants" / unit, f"../{unit}")
    for masked in _MASKED:
        files.replace_link(units / masked, os.devnull)


def before_each_boot(container: Container, address: str) -> None:
    """The host may have moved to another network since the last."""
    files.write_public(container.upper / "etc/resolv.conf", mirrors.resolvers())
    hosts = container.upper / "etc/hosts"
    earlier = hosts.read_text(errors="replace") if hosts.is_file() and not hosts.is_symlink() else ""
    others = re.sub(rf"(?m)^\S+ {re.escape(container.hostname)}\n", "", earlier)
    files.write_public(hosts, f"{address} {container.hostname}\n{others}")
