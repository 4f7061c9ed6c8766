"""A charm's dependencies in pip's terms: reading requirements files, and installing them into a cached zip."""

import dataclasses
import hashlib
import json
import os
import re
import stat
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.errors import InvalidInput, Refused
from charmwire_cli import cache
from charmwire_cli.charms.packing.interpreters import Interpreter
from charmwire_host import charm_trees, files, system
from charmwire_host.charm_trees import Entry

_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links)\b)[\s=]*(.+)")
_MAX_NESTING = 10
# Raise it when what goes into the zip changes.
_CACHE_FORMAT = 1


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
    pin = f"@{revision}" if revision else ""
    url: str = f"git+{table['git']}{pin}" if "git" in table else table["url"]
    return f"{url}#subdirectory={table['subdirectory']}" if "subdirectory" in table else url


def install(root: Path, wanted: Requirements, python: Interpreter, folder: str, report: Callable[[str], None]) -> Path:
    """A zip with the packages, byte-compiled, under `folder`."""
    path = cache.folder("dependencies") / f"{_cache_key(root, wanted, python, folder)}.zip"
    with cache.locked(path):
        if zipfile.is_zipfile(path):
            path.touch()
            return path
        report(
            f"Installing the dependencies in {wanted.origin or 'charmcraft.yaml and lib/'} for Python {python.version}"
        )
        with cache.scratch() as scratch:
            packages = scratch / "packages"
            packages.mkdir()
            _pip(root, wanted, python, packages)
            files.remove_tree(packages / "bin")  # Its scripts name this machine's interpreter.
            _compile(python, packages, folder)
            entries = {
                f"{folder}/{name}": _with_standard_mode(entry) for name, entry in charm_trees.scan(packages).items()
            }
            with (scratch / path.name).open("w+b") as stream:
                charm_trees.write(entries, stream)
            cache.keep(scratch / path.name, path)
    return path


def _cache_key(root: Path, wanted: Requirements, python: Interpreter, folder: str) -> str:
    digest = hashlib.sha256(json.dumps([_CACHE_FORMAT, python.abi, folder, wanted.lines, wanted.constraints]).encode())
    for location in wanted.local:
        path = root / location
        # Building a package leaves these behind in its folder.
        rules = charm_trees.ignore_rules(path, ["*.egg-info/"])
        entries = charm_trees.scan(path, rules) if path.is_dir() else {"": Entry(stat.S_IFREG, path)}
        for name, entry in sorted(entries.items()):
            digest.update(name.encode() + hashlib.sha256(entry.read()).digest())
    return digest.hexdigest()


def _pip(root: Path, wanted: Requirements, python: Interpreter, packages: Path) -> None:
    command = [sys.executable, "-I", "-m", "pip"]
    if python.executable != system.base_interpreter():  # It makes pip start twice.
        command += ["--python", python.executable]
    command += ["install", "--target", str(packages)]
    command += ["--no-compile", "--no-input", "--no-user", "--disable-pip-version-check"]
    command += ["--no-deps", "--ignore-requires-python"] if wanted.locked else ["--prefer-binary"]
    for option, lines in (("--requirement", wanted.lines), ("--constraint", wanted.constraints)):
        file = packages.with_name(f"{option[2:]}s.txt")
        file.write_text("\n".join(lines), encoding="utf-8")
        command += [option, str(file)]
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    result = subprocess.run(
        command,
        cwd=root,
        env={**environment, "PIP_REQUIRE_VIRTUALENV": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if result.returncode:
        log = cache.folder("dependencies") / f"{hashlib.sha256(result.stdout).hexdigest()}.log"
        log.write_bytes(result.stdout)
        raise Refused(
            f"cannot install the dependencies of {names.printable(str(root))} for Python {python.version}: "
            f"{_cause(result.stdout.decode(errors='replace'))}; pip's whole output is in {names.printable(str(log))}"
        )


def _cause(output: str) -> str:
    """The line in which pip comes closest to saying what went wrong."""
    # "Exception:" heads a traceback, whose last line has the reason.
    errors = (
        re.findall(r"(?im)^error: (?!Exception:$)(.+)", output) or output.strip().splitlines()[-1:] or ["pip failed"]
    )
    telling = [error for error in errors if re.match("No matching|Cannot install|Failed|Invalid|THESE", error)]
    return names.printable((telling or errors)[0].strip()[:200])


def _compile(python: Interpreter, packages: Path, folder: str) -> None:
    # By hash, because unpacking gives every source a new time. Files that do not compile are never imported either.
    subprocess.run(
        [python.executable, "-I", "-m", "compileall", "-qq", "--invalidation-mode", "checked-hash", "-d", folder, "."],
        cwd=packages,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def _with_standard_mode(entry: Entry) -> Entry:
    return Entry(stat.S_IFMT(entry.mode) | (0o755 if entry.mode & stat.S_IXUSR else 0o644), entry.content)
