"""Where root's agents keep their units' $CHARMWIRE_TOOLS when the machine lies in a private home.

No other user can pass through a home, and opening the folders above it would show them more than the tools. So each
such unit has a folder under ROOT, with a link to the private directory that it stands in for.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from charmwire_host import files

ROOT = Path("/var/lib/charmwire-tools")
_ORIGIN = "origin"


def are_needed(machine: Path) -> bool:
    """Whether this process could serve other users, but they cannot get as far as the machine's directory."""
    return os.geteuid() == 0 and not all(folder.stat().st_mode & stat.S_IXOTH for folder in machine.parents)


def create(private: Path) -> Path:
    """The folder that stands in for a unit's directory of tools. It is the same every time."""
    folder = _folder(private)
    while not folder.is_dir():
        ROOT.mkdir(mode=0o711, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Another machine has just removed an empty ROOT.
            folder.mkdir(mode=0o711)
    files.replace_link(folder / _ORIGIN, private)
    return folder


def origin(tools: str) -> str:
    """The private directory that a $CHARMWIRE_TOOLS stands in for, or else that path itself."""
    if tools.startswith(f"{ROOT}/"):
        with contextlib.suppress(OSError):
            return os.readlink(Path(tools).parent / _ORIGIN)
    return tools


def remove(private: Path) -> None:
    _remove(_folder(private))


def remove_all(machines: Iterable[Path]) -> None:
    """Remove the folders of those machines' units, and of any unit whose own directory has gone."""
    if os.geteuid() != 0:
        return
    prefixes = tuple(f"{machine}/" for machine in machines)
    for link in [folder / _ORIGIN for folder in ROOT.glob("*")]:
        with contextlib.suppress(FileNotFoundError):  # It is just being made or removed.
            if os.readlink(link).startswith(prefixes) or not link.exists():
                _remove(link.parent)


def _folder(private: Path) -> Path:
    return ROOT / hashlib.sha256(os.fsencode(private)).hexdigest()[:20]


def _remove(folder: Path) -> None:
    files.remove_tree(folder)
    files.remove_if_empty(ROOT)
