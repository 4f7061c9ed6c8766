"""Unpacking a charm over whatever is in its folder, following no link and entering no mount."""

import glob
import os
import stat
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from charmwire.charm import metadata, zips
from charmwire.charm.archive import declared
from charmwire.charm.zips import CharmZip
from charmwire_host import files
from charmwire_host.charm_trees import REVISION, on_disk

_URL = ".juju-charm"


def unpack(archive_path: Path, destination: Path, previous: Path | None = None) -> None:
    """Install a charm, or upgrade from the archive `previous`. After a crash, call it again the same way."""
    with zips.opened(archive_path) as archive:
        charm = declared(archive)
        destination.mkdir(parents=True, exist_ok=True)
        if previous is not None:
            with zips.opened(previous) as old:
                remove(destination, (old.members.keys() | {REVISION}) - archive.members.keys())
        hooks = {archive.resolve(f"hooks/{name}") for name in metadata.hook_names(charm)}
        extract(archive, destination, executables=hooks)
        if REVISION not in archive.members:
            _write_afresh(destination / REVISION, "0")
        # Juju puts the charm's URL here, and charms compare it between hooks and units to notice a refresh.
        _write_afresh(destination / _URL, f"local:{charm.name}-{_checksum(archive)}")


def _write_afresh(path: Path, text: str) -> None:
    if os.path.lexists(path):
        files.remove_tree(path)
    path.write_text(text)


def _checksum(archive: CharmZip) -> int:
    return zlib.crc32(ascii([(path, each.info.CRC) for path, each in archive.members.items() if each.info]).encode())


def remove(root: Path, paths: Iterable[str]) -> None:
    """Delete the paths, folders with all that they hold."""
    mounts = files.mounts_below(root)
    for path in sorted(paths):
        # Where the charm has swapped a folder for a link or a mount, what lies beyond it is not ours.
        parents = [on_disk(root, str(parent)) for parent in Path(path).parents[:-1]]
        if all(parent.is_dir() and not parent.is_symlink() and parent not in mounts for parent in parents):
            files.remove_tree(on_disk(root, path))


def extract(archive: CharmZip, root: Path, executables: Collection[str]) -> None:
    mounts = files.mounts_below(root)
    # Folders come first, so by the time we reach a path, all its parents are real folders.
    for path, member in archive.members.items():
        target = on_disk(root, path)
        if any(map(target.is_relative_to, mounts)):
            continue
        permissions = stat.S_IMODE(member.mode)
        if member.is_folder:
            if target.is_symlink() or not target.is_dir():
                files.remove_tree(target)
                target.mkdir()
            files.set_mode(target, permissions | stat.S_IRWXU)
            continue
        # A new file, not new content: a process may still be running the old one.
        if os.path.lexists(target):
            if path.endswith(".py"):
                _forget_bytecode(archive, root, target)
            files.remove_tree(target)
        if member.link:
            target.symlink_to(os.fsdecode(member.link.encode(errors="surrogateescape")))
            continue
        with target.open("xb") as file:
            file.writelines(archive.chunks(member))
            os.fchmod(file.fileno(), permissions | (stat.S_IXUSR if path in executables else 0))


def _forget_bytecode(archive: CharmZip, root: Path, source: Path) -> None:
    """Python trusts its cache while a source keeps its size and its time in seconds, which a quick upgrade can."""
    cache = source.with_name("__pycache__")
    for compiled in () if cache.is_symlink() else cache.glob(f"{glob.escape(source.stem)}.*.pyc"):
        if compiled.relative_to(root).as_posix() not in archive.members:
            files.remove_tree(compiled)
