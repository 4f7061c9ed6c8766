"""Making a deployable archive of whatever a path holds: an archive, a built charm or a source tree."""

import dataclasses
import hashlib
import re
import shutil
import stat
import zipfile
from collections.abc import Callable
from pathlib import Path

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.formats import archive, trees
from charmwire.formats.trees import Entry
from charmwire.v1.charm_pb2 import Charm
from charmwire_cli.packing import cache, dependencies, dispatch, installer, sources, suitability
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
        charm = archive.inspect(path, warnings)
        return PackedCharm(path, _digest(path), charm, warnings + suitability.python_warnings(charm, _paths(path)))


def _pack(root: Path, warnings: list[str], report: Callable[[str], None]) -> PackedCharm:
    declared = archive.declared_in(root, warnings)
    recipe = Recipe.read(root)
    _refuse_layers(root, recipe)
    is_source = _is_source(root, recipe)
    entries = archive.with_revision(sources.collect(root, recipe, is_source=is_source, warnings=warnings))
    entries |= {name: Entry.file(text) for name, text in recipe.split(entries, declared.bases, warnings).items()}
    warnings += recipe.unbuilt(root)
    _check_libraries(recipe, entries, warnings)
    packages = _build(root, recipe, entries, warnings, report) if is_source else None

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


def _refuse_layers(root: Path, recipe: Recipe) -> None:
    unbuilt = (root / "layer.yaml").is_file() and not (root / "hooks/install").exists()
    if unbuilt or any(part.plugin == "reactive" for part in recipe.parts):
        raise InvalidInput(
            "it is a reactive charm's source, whose layers must be fetched; deploy what `charm build` makes of it"
        )


def _code_folder(root: Path, recipe: Recipe) -> Path:
    part = recipe.python_part
    return root / part.source if part and part.is_local(root) else root


def _is_source(root: Path, recipe: Recipe) -> bool:
    """Whether it is a Python charm that still lacks its dispatch or its dependencies."""
    has_entry_points = (root / "dispatch").exists() or (root / "hooks").is_dir()
    if not (_code_folder(root, recipe) / recipe.entrypoint).is_file():
        if recipe.python_part and not has_entry_points:
            raise InvalidInput(
                f"its entry point {names.quote(recipe.entrypoint)} is missing; add it or correct charm-entrypoint"
            )
        return False
    has_packages = (root / "venv").is_dir() and not sources.is_virtualenv(root / "venv")
    return not ((root / "dispatch").exists() and has_packages)


def _build(
    root: Path, recipe: Recipe, entries: dict[str, Entry], warnings: list[str], report: Callable[[str], None]
) -> Path | None:
    """Give `entries` a way to start, and return the zip of the dependencies if there are any."""
    code, part = _code_folder(root, recipe), recipe.python_part
    wanted, python = dependencies.choose(code, part, warnings)
    # Where the part's plugin would put them, since a charm's own scripts may count on that.
    flat = not part or part.plugin == "charm"
    folder = "venv" if flat else f"venv/lib/python{python.version}/site-packages"
    packages = installer.install(code, wanted, python, folder, report) if wanted else None
    if packages:
        for path in [path for path in entries if path.partition("/")[0] == "venv"]:
            del entries[path]
        if not flat:
            entries["venv/pyvenv.cfg"] = Entry.file("include-system-site-packages = false\n")
            entries["venv/bin"] = Entry(stat.S_IFDIR | 0o755)

    source = (code / recipe.entrypoint).read_bytes()
    if not (entry := entries.get(recipe.entrypoint)):
        if not any(stat.S_ISLNK(entries[p].mode) for p in map(str, Path(recipe.entrypoint).parents) if p in entries):
            raise InvalidInput(
                f"its entry point {names.quote(recipe.entrypoint)} is not packed; take it out of .jujuignore"
            )
    elif stat.S_ISREG(entry.mode):
        entries[recipe.entrypoint] = Entry(entry.mode | 0o111, entry.content)
    has_ops = packages or any(re.match(r"(lib|src|venv)/ops(/|$)", path) for path in entries)
    if not has_ops and re.search(rb"(?m)^(import|from) ops\b", source):
        warnings.append("the charm imports ops but declares no dependencies; name ops in requirements.txt")
    if "dispatch" not in entries:
        native = bool(packages and suitability.native_packages(_paths(packages)))
        if packages and not flat and not native:
            entries[archive.ANY_PYTHON] = Entry.file("")
        first_line = source.partition(b"\n")[0]
        script = dispatch.script(recipe.entrypoint, first_line, folder, python, installed=bool(packages), native=native)
        entries["dispatch"] = Entry.file(script, 0o755)
    return packages


def _check_libraries(recipe: Recipe, entries: dict[str, Entry], warnings: list[str]) -> None:
    """A library that is missing stops a charm that imports it; for any other it is a warning."""
    links = tuple(f"{path}/" for path, entry in entries.items() if stat.S_ISLNK(entry.mode))
    missing = {
        name: file for name, file in recipe.libraries().items() if file not in entries and not file.startswith(links)
    }
    if not missing:
        return
    listed = ", ".join(names.printable(f"{name} ({file})") for name, file in missing.items())
    problem = f"charm-libs names what is missing from lib/: {listed}; run `charmcraft fetch-libs` or copy it there"
    code = b"\n".join(
        entry.read() for path, entry in entries.items() if path.startswith("src/") and path.endswith(".py")
    )
    for file in missing.values():
        package, _, module = file.removeprefix("lib/").removesuffix(".py").replace("/", ".").rpartition(".")
        if re.search(rf"{re.escape(package)}(\.|\s+import\s[\s\w,(]*?)\b{re.escape(module)}\b".encode(), code):
            raise InvalidInput(problem)
    warnings.append(problem)


def _paths(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as file:
        return file.namelist()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
