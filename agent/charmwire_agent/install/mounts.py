"""Storage at the `location` that its charm asks for, by a bind mount. Every method but `location` blocks."""

import dataclasses
import os
import threading
import time
from pathlib import Path

from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire.v1.charm_pb2 import Charm
from charmwire_host import files, system
from charmwire_host.machine_dir import MachineConfig, MachineDir

# So that after a reboot it is there before the workload's own service starts.
_UNIT = """\
[Unit]
Description=charmwire storage {instance}

[Mount]
What={source}
Where={target}
Options=bind{read_only}

[Install]
WantedBy=local-fs.target
"""
_TIME_TO_SHARE = 60.0
_UNITS = Path("/etc/systemd/system")


@dataclasses.dataclass(frozen=True)
class _Mount:
    instance: str
    unit: str
    target: str


class Mounts:
    """On a machine that is not ours alone, storage stays in its directory whatever the charm asks."""

    def __init__(self, machine: MachineDir, config: MachineConfig) -> None:
        self._notes = machine.path / "mounts"
        self._root = Path(config.storage_root)
        self._config = config
        self._lock = threading.Lock()
        # Since this agent started.
        self._mounted: set[str] = set()

    def location(self, charm: Charm, instance: str) -> Path:
        spec = charm.storage.get(instance.partition("/")[0])
        if not (self._config.owned and spec and spec.location):
            return self._root / instance
        is_single = spec.HasField("maximum") and spec.maximum <= 1
        return Path(os.path.normpath(os.path.join("/", spec.location, "" if is_single else instance)))

    def is_needed(self, charm: Charm, instance: str) -> bool:
        is_elsewhere = self.location(charm, instance) != self._root / instance
        return instance not in self._mounted and (is_elsewhere or self._is_awaited(instance))

    def _is_awaited(self, instance: str) -> bool:
        """In a container or a sandbox, the storage folder is read-only except where the host mounts an instance."""
        is_mounted_by_host = self._config.owned or self._config.confined
        if not (is_mounted_by_host and self._root.is_dir() and os.statvfs(self._root).f_flag & os.ST_RDONLY):
            return False
        return not (source := self._root / instance).is_dir() or bool(os.statvfs(source).f_flag & os.ST_RDONLY)

    def attach(self, unit: str, charm: Charm, instance: str) -> None:
        source, target = self._root / instance, self.location(charm, instance)
        deadline = time.monotonic() + _TIME_TO_SHARE
        while self._is_awaited(instance):
            if time.monotonic() > deadline:
                raise Refused(f"cannot attach {instance}: the host has not mounted it; the machine's status says why")
            time.sleep(0.05)
        if source == target:
            return
        if len(target.parts) < 2 or self._notes.is_relative_to(target) or "\n" in str(target):
            raise Refused(
                f"cannot mount {instance} at {target}, which would hide the agent; change the charm's location"
            )
        read_only = ",ro" if charm.storage[instance.partition("/")[0]].read_only else ""
        with self._lock:
            for other in self._all():
                if other.target == str(target) and other.unit != unit:
                    raise Refused(f"cannot mount {instance} at {target}: {other.unit} has {other.instance} there")
                if (other.instance == instance) != (other.target == str(target)):
                    self._release(other)  # A new charm has moved it, or it takes a detached one's place.
            for folder in (source, target):
                folder.mkdir(parents=True, exist_ok=True)
            private_files.make_private_directory(self._notes)
            files.save_settings(self._note(instance), _Mount(instance, unit, str(target)))
            if not source.samefile(target):
                system.run("mount", "-o", f"bind{read_only}", source, target)
            if self._config.service:
                paths = {"source": source, "target": os.path.realpath(target).replace("%", "%%")}
                text = _UNIT.format(instance=instance, read_only=read_only, **paths)
                files.write_public(path := _unit_file(str(target)), text)
                system.run("systemctl", "enable", "--no-reload", path.name)
            self._mounted.add(instance)

    def release(self, unit: str, instance: str = "") -> None:
        """Unmount one of the unit's instances, or else all of them."""
        with self._lock:
            for mount in self._all():
                if mount.unit == unit and instance in ("", mount.instance):
                    self._release(mount)

    def release_all(self) -> None:
        for mount in self._all():
            self._release(mount)

    def _release(self, mount: _Mount) -> None:
        if self._config.service and (path := _unit_file(mount.target)).exists():
            system.run("systemctl", "disable", "--no-reload", path.name, check=False)
            path.unlink()
        # Lazily: a workload that still has a file open must not hold a removal up.
        system.run("umount", "--lazy", mount.target, check=False)
        self._note(mount.instance).unlink()
        self._mounted.discard(mount.instance)

    def _note(self, instance: str) -> Path:
        return self._notes / instance.replace("/", ".")

    def _all(self) -> list[_Mount]:
        return [files.load_settings(path, _Mount) for path in sorted(self._notes.glob("[!.]*"))]


def _unit_file(target: str) -> Path:
    return _UNITS / system.run("systemd-escape", "--path", "--suffix=mount", os.path.realpath(target)).strip()
