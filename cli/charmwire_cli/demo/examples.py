"""The example charms that come with charmwire."""

import shutil
from pathlib import Path

from charmwire import names
from charmwire.errors import AlreadyExists

_HERE = Path(__file__).resolve().parent


def source() -> Path:
    """In a wheel they are beside this file; in a checkout, at its top."""
    packaged = _HERE / "charms"
    return packaged if packaged.is_dir() else _HERE.parents[2] / "charms"


def copy_to(directory: Path) -> None:
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        raise AlreadyExists(f"cannot save the charms in {names.quote(str(directory))}: it is in use; name a new folder")
    # File by file, because an installer may have dropped exec bits or made everything read-only.
    for file in source().rglob("*"):
        if file.is_file() and file.suffix != ".pyc":
            target = directory / file.relative_to(source())
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
            if target.name == "dispatch":
                target.chmod(0o755)
