"""The Python that a charm's hooks will run, which need not be of our own version."""

import dataclasses
import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from charmwire import names
from charmwire.errors import Refused
from charmwire_host import system

_ANSWER_SECONDS = 30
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
        return _allows(requirement, self.markers["python_full_version"])


def find(requirement: str = "") -> Interpreter:
    """The python3 that hooks find, unless only another on their PATH has a version that the charm asks for."""
    first = None
    for candidate in _interpreters(requirement):
        if candidate.satisfies(requirement):
            return candidate
        first = first or candidate
    if not first:
        raise Refused("cannot find a python3 for hooks to run; install Python 3")
    return first


def _allows(requirement: str, version: str) -> bool:
    try:
        return version in SpecifierSet(requirement)
    except InvalidSpecifier:
        return True


def _interpreters(requirement: str) -> Iterator[Interpreter]:
    path = _hook_path()
    minors = [minor for minor in range(8, 20) if any(_allows(requirement, f"3.{minor}.{last}") for last in (0, 99))]
    commands = ["python3", *(f"python3.{minor}" for minor in minors)]
    on_path = (shutil.which(command, path=path) for command in commands)
    for executable in itertools.chain(on_path, [system.base_interpreter()]):
        if executable and (found := _probe(executable)):
            yield found


def _probe(executable: str) -> Interpreter | None:
    try:
        return Interpreter(**json.loads(ask(executable, "-IS", "-c", _PROBE)))
    except (Refused, ValueError):
        return None


def ask(executable: str, *arguments: str) -> bytes:
    """What a Python prints when it is started with these arguments."""
    try:
        # With only PATH, as in a hook, because version managers choose by the environment and the directory.
        return subprocess.run(
            [executable, *arguments],
            env={"PATH": _hook_path()},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        fault = f"did not answer in {_ANSWER_SECONDS} s"
    except (OSError, subprocess.CalledProcessError):
        fault = "does not start"
    raise Refused(f"hooks' Python, {names.printable(executable)}, {fault}; repair it or put another first on PATH")


def _hook_path() -> str:
    return system.hook_path(os.environ.get("PATH", ""))
