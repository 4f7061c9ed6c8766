"""Looking at processes from outside, by other means than the code under test uses."""

import contextlib
import os
import signal
from pathlib import Path

from tests.support.waiting import eventually


def is_alive(pid):
    """A zombie is not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kill(*pids):
    """kill -9, and return once they are dead."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))


def started_from(home):
    """The command lines, by pid, of the live processes that inherited this home or a path of one of its units."""
    settings = (f"CHARMWIRE_HOME={home}\0", f"CHARMWIRE_TOOLS={home}/", f"JUJU_CHARM_DIR={home}/")
    marks = [os.fsencode(f"\0{setting}") for setting in settings]
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (entry / "cmdline").read_bytes()
            # Only root can read the environment of a confined machine's first agent and init.
            is_agent = os.fsencode(f"\0charmwire_agent\0{home}/machines") in command
            environment = b"" if is_agent else b"\0" + (entry / "environ").read_bytes()
            if (is_agent or any(mark in environment for mark in marks)) and is_alive(entry.name):
                found[int(entry.name)] = command.replace(b"\0", b" ").decode(errors="replace")
    return found
