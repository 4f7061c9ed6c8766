"""Taking the agent off a remote host. What charms installed stays, and so does storage that was not destroyed."""

import contextlib
import os
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire.state.snapshot import Snapshot
from charmwire.v1.records_pb2 import Model
from charmwire_agent.install import ha_controller, system
from charmwire_agent.install.mounts import Mounts
from charmwire_agent.install.proxies import MachineProxies
from charmwire_host import files, machine_dir, processes
from charmwire_host import system as host_system
from charmwire_host.machine_dir import MachineDir
from charmwire_host.workloads import Workloads

SERVICES = Path("/etc/systemd/system")


def uninstall(machine: MachineDir) -> None:
    """Remove the agent, also from within it. This deletes the code that it runs from, so exit afterwards."""
    config = machine.config()
    machine.settings.unlink()  # Which ends the loop that stands in for systemd.
    if processes.holder(machine.lock) != os.getpid():
        if config.service:
            host_system.run("systemctl", "stop", machine_dir.service_name(machine.path), check=False)
        processes.stop([machine.lock])
    ha_controller.remove_controllers(machine)
    Workloads(machine.path).end()
    if config.owned:
        Mounts(machine, config).release_all()
        system.remove_programs(config.name)
        with contextlib.suppress(CharmwireError):  # snapd may be down.
            MachineProxies(machine, config, Snapshot()).apply(Model())
    remove_files(machine)


def remove_files(machine: MachineDir) -> None:
    unit = SERVICES / machine_dir.service_name(machine.path)
    if unit.exists():
        host_system.run("systemctl", "disable", unit.name, check=False)
        unit.unlink()
        host_system.run("systemctl", "daemon-reload", check=False)
    storage = machine.path / "storage"
    for path in machine.path.glob("*"):
        if path != storage:
            files.remove_tree(path)
    for path in (*storage.glob("*/"), storage, machine.path, machine.path.parent):
        files.remove_if_empty(path)
