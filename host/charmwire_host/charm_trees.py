"""A folder's files as the entries of an archive, and those entries as a zip that depends on nothing else."""

import dataclasses
import hashlib
import os
import posixpath
import shutil
import stat
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import yaml_files, zips
from charmwire.errors import InvalidInput

REVISION = "revision"
# Juju's own list, then what changes without the charm changing. A .jujuignore can take any of it back with "!".
IGNORED = (
    *(".git", ".svn", ".hg", ".bzr", ".tox", "/build/", "/.jujuignore"),
    *("__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", "/.venv", "/*.charm", "/.unit-state.db"),
)


@dataclasses.dataclass(frozen=True)
class Entry:
    mode: int
    # A file's bytes or the path to read them from; a link's target; nothing for a folder.
    content: bytes | Path = b""

    @classmethod
    def file(cls, content: bytes | str, permissions: int = 0o644) -> "Entry":
        return cls(stat.S_IFREG | permissions, content.encode() if isinstance(content, str) else content)

    @classmethod
    def link(cls, target: str) -> "Entry":
        return cls(stat.S_IFLNK | 0o777, os.fsencode(target))

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()


def on_disk(root: Path, path: str) -> Path:
    """Where an archive's path lies. Its name is UTF-8 there too, whatever the locale."""
    return root / os.fsdecode(path.encode(errors="surrogateescape"))


def ignore_rules(root: Path | None, more: Iterable[str] = ()) -> Callable[[str], bool]:
    """Says whether a path is left out of the charm at `root`. A folder's path ends with a slash.

    Without a root, no .jujuignore is read.
    """
    import pathspec

    lines = [*IGNORED, *more]
    if root and (file := root / ".jujuignore").is_file():
        lines += yaml_files.decode(yaml_files.read_bytes(file), file.name).splitlines()
    try:
        return pathspec.GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise InvalidInput(f"cannot use .jujuignore: {names.printable(str(error))}; write it like .gitignore") from None


def scan(root: Path, is_ignored: Callable[[str], bool] = lambda _: False) -> dict[str, Entry]:
    """Everything under `root`, by its path from there. Links are kept as links."""
    entries: dict[str, Entry] = {}
    size = 0
    folders = [""]
    while folders:
        folder = folders.pop()
        for name in sorted(os.listdir(on_disk(root, folder))):
            path = folder + os.fsencode(name).decode(errors="surrogateescape")
            file = on_disk(root, path)
            status = file.lstat()
            mode = stat.S_IFMT(status.st_mode) | status.st_mode & 0o777
            if is_ignored(_zip_name(path, mode)):
                continue
            if path.encode(errors="replace").decode() != path:
                raise InvalidInput(f"the name {names.quote(path)} is not UTF-8; rename it")
            if stat.S_ISDIR(mode):
                entries[path] = Entry(mode)
                folders.append(path + "/")
            elif stat.S_ISLNK(mode):
                entries[path] = Entry.link(os.readlink(file))
            elif stat.S_ISREG(mode):
                entries[path] = Entry(mode, file)
                size += status.st_size
            else:
                raise InvalidInput(f"{names.quote(path)} is not a file, folder or link; name it in .jujuignore")
            zips.check_limits(len(entries), size)
    return entries


def virtualenvs(root: Path) -> list[str]:
    """Patterns for a developer's virtualenvs, as opposed to the dependencies of an unpacked charm."""
    found = [each.parent for each in root.glob("*/pyvenv.cfg") if os.path.lexists(each.parent / "bin/python")]
    return [f"/{path.name}/" for path in found if path.name != "venv" or not (root / "manifest.yaml").exists()]


def with_outside_links_copied(
    root: Path, entries: Mapping[str, Entry], warnings: list[str], only: Collection[str] = ()
) -> dict[str, Entry]:
    """Each link that leaves the tree, or the folders in `only`, becomes what it leads to.

    Repositories of several charms share code that way.
    """
    top, result = root.resolve(), dict(entries)
    links = [path for path, entry in entries.items() if stat.S_ISLNK(entry.mode)]
    while links:
        path = links.pop()
        written = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(result[path].read())))
        first, target = written.partition("/")[0], Path(os.path.realpath(root / path))
        if first in only or not (only or first in ("", "..")):
            continue
        del result[path]
        if target.is_file():
            result[path] = Entry(stat.S_IFREG | target.stat().st_mode & 0o777, target)
        elif target.is_dir() and not top.is_relative_to(target) and len(path) < zips.MAX_PATH_BYTES:
            inner = {f"{path}/{name}": entry for name, entry in scan(target, ignore_rules(target)).items()}
            result |= inner
            links += [name for name, entry in inner.items() if stat.S_ISLNK(entry.mode)]
            zips.check_limits(len(result), 0)
        else:
            warnings.append(f"the link {names.quote(path)} is left out: it leads to nothing that can be packed")
    return result


def digest(entries: Mapping[str, Entry], context: str) -> str:
    """A key for a cache, which changes with any path, mode or content, and with `context`."""
    result = hashlib.sha256(ascii(context).encode())
    for path, entry in sorted(entries.items()):
        result.update(ascii((path, entry.mode)).encode() + hashlib.sha256(entry.read()).digest())
    return result.hexdigest()


def with_revision(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries with the revision file that Juju's archives have, unless the charm brings its own."""
    return {REVISION: Entry.file("0"), **entries}


def write(entries: Mapping[str, Entry], stream: IO[bytes]) -> None:
    """Write the entries as a zip, or add them to the zip that the stream holds."""
    with zipfile.ZipFile(stream, "a") as archive:
        for path, entry in sorted(entries.items()):
            info = zipfile.ZipInfo(_zip_name(path, entry.mode))  # Dated 1980, whenever it is packed.
            info.create_system = 3  # Unix, so that unzip believes the mode.
            info.external_attr = entry.mode << 16
            info.compress_type = zipfile.ZIP_DEFLATED if stat.S_ISREG(entry.mode) else zipfile.ZIP_STORED
            if isinstance(entry.content, bytes):
                archive.writestr(info, entry.content)
                continue
            with entry.content.open("rb") as source, archive.open(info, "w") as target:
                shutil.copyfileobj(source, target)


def _zip_name(path: str, mode: int) -> str:
    return f"{path}/" if stat.S_ISDIR(mode) else path
