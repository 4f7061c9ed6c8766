"""Build a Python charm's source: add its dependencies and a dispatch script."""

import re
import stat
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path, PurePosixPath

from charmwire import names
from charmwire.charm import archive, dispatch, zips
from charmwire.errors import InvalidInput
from charmwire_cli import cache
from charmwire_cli.charms import libraries
from charmwire_cli.charms.packing import dependencies, installer, parts, targets
from charmwire_cli.charms.packing.installer import Requirements
from charmwire_cli.charms.packing.recipe import Part, Recipe
from charmwire_cli.charms.packing.steps import Tree
from charmwire_cli.charms.packing.targets import Target
from charmwire_host import charm_trees, system
from charmwire_host.charm_trees import Entry

# `charm build` leaves this in a reactive charm.
LAYERS_BUILT = ".build.manifest"

# Raise it when what goes into the zip of dependencies changes.
_CACHE_FORMAT = 2
_LEFT_BY_UV = re.compile(r"\.lock|.*-info/uv_\w+\.json")
_FRAMEWORK = re.compile(rb"""(?mi)(?:^|["'])(ops|charmhelpers)(?![\w-])""")


def is_needed(root: Path, recipe: Recipe, target: Target) -> bool:
    if (root / LAYERS_BUILT).is_file():
        return False  # It installs its own wheelhouse, and may still hold its source's recipe.
    unbuilt_layers = (root / "layer.yaml").is_file() and not (root / "hooks/install").exists()
    if unbuilt_layers or any(part.plugin == "reactive" for part in recipe.parts):
        raise InvalidInput(
            "it is a reactive charm's source, whose layers need fetching; deploy what `charm build` makes"
        )
    part = recipe.python_parts[0]
    has_dispatch = (root / "dispatch").is_file()
    has_packages = (root / "venv").is_dir() and "/venv/" not in charm_trees.virtualenvs(root)
    if _has_entrypoint(root, recipe) or (part.name and not has_dispatch and not (root / "hooks").is_dir()):
        return not (has_dispatch and has_packages and (part.is_flat or (root / "manifest.yaml").exists()))
    if has_packages or _needs_its_requirements(root):
        return not has_packages
    # The first call spares most charms the start of a Python.
    lacks = dependencies.undeclared_imports
    return not has_dispatch and bool(lacks(root)) and bool(lacks(root, target.python()))


class Packages:
    """The dependencies of all the Python parts, and the Python that they are for."""

    def __init__(
        self,
        root: Path,
        recipe: Recipe,
        target: Target,
        bases: Iterable[str],
        fetched_libraries: Collection[Path],
        warnings: list[str],
    ) -> None:
        self._folders = {part.name: part.folder(root) or root for part in recipe.python_parts}
        self.part = recipe.python_parts[0]
        with dependencies.well_formed():
            requirement = dependencies.python_requirement(self._folders[self.part.name])
            self.python = python = target.python(requirement, bases)
            chosen = []
            if _has_entrypoint(root, recipe) or _needs_its_requirements(root) or self.part.scripts:
                for part in recipe.python_parts:
                    folder = self._folders[part.name]
                    chosen.append((part, dependencies.choose(folder, part, python, fetched_libraries, warnings)))
            else:  # Its requirements are for its tests.
                imported = dependencies.undeclared_imports(root, python)
                chosen.append((self.part, Requirements("the hooks' imports", imported)))
        self._wanted = [(part, wanted) for part, wanted in chosen if wanted]
        self.lines = {part.name: wanted.lines for part, wanted in chosen}
        # Where the part's plugin would put them, since a charm's own scripts may count on that.
        self.folder = "venv" if self.part.is_flat else f"venv/lib/python{python.version}/site-packages"
        if not python.satisfies(requirement):
            warnings.append(
                f"the charm asks for Python {names.printable(requirement)}, but hooks will run {python.version}"
            )
        elif python.platform and not target.base:
            warnings.append(f"it is packed for Python {python.version}, which the charm asks for and this host lacks")

    def zipped(self, report: Callable[[str], None]) -> Path | None:
        """A zip of them all as they are primed. A charm's archive starts as a copy of it, which is quick."""
        return self._zip(self._wanted, report, primed=True) if self._wanted else None

    def by_part(self, report: Callable[[str], None]) -> dict[str, Tree]:
        """Each part's as they are installed, for build steps to work on."""
        trees = {}
        for part, wanted in self._wanted:
            with zipfile.ZipFile(self._zip([(part, wanted)], report, primed=False)) as file:
                members = file.infolist()
                trees[part.name] = {m.filename.rstrip("/"): Entry(m.external_attr >> 16, file.read(m)) for m in members}
        return trees

    def _zip(self, wanted: list[tuple[Part, Requirements]], report: Callable[[str], None], *, primed: bool) -> Path:
        python = self.python
        about = [_CACHE_FORMAT, python, self.folder, primed, python.platform or system.base()]
        about += [(each.fingerprint(self._folders[part.name]), part.settings.data()) for part, each in wanted]
        path = cache.folder("dependencies") / f"{charm_trees.digest({}, repr(about))}.zip"
        with cache.locked(path), cache.scratch() as scratch:
            if not zipfile.is_zipfile(path):
                entries: Tree = {}
                for number, (part, each) in enumerate(wanted):
                    report(f"Installing the dependencies in {each.origin} for Python {python.version}")
                    tree = self._install(part, each, scratch / str(number))
                    if primed:
                        tree = parts.select(part, "prime", parts.select(part, "stage", parts.organize(part, tree)))
                    entries = parts.merge(entries, tree, part)
                with (scratch / path.name).open("w+b") as stream:
                    charm_trees.write(entries, stream)
                cache.keep(scratch / path.name, path)
            path.touch()
        return path

    def _install(self, part: Part, wanted: Requirements, into: Path) -> Tree:
        into.mkdir()
        installer.install(self._folders[part.name], wanted, self.python, into, self.folder)
        tree: Tree = {}
        for name, entry in charm_trees.scan(into, lambda name: bool(_LEFT_BY_UV.fullmatch(name))).items():
            mode = stat.S_IFMT(entry.mode) | (0o755 if entry.mode & stat.S_IXUSR else 0o644)
            if name.partition("/")[0] != "bin":
                tree[f"{self.folder}/{name}"] = Entry(mode, entry.content)
            elif name != "bin" and any(part.settings[f"{each}-keep-bins"].boolean() for each in ("python", "poetry")):
                tree[f"venv/{name}"] = Entry(mode, re.sub(rb"\A#!.*python.*", b"#!/usr/bin/env python3", entry.read()))
        return tree


def add_dispatch(root: Path, packages: Packages, zipped: Path | None, entries: Tree, warnings: list[str]) -> None:
    """Give `entries` a way to start."""
    part, folder = packages.part, packages.folder
    paths = [*(zips.paths(zipped) if zipped else ()), *entries]
    installed = any(path.startswith(f"{folder}/") for path in paths)
    if installed and not part.is_flat:
        entries["venv/pyvenv.cfg"] = Entry.file("include-system-site-packages = false\n")
        entries["venv/bin"] = Entry(stat.S_IFDIR | 0o755)
    if not _is_packed(part.entrypoint, entries):
        if "dispatch" not in entries and not any(path.startswith("hooks/") for path in entries):
            raise InvalidInput(
                f"its entry point {names.quote(part.entrypoint)} is missing or left out; "
                "check charm-entrypoint, .jujuignore and the parts"
            )
        entries.setdefault("dispatch", Entry.file(dispatch.for_hooks(folder), 0o755))
        return
    if (entry := entries.get(part.entrypoint)) and stat.S_ISREG(entry.mode):
        entries[part.entrypoint], source = Entry(entry.mode | 0o111, entry.content), entry.read()
    else:  # It lies behind a link.
        source = ((part.folder(root) or root) / part.entrypoint).read_bytes()
    has_ops = installed or any(re.match(r"(lib|src)/ops(/|$)", path) for path in entries)
    if not has_ops and re.search(rb"(?m)^(import|from) ops\b", source):
        warnings.append("the charm imports ops but declares no dependencies; name ops in requirements.txt")
    if "dispatch" not in entries:
        native = bool(targets.native_packages(paths))
        if installed and not part.is_flat and not native:
            entries[archive.ANY_PYTHON] = Entry.file("")
        first_line, python = source.partition(b"\n")[0], packages.python
        script = dispatch.for_entrypoint(
            part.entrypoint, first_line, folder, python.executable, python.version, installed=installed, native=native
        )
        entries["dispatch"] = Entry.file(script, 0o755)


def add_libraries(recipe: Recipe, lacking: libraries.Lacking, entries: dict[str, Entry], warnings: list[str]) -> None:
    """Add those that were fetched. One still missing stops a charm that imports it, and is otherwise a warning."""
    entries |= {
        path: Entry.file(file.read_bytes()) for path, file in lacking.fetched.items() if not _is_packed(path, entries)
    }
    missing = {str(each): each.path for each in libraries.listed(recipe.document) if not _is_packed(each.path, entries)}
    if not missing:
        return
    listed = ", ".join(f"{name} ({file})" for name, file in missing.items())
    why = next(filter(None, map(lacking.problems.get, missing.values())), "it is left out of the charm")
    problem = f"charm-libs names what is missing from lib/: {listed}; {why}; correct the entry or copy the file there"
    code = b"\n".join(entry.read() for path, entry in entries.items() if re.fullmatch(r"src/.*\.py", path))
    if _imports_any(code, missing.values()):
        raise InvalidInput(problem)
    warnings.append(problem)


def _imports_any(code: bytes, paths: Iterable[str]) -> bool:
    for file in paths:
        package, _, module = file.removeprefix("lib/").removesuffix(".py").replace("/", ".").rpartition(".")
        if re.search(rf"{re.escape(package)}(\.|\s+import\s[\s\w,(]*?)\b{re.escape(module)}\b".encode(), code):
            return True
    return False


def _has_entrypoint(root: Path, recipe: Recipe) -> bool:
    return any(((part.folder(root) or root) / part.entrypoint).is_file() for part in recipe.python_parts)


def _needs_its_requirements(root: Path) -> bool:
    """Whether a charm of hooks needs its requirements.txt installed. Usually that is only for its tests."""
    has_dispatch = (root / "dispatch").is_file()
    return (has_dispatch and b"venv" in (root / "dispatch").read_bytes()) or _lacks_its_framework(root)


def _lacks_its_framework(root: Path) -> bool:
    files = [root / name for name in ("requirements.txt", "pyproject.toml") if (root / name).is_file()]
    required = {match.decode().lower() for file in files for match in _FRAMEWORK.findall(file.read_bytes())}
    places = (".", "hooks", "lib", "src", "wheelhouse")
    return any(not any(found for place in places for found in (root / place).glob(f"{name}*")) for name in required)


def _is_packed(path: str, entries: dict[str, Entry]) -> bool:
    """Whether it is an entry, or may lie behind one that is a link."""
    parents = (entries.get(str(parent)) for parent in PurePosixPath(path).parents)
    return path in entries or any(parent and stat.S_ISLNK(parent.mode) for parent in parents)
