"""Private state files that are whole after a crash, and folders that go whatever a charm did to them."""

import contextlib
import dataclasses
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from charmwire.errors import Refused

T = TypeVar("T")


def make_private_directory(path: Path) -> Path:
    """Make the directory and any missing parents, each for its owner alone."""
    if not path.is_dir():
        make_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, content: bytes | str) -> None:
    """Replace the file at once and durably."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Likewise, with what the caller writes. If the caller fails, the file is as it was."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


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


def save_settings(path: Path, settings: Any) -> None:
    """Write a flat dataclass as JSON."""
    write_private(path, json.dumps(dataclasses.asdict(settings), indent=2) + "\n")


def load_settings(path: Path, kind: type[T]) -> T:
    """Settings that only a newer build knows are left out, so that an upgrade can be taken back."""
    try:
        known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: value for name, value in json.loads(path.read_bytes()).items() if name in known})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise Refused(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def remove_tree(path: Path) -> None:
    """Remove a file or a folder, read-only parts included, following no link. What is not there is success."""
    import shutil

    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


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
