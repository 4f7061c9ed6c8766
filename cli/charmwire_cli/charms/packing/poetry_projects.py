"""What a Poetry project needs, as `poetry export` would list it. uv cannot read Poetry's files."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from poetry.core.constraints.version import Version
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.packages.project_package import ProjectPackage
from poetry.core.pyproject.toml import PyProjectTOML

from charmwire import names
from charmwire.charm.yaml_nodes import Node
from charmwire.errors import InvalidInput
from charmwire_cli.charms.packing.installer import Requirements, project_name, read_toml
from charmwire_cli.charms.packing.targets import Python


def read(root: Path, settings: Node, python: Python) -> Requirements:
    pyproject = PyProjectTOML(root / "pyproject.toml")
    pyproject._data = read_toml(pyproject.path)  # Its own reader fails on a byte order mark.
    options = pyproject.data.setdefault("tool", {}).setdefault("poetry", {})
    pending = list(_direct(pyproject, settings))
    packages = read_toml(root / "poetry.lock").get("package", [])
    found = Requirements(origin="poetry.lock" if packages else "pyproject.toml", locked=bool(packages))
    if not packages:
        if options.get("source"):
            raise InvalidInput("pyproject.toml names its own package sources but has no lock; run `poetry lock`")
        for dependency in pending:
            found.add(dependency.to_pep_508(with_extras=False), root)
        return found

    markers = {**default_environment(), "python_version": python.version, "python_full_version": python.full_version}
    markers["platform_machine"] = python.machine
    pending = [each for each in pending if each.marker.without_extras().validate(markers)]
    seen: dict[str, set[str]] = {}
    while pending:
        dependency = pending.pop()
        package = _locked(dependency, packages, markers)
        if dependency.name not in seen:
            found.add(_pin(package), root)
            if (source := package.get("source", {})).get("type") == "legacy":
                found.indexes[dependency.name] = source["url"]
        elif dependency.extras <= seen[dependency.name]:
            continue
        extras = seen[dependency.name] = seen.get(dependency.name, set()) | dependency.extras
        pending += (each for each in _needs(package, extras) if each.marker.validate(markers | {"extra": extras}))
    return found


def _direct(pyproject: PyProjectTOML, settings: Node) -> Iterator[Dependency]:
    """The dependencies of the groups and extras that the part asks for."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flags in (["--with"], ["--without"], ["--only"], ["--extras", "-E"]):
        parser.add_argument(*flags, action="extend", default=[], type=lambda text: text.replace(",", " ").split())
    for flag in ("--all-extras", "--all-groups"):
        parser.add_argument(flag, action="store_true")
    try:
        asked = vars(parser.parse_known_args(" ".join(settings["poetry-export-extra-args"].texts()).split())[0])
    except argparse.ArgumentError as error:
        raise settings["poetry-export-extra-args"].error(error) from None
    project = ProjectPackage("charm", "0")
    Factory.configure_package(project, pyproject, pyproject.path.parent.absolute())
    groups = {*(asked["only"] or ["main", *asked["with"], *settings["poetry-with"].texts()])} - {*asked["without"]}
    extras = set(project.extras if asked["all_extras"] else map(project_name, asked["extras"]))
    if unknown := {
        *extras - project.extras.keys(),
        *(g for g in groups - {"main"} if not project.has_dependency_group(g)),
    }:
        raise InvalidInput(f"pyproject.toml has no group or extra {names.listing(unknown)}; correct charmcraft.yaml")
    for group in sorted(project.dependency_group_names(include_optional=True) if asked["all_groups"] else groups):
        for each in project.dependency_group(group).dependencies if project.has_dependency_group(group) else ():
            if not each.is_optional() or extras.intersection(each.in_extras):
                yield each


def _locked(dependency: Dependency, packages: list[dict[str, Any]], markers: dict[str, Any]) -> dict[str, Any]:
    """A lock has several versions of a package where Pythons or platforms need different ones."""
    for package in packages:
        if project_name(package["name"]) == dependency.name:
            where = package.get("markers", "")
            where = " or ".join(f"({each})" for each in where.values()) if isinstance(where, dict) else where
            entry = {"version": "*", "python": package.get("python-versions", "*"), "markers": where}
            suits = Factory.create_dependency(dependency.name, entry).marker.without_extras().validate(markers)
            is_alone = sum(other["name"] == package["name"] for other in packages) == 1
            if (suits or is_alone) and dependency.constraint.allows(Version.parse(package["version"])):
                return package
    raise InvalidInput(f"poetry.lock has no {dependency} for Python {markers['python_version']}; run `poetry lock`")


def _needs(package: dict[str, Any], extras: set[str]) -> Iterator[Dependency]:
    listed = (lines for extra, lines in package.get("extras", {}).items() if project_name(extra) in extras)
    optional = {project_name(line) for lines in listed for line in lines}
    for name, choices in package.get("dependencies", {}).items():
        for choice in choices if isinstance(choices, list) else [choices]:
            dependency = Factory.create_dependency(name, choice)
            if not dependency.is_optional() or dependency.name in optional:
                yield dependency


def _pin(package: dict[str, Any]) -> str:
    source = package.get("source", {})
    within = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    hashes = "".join(f" --hash={file['hash']}" for file in package.get("files", []))
    match source.get("type"):
        case "git":
            return f"{package['name']} @ git+{source['url']}@{source['resolved_reference']}{within}"
        case "url":
            return f"{package['name']} @ {source['url']}{within}{hashes}"
        case "directory" | "file":
            return f"{Path(source['url']) if source['url'].startswith('/') else './' + source['url']}{within}{hashes}"
    return f"{package['name']}=={package['version']}{hashes}"
