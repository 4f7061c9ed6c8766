"""Choosing a part's dependencies from the several places that may declare them."""

import ast
import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing import installer, targets
from charmwire_cli.charms.packing.installer import Requirements, project_name, read_toml
from charmwire_cli.charms.packing.recipe import Part
from charmwire_cli.charms.packing.targets import Python
from charmwire_host import system

_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links)\b)[\s=]*(.+)")
_MAX_NESTING = 10
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_\w*(INDEX|FIND_LINKS)\w*")
_IMPORT = re.compile(rf"(?m)^(?:import|from) ({'|'.join(targets.PREINSTALLED)})\b".encode())
# Of a copy of a framework, only the modules that every charm loads count.
_CODE = (
    *("hooks/*", "actions/*", "src/**/*.py"),
    *(f"{place}{module}" for place in ("", "*/") for module in ("charmhelpers/core/hookenv.py", "ops/model.py")),
)


@contextlib.contextmanager
def well_formed() -> Iterator[None]:
    """Explain a file that is valid TOML, but of another shape."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        problem = names.printable(str(error).partition("\n")[0])
        raise InvalidInput(f"pyproject.toml or its lock is malformed ({problem}); correct it and lock again") from None


def python_requirement(root: Path) -> str:
    project = read_toml(root / "pyproject.toml")
    by_poetry = project.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python", "")
    declared = project.get("project", {}).get("requires-python") or by_poetry
    return str(declared or read_toml(root / "uv.lock").get("requires-python", ""))


def choose(
    root: Path, part: Part, python: Python, fetched_libraries: Iterable[Path], warnings: list[str]
) -> Requirements:
    settings, project = part.settings, read_toml(root / "pyproject.toml")
    found = next(filter(None, _candidates(root, project, part, python)), Requirements(origin="charmcraft.yaml"))
    found.requires_python = python_requirement(root)
    found.environment = {name: value for name, value in part.environment if _INDEX_VARIABLE.fullmatch(name)}
    declared = {project_name(line): line for line in project.get("project", {}).get("dependencies", [])}
    named = {*map(project_name, found.lines), *(declared if found.arguments else ())}
    missing = [name for name, line in declared.items() if ";" not in line and name not in named]
    if found.origin == "uv.lock" and missing and not found.local:
        warnings.append(f"uv.lock lacks {names.listing(missing)}, which pyproject.toml needs; run `uv lock`")

    keys = ("charm-binary-python-packages", "charm-python-packages", "python-packages")
    more = [line for key in keys for line in settings[key].texts()]
    if part.is_flat:  # The other layout is a virtualenv, which hides the system's packages.
        libraries = [*sorted(root.glob("lib/charms/*/v*/*.py")), *fetched_libraries]
        more += [] if settings["charm-strict-dependencies"].boolean() else _library_dependencies(libraries)
        more += undeclared_imports(root, python)
    for line in dict.fromkeys(more):
        if project_name(line) not in named:
            found.add(line, root, besides=True)
    for name in settings["python-constraints"].texts():
        found.constraints += _read_files(root, [root / name]).lines
    return found


def _candidates(root: Path, project: dict[str, Any], part: Part, python: Python) -> Iterator[Requirements | None]:
    """The part's own choice, then the others: a file that it names is often made by a build step from a lock."""
    keys = ("charm-requirements", "python-requirements")
    files = [root / name for key in keys for name in part.settings[key].texts()]
    default = root / "requirements.txt"
    if part.plugin == "charm" and not files and default.is_file():
        files = [default]
    if files and all(file.is_file() for file in files):
        yield _read_files(root, files)
    if part.plugin == "poetry":
        yield _read_poetry(root, part.settings, python)
    yield _export_uv_lock(root, part.settings)
    if part.plugin == "uv":
        yield _from_project(project, part.settings)
    if default.is_file():
        yield _read_files(root, [default])
    if "poetry" in project.get("tool", {}) or (root / "poetry.lock").is_file():
        yield _read_poetry(root, part.settings, python)
    yield _from_project(project, part.settings)
    yield _read_files(root, files)  # Nothing stands in for them, so this names what is missing.


def _read_poetry(root: Path, settings: Node, python: Python) -> Requirements:
    from charmwire_cli.charms.packing import poetry_projects  # Slow to import.

    return poetry_projects.read(root, settings, python)


def _read_files(root: Path, paths: list[Path], depth: int = 0) -> Requirements:
    """Requirements files with those that they include written out, so that one text identifies them all."""
    found = Requirements(origin=" and ".join(path.name for path in paths))
    for path in paths:
        if depth > _MAX_NESTING:
            raise InvalidInput(f"{names.printable(path.name)} includes itself; remove that -r line")
        for line in _lines(yaml_files.decode(yaml_files.read_bytes(path), path.name)):
            match = _OPTION.fullmatch(line)
            option, argument = (match[1].lstrip("-")[0], match[2].strip("'\"")) if match else ("", line)
            if option in ("r", "c") and "://" not in argument:
                included = _read_files(root, [path.parent / argument], depth + 1)
                (found.lines if option == "r" else found.constraints).extend(included.lines)
                found.constraints += included.constraints
                found.local += included.local
            elif option == "f" and os.path.isdir(path.parent / argument):
                found.local.append(os.path.relpath(path.parent / argument, root))
                found.lines.append(f"--find-links ./{urllib.parse.quote(found.local[-1])}")
            else:  # An editable install would only point back at this machine.
                found.add(argument if option == "e" else line, root)
    return found


def _lines(text: str) -> list[str]:
    joined = re.sub(r"(?m)(^|[ \t])#.*", "", "\n".join(text.splitlines())).replace("\\\n", " ")
    return [" ".join(line.split()) for line in joined.splitlines() if line.strip()]


def _selection(settings: Node) -> list[str]:
    return [f"--{kind}={name}" for kind in ("extra", "group") for name in settings[f"uv-{kind}s"].texts()]


def _export_uv_lock(root: Path, settings: Node) -> Requirements | None:
    """What `uv sync --no-dev` would install, if the project's own lock or its workspace's has it."""
    root = root.resolve()
    for folder in (root, *installer.workspaces(root)):
        sources = [(each["name"], each.get("source", {})) for each in read_toml(folder / "uv.lock").get("package", [])]
        places = (source.get("editable") or source.get("virtual") for _, source in sources)
        if not any(place and (folder / place).resolve() == root for place in places):
            continue
        found = Requirements(origin="uv.lock", locked=True)
        flags = ["--frozen", "--no-dev", "--no-editable", "--no-emit-project", f"--python={system.base_interpreter()}"]
        for line in _lines(installer.uv(root, "cannot read uv.lock", "export", *flags, *_selection(settings))):
            # Paths in a lock start at its own folder.
            found.add(f"./{os.path.relpath(folder, root)}/{line}" if line.startswith(".") else line, root)
        for name, source in sources:
            if registry := source.get("registry"):
                found.indexes[name] = registry if "://" in registry else str(folder / registry)
        return found
    return None


def _from_project(project: dict[str, Any], settings: Node) -> Requirements | None:
    options = project.get("tool", {}).get("uv", {})
    default = options.get("default-groups", [])
    groups = [name for name in (project.get("dependency-groups", {}) if default == "all" else default) if name != "dev"]
    selection = [*_selection(settings), *(f"--group={name}" for name in groups)]
    if not project.get("project", {}).get("dependencies") and not selection:
        return None
    paths = [source["path"] for source in options.get("sources", {}).values() if "path" in source]
    return Requirements("pyproject.toml", arguments=["-rpyproject.toml", *selection], local=["pyproject.toml", *paths])


def _library_dependencies(libraries: Iterable[Path]) -> Iterator[str]:
    """The PYDEPS that charm libraries declare."""
    for path in libraries:
        # Only the statement is parsed: whole libraries take most of a second.
        if found := re.search(rb"(?m)^PYDEPS\b[^=\n]*=\s*([\[(][\s\S]*?[\])])\s*(#.*)?$", path.read_bytes()):
            with contextlib.suppress(SyntaxError, ValueError):
                yield from map(str, ast.literal_eval(found[1].decode()))


def undeclared_imports(root: Path, python: Python | None = None) -> list[str]:
    """Requirements for what the charm expects of Ubuntu's python3, does not bring, and would not find in this one."""
    files = {path.resolve() for pattern in _CODE for path in root.glob(pattern) if path.is_file()}
    imported = {name.decode() for path in files for name in _IMPORT.findall(path.read_bytes())}
    places = [root / place for place in (".", "hooks", "actions", "lib", "src")]
    brought = {name for name in imported for at in places if (at / name).is_dir() or (at / f"{name}.py").is_file()}
    return [targets.PREINSTALLED[name] for name in sorted(imported - brought - set(python.modules if python else ()))]
