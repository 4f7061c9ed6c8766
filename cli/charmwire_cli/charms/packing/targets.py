"""The machine that a charm is packed for, and the Python that its hooks will run there."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import IO

from charmwire import names
from charmwire.errors import Refused
from charmwire.v1.charm_pb2 import Charm
from charmwire_host import system

# Runs a shell script with this input, output and error, and returns its exit status.
Shell = Callable[[str, IO[bytes], IO[bytes], IO[bytes]], int]

# Each base's python3, and the newest manylinux that both its C library and uv support.
_BASES = {
    "almalinux@9": ("3.9.21", "2_34"),
    "debian@11": ("3.9.2", "2_31"),
    "debian@12": ("3.11.2", "2_36"),
    "debian@13": ("3.13.5", "2_40"),
    "ubuntu@20.04": ("3.8.10", "2_31"),
    "ubuntu@22.04": ("3.10.12", "2_35"),
    "ubuntu@24.04": ("3.12.3", "2_39"),
    "ubuntu@24.10": ("3.12.7", "2_40"),
    "ubuntu@25.04": ("3.13.3", "2_40"),
    "ubuntu@25.10": ("3.13.7", "2_40"),
    "ubuntu@26.04": ("3.14.0", "2_40"),
}
MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64el": "ppc64le"}
_ANSWER_SECONDS = 30
_PROBE = """
import importlib.util, json, os, platform, sys
modules = [name for name in sys.argv[1:] if importlib.util.find_spec(name)]
print(json.dumps([os.path.realpath(sys.executable), "%d.%d.%d" % sys.version_info[:3], platform.machine(), modules]))
"""
# What Ubuntu's python3 has, so that charms import it without declaring it, and the requirement for each.
PREINSTALLED = {
    **{name: name for name in ("cryptography", "jinja2", "jsonschema", "requests", "six")},
    "pkg_resources": "setuptools<81",
    "yaml": "PyYAML",
}
_EXTENSION = re.compile(r"venv/(?:lib/python[0-9.]+/site-packages/)?([^/.]+).*\.cpython-3([0-9]+)[a-z]*-[^/]*\.so")
# These fall back on plain Python when their compiled part does not load.
_SPEEDUPS = re.compile(r"_?yaml|markupsafe|charset_normalizer|simplejson|wrapt|websockets|tomli|msgpack|.*__mypyc.*")


@dataclasses.dataclass(frozen=True)
class Python:
    executable: str
    full_version: str
    machine: str
    # Those of PREINSTALLED that hooks can count on.
    modules: Sequence[str] = ()
    # uv's name for its platform. It is empty for an interpreter of this host, which uv asks.
    platform: str = ""

    @property
    def version(self) -> str:
        return self.full_version.rpartition(".")[0]

    def satisfies(self, requirement: str) -> bool:
        if not requirement:
            return True
        from poetry.core.constraints.version import Version, parse_constraint  # It reads pip's spelling as well.

        return parse_constraint(requirement).allows(Version.parse(self.full_version))


@dataclasses.dataclass(frozen=True)
class Target:
    # Empty for a machine that uses this host's own system.
    base: str = ""
    architecture: str = ""
    # Makes a throwaway machine of the target's kind. Without it, build steps run in a sandbox on this host.
    machine: Callable[[], AbstractContextManager[Shell]] | None = None
    # The archive is saved, and nobody has said where it will run.
    is_open: bool = False
    # Which of the charm's bases the archive says that it is for, if not all.
    declared_bases: Sequence[str] = ()

    def python(self, requirement: str = "", declared_bases: Iterable[str] = ()) -> Python:
        if self.base in _BASES:
            return _of_base(self.base, self.architecture)
        if self.base not in ("", system.base()):
            raise Refused(f"cannot tell which Python {self.base} has; choose --base from {', '.join(_BASES)}")
        found = host_python(requirement)
        if self.is_open and not found.satisfies(requirement):
            others = (_of_base(base, self.architecture) for base in (*declared_bases, *_UBUNTU_LTS) if base in _BASES)
            return next((other for other in others if other.satisfies(requirement)), found)
        return dataclasses.replace(found, modules=()) if self.is_open or self.base else found


# Says which machine a charm is for, given what the charm declares.
Chooser = Callable[[Charm], Target]
_UBUNTU_LTS = [base for base in _BASES if re.fullmatch(r"ubuntu@.[02468]\.04", base)]


def _of_base(base: str, architecture: str) -> Python:
    version, manylinux = _BASES[base]
    architecture = architecture or system.architecture()
    machine = MACHINES.get(architecture, architecture)
    platform = f"{machine}-manylinux_{manylinux}" if architecture in ("amd64", "arm64") else f"{machine}-unknown-linux"
    return Python(f"/usr/bin/python{version.rpartition('.')[0]}", version, machine, platform=platform)


def host_python(requirement: str = "") -> Python:
    """The python3 that hooks find here, unless only another on their PATH has a version that the charm asks for."""
    path = system.hook_path(os.environ.get("PATH", ""))
    first = _probe(shutil.which("python3", path=path) or system.base_interpreter(), path)
    if not first:
        raise Refused("the python3 that hooks would run does not answer; repair it or put another first on PATH")
    if first.satisfies(requirement):
        return first
    candidates = [*(shutil.which(f"python3.{minor}", path=path) for minor in range(8, 20)), system.base_interpreter()]
    others = (_probe(executable, path) for executable in candidates if executable)
    return next((other for other in others if other and other.satisfies(requirement)), first)


def _probe(executable: str, path: str) -> Python | None:
    command = [executable, "-I", "-c", _PROBE, *PREINSTALLED]
    try:
        # With only PATH, as in a hook, because version managers choose by the environment and the directory.
        done = subprocess.run(
            command, env={"PATH": path}, cwd="/", input=b"", capture_output=True, timeout=_ANSWER_SECONDS, check=True
        )
        return Python(*json.loads(done.stdout))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def native_packages(paths: Iterable[str]) -> dict[str, str]:
    """The packages that load in only one version of Python, each with that version."""
    matches = filter(None, map(_EXTENSION.fullmatch, paths))
    return {match[1]: f"3.{match[2]}" for match in matches if not _SPEEDUPS.fullmatch(match[1])}


def python_warnings(charm: Charm, paths: Iterable[str], target: Target) -> list[str]:
    """A warning if dependencies that somebody else installed need another Python than the target's."""
    native = native_packages(paths)
    needed = charm.python or next(iter(native.values()), "")
    if not needed or target.is_open or target.base not in ("", *_BASES):
        return []
    # Only for a virtualenv's layout does the agent look beyond python3.
    if (present := target.python(f"=={needed}.*" if charm.python else "").version) == needed:
        return []
    subject = "its dependencies" if charm.python else names.listing(native)
    return [
        f"charm {charm.name} needs Python {needed} for {subject}, but its machine's python3 is {present}; "
        f"deploy its source tree instead, or a build for Python {present}"
    ]
