"""Choosing a source tree's dependencies from the several places that may declare them."""

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from charmwire import names
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing import interpreters, lock_files, requirements
from charmwire_cli.charms.packing.recipe import Part
from charmwire_cli.charms.packing.requirements import Requirements


def choose(root: Path, part: Part | None, warnings: list[str]) -> tuple[Requirements, interpreters.Interpreter]:
    """What to install, and for which Python."""
    project = requirements.read_toml(root / "pyproject.toml")
    settings, plugin = (part.settings, part.plugin) if part else (Node(), "")
    try:
        wanted_python = _python_requirement(project)
        python = interpreters.find(wanted_python)
        found = next(filter(None, _candidates(root, project, settings, plugin, python)), Requirements())
        declared = set(map(requirements.project_name, _unconditional(project)))
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # Valid TOML, but of another shape.
        problem = names.printable(str(error).partition("\n")[0])
        raise InvalidInput(
            f"pyproject.toml or its lock file is malformed ({problem}); correct it and lock again"
        ) from None
    if not python.satisfies(wanted_python):
        warnings.append(
            f"the charm asks for Python {names.printable(wanted_python)}, but hooks will run {python.version}"
        )
    locked = set(map(requirements.project_name, found.lines))
    if found.locked and not found.local and (missing := declared - locked):
        warnings.append(f"uv.lock lacks {names.listing(missing)}, which pyproject.toml needs; run `uv lock`")

    keys = ("charm-binary-python-packages", "charm-python-packages", "python-packages")
    more = [line for key in keys for line in settings[key].texts()]
    if plugin in ("", "charm") and not settings["charm-strict-dependencies"].boolean():
        more += _library_dependencies(root)
    found.supplement(more, root)
    for name in settings["python-constraints"].texts():
        found.constraints += requirements.read_file(root, root / name).lines
    return found, python


def _candidates(
    root: Path, project: dict[str, Any], settings: Node, plugin: str, python: interpreters.Interpreter
) -> Iterator[Requirements | None]:
    """The part's own choice, then the others: a file that it names is often made by a build step from a lock."""
    files = [root / name for key in ("charm-requirements", "python-requirements") for name in settings[key].texts()]
    default = root / "requirements.txt"
    if plugin == "charm" and not files:
        files = [default]
    if files and all(file.is_file() for file in files):
        yield _read_files(root, files)
    if plugin == "poetry":
        yield lock_files.read_poetry(root, project, _poetry_groups(settings))
    yield lock_files.read_uv(root, python.markers, settings["uv-extras"].texts(), settings["uv-groups"].texts())
    if plugin == "uv":
        yield _from_project(root, project, settings)
    if default.is_file():
        yield _read_files(root, [default])
    if "poetry" in project.get("tool", {}) or (root / "poetry.lock").is_file():
        yield lock_files.read_poetry(root, project, _poetry_groups(settings))
    yield _from_project(root, project, settings)
    for file in files:
        if file != default:
            yield requirements.read_file(root, file)  # Nothing stands in for it, so this names what is missing.


def _read_files(root: Path, files: list[Path]) -> Requirements:
    each = [requirements.read_file(root, file) for file in files]
    return Requirements(
        origin=" and ".join(one.origin for one in each),
        lines=[line for one in each for line in one.lines],
        constraints=[line for one in each for line in one.constraints],
        local=[path for one in each for path in one.local],
    )


def _from_project(root: Path, project: dict[str, Any], settings: Node) -> Requirements:
    table = project.get("project", {})
    sources = project.get("tool", {}).get("uv", {}).get("sources", {})
    found = Requirements(origin="pyproject.toml")
    for line in (
        *table.get("dependencies", []),
        *(line for extra in settings["uv-extras"].texts() for line in table["optional-dependencies"][extra]),
        *(line for group in settings["uv-groups"].texts() for line in _group(project, group)),
    ):
        found.add(_from_its_source(line, sources), root)
    return found


def _group(project: dict[str, Any], name: str, within: tuple[str, ...] = ()) -> Iterator[str]:
    if name in within:
        raise ValueError(f"the group {name} includes itself")
    for entry in project["dependency-groups"][name]:
        yield from [entry] if isinstance(entry, str) else _group(project, entry["include-group"], (*within, name))


def _from_its_source(line: str, sources: dict[str, Any]) -> str:
    """The requirement as [tool.uv.sources] redirects it. Otherwise a library under test would come from the index."""
    name = requirements.project_name(line)
    source = next((each for key, each in sources.items() if requirements.project_name(key) == name), None)
    if not isinstance(source, dict) or not source.keys() & {"path", "git", "url"}:
        return line
    requirement = Requirement(line)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    if "path" in source:
        return f"{os.path.join('.', source['path'])}{extras}{marker}"
    return f"{name}{extras} @ {requirements.source_url(source)}{marker}"


def _unconditional(project: dict[str, Any]) -> list[str]:
    return [line for line in project.get("project", {}).get("dependencies", []) if ";" not in line]


def _python_requirement(project: dict[str, Any]) -> str:
    by_poetry = project.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python", "*")
    return str(project.get("project", {}).get("requires-python") or lock_files.poetry_specifier(by_poetry))


def _poetry_groups(settings: Node) -> list[str]:
    words = " ".join(settings["poetry-export-extra-args"].texts()).replace("=", " ").split()
    listed = [words[index + 1] for index, word in enumerate(words[:-1]) if word in ("--only", "--with")]
    return [*settings["poetry-with"].texts(), *(group for value in listed for group in value.split(","))]


def _library_dependencies(root: Path) -> Iterator[str]:
    """The PYDEPS that charm libraries declare."""
    for path in sorted(root.glob("lib/charms/*/v*/*.py")):
        source = path.read_bytes()
        start = source.find(b"\nPYDEPS") + 1
        if start or source.startswith(b"PYDEPS"):
            # Only the statement is parsed: whole libraries take most of a second.
            lines = source[start:].splitlines(keepends=True)
            for end in range(1, min(len(lines), 50) + 1):
                with contextlib.suppress(SyntaxError, ValueError):
                    match ast.parse(b"".join(lines[:end])).body:
                        case [ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value)]:
                            yield from map(str, ast.literal_eval(value))
                    break
