"""This machine as a charm meets it: its base, its architecture and the Python that hooks get."""

import dataclasses
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from charmwire.errors import Refused
from charmwire.formats import directives

_PROBE = """
import importlib.util, json, os, platform, sys, sysconfig
print(json.dumps({
    "executable": os.path.realpath(sys.executable),
    "abi": [sysconfig.get_config_var("SOABI"), importlib.util.MAGIC_NUMBER.hex(), *platform.libc_ver()],
    "markers": {
        "implementation_name": sys.implementation.name,
        "implementation_version": platform.python_version(),
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "python_full_version": "%d.%d.%d" % sys.version_info[:3],
        "python_version": "%d.%d" % sys.version_info[:2],
    },
}))
"""


@dataclasses.dataclass(frozen=True)
class Interpreter:
    executable: str
    # All that decides which wheels and bytecode suit it.
    abi: list[str]
    # Where it may differ from our own, for requirements' environment markers.
    markers: dict[str, str]

    @property
    def version(self) -> str:
        return self.markers["python_version"]

    def satisfies(self, requirement: str) -> bool:
        try:
            return self.markers["python_full_version"] in SpecifierSet(requirement)
        except InvalidSpecifier:
            return True


def base() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return sys.platform
    return f"{release['ID']}@{release.get('VERSION_ID', 'rolling')}"


def architecture() -> str:
    return directives.MACHINE_ARCHITECTURES.get(platform.machine(), platform.machine())


def interpreter(requirement: str = "") -> Interpreter:
    """The python3 that hooks find, or another on their PATH if only that one is of a version that the charm asks for."""
    first = None
    for candidate in _interpreters():
        if candidate.satisfies(requirement):
            return candidate
        first = first or candidate
    if not first:
        raise Refused("cannot find a python3 for hooks to run; install Python 3")
    return first


def _interpreters() -> Iterator[Interpreter]:
    path = _hook_path()
    commands = ["python3", *(f"python3.{minor}" for minor in range(8, 20))]
    for executable in (*(shutil.which(command, path=path) for command in commands), os.path.realpath(sys.executable)):
        if executable and (found := _probe(executable, path)):
            yield found


def _hook_path() -> str:
    ours = Path(sys.prefix, "bin").resolve() if sys.prefix != sys.base_prefix else None
    return os.pathsep.join(folder for folder in os.get_exec_path() if folder and Path(folder).resolve() != ours)


def _probe(executable: str, path: str) -> Interpreter | None:
    # With only PATH, as in a hook, because version managers choose by the environment and the directory.
    try:
        command = [os.path.abspath(executable), "-I", "-c", _PROBE]
        result = subprocess.run(
            command, env={"PATH": path}, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
        )
        return Interpreter(**json.loads(result.stdout))
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
