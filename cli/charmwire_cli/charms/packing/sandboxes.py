"""Running a charm's code while it is packed: its build steps, and the build backends of its dependencies."""

import itertools
import os
import re
import shutil
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path

from uv import find_uv_bin

from charmwire_host import charm_trees, system
from charmwire_host.confinement import sandbox

_NOT_COPIED = (".venv", ".tox")
# A mirror may have half a million pages, and they all keep their files in the same few places.
_SAMPLE = 2000


def uv_path() -> Path:
    return Path(find_uv_bin()).resolve()


def environment() -> dict[str, str]:
    """What such code gets of the shell's variables. The others may hold the user's tokens."""
    passed = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    return {**passed, "PATH": system.hook_path(os.environ.get("PATH", "")), "HOME": "/tmp", "LANG": "C.UTF-8"}


def with_linked_folders(place: Path) -> Iterator[Path]:
    """A file, a folder of wheels or an index in a folder, and the folders that its pages and links lead to."""
    yield place
    if not os.path.isdir(place):
        return
    for path in itertools.chain(*(itertools.islice(place.glob(pattern), _SAMPLE) for pattern in ("*", "*/*"))):
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            yield target if target.is_dir() or Path.home().is_relative_to(target.parent) else target.parent
        elif path.name == "index.html":
            for link in re.findall(
                r'href="((?:\.\./)+[^"/#]+|(?:file://)?/[^"#]+/)', path.read_text("utf-8", "replace")
            ):
                yield Path(os.path.abspath(path.parent / urllib.parse.unquote(link.removeprefix("file://"))))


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
