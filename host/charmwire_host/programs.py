"""Running the system's own tools. Every call blocks."""

import os
import shutil
import subprocess
from pathlib import Path

from charmwire.errors import Refused


def environment() -> dict[str, str]:
    """Ours, with the administrator's folders on the PATH and with messages that can be parsed."""
    return {**os.environ, "PATH": f"{os.environ.get('PATH') or os.defpath}:/usr/sbin:/sbin", "LC_ALL": "C"}


def exists(program: str) -> bool:
    return shutil.which(program, path=environment()["PATH"]) is not None


def run(*command: str | Path, input: str = "", check: bool = True) -> str:
    """What it printed. A failure raises Refused with its last words, unless `check` is false."""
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
