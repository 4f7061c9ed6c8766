"""The agent's first and last acts on a system of its own."""

import dataclasses
import logging
import time

from charmwire.errors import Refused
from charmwire_agent.install import system_files
from charmwire_host import interfaces, programs
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)

# After this we take it that the reboot is not coming, and restart only ourselves.
_TIME_TO_REBOOT = 600.0


def settle_in(machine: MachineDir) -> MachineConfig:
    """The machine's settings, with the address that it has now."""
    config = machine.config()
    if config.owned:
        try:
            system_files.install(config.name)
        except OSError as error:
            logger.warning("cannot write %s, which some charms need: %s", error.filename, error.strerror)
    if config.provider == "remote":
        sources = map(interfaces.source_towards, machine.access.addresses())
        config = dataclasses.replace(config, address=next(filter(None, sources), config.address))
    return config


def reboot() -> None:
    """Only for an agent that systemd will start again. It must not be started before the reboot, so this blocks."""
    try:
        programs.run("systemctl", "reboot")
    except Refused as error:
        logger.error("cannot reboot, so only the agent restarts: %s", error)
    else:
        time.sleep(_TIME_TO_REBOOT)
