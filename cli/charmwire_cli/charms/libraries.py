"""The charm libraries that charmcraft.yaml lists under `charm-libs`, and fetching them from the store."""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from charmwire import names
from charmwire.charm.yaml_nodes import Node
from charmwire.client import private_files
from charmwire.errors import CharmwireError, Unavailable
from charmwire_cli import cache, terminal
from charmwire_cli.charms.store import Store
from charmwire_host import files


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


@dataclasses.dataclass
class Lacking:
    """The listed libraries that a source tree does not have, by their paths in the charm."""

    fetched: dict[str, Path] = dataclasses.field(default_factory=dict)
    # Why each of the others could not be fetched.
    problems: dict[str, str] = dataclasses.field(default_factory=dict)


def fetch_lacking(root: Path, recipe: Node, report: Callable[[str], None]) -> Lacking:
    """Fetch them into the cache. Like a requirement that is not pinned, each is fetched only once."""
    lacking, outage = Lacking(), ""
    wanted = [library for library in listed(recipe) if not (root / library.path).exists()]
    if not wanted:
        return lacking
    store = Store()
    for library in wanted:
        path = cache.folder("charmhub") / f"{hashlib.sha256(repr((store.address, library)).encode()).hexdigest()}.py"
        if not path.exists():
            try:
                if outage:
                    raise Unavailable(outage)
                private_files.write_private(path, _download(store, library))
            except CharmwireError as error:
                lacking.problems[library.path] = str(error)
                outage = str(error) if isinstance(error, Unavailable) else ""
                continue
            report(f"Fetched the library {library}, which lib/ lacks")
        path.touch()
        lacking.fetched[library.path] = path
    return lacking


def update(root: Path, recipe: Node) -> None:
    """Write the listed libraries into lib/, all or none. With no store, it is enough that lib/ has them all."""
    from charmwire_host.charmhub.client import library_hash

    store, contents, libraries = Store(), {}, listed(recipe)
    for library in libraries:
        try:
            contents[library] = _download(store, library)
        except CharmwireError as error:
            missing = [each.path for each in libraries if not (root / each.path).exists()]
            if missing or not isinstance(error, Unavailable):
                subject = names.listing(missing) if isinstance(error, Unavailable) else f"the library {library}"
                raise error.reworded(f"cannot fetch {subject}: {error}") from None
            terminal.warn(f"{error}; the libraries in lib/ are left as they are")
            return
    for library, content in contents.items():
        path = root / library.path
        if path.exists() and library_hash(path.read_text("utf-8", "replace")) == library_hash(content):
            terminal.note(f"{library.path} is up to date")
        else:
            files.write_public(path, content)
            terminal.note(f"Fetched {library.path}")


def _download(store: Store, library: Library) -> str:
    return store.client.library(library.charm, library.name, library.api, library.patch)
