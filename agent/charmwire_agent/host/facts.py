"""What an agent tells the controller about its machine."""

import os
import platform

from charmwire.v1.records_pb2 import AgentFacts
from charmwire.version import __version__

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}


def gather(boot_id: str, address: str) -> AgentFacts:
    return AgentFacts(
        pid=os.getpid(),
        boot_id=boot_id,
        address=address,
        hostname=platform.node(),
        base=_base(),
        architecture=_ARCHITECTURES.get(platform.machine(), platform.machine()),
        version=__version__,
    )


def _base() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        version = platform.mac_ver()[0]
        return f"macos@{version}" if version else f"{platform.system().lower()}@unknown"
    return f"{release['ID']}@{release.get('VERSION_ID', 'rolling')}"
