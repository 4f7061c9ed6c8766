"""Charms and resources on the machine: one cache of downloads by digest, and each unit's own copies."""

import asyncio
import contextlib
import hashlib
import itertools
import os
import shutil
import weakref
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import archive, zips
from charmwire.client import private_files
from charmwire.errors import InvalidInput, Refused, TooLarge, Unavailable
from charmwire.state.snapshot import State
from charmwire.v1.operator_pb2 import ArchiveRequest
from charmwire.v1.operator_pb2_grpc import ArchivesStub
from charmwire.v1.records_pb2 import Archive
from charmwire_agent.connection.link import Link
from charmwire_host import inventory, unpacking


class ArchiveCache:
    def __init__(self, directory: Path, link: Link, model: str) -> None:
        self._directory = private_files.make_private_directory(directory)
        self._link = link
        self._model = model
        for partial in directory.glob("*.part"):
            partial.unlink()
        self._held = set(os.listdir(directory))
        self._downloads: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._entry_points: dict[str, frozenset[str] | None] = {}

    def __contains__(self, digest: str) -> bool:
        return digest in self._held

    async def fetch(self, digest: str) -> Path:
        """Download the archive unless it is cached. Use the path before the next await: it may then be collected."""
        async with self._downloads.setdefault(digest, asyncio.Lock()):
            for failures in itertools.count(1):
                if digest in self._held:
                    break
                try:
                    await self._download(digest)
                except Unavailable:
                    await self._link.pause(failures)
                except OSError as error:
                    raise Refused(f"cannot save a download in {self._directory}: {error.strerror}") from None
        return self._directory / digest

    def may_hold(self, digest: str, *paths: str) -> bool:
        """Whether a charm has any of these entry points. One that cannot be read may."""
        if digest in self._held and digest not in self._entry_points:
            self._entry_points[digest] = _entry_points(self._directory / digest)
        known = self._entry_points.get(digest)
        return known is None or not known.isdisjoint(paths)

    def collect(self, state: State) -> None:
        for digest in [each for each in self._held if not state.get(Archive, each) and each not in self._downloads]:
            self._held.remove(digest)
            self._entry_points.pop(digest, None)
            (self._directory / digest).unlink(missing_ok=True)

    async def _download(self, digest: str) -> None:
        partial, check = self._directory / f"{digest}.part", hashlib.sha256()
        chunks = self._link.stub(ArchivesStub).Download(ArchiveRequest(model=self._model, digest=digest))
        try:
            with partial.open("wb") as file:
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        check.update(chunk.data)
                        file.write(chunk.data)
                if check.hexdigest() != digest:
                    raise InvalidInput(f"the download of {digest[:12]} does not match its digest; upload it again")
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
            partial.replace(self._directory / digest)
        finally:
            partial.unlink(missing_ok=True)
        self._held.add(digest)


def _entry_points(path: Path) -> frozenset[str] | None:
    try:
        with zips.opened(path) as archive:
            hooks = archive.resolve("hooks") + "/"
            found = {f"hooks/{name.removeprefix(hooks)}" for name in archive.members if name.startswith(hooks)}
            return None if hooks == "/" else frozenset(found | ({"dispatch"} & archive.members.keys()))
    except (InvalidInput, TooLarge, OSError):
        return None


class CharmDirectory:
    """A unit's own copy of its charm.

    `unpacked/` links to each archive that has files in the directory, which tells an upgrade what to delete. The marker
    is there only while the directory holds exactly one archive, so any crash leads to a repeat.
    """

    def __init__(self, unit_directory: Path, cache: ArchiveCache, boot_id: str) -> None:
        self.path = unit_directory / "charm"
        self._unpacked = unit_directory / "unpacked"
        self._marker = unit_directory / inventory.CHARM_DIGEST
        self._cache = cache
        self._boot_id = boot_id
        self._digest = ""

    def holds(self, digest: str) -> bool:
        return self._digest == digest and os.path.isdir(self.path)

    def first_of(self, *paths: str) -> str | None:
        """The first of these that the charm has, if only as a link to nothing."""
        for path in paths:
            if os.path.lexists(f"{self.path}/{path}"):
                return path
        return None

    async def load(self) -> None:
        digest, _, boot_id = (self._marker.read_text() if self._marker.exists() else "").partition(" ")
        if digest and (boot_id == self._boot_id or await asyncio.to_thread(self._is_whole, digest)):
            self._digest = digest

    async def bring_to(self, digest: str) -> None:
        """Make the directory hold this charm. Raises one of `charmwire.errors`."""
        if self.holds(digest):
            return
        with archive.explained("cannot unpack the charm"):
            own = private_files.make_private_directory(self._unpacked) / digest
            if not own.exists():
                _keep(await self._cache.fetch(digest), own)
            self._digest = ""
            await asyncio.to_thread(self._swap, own)
            self._digest = digest

    def _swap(self, new: Path) -> None:
        self._marker.unlink(missing_ok=True)
        others = [path for path in sorted(self._unpacked.iterdir()) if path != new]
        readable: list[Path | None] = [path for path in others if _is_readable(path)]
        for previous in readable or [None]:
            unpacking.unpack(new, self.path, previous)
        for path in others:
            path.unlink()
        self._marker.write_text(f"{new.name} {self._boot_id}")

    def _is_whole(self, digest: str) -> bool:
        """Whether no file is empty that should not be. Unpacking does no fsync, so a power cut can leave some so."""
        if not _is_readable(self._unpacked / digest):
            return False
        with zips.opened(self._unpacked / digest) as charm:
            paths = [self.path / name for name, each in charm.members.items() if each.info and each.info.file_size]
        return not any(path.is_file() and not path.stat().st_size for path in paths)


def _keep(source: Path, target: Path) -> None:
    """Give a cached file a second name, so that it outlasts the cache."""
    try:
        os.link(source, target)
    except OSError:
        draft = shutil.copyfile(source, target.with_suffix(".part"))
        draft.replace(target)


def _is_readable(path: Path) -> bool:
    try:
        with zips.opened(path):
            return True
    except (InvalidInput, TooLarge, OSError):
        return False


class Resources:
    """A unit's own copies of its charm's resources."""

    def __init__(self, cache: ArchiveCache, directory: Path) -> None:
        self._cache = cache
        self._directory = directory
        # By path: the digest that we copied there, and how the file looked then.
        self._copied: dict[Path, tuple[object, ...]] = {}

    async def fetch(self, name: str, filename: str, digest: str) -> Path:
        """Bring the copy up to date, also if the charm has changed or moved it."""
        target = self._directory / Path(name).name / Path(filename or name).name
        with archive.explained(f"cannot fetch resource {names.quote(name)}"):
            if self._copied.get(target) != _signature(target, digest):
                with (await self._cache.fetch(digest)).open("rb") as source:
                    await asyncio.to_thread(self._copy, source, target)
                self._copied[target] = _signature(target, digest)
        return target

    def _copy(self, source: IO[bytes], target: Path) -> None:
        private_files.make_private_directory(target.parent)
        draft = self._directory / ".part"
        with draft.open("wb") as file:
            shutil.copyfileobj(source, file)
        draft.replace(target)


def _signature(path: Path, digest: str) -> tuple[object, ...]:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return ()
    return digest, found.st_ino, found.st_size, found.st_mtime_ns
