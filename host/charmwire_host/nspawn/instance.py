"""One container's directory, and the processes that run from it. Every call blocks.

container.json   Settings; written last, so a directory that has it is whole
image            a link to the image that it lies on
upper/, work/    the overlay: all that it has changed
machine/         its agent's directory, which is /var/lib/charmwire/machine inside
boot.lock        held while it runs
boot.out         what systemd-nspawn printed
"""

import contextlib
import dataclasses
import time
from pathlib import Path

import psutil

from charmwire.client import private_files
from charmwire_host import files, processes, system
from charmwire_host.home import Home
from charmwire_host.machine_dir import MachineDir
from charmwire_host.nspawn import cgroups, network
from charmwire_host.nspawn.images import Image
from charmwire_host.nspawn.network import Network

# As the container sees them.
MACHINE_PATH = Path("/var/lib/charmwire/machine")
STORAGE_PATH = Path("/var/lib/charmwire/storage")

# Time for a database to close its files.
SHUTDOWN_GRACE = 30.0


@dataclasses.dataclass(frozen=True)
class Settings:
    # Its place in the home's subnet.
    slot: int


class Container:
    def __init__(self, home: Home, model: str, name: str) -> None:
        self._home = home
        self._model = model
        self.path = home.containers_root / "machines" / model / name
        self.hostname = f"charmwire-{model[-6:]}-{name}"
        self.machine = MachineDir(self.path / "machine")
        self.upper = self.path / "upper"
        self.lock = self.path / "boot.lock"
        self.output = self.path / "boot.out"
        self._image = self.path / "image"
        self._settings = self.path / "container.json"
        self._link = f"cv-{network.short_id(self.path)}"
        self._group = cgroups.Group(f"charmwire-{network.short_id(self.path)}")

    def exists(self) -> bool:
        return self._settings.exists()

    def settings(self) -> Settings:
        return files.load_settings(self._settings, Settings)

    def save_settings(self, settings: Settings) -> None:
        files.save_settings(self._settings, settings)

    def use_image(self, image: Image) -> None:
        for folder in ("upper", "work", "root"):
            private_files.make_private_directory(self.path / folder).chmod(0o755)
        files.replace_link(self._image, image.path)
        image.add_user(self.path)

    def is_running(self) -> bool:
        return processes.holder(self.lock) is not None

    def boot(self, bridged: Network) -> None:
        slot = self.settings().slot
        storage = private_files.make_private_directory(self._home.storage(self._model))
        storage.chmod(0o711)  # Workloads have users of their own. On the host, the folder above keeps others out.
        places = (self.path, self.hostname, self._home.kits_root, self._home.container_sockets, storage)
        wiring = (bridged.bridge, self._link, bridged.mac_address(slot), bridged.interface(slot), bridged.address(1))
        script = ("/bin/sh", Path(__file__).with_name("boot.sh"), *places, *wiring, bridged.mtu)
        command = self._group.enter(["unshare", "--mount", "--propagation=slave", *map(str, script)])
        processes.start(command, self.lock, self.output, {"PATH": system.environment()["PATH"]})

    def ask_to_power_off(self) -> None:
        for pid in self._group.members():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).name() == "systemd-nspawn":
                    process.terminate()

    def power_off(self, grace: float) -> None:
        """Wait that long for it to go by itself, then end it, and clear its link and its group away."""
        deadline = time.monotonic() + grace
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)
        processes.terminate(self._group.members, 0)
        processes.stop([self.lock], 0)  # In its first moments it is not in the group yet.
        processes.terminate(self._group.members, 0)
        self._group.remove()
        system.run("ip", "link", "delete", self._link, check=False)  # The kernel would, but only later.

    def remove(self) -> None:
        self.power_off(0)
        self._settings.unlink(missing_ok=True)
        if self._image.exists():
            Image(self._image.resolve()).drop_user(self.path)
        files.remove_tree(self.path)


def all_of(home: Home) -> list[Container]:
    """Half-made ones included."""
    found = sorted((home.containers_root / "machines").glob("*/*/"))
    return [Container(home, path.parent.name, path.name) for path in found]


def power_off_all(home: Home, grace: float = SHUTDOWN_GRACE) -> int:
    """Shut the home's containers down and undo its changes to the host's network. Returns how many were running."""
    containers = all_of(home)
    running = [each for each in containers if each.is_running()]
    for container in running:
        container.ask_to_power_off()
    deadline = time.monotonic() + grace
    for container in containers:
        container.power_off(deadline - time.monotonic())
    network.take_down(home)
    return len(running)


def remove_all(home: Home) -> None:
    for container in all_of(home):
        container.remove()
    network.take_down(home)
    files.remove_tree(home.containers_root)
