"""Build a Python charm's source: add its dependencies and a dispatch script."""

import os
import re
import shlex
import stat
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from charmwire import names
from charmwire.charm import archive, zips
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing import dependencies, interpreters, requirements, sources
from charmwire_cli.charms.packing.interpreters import Interpreter
from charmwire_cli.charms.packing.recipe import Recipe
from charmwire_cli.charms.packing.requirements import Requirements
from charmwire_host.charm_trees import Entry

# `charm build` leaves this in a reactive charm.
LAYERS_BUILT = ".build.manifest"

_FRAMEWORK = re.compile(rb"""(?mi)(?:^|["'])(ops|charmhelpers)(?![\w-])""")
_START = """\
#!/bin/sh
# Written by `ctl pack`.
charm=$(cd "${{0%/*}}" && pwd) || exit 1
export PYTHONPATH="$charm/lib:$charm/src:$charm"/{packages}
"""
_ANY_PYTHON = """\
command -v python3 >/dev/null && exec python3 "$charm"/{entrypoint}
exec {executable} "$charm"/{entrypoint}
"""
_KNOWN_PYTHON = """\
[ -x {executable} ] && exec {executable} "$charm"/{entrypoint}
"""
_SAME_VERSION = """\
for python in python3 python{version} {executable}; do
    if "$python" -Sc 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "{version}")' 2>/dev/null; then
        exec "$python" "$charm"/{entrypoint}
    fi
done
"""
_GIVE_UP = """\
echo "this charm's dependencies were built for Python {version}, which this machine lacks; install it" >&2
exit 1
"""
# Workers and services name the virtualenv's interpreter, which charmcraft's dispatch links too.
_LINK = """\
[ -e "$charm/venv/bin/python" ] || for python in {executable} python{version} python3; do
    found=$(command -v "$python") && ln -sf "$found" "$charm/venv/bin/python" && break
done
"""
_NOT_PYTHON = """\
exec "$charm"/{entrypoint}
"""
_HOOKS = """\
[ -e "$charm/$JUJU_DISPATCH_PATH" ] && exec "$charm/$JUJU_DISPATCH_PATH"
case $JUJU_DISPATCH_PATH in
    actions/*) echo "the charm has no $JUJU_DISPATCH_PATH" >&2; exit 1 ;;
esac
"""


def is_needed(root: Path, recipe: Recipe) -> bool:
    if (root / LAYERS_BUILT).is_file():
        return False  # It installs its own wheelhouse, and may still hold its source's recipe.
    unbuilt_layers = (root / "layer.yaml").is_file() and not (root / "hooks/install").exists()
    if unbuilt_layers or any(part.plugin == "reactive" for part in recipe.parts):
        raise InvalidInput(
            "it is a reactive charm's source, whose layers need fetching; deploy what `charm build` makes"
        )
    has_dispatch = (root / "dispatch").is_file()
    has_packages = (root / "venv").is_dir() and not sources.is_virtualenv(root / "venv")
    if (_code_folder(root, recipe) / recipe.entrypoint).is_file():
        return not (has_dispatch and has_packages)
    if recipe.python_part and not has_dispatch and not (root / "hooks").is_dir():
        raise InvalidInput(
            f"its entry point {names.quote(recipe.entrypoint)} is missing; add it or set charm-entrypoint"
        )
    if has_packages:
        return False
    if _needs_its_requirements(root):
        return True
    return not has_dispatch and bool(interpreters.missing_preinstalled(root))


def build(
    root: Path, recipe: Recipe, entries: dict[str, Entry], warnings: list[str], report: Callable[[str], None]
) -> Path | None:
    """Give `entries` a way to start, and return the zip of the dependencies if there are any."""
    code, part = _code_folder(root, recipe), recipe.python_part
    if (code / recipe.entrypoint).is_file() or _needs_its_requirements(root):
        wanted, python = dependencies.choose(code, part, warnings)
    else:
        wanted, python = Requirements(origin="the hooks' imports"), interpreters.find()
    # Where the part's plugin would put them, since a charm's own scripts may count on that.
    flat = not part or part.plugin == "charm"
    folder = "venv" if flat else f"venv/lib/python{python.version}/site-packages"
    if flat:  # The other layout is a virtualenv, which hides the system's packages.
        wanted.supplement(interpreters.missing_preinstalled(code, python), code)
    packages = requirements.install(code, wanted, python, folder, report) if wanted else None
    if packages:
        for path in [path for path in entries if path.partition("/")[0] == "venv"]:
            del entries[path]
        if not flat:
            entries["venv/pyvenv.cfg"] = Entry.file("include-system-site-packages = false\n")
            entries["venv/bin"] = Entry(stat.S_IFDIR | 0o755)

    if not (code / recipe.entrypoint).is_file():
        entries.setdefault("dispatch", Entry.file(_dispatch_for_hooks(folder), 0o755))
        return packages
    source = (code / recipe.entrypoint).read_bytes()
    _make_executable(recipe.entrypoint, entries)
    has_ops = packages or any(re.match(r"(lib|src|venv)/ops(/|$)", path) for path in entries)
    if not has_ops and re.search(rb"(?m)^(import|from) ops\b", source):
        warnings.append("the charm imports ops but declares no dependencies; name ops in requirements.txt")
    if "dispatch" not in entries:
        native = bool(packages and interpreters.native_packages(zips.paths(packages)))
        if packages and not flat and not native:
            entries[archive.ANY_PYTHON] = Entry.file("")
        first_line = source.partition(b"\n")[0]
        script = dispatch_script(recipe.entrypoint, first_line, folder, python, installed=bool(packages), native=native)
        entries["dispatch"] = Entry.file(script, 0o755)
    return packages


def check_libraries(recipe: Recipe, entries: dict[str, Entry], warnings: list[str]) -> None:
    """A library that is missing stops a charm that imports it; for any other it is a warning."""
    missing = {name: file for name, file in recipe.libraries().items() if not _is_packed(file, entries)}
    if not missing:
        return
    listed = ", ".join(names.printable(f"{name} ({file})") for name, file in missing.items())
    problem = f"charm-libs names what is missing from lib/: {listed}; run `charmcraft fetch-libs` or copy it there"
    code = b"\n".join(entry.read() for path, entry in entries.items() if re.fullmatch(r"src/.*\.py", path))
    if _imports_any(code, missing.values()):
        raise InvalidInput(problem)
    warnings.append(problem)


def _imports_any(code: bytes, libraries: Iterable[str]) -> bool:
    for file in libraries:
        package, _, module = file.removeprefix("lib/").removesuffix(".py").replace("/", ".").rpartition(".")
        if re.search(rf"{re.escape(package)}(\.|\s+import\s[\s\w,(]*?)\b{re.escape(module)}\b".encode(), code):
            return True
    return False


def _code_folder(root: Path, recipe: Recipe) -> Path:
    part = recipe.python_part
    return root / part.source if part and part.is_local(root) else root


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


def _make_executable(path: str, entries: dict[str, Entry]) -> None:
    if not _is_packed(path, entries):
        raise InvalidInput(f"its entry point {names.quote(path)} is not packed; take it out of .jujuignore")
    if (entry := entries.get(path)) and stat.S_ISREG(entry.mode):
        entries[path] = Entry(entry.mode | 0o111, entry.content)


def _dispatch_for_hooks(packages: str) -> str:
    """A script that runs the charm's own hooks and actions with the packages in reach."""
    return (_START + _HOOKS).format(packages=shlex.quote(packages))


def dispatch_script(
    entrypoint: str, first_line: bytes, packages: str, python: Interpreter, *, installed: bool, native: bool
) -> str:
    """A script that runs the entry point with a Python that suits the packages.

    `installed` says that we chose packages for this interpreter, and `native` that they work with no other version.
    """
    if first_line.startswith(b"#!") and b"python" not in first_line:
        steps = [_NOT_PYTHON]
    elif not installed:
        steps = [_ANY_PYTHON]
    else:
        # Asking an interpreter for its version would add its start-up time to every hook.
        known = [_KNOWN_PYTHON] if os.path.basename(python.executable) == f"python{python.version}" else []
        steps = [*known, _SAME_VERSION, _GIVE_UP if native else _ANY_PYTHON]
    link = [_LINK] if installed and packages != "venv" else []
    return "".join([_START, *link, *steps]).format(
        entrypoint=shlex.quote(entrypoint),
        packages=shlex.quote(packages),
        executable=shlex.quote(python.executable),
        version=python.version,
    )
