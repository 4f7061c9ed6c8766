"""The packages that uv.lock pins for a charm, read without uv."""

import os
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire_cli.packing.requirements import Requirements, read_toml

_Table = dict[str, Any]


def read(root: Path, markers: Mapping[str, str], extras: Iterable[str], groups: Iterable[str]) -> Requirements | None:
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
                return _requirements(_closure(packages, wanted, markers), folder, root)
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


def _requirements(packages: list[_Table], folder: Path, root: Path) -> Requirements:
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
    """For the public index there is none, so that pip's own configuration and mirror apply."""
    from pip._internal.models.index import PyPI  # pip has no public name for its default index.

    if not registry or urllib.parse.urlsplit(registry).hostname == PyPI.netloc:
        return None
    if "://" in registry:
        return f"--extra-index-url {registry}"
    return f'--find-links "{os.path.relpath(folder / registry, root)}"'
