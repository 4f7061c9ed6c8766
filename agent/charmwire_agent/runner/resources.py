"""A unit's own copies of its charm's resources."""

import asyncio
import os
import shutil
from pathlib import Path
from typing import IO

from charmwire import names
from charmwire.charm import archive
from charmwire_agent.runner.archives import ArchiveCache
from charmwire_host import files


class Resources:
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
        files.make_private_directory(target.parent)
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
