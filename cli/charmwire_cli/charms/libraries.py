"""The charm libraries that charmcraft.yaml lists under `charm-libs`, and fetching them from the store."""

import dataclasses
import hashlib
import re
from pathlib import Path

from charmwire import names
from charmwire.charm.yaml_nodes import Node
from charmwire.client import private_files
from charmwire.errors import CharmwireError
from charmwire_cli import cache, terminal
from charmwire_cli.charms.store import Store


@dataclasses.dataclass(frozen=True)
class Library:
    charm: str
    name: str
    api: int
    # None for the newest.
    patch: int | None

    def __str__(self) -> str:
        return f"{self.charm}.{self.name}"

    @property
    def path(self) -> str:
        return f"lib/charms/{self.charm.replace('-', '_')}/v{self.api}/{self.name}.py"


def listed(recipe: Node) -> list[Library]:
    found = []
    for entry in recipe["charm-libs"].elements():
        if not (name := re.fullmatch(r"([a-z][a-z0-9_-]*)\.(\w+)", entry["lib"].text(), re.ASCII)):
            raise entry["lib"].error(f"invalid library {names.quote(entry['lib'].text())}; write it like CHARM.LIBRARY")
        if not (version := re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", entry["version"].text("0"))):
            raise entry["version"].error('invalid version of a library; write it like "1" or "1.12"')
        patch = int(version[2]) if version[2] else None
        found.append(Library(name[1].replace("_", "-"), name[2], int(version[1]), patch))
    return found


def download(store: Store, library: Library) -> bytes:
    try:
        return store.client.library(library.charm, library.name, library.api, library.patch).encode()
    except CharmwireError as error:
        raise error.reworded(f"cannot fetch the library {library}: {error}") from None


def cached(store: Store, library: Library) -> Path:
    """The library's file in the cache. Like a requirement that is not pinned, it is fetched only once."""
    key = hashlib.sha256(repr((store.address, library)).encode()).hexdigest()
    path = cache.folder("charmhub") / f"{key}.py"
    if path.exists():
        path.touch()
    else:
        private_files.write_private(path, download(store, library))
        terminal.note(f"Fetched the library {library}, which lib/ lacks")
    return path
