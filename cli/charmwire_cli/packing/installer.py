"""Installing dependencies with pip, once for each content, into a zip that archives start from."""

import hashlib
import json
import os
import re
import stat
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

from charmwire import names
from charmwire.charm import trees
from charmwire.charm.trees import Entry
from charmwire.errors import Refused
from charmwire_cli import cache
from charmwire_cli.packing.interpreters import Interpreter
from charmwire_cli.packing.requirements import Requirements
from charmwire_host import files, system

# Raise it when what goes into the zip changes.
_FORMAT = 1


def install(root: Path, wanted: Requirements, python: Interpreter, folder: str, report: Callable[[str], None]) -> Path:
    """A zip with the packages, byte-compiled, under `folder`."""
    path = cache.folder("dependencies") / f"{_key(root, wanted, python, folder)}.zip"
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
            entries = {f"{folder}/{name}": _whatever_the_umask(entry) for name, entry in trees.scan(packages).items()}
            with (scratch / path.name).open("w+b") as stream:
                trees.write(entries, stream)
            cache.keep(scratch / path.name, path)
    return path


def _key(root: Path, wanted: Requirements, python: Interpreter, folder: str) -> str:
    digest = hashlib.sha256(json.dumps([_FORMAT, python.abi, folder, wanted.lines, wanted.constraints]).encode())
    for location in wanted.local:
        path = root / location
        # Building a package leaves these behind in its folder.
        rules = trees.ignore_rules(path, ["*.egg-info/"])
        entries = trees.scan(path, rules) if path.is_dir() else {"": Entry(stat.S_IFREG, path)}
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


def _whatever_the_umask(entry: Entry) -> Entry:
    return Entry(stat.S_IFMT(entry.mode) | (0o755 if entry.mode & stat.S_IXUSR else 0o644), entry.content)
