"""The Python that a charm's hooks will run: finding it, which packages it lacks, and whether packed ones suit it."""

import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from charmwire import names
from charmwire.errors import Refused
from charmwire.v1.charm_pb2 import Charm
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
_EXTENSION = re.compile(r"venv/(?:lib/python[0-9.]+/site-packages/)?([^/.]+).*\.cpython-3([0-9]+)[a-z]*-[^/]*\.so")
# These fall back on plain Python when their compiled part does not load.
_SPEEDUPS = (
    "yaml",
    "_yaml",
    "markupsafe",
    "charset_normalizer",
    "simplejson",
    "wrapt",
    "websockets",
    "tomli",
    "msgpack",
)
_PREINSTALLED = {
    "cryptography": "cryptography",
    "jinja2": "Jinja2",
    "jsonschema": "jsonschema",
    "pkg_resources": "setuptools<81",
    "requests": "requests",
    "six": "six",
    "yaml": "PyYAML",
}
_IMPORT = re.compile(rf"\n(?:import|from) ({'|'.join(_PREINSTALLED)})\b".encode())
# Of a copy of a framework, only the modules that every charm loads count.
_CODE = (
    *("hooks/*", "actions/*", "src/**/*.py"),
    *(f"{place}{module}" for place in ("", "*/") for module in ("charmhelpers/core/hookenv.py", "ops/model.py")),
)
_HEAD_BYTES = 16 << 10
_MISSING_MODULES = (
    "import importlib.util, sys; print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))"
)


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


def native_packages(paths: Iterable[str]) -> dict[str, str]:
    """The packages that load in only one version of Python, each with that version."""
    matches = filter(None, map(_EXTENSION.fullmatch, paths))
    return {match[1]: f"3.{match[2]}" for match in matches if match[1] not in _SPEEDUPS and "__mypyc" not in match[1]}


def python_warnings(charm: Charm, paths: Iterable[str]) -> list[str]:
    """A warning if dependencies that somebody else installed need another Python than this machine's."""
    native = native_packages(paths)
    if not (needed := charm.python or next(iter(native.values()), "")):
        return []
    # Only for the second layout does the agent look beyond python3.
    if find(f"=={needed}.*" if charm.python else "").version == needed:
        return []
    present = find().version
    subject = "its dependencies" if charm.python else names.listing(native)
    return [
        f"charm {charm.name} needs Python {needed} for {subject}, but this machine's python3 is {present}; "
        f"deploy its source tree instead, or a build for Python {present}"
    ]


def missing_preinstalled(root: Path, python: Interpreter | None = None) -> list[str]:
    """Requirements for those that the charm imports, does not bring, and would not find in hooks' Python."""
    files = {path.resolve() for pattern in _CODE for path in root.glob(pattern) if path.is_file()}
    imported = {name.decode() for path in files for name in _IMPORT.findall(b"\n" + _head(path))}
    wanted = sorted(name for name in imported if not _is_brought(root, name))
    if not wanted:
        return []
    missing = ask((python or find()).executable, "-I", "-c", _MISSING_MODULES, *wanted).split()
    return [_PREINSTALLED[name] for name in wanted if name.encode() in missing]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_brought(root: Path, module: str) -> bool:
    places = (root / place for place in (".", "hooks", "actions", "lib", "src"))
    return any((place / module).is_dir() or (place / f"{module}.py").is_file() for place in places)
