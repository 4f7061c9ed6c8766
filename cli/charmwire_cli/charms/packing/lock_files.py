"""Read the dependencies that uv.lock or a Poetry project pins, without running uv or Poetry."""

import collections
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing.requirements import Requirements, read_toml, source_url

_Table = dict[str, Any]


def read_uv(
    root: Path, markers: Mapping[str, str], extras: Iterable[str], groups: Iterable[str]
) -> Requirements | None:
    """What the project at `root` needs at run time, if its own lock or its workspace's has it."""
    root = root.resolve()
    for folder in (root, *root.parents):
        if folder != root and "workspace" not in read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {}):
            continue
        lock = read_toml(folder / "uv.lock")
        if lock.get("version", 1) != 1:
            raise InvalidInput(
                "uv.lock has a format newer than version 1; run `uv export -o requirements.txt` and remove it"
            )
        packages = lock.get("package", [])
        for package in packages:
            place = package.get("source", {}).get("editable") or package.get("source", {}).get("virtual")
            if place and (folder / place).resolve() == root:
                wanted = [*_edges(package, extras), *(edge for group in groups for edge in _group(package, group))]
                return _uv_requirements(_closure(packages, wanted, markers), folder, root)
    return None


def _edges(package: _Table, extras: Iterable[str]) -> Iterator[_Table]:
    yield from package.get("dependencies", [])
    for extra in extras:
        yield from package.get("optional-dependencies", {}).get(extra, [])


def _group(package: _Table, group: str) -> list[_Table]:
    return list(package.get("dev-dependencies", {}).get(group, []))


def _closure(packages: list[_Table], pending: list[_Table], markers: Mapping[str, str]) -> list[_Table]:
    chosen: dict[str, _Table] = {}
    visited = set()
    while pending:
        edge = pending.pop()
        if "marker" in edge and not Marker(edge["marker"]).evaluate(dict(markers)):
            continue
        # An edge has a version and a source only where the lock has several packages of that name.
        matches = (
            p for p in packages if all(p.get(key) == edge[key] for key in ("name", "version", "source") if key in edge)
        )
        if not (package := next(matches, None)):
            raise InvalidInput(f"uv.lock needs {names.quote(edge['name'])} but does not list it; run `uv lock`")
        visit = (package["name"], *edge.get("extra", []))
        if visit not in visited:
            visited.add(visit)
            chosen[package["name"]] = package
            pending += _edges(package, visit[1:])
    return [chosen[name] for name in sorted(chosen)]


def _uv_requirements(packages: list[_Table], folder: Path, root: Path) -> Requirements:
    found = Requirements(origin="uv.lock", locked=True)
    packages = [package for package in packages if "virtual" not in package.get("source", {})]
    # pip checks hashes for all packages or for none, and a repository or a folder has none.
    hashed = all(map(_hashes, packages))
    for package in packages:
        source = package.get("source", {})
        if place := source.get("path") or source.get("directory") or source.get("editable"):
            line = "./" + os.path.relpath(folder / place, root)
            found.local.append(line)
        elif "git" in source:
            url = urllib.parse.urlsplit(source["git"])
            within = urllib.parse.parse_qs(url.query).get("subdirectory")
            line = f"{package['name']} @ git+{url._replace(query='', fragment='').geturl()}@{url.fragment}"
            line += f"#subdirectory={within[0]}" if within else ""
        elif "url" in source:
            line = f"{package['name']} @ {source['url']}"
        else:
            line = f"{package['name']}=={package['version']}"
            if (option := _index_option(source.get("registry", ""), folder, root)) and option not in found.lines:
                found.lines.append(option)
        found.lines.append(" ".join([line, *(_hashes(package) if hashed else [])]))
    return found


def _hashes(package: _Table) -> list[str]:
    return [
        f"--hash={file['hash']}" for file in (package.get("sdist", {}), *package.get("wheels", [])) if "hash" in file
    ]


def _index_option(registry: str, folder: Path, root: Path) -> str | None:
    """pip's option for a lock's registry. The public index needs none, so that pip's own mirror applies."""
    from pip._internal.models.index import PyPI  # pip has no public name for its default index.

    if not registry or urllib.parse.urlsplit(registry).hostname == PyPI.netloc:
        return None
    if "://" in registry:
        return f"--extra-index-url {registry}"
    return f'--find-links "{os.path.relpath(folder / registry, root)}"'


def read_poetry(root: Path, project: _Table, groups: Iterable[str]) -> Requirements:
    """What pyproject.toml asks for, held by pip's constraints to the versions in poetry.lock."""
    settings = project.get("tool", {}).get("poetry", {})
    packages = read_toml(root / "poetry.lock").get("package", [])
    found = Requirements(origin="poetry.lock" if packages else "pyproject.toml")
    lines = list(project.get("project", {}).get("dependencies", []))
    tables = [] if lines else [settings.get("dependencies", {})]
    for group in groups:
        tables.append(settings.get("group", {}).get(group, {}).get("dependencies", {}))
        lines += [line for line in project.get("dependency-groups", {}).get(group, []) if isinstance(line, str)]
    sources = {canonicalize_name(package["name"]): package.get("source", {}) for package in packages}
    for table in tables:
        for name, choices in table.items():
            if name != "python":
                lines += _poetry_lines(name, choices, sources.get(canonicalize_name(name), {}))
    for line in lines:
        found.add(line, root)
    found.constraints = list(_poetry_pins(packages))
    return found


def poetry_specifier(constraint: str) -> str:
    """Poetry's ^1.2, ~1.2, 1.2 or * as pip spells it. Of alternatives it keeps none, which pip cannot express."""
    if "|" in constraint:
        return ""
    parts = []
    for operator, version in re.findall(r"([\^~<>=!]*)\s*([0-9][^\s,]*)", constraint):
        if operator not in ("^", "~"):
            parts.append(f"{'==' if operator in ('', '=') else operator}{version}")
            continue
        numbers = [int(number) for number in re.split(r"[^0-9.]", version)[0].strip(".").split(".")]
        first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
        last = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
        parts += [f">={version}", "<" + ".".join(map(str, [*numbers[:last], numbers[last] + 1]))]
    return ",".join(parts)


def _poetry_lines(name: str, choices: str | _Table | list[_Table], locked: _Table) -> Iterator[str]:
    for choice in choices if isinstance(choices, list) else [choices]:
        dependency = {"version": choice} if isinstance(choice, str) else choice
        if dependency.get("optional"):
            continue
        extras = f"[{','.join(dependency['extras'])}]" if dependency.get("extras") else ""
        if "path" in dependency:
            line = f"./{dependency['path']}{extras}"
        elif "git" in dependency:
            line = f"{name}{extras} @ {source_url(dependency, locked.get('resolved_reference'))}"
        elif "url" in dependency:
            line = f"{name}{extras} @ {dependency['url']}"
        else:
            line = name + extras + poetry_specifier(dependency.get("version", "*"))
        bounds = re.findall(r"([<>=!~]+)([^,]+)", poetry_specifier(dependency.get("python", "*")))
        markers = [f'python_version {operator} "{version}"' for operator, version in bounds]
        markers += [f"({dependency['markers']})"] if "markers" in dependency else []
        yield f"{line} ; {' and '.join(markers)}" if markers else line


def _poetry_pins(packages: list[_Table]) -> Iterator[str]:
    versions = collections.Counter(package["name"] for package in packages)
    for package in packages:
        if package.get("source", {}).get("type", "legacy") != "legacy":
            continue
        pin, markers = f"{package['name']}=={package['version']}", package.get("markers")
        if versions[package["name"]] == 1:
            yield pin
        elif markers:
            by_group = {"main": markers} if isinstance(markers, str) else markers
            yield f"{pin} ; {by_group.get('main') or next(iter(by_group.values()))}"
