"""A charm store as `ctl` sees it: folders of downloads first, then the network, and the cache when that fails."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from charmwire import limits, names, settings
from charmwire.errors import InvalidInput, Unavailable
from charmwire_cli import cache, terminal
from charmwire_cli.charms.downloads import SUBFOLDER, Downloads
from charmwire_host import system
from charmwire_host.charmhub.releases import File, Query, Release

if TYPE_CHECKING:
    from charmwire_host.charmhub.client import Charmhub

VARIABLE = "CHARMWIRE_CHARMHUB_URL"


class Store:
    """Nothing is connected or written until a method needs it."""

    def __init__(self, address: str = "", folders: Sequence[Path] = (), *, progress: bool = True) -> None:
        try:
            self.address = settings.store_address(address or os.environ.get(VARIABLE, "")) or settings.CHARMHUB
        except InvalidInput as error:
            raise InvalidInput(f"cannot use {'--charmhub-url' if address else f'${VARIABLE}'}: {error}") from None
        self._folders = [Downloads(folder / SUBFOLDER) for folder in folders]
        self._progress = progress
        # A bundle of many charms waits for a silent store only once.
        self._outage: Unavailable | None = None

    @functools.cached_property
    def client(self) -> "Charmhub":
        from charmwire_host.charmhub.client import Charmhub

        client = Charmhub(self.address)
        if context := click.get_current_context(silent=True):
            context.call_on_close(client.close)
        return client

    @functools.cached_property
    def _cache(self) -> Downloads:
        return Downloads(cache.folder("charmhub"), self.address)

    def resolve(self, query: Query, *, may_be_stale: bool = False) -> Release:
        """With no network the cache answers for a revision, and for a channel only if that `may_be_stale`."""
        for folder in self._folders:
            if release := folder.recall(query):
                return release
        if self._outage is None:
            try:
                release = self.client.resolve(query, preferred_base=system.base())
            except Unavailable as error:
                self._outage = error
            else:
                self._cache.remember(query, release)
                return release
        if (may_be_stale or query.revision is not None) and (release := self._cache.recall(query)):
            terminal.warn(f"{self._outage}; using revision {release.revision} of {query.name} from the cache")
            return release
        raise self._outage

    def fetch(self, file: File, what: str) -> Path:
        """Where the file lies, checked against its hash. It is downloaded only if it is nowhere here."""
        for folder in self._folders:
            if path := folder.find(file):
                return path
        path = self._cache.path(file)
        if self._cache.find(file):
            path.touch()
            return path
        limits.check_archive_size(file.size, f"cannot download {what}")
        with cache.scratch() as scratch, self._shown(what, file.size) as progress:
            self.client.download(file, scratch / "download", what, progress)
            cache.keep(scratch / "download", path)
        return path

    def fetch_charm(self, release: Release) -> Path:
        return self.fetch(release.file, f"{release.name} revision {release.revision}")

    def fetch_resource(self, release: Release, name: str) -> Path:
        return self.fetch(release.resources[name].file, f"resource {names.quote(name)} of {release.name}")

    @contextlib.contextmanager
    def _shown(self, what: str, size: int) -> Iterator[Callable[[int], None]]:
        if self._progress:
            terminal.note(f"Downloading {what} ({describe_size(size)})")
        if not (self._progress and sys.stderr and sys.stderr.isatty()):
            yield lambda _: None
            return
        from rich import console, progress

        columns = (progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn())
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=size)
            yield lambda done: bar.update(task, completed=done)


def describe_size(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{-(-size // 2**10)} KiB"
