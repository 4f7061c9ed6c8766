"""Getting charms and resources into a model, and out again."""

import dataclasses
import hashlib
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from charmwire import limits, names
from charmwire.errors import InvalidInput, NotFound
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import ArchiveRequest, UploadRequest
from charmwire.v1.operator_pb2_grpc import ArchivesStub
from charmwire_cli import inputs, options, terminal
from charmwire_cli.session import Session
from charmwire_host import system

if TYPE_CHECKING:
    from charmwire_cli.charms.packing.targets import Chooser

T = TypeVar("T")

_CHUNK = 2**20
_ATTEMPTS = 3


@dataclasses.dataclass(frozen=True)
class _Upload:
    """The messages for one file. Unlike an iterator, the connection can send it again."""

    model: str
    digest: str
    path: Path
    is_charm: bool

    def __iter__(self) -> Iterator[UploadRequest]:
        yield UploadRequest(model=self.model, digest=self.digest, size=self.path.stat().st_size, charm=self.is_charm)
        with self.path.open("rb") as file:
            while data := file.read(_CHUNK):
                yield UploadRequest(data=data)


class Uploads:
    """The files that one request refers to by digest. Nothing is sent until all are known to be good."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._files: dict[str, _Upload] = {}

    def add_charm(self, path: Path, digest: str) -> str:
        limits.check_archive_size(path.stat().st_size, "cannot upload the charm")
        self._files[digest] = _Upload(self._session.model, digest, path, is_charm=True)
        return digest

    def add_resource(self, name: str, path: Path) -> str:
        cannot = f"cannot read resource {names.quote(name)} from {names.quote(str(path))}"
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise InvalidInput(f"{cannot}: it is not a regular file")
            limits.check_archive_size(path.stat().st_size, f"cannot upload resource {names.quote(name)}")
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InvalidInput(f"{cannot}: {error.strerror}; give a file, not a revision or an image") from None
        self._files.setdefault(digest, _Upload(self._session.model, digest, path, is_charm=False))
        return digest

    def add_resources(self, flags: Iterable[str]) -> dict[str, str]:
        """Name to digest, for NAME=FILE arguments."""
        return {name: self.add_resource(name, inputs.path(file)) for name, file in map(options.pair, flags)}

    def send(self, request: Callable[[], T]) -> T:
        """Upload what the model lacks, then make the request."""
        self._upload_missing()
        for _ in range(_ATTEMPTS - 1):
            try:
                return request()
            except NotFound:
                # An archive that nothing refers to yet can be collected between the two calls.
                if not self._upload_missing():
                    raise
        return request()

    def _upload_missing(self) -> bool:
        missing = [upload for upload in self._files.values() if not self._is_held(upload)]
        for upload in missing:
            self._session.stub(ArchivesStub).Upload(upload)  # type: ignore[arg-type]
        return bool(missing)

    def _is_held(self, upload: _Upload) -> bool:
        try:
            archive = self._session.stub(ArchivesStub).Find(ArchiveRequest(model=upload.model, digest=upload.digest))
        except NotFound:
            return False
        return archive.HasField("charm") or not upload.is_charm


def download(session: Session, model: str, digest: str, destination: Path) -> Path:
    with destination.open("wb") as file:
        for chunk in session.stub(ArchivesStub).Download(ArchiveRequest(model=model, digest=digest)):
            file.write(chunk.data)
    return destination


def stage_charm(path: Path, uploads: Uploads, choose: "Chooser", *, check_base: bool = True) -> tuple[str, Charm]:
    """Pack the charm for its machine if it needs it, and return its digest and what it declares."""
    from charmwire_cli.charms.packing import packer

    packed = packer.prepare(path, terminal.note, choose)
    for warning in packed.warnings:
        terminal.warn(warning)
    mismatch = base_mismatch(packed.charm, packed.target.base or system.base())
    if check_base and mismatch and not packed.target.is_open:
        terminal.warn(mismatch)
    return uploads.add_charm(packed.path, packed.digest), packed.charm


def base_mismatch(charm: Charm, machine_base: str) -> str | None:
    if not charm.bases or machine_base in charm.bases:
        return None
    return f"charm {charm.name} is made for {names.listing(charm.bases)}, but its machine runs {machine_base}"
