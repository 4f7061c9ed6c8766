"""A Poetry project's dependencies, read without Poetry."""

import collections
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from charmwire_cli.packing.requirements import Requirements, read_toml, source_url

_Table = dict[str, Any]


def read(root: Path, project: _Table, groups: Iterable[str]) -> Requirements:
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
                lines += _lines(name, choices, sources.get(canonicalize_name(name), {}))
    for line in lines:
        found.add(line, root)
    found.constraints = list(_pins(packages))
    return found


def specifier(constraint: str) -> str:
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


def _lines(name: str, choices: str | _Table | list[_Table], locked: _Table) -> Iterator[str]:
    for choice in choices if isinstance(choices, list) else [choices]:
        wish = {"version": choice} if isinstance(choice, str) else choice
        if wish.get("optional"):
            continue
        extras = f"[{','.join(wish['extras'])}]" if wish.get("extras") else ""
        if "path" in wish:
            line = f"./{wish['path']}{extras}"
        elif "git" in wish:
            line = f"{name}{extras} @ {source_url(wish, locked.get('resolved_reference'))}"
        elif "url" in wish:
            line = f"{name}{extras} @ {wish['url']}"
        else:
            line = name + extras + specifier(wish.get("version", "*"))
        bounds = re.findall(r"([<>=!~]+)([^,]+)", specifier(wish.get("python", "*")))
        markers = [f'python_version {operator} "{version}"' for operator, version in bounds]
        markers += [f"({wish['markers']})"] if "markers" in wish else []
        yield f"{line} ; {' and '.join(markers)}" if markers else line


def _pins(packages: list[_Table]) -> Iterator[str]:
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
