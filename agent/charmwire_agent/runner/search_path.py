"""The PATH of hooks. A charm binds to the first python3 on it, which must not be in our own virtualenv."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import files, this_machine


class SearchPath:
    def __init__(self, inherited: str, links: Path) -> None:
        """`links` is where we may make directories that hold nothing but a python3."""
        self._links = links
        self.default = this_machine.hook_path(inherited)
        if not shutil.which("python3", path=self.default):
            self.default += os.pathsep + self._link("default", this_machine.base_interpreter())
        self._by_version = {"": self.default}

    async def for_python(self, version: str) -> str:
        """A PATH whose python3 has the version that a charm was built for. Raises Refused if there is none."""
        if version not in self._by_version:
            self._by_version[version] = await asyncio.to_thread(self._find, version)
        return self._by_version[version]

    def _find(self, version: str) -> str:
        usual = _version_of(shutil.which("python3", path=self.default))
        if usual == version:
            return self.default
        for candidate in (shutil.which(f"python{version}", path=self.default), this_machine.base_interpreter()):
            if candidate and _version_of(candidate) == version:
                return self._link(version, candidate) + os.pathsep + self.default
        raise Refused(
            f"the charm was packed for Python {version}, but this machine has Python {usual or 'of no known version'}; "
            f"install python{version} there, or deploy the charm from its source"
        )

    def _link(self, name: str, interpreter: str) -> str:
        link = files.make_private_directory(self._links / name) / "python3"
        if not link.is_symlink() or os.readlink(link) != interpreter:
            link.unlink(missing_ok=True)
            link.symlink_to(interpreter)
        return str(link.parent)


def _version_of(interpreter: str | None) -> str:
    if not interpreter:
        return ""
    command = [interpreter, "-SIc", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
