"""The files of this installation that a build needs, whether it came from a wheel or is an editable source tree."""

import contextlib
import csv
import dataclasses
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import system

PACKAGES = ("charmwire", "charmwire_host", "charmwire_agent", "charmwire_controller")
# What those import. The libraries that only ctl needs stay behind.
DISTRIBUTIONS = (
    "aetcd",
    "cryptography",
    "google-re2",
    "grpcio",
    "grpcio-health-checking",
    "grpcio-reflection",
    "httpx",
    "jsonschema",
    "pathspec",
    "prometheus-client",
    "protobuf",
    "psutil",
    "pyyaml",
    "referencing",
)
# The group of entry points by which other packages add kinds of machine.
PROVIDERS = "charmwire.providers"
_UNNEEDED = re.compile(r"^\.\.|^/|(^|/)(__pycache__|tests|benchmarks)/|\.(pyi|pth|c|h|proto)$|(^|/)\.[^/]*$")


@dataclasses.dataclass(frozen=True)
class _Source:
    """One of our own files. It is read once, since somebody may be editing it."""

    root: str
    name: str
    content: bytes
    status: os.stat_result


@dataclasses.dataclass(frozen=True)
class Installation:
    interpreter: str
    python: str
    platform: str
    digest: str
    sources: list[_Source]
    # The other libraries' files: a folder on sys.path, and a path within it.
    libraries: list[tuple[str, str]]

    def copy_to(self, packages: Path, bytecode: Path | None) -> None:
        copier = _Copier(str(packages), str(bytecode) if bytecode else None)
        for source in self.sources:
            copier.write(source)
        for root, name in self.libraries:
            copier.link(root, name)


def survey() -> Installation:
    interpreter, platform = system.base_interpreter(), sysconfig.get_platform()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    digest = hashlib.sha256(os.fsencode(f"{interpreter} {python} {platform}"))
    sources = [source for package in PACKAGES for source in _sources(package)]
    for source in sources:
        digest.update(os.fsencode(f"\0{source.name} {len(source.content)}\0") + source.content)
    libraries = []
    for name, version, distribution in _distributions():
        digest.update(f"\0{name} {version}".encode())
        root = str(distribution.locate_file(""))
        libraries += [(root, each) for each in _files(name, distribution, root) if not _UNNEEDED.search(each)]
    return Installation(interpreter, python, platform, digest.hexdigest(), sources, libraries)


def _sources(package: str) -> Iterator[_Source]:
    spec = importlib.util.find_spec(package)
    if not spec or not spec.origin:
        raise Refused(f"cannot find the package {package}; install charmwire again")
    root = os.path.dirname(os.path.dirname(spec.origin))
    for name in _walk(root, package):
        if not _UNNEEDED.search(name):
            with contextlib.suppress(FileNotFoundError), open(os.path.join(root, name), "rb") as file:
                yield _Source(root, name, file.read(), os.fstat(file.fileno()))


def _distributions() -> Iterator[tuple[str, str, importlib.metadata.Distribution]]:
    """DISTRIBUTIONS, added providers, and all that they require. What is not installed was for another platform."""
    providers = importlib.metadata.entry_points(group=PROVIDERS)
    pending, seen = [*DISTRIBUTIONS, *sorted(each.dist.name for each in providers if each.dist)], set()
    for name in pending:
        if (key := re.sub(r"[-_.]+", "_", name).lower()) in seen or key == "charmwire":
            continue
        seen.add(key)
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            if name in DISTRIBUTIONS:
                raise Refused(f"cannot find the library {name}; install charmwire again") from None
            continue
        # Only the headers: the library's own parser takes far longer, over descriptions that we do not read.
        headers = (distribution.read_text("METADATA") or "").partition("\n\n")[0]
        version = re.search(r"^Version: (.*)", headers, re.MULTILINE)
        required = re.findall(r"^Requires-Dist: (.*)", headers, re.MULTILINE) if headers else distribution.requires
        pending += [re.split(r"[^\w.-]", each)[0] for each in required or () if not re.search(r"extra\s*==", each)]
        yield key, version[1] if version else distribution.version, distribution


def _files(name: str, distribution: importlib.metadata.Distribution, root: str) -> list[str]:
    if record := distribution.read_text("RECORD"):
        return [row[0] for row in csv.reader(record.splitlines()) if row]
    # An operating system's packages come without a list of files.
    tops = (distribution.read_text("top_level.txt") or name).split()
    entries = [entry for entry in sorted(os.listdir(root)) if entry.partition(".")[0] in tops]
    return [each for entry in entries for each in _walk(root, entry) or [entry]]


def _walk(root: str, top: str) -> list[str]:
    found = []
    for folder, folders, names in os.walk(os.path.join(root, top)):
        folders[:] = sorted(each for each in folders if each != "__pycache__")
        inside = os.path.relpath(folder, root)
        found += [f"{inside}/{name}" for name in sorted(names)]
    return found


class _Copier:
    """Puts files in a build, each with its bytecode. That names its source's time of change, so the time is kept."""

    def __init__(self, packages: str, bytecode: str | None) -> None:
        self._packages = packages
        self._bytecode = bytecode
        self._folders: set[str] = set()

    def write(self, source: _Source) -> None:
        """Copy one of our own files. Editors change files in place, which would show through a hard link."""
        with open(target := self._target(source.name), "wb") as file:
            file.write(source.content)
        os.chmod(target, 0o755 if source.status.st_mode & 0o100 else 0o644)
        os.utime(target, ns=(source.status.st_atime_ns, source.status.st_mtime_ns))
        self._add_bytecode(source.root, source.name)

    def link(self, root: str, name: str) -> None:
        """Hard-link a library's file. Installers, and Python when it compiles, replace files and never edit them."""
        self._share(f"{root}/{name}", name)
        self._add_bytecode(root, name)

    def _add_bytecode(self, root: str, name: str) -> None:
        if name.endswith(".py"):
            folder, module = os.path.split(name[:-3])
            compiled = os.path.join(folder, "__pycache__", f"{module}.{sys.implementation.cache_tag}.pyc")
            candidates = [f"{each}/{compiled}" for each in (root, self._bytecode) if each]
            if present := [each for each in candidates if os.path.exists(each)]:
                with contextlib.suppress(FileNotFoundError):
                    self._share(max(present, key=os.path.getmtime), compiled)

    def _share(self, path: str, name: str) -> None:
        target = self._target(name)
        try:
            # uv can install symbolic links into its cache, which may be cleaned.
            os.link(os.path.realpath(path) if os.path.islink(path) else path, target)
        except (FileExistsError, FileNotFoundError):
            pass  # Two libraries share the file, or the installer left it out.
        except OSError:  # Another file system, or another user's file.
            shutil.copy2(path, target)

    def _target(self, name: str) -> str:
        target = f"{self._packages}/{name}"
        if (folder := os.path.dirname(target)) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        return target
