"""The folder of installed dependencies, packed and downloaded charms, and bytecode. Processes may share it."""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from charmwire import names
from charmwire.errors import Refused
from charmwire_host import files

VARIABLE = "CHARMWIRE_CACHE"
_DAY = 24 * 3600
# How long an unused file stays. Every edit of a charm leaves an archive behind, so those go soon.
_LIFETIMES = {
    "charmhub": 90 * _DAY,
    "dependencies": 30 * _DAY,
    "builds": 7 * _DAY,
    "archives": _DAY,
    "logs": _DAY,
    "scratch": _DAY,
}


def folder(kind: str) -> Path:
    chosen = os.environ.get(VARIABLE)
    standard = os.environ.get("XDG_CACHE_HOME", "")
    usual = Path(standard if os.path.isabs(standard) else "~/.cache") / "charmwire"
    root = Path(os.path.expanduser(chosen or usual)).absolute()
    try:
        return _writable(root / kind)
    except OSError as error:
        if not chosen:  # A service's user may have no home, and can still deploy.
            return _writable(_temporary_root() / kind)
        reason = f"{names.printable(str(root))}: {str(error.strerror).lower()}"
        raise Refused(f"cannot use the cache {reason}; set {VARIABLE} to a folder that you can write") from None


def _writable(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path).close()
    return path


@functools.cache
def _temporary_root() -> Path:
    path = Path(tempfile.mkdtemp(prefix="charmwire-cache-"))
    atexit.register(files.remove_tree, path)
    return path


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, from which a file can be moved into the cache in one step."""
    with files.temporary_directory(folder("scratch")) as path:
        yield path


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for any other process that is making this file."""
    with path.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def log(output: bytes) -> Path:
    """Save the output of a program that failed, for an error to point at."""
    path = folder("logs") / f"{hashlib.sha256(output).hexdigest()}.log"
    path.write_bytes(output)
    return path


def keep(made: Path, path: Path) -> None:
    """Move a finished file into place, and drop its neighbours that have long gone unused."""
    with made.open("rb") as file:
        os.fsync(file.fileno())
    made.replace(path)
    for kind, lifetime in _LIFETIMES.items():
        for old in folder(kind).glob("charmwire-*" if kind == "scratch" else "[0-9a-f]" * 64 + ".*"):
            with contextlib.suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - lifetime:
                    files.remove_tree(old)
