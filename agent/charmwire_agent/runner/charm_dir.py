"""A unit's own copy of its charm."""

import asyncio
import os
import shutil
from pathlib import Path

from charmwire.charm import archive, zips
from charmwire.errors import InvalidInput, TooLarge
from charmwire_agent.runner.archives import ArchiveCache
from charmwire_host import files, inventory


class CharmDirectory:
    """`unpacked/` links to each archive that has files in the directory, which tells an upgrade what to delete.

    The marker is there only while the directory holds exactly one archive, so any crash leads to a repeat.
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

    async def load(self) -> None:
        digest, _, boot_id = (self._marker.read_text() if self._marker.exists() else "").partition(" ")
        if digest and (boot_id == self._boot_id or await asyncio.to_thread(self._is_whole, digest)):
            self._digest = digest

    async def bring_to(self, digest: str) -> None:
        """Raises one of `charmwire.errors`."""
        if self.holds(digest):
            return
        with archive.explained("cannot unpack the charm"):
            own = files.make_private_directory(self._unpacked) / digest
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
            archive.unpack(new, self.path, previous)
        for path in others:
            path.unlink()
        self._marker.write_text(f"{new.name} {self._boot_id}")

    def _is_whole(self, digest: str) -> bool:
        """Unpacking spends no fsync on each file, so a power cut soon after it can leave some of them empty."""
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
