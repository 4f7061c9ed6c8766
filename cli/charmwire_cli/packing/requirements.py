"""A charm's dependencies in pip's terms, and reading them from requirements files."""

import dataclasses
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.errors import InvalidInput

_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links)\b)[\s=]*(.+)")
_MAX_NESTING = 10


@dataclasses.dataclass
class Requirements:
    """Lines for pip, to be run in the charm's folder."""

    origin: str = ""
    lines: list[str] = dataclasses.field(default_factory=list)
    constraints: list[str] = dataclasses.field(default_factory=list)
    # The lines name every package, so there is nothing to resolve.
    locked: bool = False
    # Files and folders that the lines refer to.
    local: list[str] = dataclasses.field(default_factory=list)

    def __bool__(self) -> bool:
        return any(not line.startswith("-") for line in self.lines)

    def add(self, line: str, root: Path) -> None:
        location = re.split(r"[\s;\[]", re.sub(r"^([\w.\[\],-]+\s*@\s*)?(file:(//)?)?", "", line), maxsplit=1)[0]
        if location in (".", "./"):
            return  # The charm itself, which runs from src/.
        if ("/" in location or location.endswith((".whl", ".tar.gz", ".zip"))) and os.path.exists(root / location):
            self.local.append(location)
        self.lines.append(line)

    def supplement(self, lines: list[str], root: Path) -> None:
        """Add what is not named yet. A lock, or a file with hashes, is complete as it stands."""
        if self.locked or any("--hash" in line for line in self.lines):
            return
        named = set(map(project_name, self.lines))
        for line in dict.fromkeys(lines):
            if project_name(line) not in named:
                self.add(line, root)


def project_name(line: str) -> str:
    match = re.match(r"[A-Za-z0-9][\w.-]*(?![\w.+:/-])", line)
    return canonicalize_name(match[0]) if match else line


def read_file(root: Path, path: Path, depth: int = 0) -> Requirements:
    """A requirements file with those that it includes written out, so that one text identifies them all."""
    if depth > _MAX_NESTING:
        raise InvalidInput(f"{names.printable(path.name)} includes itself; remove that -r line")
    found = Requirements(origin=path.name)
    text = yaml_files.decode(yaml_files.read_bytes(path), path.name)
    for raw in re.sub(r"(?m)(^|[ \t])#.*", "", "\n".join(text.splitlines())).replace("\\\n", " ").splitlines():
        line = raw.strip()
        match = _OPTION.fullmatch(line)
        option, argument = (match[1].lstrip("-")[0], match[2].strip("'\"")) if match else ("", line)
        if option in ("r", "c") and "://" not in argument:
            included = read_file(root, path.parent / argument, depth + 1)
            (found.lines if option == "r" else found.constraints).extend(included.lines)
            found.constraints += included.constraints
            found.local += included.local
        elif option == "f" and os.path.isdir(path.parent / argument):
            found.local.append(os.path.relpath(path.parent / argument, root))
            found.lines.append(f'--find-links "{found.local[-1]}"')
        elif line:
            # An editable install would only point back at this machine.
            found.add(argument if option == "e" else line, root)
    return found


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, or none if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return tomllib.loads(yaml_files.decode(yaml_files.read_bytes(path), path.name))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path.name} is not valid TOML: {names.printable(str(error))}; correct it") from None


def source_url(table: dict[str, Any], commit: str | None = None) -> str:
    """pip's spelling of a `git` or `url` source, which uv and Poetry write alike. `commit` is a lock's."""
    revision = commit or table.get("rev") or table.get("tag") or table.get("branch")
    url: str = f"git+{table['git']}" + f"@{revision}" * bool(revision) if "git" in table else table["url"]
    return f"{url}#subdirectory={table['subdirectory']}" if "subdirectory" in table else url
