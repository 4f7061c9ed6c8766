"""A control group for each container: its systemd needs one of its own, and it names every process that is left."""

import contextlib
import os
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import system

_ROOT = Path("/sys/fs/cgroup")


class Group:
    def __init__(self, name: str) -> None:
        self._name = name
        trees = [each for each in (_ROOT, _ROOT / "unified", _ROOT / "systemd") if (each / "cgroup.procs").exists()]
        self._folders = [tree / (f"machine.slice/{name}.scope" if system.has_systemd() else name) for tree in trees]

    def enter(self, command: list[str]) -> list[str]:
        """The command, made to run inside the group. Where there is a systemd, the groups are its to make."""
        if system.has_systemd():
            scope = ("--scope", "--quiet", "--collect", "--slice=machine.slice", "--property=Delegate=yes")
            return ["systemd-run", *scope, f"--unit={self._name}", *command]
        if not self._folders:
            raise Refused(f"containers need control groups; mount cgroup2 on {_ROOT}")
        for folder in self._folders:
            folder.mkdir(exist_ok=True)
            command = ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs"), *command]
        return command

    def members(self) -> list[int]:
        found: set[int] = set()
        for folder in self._folders:
            for path, _, _ in os.walk(folder):
                with contextlib.suppress(OSError):
                    found.update(map(int, Path(path, "cgroup.procs").read_text().split()))
        return sorted(found - {0})

    def remove(self) -> None:
        """Once it has no members."""
        if system.has_systemd():
            system.run("systemctl", "stop", f"{self._name}.scope", check=False)
            return
        for folder in self._folders:
            for path, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):  # One that is still busy is used again by the next boot.
                    os.rmdir(path)
