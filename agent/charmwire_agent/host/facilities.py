"""What the units of a real machine share."""

import dataclasses

from charmwire_agent.host.archives import ArchiveCache
from charmwire_agent.host.proxies import MachineProxies
from charmwire_agent.host.search_path import SearchPath
from charmwire_agent.host.spawning import Spawner
from charmwire_agent.link import Link
from charmwire_agent.logs import Logs
from charmwire_agent.owned.mounts import Mounts
from charmwire_agent.tools import ToolServer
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
