"""Making a machine that a provider made look like Juju's: the `ubuntu` account, and the units in /var/lib/juju/agents.

None of this is done on a host that the operator brought, which has accounts of its own and may have a real Juju.
"""

import logging
import os
import pwd
from pathlib import Path

from charmwire import machine_kinds
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_host import files, inventory, system
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)

USER = "ubuntu"
AGENTS = Path("/var/lib/juju/agents")
_SUDOERS = Path("/etc/sudoers.d/90-charmwire-ubuntu")


def is_guest(config: MachineConfig) -> bool:
    return config.owned and not machine_kinds.traits(config.provider).manual


def prepare(machine: MachineDir) -> None:
    """Add what is missing, and leave alone what is there."""
    try:
        _link_agents(machine)
        _add_user()
    except (Refused, OSError) as error:
        logger.warning("cannot make this machine look like Juju's, which some charms need: %s", error)


def as_in_juju(path: Path) -> Path:
    """A path in a unit's folder by way of /var/lib/juju/agents, if that leads there."""
    if not os.access(AGENTS, os.F_OK):
        return path
    unit, name = os.path.split(path)
    other = f"{AGENTS}/{os.path.basename(unit)}"
    return Path(other, name) if os.path.exists(other) and os.path.samefile(other, unit) else path


def _link_agents(machine: MachineDir) -> None:
    # As in Juju, every user may read a charm. The agent's own files have modes of their own.
    machine.path.chmod(0o711)
    units = private_files.make_private_directory(machine.path / inventory.UNITS)
    units.chmod(0o755)
    if not os.path.lexists(AGENTS):
        AGENTS.parent.mkdir(exist_ok=True)
        AGENTS.symlink_to(units)


def _add_user() -> None:
    try:
        pwd.getpwnam(USER)
    except KeyError:
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        system.run("useradd", "--create-home", "--shell", shell, USER)
    if not _SUDOERS.exists():
        files.write_public(_SUDOERS, f"{USER} ALL=(ALL) NOPASSWD:ALL\n")
        _SUDOERS.chmod(0o440)
