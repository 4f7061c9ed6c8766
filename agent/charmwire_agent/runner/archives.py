"""The machine's cache of charms and resources, by digest."""

import asyncio
import contextlib
import hashlib
import itertools
import os
import weakref
from pathlib import Path

from charmwire.charm import zips
from charmwire.errors import InvalidInput, Refused, TooLarge, Unavailable
from charmwire.state.snapshot import State
from charmwire.v1.operator_pb2 import ArchiveRequest
from charmwire.v1.operator_pb2_grpc import ArchivesStub
from charmwire.v1.records_pb2 import Archive
from charmwire_agent.connection.link import Link
from charmwire_host import files


class ArchiveCache:
    def __init__(self, directory: Path, link: Link, model: str) -> None:
        self._directory = files.make_private_directory(directory)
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
        """Use the path before the next await: it may be collected after that."""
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
