"""Running a charm's code while it is packed: its build steps, and the build backends of its dependencies."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from charmwire_host import charm_trees, system
from charmwire_host.confinement import sandbox

_NOT_COPIED = (".venv", ".tox")


def uv_path() -> Path:
    return Path(find_uv_bin()).resolve()


def environment() -> dict[str, str]:
    """What such code gets of the shell's variables. The others may hold the user's tokens."""
    passed = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    return {**passed, "PATH": system.hook_path(os.environ.get("PATH", "")), "HOME": "/tmp", "LANG": "C.UTF-8"}


def for_installing(into: Path, python: str, shown: Iterable[Path], named: Iterable[Path], scratch: Path) -> list[str]:
    """The start of a command line that can change nothing of this host but the folder `into`.

    It reads what the user has `shown` to it. Of a folder that the charm has `named` it gets a copy, because a build
    writes beside its source, and because a socket would answer even in a folder that is read-only.
    """
    readable = {Path(os.path.abspath(path)) for path in (uv_path(), scratch, *shown) if os.path.exists(path)}
    copies: dict[Path, Path] = {}
    for path in {Path(os.path.abspath(path)) for path in named} - readable:
        if os.path.isfile(path):
            readable.add(path)
        elif os.path.isdir(path):
            charm_trees.scan(path, lambda name: Path(name).name in _NOT_COPIED)  # Refuses devices, and too much.
            copies[path] = scratch / str(len(copies))
            shutil.copytree(path, copies[path], symlinks=True, ignore=shutil.ignore_patterns(*_NOT_COPIED))
    search_path = f"{environment()['PATH']}:{os.path.dirname(python)}"
    return sandbox.command([], writable=[into], readable=readable, replaced=copies, search_path=search_path)
