"""System files and settings that are replaced at once, and folders that go whatever a charm did to them."""

import contextlib
import dataclasses
import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from charmwire.client import private_files
from charmwire.errors import Refused

T = TypeVar("T")
_LONGEST_UNTRUSTED = 1 << 16


def set_mode(path: Path | str, mode: int, *, dir_fd: int | None = None) -> None:
    """chmod for a path that a charm could have replaced with a link, which is not followed.

    Landlock does not restrict chmod, and a confined agent's /proc/self/exe leads out of its sandbox.
    """
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW, dir_fd=dir_fd)
    try:
        os.chmod(f"/proc/self/fd/{descriptor}", mode)
    finally:
        os.close(descriptor)


def write_public(path: Path, text: str, *, executable: bool = False) -> None:
    """Replace a system file at once, with any missing folders, for all to read. A link there is not followed."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")
        draft.chmod(0o755 if executable else 0o644)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_link(link: Path, target: Path | str) -> None:
    draft = link.with_name(f".{link.name}.{os.urandom(4).hex()}")
    draft.symlink_to(target)
    draft.replace(link)


def read_untrusted(path: Path) -> bytes:
    """The start of a small file that a charm may have replaced. A link, a FIFO or a device is an OSError."""
    # This opens nothing yet, so it neither waits for a writer nor sets a device off.
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file", str(path))
        with open(f"/proc/self/fd/{handle}", "rb") as file:
            return file.read(_LONGEST_UNTRUSTED)
    finally:
        os.close(handle)


def save_settings(path: Path, settings: Any) -> None:
    """Write a flat dataclass as JSON."""
    private_files.write_private(path, json.dumps(dataclasses.asdict(settings), indent=2) + "\n")


def load_settings(path: Path, kind: type[T]) -> T:
    """Read a flat dataclass from JSON. Fields of a newer build are ignored, so that an upgrade can be undone."""
    try:
        known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: value for name, value in json.loads(path.read_bytes()).items() if name in known})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise Refused(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def remove_tree(path: Path) -> list[Path]:
    """Remove a file or a folder, read-only parts included. What is not there is success.

    It follows no link and enters no mount. Mount points stay, with the folders that lead to them, and are returned.
    After an error it removes what else it can, then raises the first.
    """
    try:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return []
    mounts: list[Path] = []
    errors: list[OSError] = []
    # One descriptor and no recursion, so that no tree is too deep.
    levels = [_Level(str(path.parent), os.fstat(folder), [path.name])]
    try:
        while levels[-1].names or len(levels) > 1:
            level = levels[-1]
            if not level.names:
                folder, inner = os.open("..", os.O_RDONLY, dir_fd=folder), folder
                os.close(inner)
                levels.pop()
                if not os.path.samestat(os.fstat(folder), levels[-1].identity):
                    raise OSError(errno.ESTALE, "a folder was moved while it was being removed", str(path))
                levels[-1].holds_mount |= level.holds_mount
                if level.holds_mount:
                    continue
            is_emptied = level is not levels[-1]
            name = level.name if is_emptied else level.names.pop()
            try:
                if is_emptied:
                    os.rmdir(name, dir_fd=folder)
                elif not _remove_entry(name, folder):
                    folder, outer = _open_for_removal(name, folder), folder
                    os.close(outer)
                    levels.append(_Level(name, os.fstat(folder), []))
                    levels[-1].names = os.listdir(folder)
            except FileNotFoundError:
                pass
            except OSError as error:
                place = Path(*(each.name for each in levels), name)
                if error.errno == errno.EBUSY:
                    mounts.append(place)
                    levels[-1].holds_mount = True
                elif not errors:
                    errors.append(OSError(error.errno, error.strerror, str(place)))
    finally:
        os.close(folder)
    if errors:
        raise errors[0]
    return mounts


@dataclasses.dataclass
class _Level:
    """A folder that `remove_tree` has entered, with the names that it has yet to remove there."""

    name: str
    identity: os.stat_result
    names: list[str]
    holds_mount: bool = False


def _remove_entry(name: str, folder: int) -> bool:
    """Remove anything but a folder that holds something, for which it returns False.

    The kernel answers EBUSY for a mount point before it looks inside. Unlike a comparison of devices, that also finds
    a bind mount from the same file system.
    """
    if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
        os.unlink(name, dir_fd=folder)
        return True
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


def _open_for_removal(name: str, folder: int) -> int:
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        set_mode(name, stat.S_IRWXU, dir_fd=folder)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def mounts_below(root: Path) -> list[Path]:
    """The mount points inside a folder, bind mounts included, as Linux lists them."""
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except FileNotFoundError:
        return []
    escaped = (line.split(b" ")[4] for line in table.split(b"\n") if line)
    points = (re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), each) for each in escaped)
    inside = os.path.join(os.fsencode(root.resolve()), b"")
    return [root / os.fsdecode(point.removeprefix(inside)) for point in points if point.startswith(inside)]


@contextlib.contextmanager
def temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """A private folder for the block. The standard library's would delete through a mount in it."""
    import tempfile

    path = Path(tempfile.mkdtemp(prefix="charmwire-", dir=parent))
    try:
        yield path
    finally:
        remove_tree(path)


def is_disk_full(path: Path) -> bool:
    """Whether the path's file system has no room to speak of, in bytes or in files."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize < 1 << 20 or (disk.f_files > 0 and disk.f_favail < 16)


def remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
