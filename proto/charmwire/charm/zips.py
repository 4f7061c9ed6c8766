"""The members of a charm's zip, checked so that unpacking stays inside one folder and within bounds."""

import contextlib
import dataclasses
import functools
import lzma
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.errors import InvalidInput, TooLarge

MAX_ENTRIES = 100_000
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_PATH_BYTES = 1024
MAX_PATH_DEPTH = 64
_MAX_LINKS_FOLLOWED = 40
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, ValueError, OverflowError)


@dataclasses.dataclass(frozen=True)
class Member:
    mode: int
    # None for a folder that only the paths under it imply.
    info: zipfile.ZipInfo | None = None
    link: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


class CharmZip:
    """An open archive. `members` has every path in it, each folder before what it holds."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        check_limits(len(archive.infolist()), sum(info.file_size for info in archive.infolist()))
        self.members: dict[str, Member] = {}
        for info in archive.infolist():
            if path := _path(info):
                self._add(path, self._member(path, info))
        for path, member in self.members.items():
            if member.link:
                self.resolve(path)

    def resolve(self, path: str) -> str:
        """The path with every link in it followed."""
        done: list[str] = []
        pending = path.split("/")[::-1]
        followed = 0
        while pending:
            part = pending.pop()
            if part == "..":
                if not done:
                    raise _leaves(path)
                done.pop()
            elif part not in ("", "."):
                member = self.members.get("/".join([*done, part]))
                if not member or not member.link:
                    done.append(part)
                    continue
                if member.link.startswith("/"):
                    raise _leaves(path)
                if (followed := followed + 1) > _MAX_LINKS_FOLLOWED:
                    raise InvalidInput(f"the link {names.quote(path)} leads round in a circle; remove it")
                pending += member.link.split("/")[::-1]
        return "/".join(done)

    def file(self, path: str) -> Member | None:
        """The regular file that the path leads to, if any."""
        member = self.members.get(self.resolve(path))
        return member if member and member.is_file else None

    def chunks(self, member: Member, size: int = 2**20) -> Iterator[bytes]:
        assert member.info
        with _reading(), self._archive.open(member.info) as stream:
            yield from iter(functools.partial(stream.read, size), b"")

    def head(self, member: Member, size: int) -> bytes:
        """At most so many bytes from the start of a file."""
        return next(self.chunks(member, size), b"")

    def verify(self) -> None:
        """Read everything, which compares each file with its checksum."""
        for member in self.members.values():
            for _ in self.chunks(member) if member.is_file else ():
                pass

    def _member(self, path: str, info: zipfile.ZipInfo) -> Member:
        if info.flag_bits & _ENCRYPTED:
            raise InvalidInput(f"{names.quote(path)} is encrypted; pack the charm without a password")
        mode = info.external_attr >> 16
        permissions = mode & 0o777
        if info.filename.endswith("/") or stat.S_ISDIR(mode):
            return Member(stat.S_IFDIR | (permissions or 0o755), info)
        if stat.S_ISLNK(mode):
            target = self.head(Member(mode, info), MAX_PATH_BYTES + 1)
            if not 0 < len(target) <= MAX_PATH_BYTES or b"\0" in target:
                raise InvalidInput(f"the link {names.quote(path)} has no usable target; remove it")
            return Member(mode, info, target.decode(errors="surrogateescape"))
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            raise InvalidInput(f"{names.quote(path)} is not a file, folder or link; remove it")
        return Member(stat.S_IFREG | (permissions or 0o644), info)

    def _add(self, path: str, member: Member) -> None:
        """As with unzip, a later entry replaces an earlier one, but never with a thing of another kind."""
        parent = path.rpartition("/")[0]
        if parent and not (parent in self.members and self.members[parent].is_folder):
            self._add(parent, Member(stat.S_IFDIR | 0o755))
        if path in self.members and stat.S_IFMT(self.members[path].mode) != stat.S_IFMT(member.mode):
            raise InvalidInput(f"it holds {names.quote(path)} as two kinds of thing; pack the charm again")
        self.members[path] = member
        check_limits(len(self.members), 0)


@contextlib.contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[CharmZip]:
    with source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as stream:
        with _reading():
            archive = zipfile.ZipFile(stream)
        with archive:
            yield CharmZip(archive)


def paths(path: Path) -> list[str]:
    """The names in an archive that has been checked already."""
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def check_limits(entries: int, size: int) -> None:
    if entries > MAX_ENTRIES:
        raise TooLarge(f"it holds more than {MAX_ENTRIES:,} files; name those it does not need in .jujuignore")
    if size > MAX_UNPACKED_BYTES:
        raise TooLarge(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB; ship large files as resources")


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        reason = names.printable(str(error)[:100]) or "it ends early"
        raise InvalidInput(f"it is not a whole zip archive ({reason}); pack or copy the charm again") from None


def _path(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:  # The zip command writes UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise InvalidInput(f"the path {names.quote(name)} leaves the charm; pack the charm again without it")
    if (
        len(name.encode()) > MAX_PATH_BYTES
        or len(parts) > MAX_PATH_DEPTH
        or any(len(part.encode()) > 255 for part in parts)
    ):
        raise InvalidInput(f"the path {names.quote(name)} is too long; shorten it")
    return "/".join(parts)


def _leaves(path: str) -> InvalidInput:
    return InvalidInput(
        f"the link {names.quote(path)} is absolute or leaves the charm; copy its target in, or name it in .jujuignore"
    )
