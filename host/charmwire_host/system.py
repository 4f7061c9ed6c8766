"""This host's operating system: its base, architecture and boot, a hook's PATH, and running its own tools.

Whoever packs a charm and whoever runs it both ask here, so that they agree. Every call blocks.
"""

import functools
import os
import platform
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from charmwire import names
from charmwire.errors import Refused

_STANDARD_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def base() -> str:
    """The distribution and its version, such as "debian@12"."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return f"{platform.system().lower()}@unknown"
    return f"{release['ID']}@{release.get('VERSION_ID', 'rolling')}"


def architecture() -> str:
    return names.ARCHITECTURE_NAMES.get(platform.machine(), platform.machine())


@functools.cache
def boot_id() -> str:
    """The kernel's id for this boot of the host."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def hook_path(inherited: str, virtualenvs: Collection[str] | None = None) -> str:
    """A PATH without the virtualenvs (by default our own) or anything relative, and with the standard folders last."""
    if virtualenvs is None:
        virtualenvs = [sys.prefix] if sys.prefix != sys.base_prefix else []
    ours = {os.path.realpath(os.path.join(root, "bin")) for root in virtualenvs}
    kept = [each for each in inherited.split(os.pathsep) if os.path.isabs(each) and os.path.realpath(each) not in ours]
    return os.pathsep.join(dict.fromkeys([*kept, *_STANDARD_PATH]))


def base_interpreter() -> str:
    """The Python that our virtualenv was made from, which sees none of our packages."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def environment() -> dict[str, str]:
    """The environment for system tools: ours, with the administrator's folders on the PATH and the C locale."""
    return {**os.environ, "PATH": f"{os.environ.get('PATH') or os.defpath}:/usr/sbin:/sbin", "LC_ALL": "C"}


def exists(program: str) -> bool:
    import shutil  # Slow to import, and `ctl status` never needs it.

    return shutil.which(program, path=environment()["PATH"]) is not None


def run(*command: str | Path, input: str = "", check: bool = True) -> str:
    """Run a tool and return its output. A failure raises Refused with the end of its stderr, if `check` is true."""
    try:
        result = subprocess.run(
            command, input=input, capture_output=True, text=True, errors="surrogateescape", env=environment()
        )
    except OSError as error:
        if not check:
            return ""
        raise Refused(f"cannot run {command[0]}: {error.strerror}") from None
    if check and result.returncode:
        said = [line.strip() for line in result.stderr.splitlines() if line.strip(" ^~")]
        raise Refused(f"{command[0]} failed: {' '.join(said[-2:]) or f'exit status {result.returncode}'}")
    return result.stdout


def has_systemd() -> bool:
    """Whether systemd is this system's init."""
    return os.path.isdir("/run/systemd/system")
