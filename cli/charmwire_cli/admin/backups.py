"""Backups: create one, open one, and report how the machines differ from one that was restored."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from charmwire import names
from charmwire.client import compatibility, private_files
from charmwire.errors import InvalidInput, Refused, Unavailable
from charmwire.v1.backups_pb2 import BackupManifest, BackupPart, CreateBackupRequest
from charmwire.v1.backups_pb2_grpc import BackupsStub
from charmwire.version import __version__
from charmwire_cli import terminal
from charmwire_host import backup_file

if TYPE_CHECKING:
    from charmwire.client.connection import Connection
import time
from typing import TYPE_CHECKING, Any

from charmwire.v1.backups_pb2 import Drift, DriftRequest
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_cli.output import timestamp, without_empty
from charmwire_host.home import Home

if TYPE_CHECKING:
    from charmwire.client.connection import Connection


_PASSPHRASE_VARIABLE = "CHARMWIRE_BACKUP_PASSPHRASE"
_TRIES = 3
_LONGEST_PASSPHRASE = 4096


def passphrase(file: Path | None, *, is_new: bool) -> str:
    """A backup's passphrase, from the file ("-" for stdin), else the environment, else the terminal."""
    if file:
        try:
            with contextlib.nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
                line = source.readline(_LONGEST_PASSPHRASE + 1)
        except OSError as error:
            raise InvalidInput(f"cannot read the passphrase from {file}: {error.strerror}") from None
        if len(line) > _LONGEST_PASSPHRASE:
            raise InvalidInput(f"cannot use {file}: a passphrase is one line of at most {_LONGEST_PASSPHRASE} bytes")
        if not (text := line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")):
            raise InvalidInput(f"cannot use {file}: its first line, which is the passphrase, is empty")
        return text
    if text := os.environ.get(_PASSPHRASE_VARIABLE, ""):
        return text
    if not terminal.is_interactive():
        raise InvalidInput(f"a passphrase is needed; give --passphrase-file FILE, or set {_PASSPHRASE_VARIABLE}")
    return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=is_new, err=True))


def wanted_passphrase(encrypt: bool, file: Path | None) -> str:
    """The passphrase for a new backup, or "" if it is not to be encrypted."""
    return passphrase(file, is_new=True) if encrypt or file or os.environ.get(_PASSPHRASE_VARIABLE) else ""


def create(connection: "Connection", path: Path, passphrase: str) -> None:
    """Save a backup. The file appears whole or not at all, and only its owner can read it."""
    if path.exists() and not path.is_file():
        raise InvalidInput(f"cannot write a backup to {path}: it is not a regular file; give a file's name")
    for tries_left in reversed(range(_TRIES)):
        try:
            with (
                private_files.replacing(Path(os.path.realpath(path))) as file,
                contextlib.ExitStack() as stack,
            ):
                parts = BackupsStub(connection).Create(CreateBackupRequest())
                stack.callback(parts.cancel)
                first = next(parts)  # The connection has done its own retrying by now.
                try:
                    backup_file.write(file, _whole(first, parts), passphrase)
                except Unavailable as error:
                    raise _Broken(f"the backup broke off: {error}") from None
            return
        except _Broken:
            if not tries_left:
                raise
        except OSError as error:
            raise Refused(f"cannot write a backup to {path}: {error.strerror}") from None


class _Broken(Unavailable):
    """The backup's stream broke off. Starting again may work, perhaps on another controller."""


def _whole(first: BackupPart, rest: Iterator[BackupPart]) -> Iterator[BackupPart]:
    yield (part := first)
    for part in rest:
        yield part
    if not part.HasField("end"):
        raise Unavailable("the controller ended it early")


@dataclasses.dataclass(frozen=True)
class Backup:
    """An archive that has been read to its end and found good."""

    manifest: BackupManifest
    reader: backup_file.Reader

    def parts(self) -> Iterator[BackupPart]:
        self.reader.rewind()
        return self.reader.parts()


@contextlib.contextmanager
def opened(path: Path, passphrase_file: Path | None) -> Iterator[Backup]:
    with contextlib.ExitStack() as stack:
        try:
            if path.exists() and not path.is_file():
                raise InvalidInput("it is not a regular file; save the backup to one first")
            reader = backup_file.Reader(stack.enter_context(path.open("rb")))
            reader.unlock(lambda: passphrase(passphrase_file, is_new=False))
            parts = reader.parts()
            _check_version(manifest := next(parts).manifest)
            for _ in parts:
                pass
        except (InvalidInput, OSError) as error:
            raise InvalidInput(f"cannot restore {path}: {getattr(error, 'strerror', error)}") from None
        if passphrase_file and not reader.is_encrypted:
            raise InvalidInput(
                f"cannot restore {path}: it is not encrypted, so it may not be the backup that you took; "
                "leave out --passphrase-file to restore it anyway"
            )
        yield Backup(manifest, reader)


def _check_version(manifest: BackupManifest) -> None:
    if compatibility.release(manifest.version) > compatibility.release(__version__):
        made_by = names.printable(manifest.version)
        raise InvalidInput(f"a newer charmwire made it ({made_by}, and this is {__version__}); install that or later")


def read_drift(connection: "Connection", patience: float = 0) -> Drift:
    """Wait for every agent's report, for as long as one comes in every `patience` seconds."""
    deadline, fewest = 0.0, None
    while True:
        drift: Drift = BackupsStub(connection).GetDrift(DriftRequest())
        silent = sum(each.kind == Drift.Finding.UNREPORTED for model in drift.models for each in model.findings)
        if fewest is None or silent < fewest:
            deadline, fewest = time.monotonic() + patience, silent
        if not silent or time.monotonic() >= deadline:
            return drift
        time.sleep(0.1)


def drift_document(drift: Drift) -> dict[str, Any]:
    def finding(found: Drift.Finding) -> dict[str, Any]:
        kind = Drift.Finding.Kind.Name(found.kind).lower()
        return without_empty({"kind": kind, "subject": found.subject, "machine": found.machine, "text": _text(found)})

    return {
        model.name: {
            "backup": timestamp(model.backup_created),
            "held": not model.released,
            "findings": [finding(each) for each in model.findings],
        }
        for model in drift.models
    }


def drift_lines(drift: Drift) -> Iterator[str]:
    for model in drift.models:
        taken = timestamp(model.backup_created)
        if model.released:
            yield f"Model {names.quote(model.name)} was restored to {taken}, and its hooks run again."
        else:
            yield f"Model {names.quote(model.name)} is as it was at {taken}, and its hooks are held."
        for each in model.findings:
            place = f" on machine {each.machine}" if each.subject.startswith("unit ") else ""
            yield names.printable(f"  {each.subject}{place}: {_text(each)}")
        if not model.findings:
            yield "  Its machines have the units and charms that the backup knows."
        command = f"ctl continue --all -m {model.name}"
        if not model.released:
            yield f"  `{command}` lets them run; those that ran after the backup may run again."
        if model.released or any(each.kind == Drift.Finding.UNKNOWN and each.machine for each in model.findings):
            yield f"  `{command} --delete-newer` deletes the units and machines that the backup does not know."


def _text(finding: Drift.Finding) -> str:
    is_deletable = finding.kind == Drift.Finding.UNKNOWN and finding.machine
    return f"{finding.text}, unless you pass --delete-newer" if is_deletable else finding.text


def unknown_models(home: Home, details: ControllerDetails) -> Iterator[str]:
    """A warning for each model that has machines in the home but is not in the backup. They are left alone."""
    known = {model.uuid for model in details.models}
    for path in sorted({each.path.parent for each in home.machines() if each.path.parent.name not in known}):
        yield (
            f"the backup does not know the model whose machines are in {path}; "
            "their files and workloads stay until `ctl destroy-controller`"
        )
