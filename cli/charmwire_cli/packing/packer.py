"""Making a deployable archive of whatever a path holds: an archive, a built charm or a source tree."""

import dataclasses
import hashlib
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from charmwire import names
from charmwire.charm import archive, archive_size, metadata, trees, yaml_files, zips
from charmwire.charm.trees import Entry
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Charm
from charmwire_cli import cache
from charmwire_cli.packing import building, sources, suitability
from charmwire_cli.packing.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class PackedCharm:
    path: Path
    # SHA-256 of the archive, in hex.
    digest: str
    charm: Charm
    warnings: list[str]


def prepare(path: Path, report: Callable[[str], None]) -> PackedCharm:
    """The archive for a path. `report` hears of any step that takes long. Nothing is written beside the source."""
    warnings: list[str] = []
    if path.is_dir():
        with archive.explained(f"cannot pack {names.printable(str(path))}"):
            return _pack(path, warnings, report)
    with archive.explained(f"cannot use {names.printable(str(path))}"):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InvalidInput("it is neither a folder nor a file; name a charm's folder or its .charm")
        archive_size.check(path.stat().st_size)
        charm = archive.inspect(path, warnings)
        return PackedCharm(path, _digest(path), charm, warnings + suitability.python_warnings(charm, zips.paths(path)))


def _pack(root: Path, warnings: list[str], report: Callable[[str], None]) -> PackedCharm:
    declared = archive.declared_in(root, warnings)
    recipe = Recipe.read(root)
    is_source = building.is_needed(root, recipe)
    entries = archive.with_revision(sources.collect(root, recipe, is_source=is_source, warnings=warnings))
    entries |= _as_utf8(entries)
    entries |= {name: Entry.file(text) for name, text in recipe.split(entries, declared.bases, warnings).items()}
    if building.LAYERS_BUILT not in entries:
        warnings += recipe.unbuilt(root)
    building.check_libraries(recipe, entries, warnings)
    packages = building.build(root, recipe, entries, warnings, report) if is_source else None

    with cache.scratch() as scratch:
        made = scratch / "charm"
        if packages:
            shutil.copyfile(packages, made)
        with made.open("r+b" if packages else "w+b") as stream:
            trees.write(entries, stream)
        charm = archive.inspect(made, folder=root)
        digest = _digest(made)
        path = cache.folder("archives") / f"{digest}.charm"
        cache.keep(made, path)
    if not packages:
        warnings += suitability.python_warnings(charm, entries)
    return PackedCharm(path, digest, charm, warnings)


def _as_utf8(entries: dict[str, Entry]) -> dict[str, Entry]:
    """The declarations that Windows saved otherwise. Charm libraries read them too, and only as UTF-8."""
    saved = {name: entries[name].read() for name in metadata.FILES if name in entries}
    plain = {name: yaml_files.decode(data, name).encode() for name, data in saved.items()}
    return {name: Entry(entries[name].mode, data) for name, data in plain.items() if data != saved[name]}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
