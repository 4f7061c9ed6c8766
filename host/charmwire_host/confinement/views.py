"""What a sandbox sees of the host: the system, the interpreters on a PATH, and the folders that it is given."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

# Programs, libraries, settings and the list of installed packages. No daemon keeps its socket in these.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store"),
    *("/var/lib/dpkg", "/var/lib/apt", "/var/cache/apt", "/var/lib/rpm", "/var/lib/ca-certificates", "/proc", "/sys"),
)
TEMPORARY = ("/tmp", "/var/tmp")
_INTERPRETERS = ("python", "pypy", "node", "ruby", "perl")
_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_MOST_LINKS = 16


class Mount(NamedTuple):
    """One path in a sandbox."""

    path: str
    # The host's file or folder that appears there. With none it is an empty folder, which hides what would be there.
    source: str = ""
    writable: bool = False


def readable(path: Path | str) -> Mount:
    return Mount(str(path), str(path))


def writable(path: Path | str) -> Mount:
    return Mount(str(path), str(path), writable=True)


def compose(given: Sequence[Mount], search_path: str, hidden: Iterable[Path]) -> list[Mount]:
    """The whole view, outer paths first: the system, the interpreters on `search_path`, and what is `given`.

    The `hidden` folders stay empty, apart from the mounts inside them, even where they lie in another that is shown.
    """
    system = [each for each in SYSTEM if os.path.exists(each)]
    private = [os.path.realpath(each) for each in (*hidden, Path.home())]
    # A sandbox may have put links in what it can write, so nothing in there is followed to the host's files.
    shown = [*system, *(each.path for each in given if each.source == each.path)]
    found = [
        folder
        for folder in _interpreters(search_path)
        if not is_beneath(folder, shown) and not any(is_beneath(each, [os.path.realpath(folder)]) for each in private)
    ]
    chosen = {each.path: each for each in (*map(readable, (*system, *found)), *given)}
    for mount in [each for each in chosen.values() if each.source]:
        source = os.path.realpath(mount.source)
        # The user's home is hidden only from the system's folders. Whoever shares a folder around it means it.
        for folder in private if mount.path in system else private[:-1]:
            if folder != source and is_beneath(folder, [source]) and os.path.isdir(folder):
                cover = os.path.join(mount.path, os.path.relpath(folder, source))
                chosen.setdefault(cover, Mount(cover))
    return sorted(chosen.values())


def changes(old: Sequence[Mount], new: Sequence[Mount]) -> tuple[list[Mount], list[Mount]]:
    """What to unmount and then what to mount, in order. Whatever lies beneath a change is mounted again."""
    changed = [each.path for each in {*old} ^ {*new}]
    return (
        [each for each in reversed(old) if is_beneath(each.path, changed)],
        [each for each in new if is_beneath(each.path, changed)],
    )


def is_beneath(path: str, folders: Iterable[str]) -> bool:
    """Whether the path is one of the folders or lies in one, going by their names."""
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


def encode(view: Sequence[Mount]) -> str:
    return json.dumps(view)


def decode(text: str) -> list[Mount]:
    return [Mount(*each) for each in json.loads(text)]


def _interpreters(search_path: str) -> Iterator[str]:
    """The parts of each installation that has an interpreter on the PATH, and of those that its links lead to."""
    for folder in filter(os.path.isabs, map(os.path.normpath, search_path.split(os.pathsep))):
        if is_beneath(folder, ["/bin", "/sbin", "/usr/bin", "/usr/sbin"]) or not os.access(folder, os.R_OK):
            continue
        names = os.listdir(folder) if os.path.isdir(folder) else []
        programs = [os.path.join(folder, name) for name in names if name.rstrip("0123456789.") in _INTERPRETERS]
        if programs and os.path.basename(folder) == "shims":  # pyenv and its like choose the version as they run.
            yield os.path.dirname(folder)
            continue
        for directory in {os.path.dirname(link) for program in programs for link in _links_from(program)}:
            prefix, name = os.path.split(directory)
            parts = (os.path.join(prefix, part) for part in _PARTS_OF_A_PREFIX) if name == "bin" else [directory]
            yield from filter(os.path.exists, parts)


def _links_from(path: str) -> Iterator[str]:
    """The path, and each that a chain of symbolic links passes on the way to the file."""
    yield os.path.realpath(path)
    for _ in range(_MOST_LINKS):
        yield path
        if not os.path.islink(path):
            return
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
