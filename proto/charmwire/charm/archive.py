"""Charm archives: reading, packing and unpacking them."""

import codecs
import contextlib
import io
import re
import shlex
import stat
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import metadata, trees, yaml_files, zips
from charmwire.charm.trees import Entry
from charmwire.errors import InvalidInput, TooLarge
from charmwire.v1.charm_pb2 import Charm
from charmwire_host import unpacking

# Marks packages that lie in one version's folder, but which the charm's dispatch gives to any Python.
ANY_PYTHON = "venv/any-python"

_REVISION = "revision"
_URL = ".juju-charm"
_VERSION_BYTES = 255


def read_charm(data: bytes | IO[bytes], warnings: list[str] | None = None) -> Charm:
    """What an archive declares, once it is known to unpack and to have entry points that can start."""
    with explained("cannot use the charm"):
        return inspect(io.BytesIO(data) if isinstance(data, bytes) else data, warnings)


def inspect(source: Path | IO[bytes], warnings: list[str] | None = None, *, folder: Path | None = None) -> Charm:
    """As `read_charm`, with bare errors. `folder` is where the archive was just packed from, if it was."""
    with zips.opened(source) as archive:
        charm = _declared(archive, warnings)
        if folder is None:
            archive.verify()
        for path in _entry_points(archive, charm):
            _check_entry_point(archive, path, folder)
        return charm


def pack_directory(path: Path) -> bytes:
    """A built charm's folder as an archive. The same tree always gives the same bytes."""
    stream = io.BytesIO()
    with explained(f"cannot pack {names.printable(str(path))}"):
        declared_in(path)  # Before reading what may be a whole home folder.
        trees.write(with_revision(trees.scan(path, trees.ignore_rules(path))), stream)
        inspect(stream, folder=path)
    return stream.getvalue()


def declared_in(path: Path, warnings: list[str] | None = None) -> Charm:
    """What an archive, a charm's folder or a source tree declares, without checking anything else."""
    if not path.is_dir():
        with zips.opened(path) as archive:
            return _declared(archive, warnings)
    files = {name: yaml_files.read_bytes(path / name) for name in metadata.FILES if (path / name).is_file()}
    return metadata.parse(files, warnings)


def with_revision(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    return {_REVISION: Entry.file("0"), **entries}


def unpack(archive_path: Path, destination: Path, previous: Path | None = None) -> None:
    """Install a charm, or upgrade from the archive `previous`. After a crash, call it again the same way."""
    with zips.opened(archive_path) as archive:
        charm = _declared(archive, None)
        destination.mkdir(parents=True, exist_ok=True)
        if previous is not None:
            with zips.opened(previous) as old:
                unpacking.remove(destination, (old.members.keys() | {_REVISION}) - archive.members.keys())
        hooks = {archive.resolve(f"hooks/{name}") for name in metadata.hook_names(charm)}
        unpacking.extract(archive, destination, executables=hooks)
        if _REVISION not in archive.members:
            unpacking.remove(destination, [_REVISION])
            (destination / _REVISION).write_text("0")
        # Juju puts the charm's URL here, and charms compare it between hooks and units to notice a refresh.
        unpacking.remove(destination, [_URL])
        (destination / _URL).write_text(f"local:{charm.name}-{_checksum(archive)}")


def _checksum(archive: zips.CharmZip) -> int:
    return zlib.crc32(ascii([(path, each.info.CRC) for path, each in archive.members.items() if each.info]).encode())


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


def _declared(archive: zips.CharmZip, warnings: list[str] | None) -> Charm:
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
