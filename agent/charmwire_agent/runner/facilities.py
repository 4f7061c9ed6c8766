"""What the units of a real machine share."""

import dataclasses

from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.hooktools import ToolServer
from charmwire_agent.install.mounts import Mounts
from charmwire_agent.runner.archives import ArchiveCache
from charmwire_agent.runner.proxies import MachineProxies
from charmwire_agent.runner.search_path import SearchPath
from charmwire_agent.runner.spawning import Spawner
from charmwire_host.machine_dir import MachineDir


@dataclasses.dataclass(frozen=True)
class Facilities:
    machine: MachineDir
    boot_id: str
    mounts: Mounts
    proxies: MachineProxies
    link: Link
    logs: Logs
    tools: ToolServer
    archives: ArchiveCache
    spawner: Spawner
    search_path: SearchPath
