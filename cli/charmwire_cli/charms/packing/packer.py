"""Making a deployable archive of whatever a path holds: an archive, a built charm or a source tree."""

import dataclasses
import hashlib
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from charmwire import limits, names
from charmwire.charm import archive, metadata, yaml_files, zips
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Charm
from charmwire_cli import cache, terminal
from charmwire_cli.charms import libraries
from charmwire_cli.charms.packing import parts, python_charm, steps, targets
from charmwire_cli.charms.packing.recipe import Recipe
from charmwire_cli.charms.packing.targets import Target
from charmwire_host import charm_trees
from charmwire_host.charm_trees import Entry


@dataclasses.dataclass(frozen=True)
class PackedCharm:
    path: Path
    # SHA-256 of the archive, in hex.
    digest: str
    charm: Charm
    warnings: list[str]
    target: Target


def prepare(path: Path, report: Callable[[str], None], choose: targets.Chooser = lambda _: Target()) -> PackedCharm:
    """The archive for a path. `report` hears of any step that takes long. Nothing is written beside the source."""
    warnings: list[str] = []
    if path.is_dir():
        with archive.explained(f"cannot pack {names.printable(str(path))}"):
            return _pack(path, choose, warnings, report)
    with archive.explained(f"cannot use {names.printable(str(path))}"):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InvalidInput("it is neither a folder nor a file; name a charm's folder or its .charm")
        limits.check_archive_size(path.stat().st_size)
        charm = archive.inspect(path, warnings)
        target = choose(charm)
        warnings += targets.python_warnings(charm, zips.paths(path), target)
        return PackedCharm(path, _digest(path), charm, warnings, target)


def _pack(root: Path, choose: targets.Chooser, warnings: list[str], report: Callable[[str], None]) -> PackedCharm:
    declared = archive.declared_in(root, warnings)
    recipe, target = Recipe.read(root), choose(declared)
    bases = [base for base in declared.bases if base in target.declared_bases] or list(declared.bases)
    is_source = python_charm.is_needed(root, recipe, target)
    is_built = not is_source and any((root / name).exists() for name in (python_charm.LAYERS_BUILT, "manifest.yaml"))
    to_build = [] if is_built else recipe.parts
    for part in to_build:
        part.check(root)
    lacking = libraries.Lacking() if is_built else libraries.fetch_lacking(root, recipe.document, report)
    wanted = (
        python_charm.Packages(root, recipe, target, bases, lacking.fetched.values(), warnings) if is_source else None
    )
    # Packages pass through the build machine only if a script may look at them, since that is slow.
    is_inspected = any(part.uses_packages and part.scripts_to_run(root) for part in to_build)
    packages = wanted.zipped(report) if wanted and not is_inspected else None
    if to_build:
        with steps.Builder(root, recipe, target, report) as builder:
            builder.requirements = wanted.lines if wanted else {}
            entries = parts.prime(
                root, to_build, builder, wanted.by_part(report) if wanted and is_inspected else {}, warnings
            )
        # As in charmcraft, these come from the project, whatever the parts take.
        declarations = (name for name in metadata.FILES if name != "charmcraft.yaml" and (root / name).is_file())
        entries |= {name: Entry.file((root / name).read_bytes()) for name in declarations}
    else:
        entries = parts.scan(root, warnings, is_source=is_source)
        if recipe.document.content and not is_source:
            entries = charm_trees.with_outside_links_copied(root, entries, warnings)
    if packages:
        entries = {path: entry for path, entry in entries.items() if path.partition("/")[0] != "venv"}
    entries = charm_trees.with_revision(entries)
    entries |= _as_utf8(entries)
    entries |= {name: Entry.file(text) for name, text in recipe.split(entries, bases, warnings).items()}
    python_charm.add_libraries(recipe, lacking, entries, warnings)
    if wanted:
        python_charm.add_dispatch(root, wanted, packages, entries, warnings)

    with cache.scratch() as scratch:
        made = scratch / "charm"
        if packages:
            shutil.copyfile(packages, made)
        with made.open("r+b" if packages else "w+b") as stream:
            charm_trees.write(entries, stream)
        charm = archive.inspect(made, folder=root)
        digest = _digest(made)
        path = cache.folder("archives") / f"{digest}.charm"
        cache.keep(made, path)
    if not wanted:
        warnings += targets.python_warnings(charm, entries, target)
    return PackedCharm(path, digest, charm, warnings, target)


def _as_utf8(entries: dict[str, Entry]) -> dict[str, Entry]:
    """The declarations that Windows saved otherwise. Charm libraries read them too, and only as UTF-8."""
    saved = {name: entries[name].read() for name in metadata.FILES if name in entries}
    plain = {name: yaml_files.yaml_text(data, name).encode() for name, data in saved.items()}
    return {name: Entry(entries[name].mode, data) for name, data in plain.items() if data != saved[name]}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pack_folder(directory: Path, choose: targets.Chooser = lambda _: Target(is_open=True)) -> PackedCharm:
    """Pack the charm into the cache, and print its warnings."""
    if not os.path.isdir(directory):
        raise InvalidInput(f"cannot pack {names.printable(str(directory))}: it is not a folder; name a charm's folder")
    packed = prepare(directory, terminal.note, choose)
    for warning in packed.warnings:
        terminal.warn(warning)
    return packed


def save(packed: PackedCharm, output: Path) -> None:
    """Copy the archive out of the cache. A regular file is replaced whole or not at all."""
    partial = output.with_name(f".{output.name}.{os.getpid()}.charm")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() and not output.is_file():  # A pipe or a device, which must not be replaced.
            with packed.path.open("rb") as source, output.open("wb") as target:
                shutil.copyfileobj(source, target)
            return
        try:
            shutil.copyfile(packed.path, partial)
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        reason = str(error.strerror).lower()
        raise InvalidInput(
            f"cannot write {names.printable(str(output))}: {reason}; choose another place with -o"
        ) from None
