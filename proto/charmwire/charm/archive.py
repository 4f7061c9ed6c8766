"""Reading what a charm archive declares, and checking that its hooks can run."""

import codecs
import contextlib
import io
import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import metadata, yaml_files, zips
from charmwire.errors import InvalidInput, TooLarge
from charmwire.v1.charm_pb2 import Charm

# Marks packages that lie in one version's folder, but which the charm's dispatch gives to any Python.
ANY_PYTHON = "venv/any-python"

_VERSION_BYTES = 255
_LXD_PROFILE = "lxd-profile.yaml"
_PROFILE_IGNORED = f"the charm's {_LXD_PROFILE} is not applied; if it needs that, add it to LXD's default profile"


def read_charm(data: bytes | IO[bytes], warnings: list[str] | None = None) -> Charm:
    """What an archive declares, once it is known to unpack and to have entry points that can start."""
    with explained("cannot use the charm"):
        return inspect(io.BytesIO(data) if isinstance(data, bytes) else data, warnings)


def inspect(source: Path | IO[bytes], warnings: list[str] | None = None, *, folder: Path | None = None) -> Charm:
    """Check an archive and return what it declares. `folder` is where it was just packed from, if it was."""
    with zips.opened(source) as archive:
        charm = declared(archive, warnings)
        if folder is None:
            archive.verify()
        for path in _entry_points(archive, charm):
            _check_entry_point(archive, path, folder)
        return charm


def declared_in(path: Path, warnings: list[str] | None = None) -> Charm:
    """What an archive, a charm's folder or a source tree declares, without checking anything else."""
    if not path.is_dir():
        with zips.opened(path) as archive:
            return declared(archive, warnings)
    files = {name: yaml_files.read_bytes(path / name) for name in metadata.FILES if (path / name).is_file()}
    if warnings is not None and (path / _LXD_PROFILE).is_file():
        warnings.append(_PROFILE_IGNORED)
    return metadata.parse(files, warnings)


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """Put "cannot do this" before an error about a charm, and make one line of a file that cannot be read."""
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        raise type(error)(f"{what}: {error}") from None
    except OSError as error:
        subject = f"{names.printable(str(error.filename))}: " if error.filename else ""
        raise InvalidInput(f"{what}: {subject}{(error.strerror or str(error)).lower()}") from None


def declared(archive: zips.CharmZip, warnings: list[str] | None = None) -> Charm:
    """What an open archive declares."""
    if not archive.file("metadata.yaml"):
        if nested := next((path for path in archive.members if re.fullmatch(r"[^/]+/metadata\.yaml", path)), None):
            raise InvalidInput(
                f"it has {names.quote(nested)} but no metadata.yaml at its top; zip the folder's content"
            )
        raise InvalidInput("it has no metadata.yaml; pack the charm with `ctl pack`")
    found = {name: archive.file(name) for name in metadata.FILES if name != "charmcraft.yaml"}
    charm = metadata.parse(
        {name: archive.head(member, yaml_files.MAX_BYTES + 1) for name, member in found.items() if member}, warnings
    )
    if warnings is not None and archive.file(_LXD_PROFILE):
        warnings.append(_PROFILE_IGNORED)
    if stamp := archive.file("version"):
        first_line = archive.head(stamp, _VERSION_BYTES).partition(b"\n")[0]
        charm.version = names.printable(first_line.decode("utf-8-sig", errors="replace").strip())
    matches = (re.fullmatch(r"venv/lib/python(3\.[0-9]+)/site-packages", path) for path in archive.members)
    if ANY_PYTHON not in archive.members:
        charm.python = next((match[1] for match in matches if match), "")
    return charm


def _entry_points(archive: zips.CharmZip, charm: Charm) -> list[str]:
    if archive.file("dispatch"):
        return ["dispatch"]
    return [f"hooks/{name}" for name in metadata.hook_names(charm)] + [
        f"actions/{name}" for name in sorted(charm.actions)
    ]


def _check_entry_point(archive: zips.CharmZip, path: str, folder: Path | None) -> None:
    if not (member := archive.file(path)):
        return
    real = archive.resolve(path)
    shown = names.printable(real)
    argument = names.printable(shlex.quote(str(folder / real if folder else real)))
    first_line = archive.head(member, 512).partition(b"\n")[0]
    if first_line.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidInput(f"{shown} starts with a byte order mark, so it cannot run; run `dos2unix {argument}`")
    if first_line.startswith(b"#!") and first_line.endswith(b"\r"):
        raise InvalidInput(f"{shown} has Windows (CRLF) line ends, so it cannot run; run `dos2unix {argument}`")
    repaired = folder is None and path.startswith("hooks/")
    if not member.mode & stat.S_IXUSR and not repaired:
        raise InvalidInput(f"{shown} is not executable; run `chmod +x {argument}`{'' if folder else ' and pack again'}")
